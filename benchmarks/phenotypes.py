"""The phenotype tree: what it recovers, and its speed beside scikit-learn's SparsePCA."""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path

import clones
import numpy as np
import polars as pl
from commands import ROOT, ours, side_by_side
from scipy import sparse
from sklearn.decomposition import SparsePCA

import cohora
from cohora.cohorts.labels import whole_records
from cohora.features.presence import Coding, presence
from cohora.models import ConvexSparsePCA
from cohora.report import Chart
from cohora.report.charts.phenotypes import convergence
from cohora.report.svg import draw

SOLVERS = {"auto": "exact path", "fista": "FISTA", "svrg": "Prox-SVRG", "sgd": "Prox-SGD"}
SKLEARN_ALPHA = 4.0
"""Leaves about ten codes on UCI. cohora is then asked for as many as it left."""
PAPER_SIZE = 168_000, 12_000
IN_PYTHON = "import sys, cohora; cohora.phenotypes(sys.argv[1], set=sys.argv[2:])"


def row(work: str, way: str, value: float, unit: str = "", note: str = "") -> dict:
    return {"work": work, "way": way, "value": value, "unit": unit, "note": note}


def store(name: str, source: Callable[[], object]) -> Path:
    def make(out: Path) -> None:
        cohora.read(source(), out=out / "store")

    return clones.made(name, make) / "store"


def uci(data: Path) -> tuple[Path, sparse.csr_array]:
    """Its store, and its matrix of patients by three-character categories."""
    folder = store("phenotypes-uci", lambda: data / "uci-diabetes")
    records = cohora.read(folder)
    coding = Coding(include=["diagnoses"], level="category", revision=None, age_bands=[65])
    return folder, presence(records, whole_records(records).labelled, coding).matrix


def claims(patients: int, codes: int) -> dict[str, pl.DataFrame]:
    """About 30 diagnoses a patient, half of them from one of 20 themes. For timing only."""
    rng = np.random.default_rng(0)
    names = cohora.codes.billable()
    names = names.filter(names.str.starts_with("ICD9CM/")).sample(codes, shuffle=True, seed=0)
    frequency = 1 / (np.arange(codes) + 10)
    who = np.arange(patients).repeat(rng.poisson(30, patients))
    rank = rng.choice(codes, len(who), p=frequency / frequency.sum())
    themed = (rank // 20 * 20 + who % 20) % codes
    code = names.gather(np.where(rng.random(len(who)) < 0.5, themed, rank))
    events = pl.DataFrame({"patient_id": who, "code": code})
    return {"events": events.with_columns(time=datetime(2012, 1, 1, 12))}


def first_level(run: cohora.Run) -> set[str]:
    return set(run.tables["phenotypes"].filter(depth=1)["path"])


def results(data: Path) -> Iterator[dict]:
    folder, matrix = uci(data)
    fits = {name: ConvexSparsePCA(solver=key).fit(matrix) for key, name in SOLVERS.items()}
    for name, model in fits.items():
        objective = model.history_[0]["objective"][-1]
        note = f"violation {model.violations_[0]:.0e}; objective {objective:.6f}"
        yield row("Solvers on UCI", name, np.count_nonzero(model.solutions_), "codes", note)
    curves = pl.concat(
        pl.DataFrame(fits[name].history_[0]).with_columns(model=pl.lit(name))
        for name in ("Prox-SVRG", "Prox-SGD")
    )
    svg = draw([Chart("convergence", convergence(curves), "UCI diabetes, ten codes.")])
    (ROOT / "docs/convergence.svg").write_text(svg["convergence"], encoding="utf-8")

    work = "First level on UCI"
    for refit, way in ((True, "variance held by ten codes"), (False, "the same, not refitted")):
        yield row(work, way, 100 * ConvexSparsePCA(refit=refit).fit(matrix).variance_held_[0], "%")
    records = cohora.read(folder)
    seeds = [first_level(cohora.phenotypes(records, depth=1, seed=seed)) for seed in range(3)]
    yield row(work, "shared by three seeds", len(set.intersection(*seeds)), "of 10")
    shared, cosines = [], []
    for seed in range(20):
        half = np.random.default_rng(seed).random(matrix.shape[0]) < 0.5
        one, other = (ConvexSparsePCA().fit(matrix[part]).components_[0] for part in (half, ~half))
        shared.append(np.count_nonzero(one * other))
        cosines.append(one @ other)
    note = f"20 splits, least {min(shared)}; least cosine of the loadings {min(cosines):.4f}"
    yield row(work, "shared by two halves", statistics.mean(shared), "of 10", note)

    work, exact = "Planted structure, five seeds", 0
    for seed in range(5):
        rng = np.random.default_rng(seed)
        chance, planted = np.full((2000, 500), 0.05), rng.choice(500, 10, replace=False)
        chance[np.ix_(rng.random(2000) < 0.3, planted)] = 0.4
        model = ConvexSparsePCA().fit(sparse.csr_array(rng.random(chance.shape) < chance))
        exact += set(np.flatnonzero(model.components_)) == set(planted)
    yield row(work, "component of 10 in 500 codes, recovered exactly", exact, "of 5")
    for patients in (1000, 3000, 10_000):
        found, leading = [], []
        for seed in range(5):
            simulated = cohora.simulate(patients, seed=seed, scenario="hierarchy")
            table = cohora.phenotypes(simulated, set=["phenotypes.resamples=0"]).tables[
                "phenotypes"
            ]
            parent = pl.col("path").str.replace(">?[^>]*$", "")
            hit = pl.col("path").is_in(simulated.truth["paths"]["path"].unique().implode())
            # A planted child leads if no other child of its parent comes before it.
            leads = hit.cast(pl.Int8).cum_min().over(parent)
            found.append(table.select(hit.sum()).item())
            leading.append(table.select(leads.sum()).item())
        note = f"least {min(found)}; {statistics.mean(leading):.1f} ahead of all unplanted siblings"
        yield row(work, f"hierarchy, {patients:,} patients", statistics.mean(found), "of 28", note)


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    def once() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(repeats))


def speed(data: Path) -> Iterator[dict]:
    folder, matrix = uci(data)
    work, peer, dense = "One component on UCI", SparsePCA(1, alpha=SKLEARN_ALPHA), matrix.toarray()
    slow = seconds(lambda rows=dense: peer.set_params(random_state=0).fit(rows), repeats=1)
    del dense
    used = np.count_nonzero(peer.components_)
    model = ConvexSparsePCA(n_nonzero=used).fit(matrix)
    held = model.variance_held_[0]
    its = held * np.var(matrix @ peer.components_[0], ddof=1) / model.explained_variance_[0]
    yield row(work, "scikit-learn's SparsePCA", slow, "s", f"{used} codes hold {its:.2%}")
    quick = seconds(lambda: model.fit(matrix), repeats=9)
    note = f"{used} codes hold {held:.2%}; {slow / quick:,.0f} times as fast"
    yield row(work, "ConvexSparsePCA", quick, "s", note)

    work = "Three levels on UCI, with resampling and the report"
    ways = {
        "cohora phenotypes, from the CSV file": ours("phenotypes", data / "uci-diabetes"),
        "cohora phenotypes, from a store": ours("phenotypes", folder),
    }
    timings = list(side_by_side(work, ways))
    timings.append(
        row(work, "in a running Python", seconds(lambda: cohora.phenotypes(folder)), "s")
    )
    for one in timings:
        share = f"{one['value'] / slow:.0%} of scikit-learn's one component"
        yield one | {"note": "; ".join(filter(None, [one["note"], share]))}

    large = store("phenotypes-{}x{}".format(*PAPER_SIZE), lambda: claims(*PAPER_SIZE))
    for work, source, changes in (
        ("2,000 simulated patients", clones.simulated(2000), []),
        ("{:,} patients by {:,} codes".format(*PAPER_SIZE), large, ["phenotypes.level=code"]),
    ):
        ways = {
            "cohora phenotypes": ours("phenotypes", source, *(f"--set={one}" for one in changes)),
            "from Python": [sys.executable, "-c", IN_PYTHON, source, *changes],
        }
        yield from side_by_side(work, ways, repeats=1)
    run = cohora.phenotypes(large, set=changes)
    leaves = iter(run.tables["phenotypes"].filter(depth=3).top_k(3, by="patients")["path"])
    yield row(work, "expand, with the new report", seconds(lambda: run.expand(next(leaves))), "s")
