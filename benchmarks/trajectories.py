"""Lab trajectories: the curves against their peers, the features against an expert's, and speed."""

import statistics
import time
import timeit
from collections import Counter
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path

import clones
import numpy as np
import polars as pl
from commands import ROOT, ours, side_by_side
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import cohora
from cohora.cohorts.labels import whole_records
from cohora.features.lab_series import lab_series
from cohora.models import PopulationGP
from cohora.numerics import gp_fitting
from cohora.numerics.gaussian_process import Kernel
from cohora.numerics.series import Series
from cohora.numerics.warp import Warp
from cohora.records.events import RELATIVE_ORIGIN
from cohora.studies.trajectories import labs
from cohora.studies.trajectories.comparison import TITLES

NAFLD_MAP = ROOT / "examples/maps/nafld.toml"
NAFLD_LABS = "HDL,systolic,smoker"
PAPERS_PATIENTS = 4368


def _rows(work: str, run: cohora.Run) -> Iterator[dict]:
    for row in run.tables["metrics"].filter(metric="auroc").to_dicts():
        yield row | {"work": work, "way": TITLES[row["model"]], "unit": "AUROC"}
    for row in run.tables["curve_check"].to_dicts():
        note = "error {curve}; straight line {straight_line}; last value {last_value}".format(**row)
        way = "Hidden readings in the 95% band"
        yield {"work": work, "way": way, "value": 100 * row["coverage"], "unit": "%", "note": note}


def _series(records: cohora.Records, name: str, patients: int) -> Series:
    index = whole_records(records).labelled
    (series,) = lab_series(records, index, labs.named(records, index, [name]))
    return series.take(np.flatnonzero(series.lengths > 1)[:patients]).packed()


def _regressors(kernel: Kernel, warp: Warp, series: Series) -> list[GaussianProcessRegressor]:
    """scikit-learn's GP for each series, on the warped times."""
    shape = kernels.RationalQuadratic(kernel.length, kernel.alpha)
    whole = kernels.ConstantKernel(kernel.variance) * shape + kernels.WhiteKernel(kernel.noise)
    gaps = warp(series.gaps)
    return [
        GaussianProcessRegressor(whole, alpha=0, optimizer=None).fit(
            np.cumsum(gaps[own])[:, None], series.values[own]
        )
        for own in map(slice, series.start, series.stop)
    ]


def _agreement(work: str, series: Series) -> Iterator[dict]:
    gp = PopulationGP(kernel="rational_quadratic").fit(series)
    clean = gp.standardised(series)
    likelihood = posterior = 0.0
    for row, theirs in enumerate(_regressors(gp.kernel_, gp.warp_, clean)):
        own = clean.take(slice(row, row + 1)).packed()
        value, _ = gp_fitting.objective(gp.kernel_, gp.warp_, own)
        likelihood = max(likelihood, abs(value - theirs.log_marginal_likelihood_value_))
        at = np.linspace(own.times[0], own.times[-1], 20)
        warped = np.interp(at, own.times, theirs.X_train_[:, 0])[:, None]
        mean, deviation = theirs.predict(warped, return_std=True)
        found = gp.curve(own, np.zeros(len(at), dtype=np.int64), at)
        errors = np.subtract(found, [mean, deviation**2 - gp.kernel_.noise])
        posterior = max(posterior, np.abs(errors).max())
    for way, worst in (("Likelihood", likelihood), ("Posterior", posterior)):
        row = {"work": work, "way": f"{way}: agreement with scikit-learn", "unit": "decimals"}
        yield row | {"value": -np.log10(worst), "note": f"the worst of {len(series)} series"}


def _recovery() -> Iterator[dict]:
    rng, kernel, warp = np.random.default_rng(0), Kernel(1.0, 2.5, 0.7, 0.1), Warp(1.0, 0.5, 0.3)
    times = [np.cumsum(rng.lognormal(0, 1, n)) for n in rng.integers(2, 30, 3000)]
    blank = Series.of(
        np.concatenate(times), np.zeros(sum(map(len, times))), np.array([*map(len, times)])
    )
    covariances = (one.kernel_(one.X_train_) for one in _regressors(kernel, warp, blank))
    values = [np.linalg.cholesky(one) @ rng.normal(size=len(one)) for one in covariances]
    gp = PopulationGP().fit(list(zip(times, values, strict=True)))
    stretch, squared = gp.warp_.unit**gp.warp_.power, gp.scale_.spread**2
    found = [*np.multiply(gp.kernel_, [squared, stretch, 1, squared]), gp.warp_.power]
    names = [*Kernel._fields, "warp's power", "warp's offset"]
    found.append(gp.warp_.offset * stretch)
    for name, planted, value in zip(names, [*kernel, *warp[1:]], found, strict=True):
        row = {"work": "A planted process, 3,000 series", "way": name, "unit": ""}
        yield row | {"value": value, "note": f"planted {planted}"}


def results(data: Path) -> Iterator[dict]:
    yield from _recovery()
    simulated = cohora.simulate(PAPERS_PATIENTS, scenario="uric-acid")
    run = cohora.trajectories(simulated, lab="uric acid", labels=simulated.truth["labels"])
    yield from _rows(work := "Simulated uric acid, gout or leukaemia", run)
    shapes = run.tables["patterns"].filter(layer="layer 1")["shape"]
    for shape, units in Counter(shapes.str.split(" ").list.last()).most_common():
        yield {"work": work, "way": f"First layer: {shape}", "value": units, "unit": "units"}

    icu = cohora.read(data / "physionet-2012")
    set_b = pl.read_csv(data / "physionet-2012/Outcomes-b.txt")["RecordID"].cast(pl.String)
    in_b = pl.col("patient_id").is_in(set_b.implode())
    split = icu.patients.select(
        "patient_id", split=in_b.replace_strict({True: "test", False: "train"})
    )
    for lab in ("GCS", "HR", "BUN"):
        work = f"PhysioNet 2012 {lab}, death in hospital, set a to set b"
        yield from _rows(work, cohora.trajectories(icu, lab=lab, task="mortality", split=split))
        yield from _agreement(work, _series(icu, lab, 300))

    nafld = cohora.read(data / "nafld", map=NAFLD_MAP)
    run = cohora.trajectories(nafld, lab="HDL", labels=_later_deaths(data))
    yield from _rows(work := "nafld HDL up to the study's index date, death within five years", run)
    yield from _agreement(work, _series(nafld, "HDL", 300))


def _later_deaths(data: Path) -> pl.DataFrame:
    """Those followed for five years, or to their death before that."""
    people = pl.read_csv(data / "nafld/nafld1.csv.gz", null_values="NA")
    early = pl.col("futime") <= 5 * 365
    known = people.filter(~early | (pl.col("status") == 1))
    return known.select(patient_id="id", time=pl.lit(RELATIVE_ORIGIN), label=early.cast(pl.Int8))


def _seconds(work: Callable[[], object]) -> float:
    work()
    return statistics.median(timeit.repeat(work, number=1, repeat=5))


def _gpytorch(kernel: Kernel, warp: Warp, series: Series) -> Callable[[], float]:
    """The same likelihood and its gradient, with one batch for each length."""
    import gpytorch
    import torch

    shape = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RQKernel()).double()
    noise = gpytorch.likelihoods.GaussianLikelihood().double()
    numbers = torch.tensor(kernel, dtype=torch.float64)
    shape.outputscale, shape.base_kernel.lengthscale, shape.base_kernel.alpha, noise.noise = numbers
    batches = []
    for length in np.unique(series.lengths):
        at = series.start[series.lengths == length, None] + np.arange(length)
        times = np.cumsum(warp(series.gaps)[at], axis=1)
        batches.append((torch.tensor(times)[..., None], torch.tensor(series.values[at])))

    def evaluate() -> float:
        prior = gpytorch.distributions.MultivariateNormal
        total = sum(noise(prior(0 * y, shape(x))).log_prob(y).sum() for x, y in batches)
        total.backward()
        return total.item()

    return evaluate


def likelihood_speed(work: str, series: Series) -> Iterator[dict]:
    gp = PopulationGP(kernel="rational_quadratic").fit(series)
    given = gp.kernel_, gp.warp_, gp.standardised(series)
    regressors = _regressors(*given)
    ways = {
        "cohora": lambda: gp_fitting.objective(*given)[0],
        "scikit-learn, a series at a time": lambda: sum(
            one.log_marginal_likelihood(one.kernel_.theta, True, clone_kernel=False)[0]
            for one in regressors
        ),
    }
    if find_spec("gpytorch"):
        ways["GPyTorch, in batches of one length"] = _gpytorch(*given)
    seconds = {way: _seconds(call) for way, call in ways.items()}
    for way, call in ways.items():
        note = f"{seconds[way] / seconds['cohora']:.1f}x; log likelihood {call():.4f}"
        yield {"work": work, "way": way, "value": 1000 * seconds[way], "unit": "ms", "note": note}
    if len(ways) < 3:
        note = "skipped: gpytorch is not installed"
        yield {"work": work, "way": "GPyTorch", "value": np.nan, "unit": "ms", "note": note}


def speed(data: Path) -> Iterator[dict]:
    icu, nafld = cohora.read(data / "physionet-2012"), cohora.read(data / "nafld", map=NAFLD_MAP)
    for records, lab in ((icu, "GCS"), (icu, "HR"), (nafld, "HDL")):
        work = f"Likelihood with gradient, 2,000 series of {lab}"
        yield from likelihood_speed(work, _series(records, lab, 2000))

    for patients in (400, PAPERS_PATIENTS):
        folder = clones.made(
            f"uric-acid-{patients}",
            lambda out, size=patients: cohora.simulate(size, out, scenario="uric-acid") and None,
        )
        labels, work = (
            folder / "truth/labels.csv",
            f"Uric acid of {patients:,} patients, with labels",
        )
        command = ours("trajectories", folder, "--lab", "uric acid", "--labels", labels)
        yield from side_by_side(work, {"cohora trajectories": command}, repeats=1)
        started = time.perf_counter()
        cohora.trajectories(folder, lab="uric acid", labels=labels)
        yield {
            "work": work,
            "way": "from Python",
            "value": time.perf_counter() - started,
            "unit": "s",
        }

    ways = {
        f"cohora trajectories --lab {lab}": ours(
            "trajectories", data / "nafld", "--map", NAFLD_MAP, "--lab", lab
        )
        for lab in ("HDL", NAFLD_LABS)
    }
    yield from side_by_side("All of nafld", ways, repeats=1)
