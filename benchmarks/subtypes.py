"""Subtypes: the paper's test, planted groups, deaths that the model never saw, and speed."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import clones
import numpy as np
import polars as pl
from commands import OUT, ROOT, ours, side_by_side
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, rand_score

import cohora
from cohora.evaluation.group_tests import compare_categories
from cohora.evaluation.survival import log_rank
from cohora.features.courses import Courses
from cohora.features.named import COUNT
from cohora.models import SequenceAutoEncoder
from cohora.nn.batches import ragged
from cohora.nn.pooling import dense_means
from cohora.studies.discovery import Population
from cohora.studies.setup import open_study
from cohora.studies.subtypes.fitting import Fitted, fit
from cohora.studies.subtypes.model import scaled
from cohora.studies.subtypes.outcomes import follow

SEEDS = range(5)
RUNS = range(10)
"""As many as the paper averages."""
PEER_SECONDS = 400
ASKED = 4
"""How many groups are asked for, where none are stable."""
# Each visit is a time point, and each code a series of 0 and 1.
DTW = """
import sys, ehrapy, ehrdata, numpy, pandas
events = pandas.read_csv(sys.argv[1])
who = pandas.factorize(events["patient_id"])[0]
code = pandas.factorize(events["code"])[0]
visit = pandas.to_datetime(events["time"]).groupby(who).rank(method="dense").to_numpy(int) - 1
series = numpy.zeros((who.max() + 1, code.max() + 1, visit.max() + 1))
series[who, code, visit] = 1
last = pandas.Series(visit).groupby(who).max().to_numpy()
series += numpy.where(numpy.arange(series.shape[2]) > last[:, None], numpy.nan, 0)[:, None]
data = ehrdata.EHRData(shape=series.shape[:2], layers={"series": series})
ehrapy.pp.neighbors(data, metric="dtw", use_rep="series")
"""


def rising(seed: int) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
    """The paper gives no numbers but the sizes, so the means, rise and noise are our own."""
    rng = np.random.default_rng(seed)
    means, groups = rng.normal(0, 2, (4, 5)), np.arange(400) % 4
    kept = [np.sort(rng.permutation(n * 3 // 2)[:n]) for n in rng.integers(4, 31, len(groups))]
    X = [
        means[group] + 0.1 * times[:, None] + rng.normal(size=(len(times), 5))
        for group, times in zip(groups, kept, strict=True)
    ]
    return X, [np.diff(times, prepend=times[0]) for times in kept], groups


def paper() -> Iterator[dict]:
    work = "Four groups of rising sequences, in two dimensions"
    ways = {
        "T-LSTM": {"embedding": 2},
        "MF1-LSTM": {"embedding": 2, "cell": "mf1lstm"},
        "LSTM": {"embedding": 2, "cell": "lstm"},
        "T-LSTM, last state, no masking": {"embedding": "last", "hidden": 2, "masking": 0},
    }
    for way, settings in ways.items():
        scores = []
        for seed in RUNS:
            X, gaps, groups = rising(seed)
            model = SequenceAutoEncoder(random_state=seed, **settings).fit(X, gaps=gaps)
            found = KMeans(4, n_init=10, random_state=seed).fit_predict(model.transform(X, gaps))
            scores.append(rand_score(groups, found))
        yield _mean(work, way, scores, "Rand index")
    scores = []
    for X, _, groups in map(rising, RUNS):
        means = [sequence.mean(axis=0) for sequence in X]
        scores.append(rand_score(groups, KMeans(4, n_init=10, random_state=0).fit_predict(means)))
    yield _mean(work, "each sequence's five means", scores, "Rand index")


def planted() -> Iterator[dict]:
    for scenario in ("order", "pace", "one-course"):
        scores, verdicts = [], []
        for seed in SEEDS:
            records = cohora.simulate(1000, scenario=scenario, seed=100 + seed)
            run = cohora.subtypes(dict(records), seed=seed)
            found = run.patients["subtypes"].cast(pl.Int64).sort("patient_id")
            scores.append(
                adjusted_rand_score(records.truth["subtypes"]["subtype"], found["subtype"])
            )
            verdicts.append("{verdict}, k = {k}".format(**run.tables["verdict"].row(0, named=True)))
        row = _mean("1,000 planted patients, k not given", scenario, scores, "adjusted Rand index")
        yield row | {"note": f"{row['note']}: {'; '.join(sorted(set(verdicts)))}"}


def deaths(data: Path) -> Iterator[dict]:
    sources = {
        "nafld": cohora.read(data / "nafld", map=ROOT / "examples/maps/nafld.toml"),
        "PhysioNet 2012": cohora.read(data / "physionet-2012"),
    }
    for name, records in sources.items():
        work = f"Deaths by subtype in {name}"
        for k in (None, ASKED):
            given = {"command": "subtypes", "data": records, "subtypes": {"k": k}}
            fitted = fit(Population.of(open_study(given, None, None, False)))
            clusters = fitted.model.clusters
            note = f"{fitted.verdict}; stability {clusters.stability_.round(2).tolist()}"
            way = f"k {'given' if k else 'not given'}"
            yield {"work": work, "way": way, "value": clusters.k_, "unit": "groups", "note": note}
            if clusters.k_ > 1:
                break
        rows = follow(fitted).followed[0].patients
        summaries = KMeans(clusters.k_, n_init=10, random_state=0).fit_predict(
            _summaries(fitted, rows)
        )
        for way, groups in (
            ("subtypes", rows["subtype"].to_numpy() - 1),
            ("k-means on summaries", summaries),
        ):
            yield {"work": work, "way": way, **_separation(rows, groups)}


def results(data: Path) -> Iterator[dict]:
    yield from paper()
    yield from planted()
    yield from deaths(data)


def speed(data: Path, sizes: tuple[int, ...] = (2000, 10_000, 100_000)) -> Iterator[dict]:
    for patients in sizes:
        work, source = f"Subtypes of {patients:,} patients", _simulated(patients)
        ways = {"cohora subtypes": ours("subtypes", source)}
        if patients < max(sizes):
            ways["cohora predict"] = ours("predict", OUT / "subtypes", source)
        yield from side_by_side(work, ways, repeats=1)
        if patients == min(sizes):
            started = time.perf_counter()
            cohora.subtypes(source)
            seconds = time.perf_counter() - started
            yield {"work": work, "way": "from Python", "value": seconds, "unit": "s"}
    if not (python := os.environ.get("COHORA_EHRAPY_PYTHON")):
        print("Skipped ehrapy: COHORA_EHRAPY_PYTHON does not name its Python.", file=sys.stderr)
        return
    command = [python, "-c", DTW, _simulated(min(sizes)) / "events.csv"]
    started, note = time.perf_counter(), ""
    try:
        subprocess.run(command, check=True, timeout=PEER_SECONDS)
    except subprocess.TimeoutExpired:
        note = "stopped unfinished"
    row = {"work": f"Neighbours of {min(sizes):,} patients", "way": "ehrapy, DTW", "unit": "s"}
    yield row | {"value": time.perf_counter() - started, "note": note}


def _simulated(patients: int) -> Path:
    return clones.made(
        f"order-{patients}", lambda out: cohora.simulate(patients, out, scenario="order") and None
    )


def _mean(work: str, way: str, scores: list[float], unit: str) -> dict:
    note = f"least of {len(scores)} seeds {min(scores):.3f}"
    return {"work": work, "way": way, "value": np.mean(scores), "unit": unit, "note": note}


def _summaries(fitted: Fitted, rows: pl.DataFrame) -> np.ndarray:
    """Standardised, from the histories that the model read: each feature's mean and its change
    from the first half to the second, and the number of steps and their mean gap."""
    model = fitted.model
    found = scaled(model.scaler, Courses.of(fitted.population.opened.records, rows, model.reading))
    lengths, coded = (
        found.stop - found.first,
        (model.scaler.columns["statistic"] == COUNT).to_numpy(),
    )
    who, step = ragged(lengths)
    at = found.first[who] + step
    means = dense_means(found.steps, coded, at, who, len(lengths))
    halves = dense_means(
        found.steps, coded, at, 2 * who + 2 * step // lengths[who], 2 * len(lengths)
    )
    timing = np.log1p([lengths, np.bincount(who, found.gaps[at]) / lengths]).T
    table = np.ma.masked_invalid(np.hstack([means, halves[1::2] - halves[::2], timing]))
    return ((table - table.mean(axis=0)) / table.std(axis=0)).filled(0)


def _separation(rows: pl.DataFrame, groups: np.ndarray) -> dict:
    died = rows["happened"].to_numpy()
    if "days" in rows:
        days = rows["days"].to_numpy()
        value, unit = log_rank(days, died, groups).statistic, "log-rank chi-square"
        base, per = np.bincount(groups, days) / 365.25, "patient-years"
    else:
        table = [np.bincount(groups, side) for side in (died, ~died)]
        value, unit = compare_categories(table).effect, "Cramér's V"
        base, per = np.bincount(groups), "patients"
    rates = ", ".join(f"{rate:.1f}" for rate in np.sort(100 * np.bincount(groups, died) / base))
    return {"value": value, "unit": unit, "note": f"{len(died):,} patients; per 100 {per}: {rates}"}
