"""Learning across sites: its optimum, its accuracy, its messages and its simulated time."""

import sys
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import clones
import numpy as np
import polars as pl
from commands import ROOT, ours, side_by_side
from scipy.io import loadmat
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score, root_mean_squared_error

import cohora
from cohora.models import MultiSite
from cohora.numerics.scheduler import Network

sys.path.append(str(ROOT / "tests"))
from centralised import Centralised, planted

GAP = 1e-4
# Table 3.1 of Baytas (2019): seconds of AMTL and of SMTL, by delay and number of tasks.
PAPER = {
    5: {5: (156.21, 239.34), 10: (172.59, 248.23), 15: (173.38, 256.94)},
    10: {5: (297.34, 452.84), 10: (308.55, 470.79), 15: (313.54, 494.13)},
    30: {5: (902.22, 1238.16), 10: (910.39, 1367.38), 15: (880.63, 1454.57)},
}


def _row(work: str, way: str, value: float, unit: str, note: str = "") -> dict:
    return {"work": work, "way": way, "value": value, "unit": unit, "note": note}


def _school(data: Path, seed: int) -> tuple[np.ndarray, ...]:
    """Standardised features, scores, schools, and 30% of each school's pupils for training."""
    tasks, rng = loadmat(data / "school/school.mat"), np.random.default_rng(seed)
    X, y = (np.vstack(tasks[name][0]).astype(float) for name in "XY")
    sizes = [len(one) for one in tasks["Y"][0]]
    train = np.concatenate([rng.permutation(size) < round(0.3 * size) for size in sizes])
    X = (X[:, :-1] - X[train, :-1].mean(axis=0)) / X[train, :-1].std(axis=0)
    return X, y[:, 0], np.repeat(np.arange(len(sizes)), sizes), train


def optimum() -> Iterator[dict]:
    X, score, site = planted(sites=5, rows=60, features=20)
    methods = {
        "SMTL, gradient": {"update": "gradient", "asynchronous": False},
        "AMTL, gradient": {"update": "gradient"},
        "AMTL, gradient, dynamic step": {"update": "gradient", "dynamic_step": True},
        "SMTL, local solve": {"asynchronous": False},
        "AMTL, local solve (default)": {},
        "AMTL, local solve, dynamic step": {"dynamic_step": True},
    }
    gaps: dict[str, list] = {name: [] for name in methods}
    kinds = ([False] * 5, [True] * 5, [True, False, True, False, True])
    for seed, (logistic, penalty, shared) in enumerate(
        product(kinds, ("trace", "l21", "graph"), (True, False))
    ):
        y = np.where(np.take(logistic, site), score > 0, score)
        graph = [(0, 1), (1, 2), (3, 4)] * (penalty == "graph")
        oracle = Centralised(X, y, site, logistic, 5, 1, penalty, shared, graph)
        best = oracle.solve()
        loss = {k: "logistic" if one else "squared" for k, one in enumerate(logistic)}
        problem = {"loss": loss, "penalty": penalty, "shared_model": shared, "graph": graph}
        network = Network(5, 10, "pareto", {0: 10}, seed=seed)
        for name, method in methods.items():
            fit = MultiSite(weight=5, ridge=1, **problem, **method).fit(X, y, site, network=network)
            gap = oracle.objective(fit.coef_, fit.intercept_) / oracle.objective(*best) - 1
            gaps[name].append((abs(gap), abs(fit.coef_ - best[0]).max()))
    work = "Distance from the centralised optimum: worst of 18 problems, under heavy-tailed delays"
    for name, found in gaps.items():
        gap, weights = np.max(found, axis=0)
        yield _row(work, name, gap * 1e9, "parts in 10⁹", f"weights within {weights:.0e}")


def school(data: Path) -> Iterator[dict]:
    errors: dict[str, list] = {"each school alone": [], "pooled": [], "joint": []}
    for seed in range(3):
        X, y, site, train = _school(data, seed)
        ridge, alone = RidgeCV(np.logspace(-2, 4, 13)), np.zeros(len(y))
        for here in (site == k for k in np.unique(site)):
            alone[here] = ridge.fit(X[here & train], y[here & train]).predict(X[here])
        pooled = ridge.fit(X[train], y[train]).predict(X)
        joint = MultiSite().fit(X[train], y[train], site[train]).predict(X, site)
        for found, guess in zip(errors.values(), (alone, pooled, joint), strict=True):
            found.append(root_mean_squared_error(y[~train], guess[~train]))
    for way, found in errors.items():
        mean, each = np.mean(found), ", ".join(f"{one:.2f}" for one in found)
        yield _row("school, 30% for training", way, mean, "RMSE", f"{mean:.2f}; 3 splits: {each}")


def _aurocs(work: str, run: cohora.Run) -> Iterator[dict]:
    behind = run.tables["differences"].filter(metric="auroc")
    for row in run.tables["metrics"].filter(metric="auroc").to_dicts():
        ends = behind.filter(model=row["model"]).select(-pl.col("value", "high", "low")).rows()
        note = "".join("joint leads by {:.3f} ({:.3f} to {:.3f})".format(*end) for end in ends)
        yield row | {"work": work, "way": row["model"], "unit": "AUROC", "note": note}


def _set_b(data: Path, icu: cohora.Records) -> pl.DataFrame:
    """Each patient's `site`, and a `split` that tests on set b."""
    set_b = pl.read_csv(data / "physionet-2012/Outcomes-b.txt")["RecordID"].cast(str).implode()
    part = pl.when(pl.col("patient_id").is_in(set_b)).then(pl.lit("test"))
    sites = icu.events().select("patient_id", "site").drop_nulls().unique().collect()
    return sites.with_columns(split=part.otherwise(pl.lit("train"))).sort("patient_id")


def hospitals(data: Path) -> Iterator[dict]:
    icu = cohora.read(data / "physionet-2012")
    whole = _set_b(data, icu)
    drawn = pl.int_range(pl.len()).shuffle(0).over("site", "split") < 100
    small = whole.filter(drawn | (pl.col("split") == "test"))
    for work, split, changes in (
        ("PhysioNet 2012, four ICU types", whole, {}),
        ("The same, 100 training patients a site", small, {}),
        ("The same, with report.min_count = 1: no sites merged", small, {"report.min_count": 1}),
    ):
        run = cohora.multisite(icu, task="mortality", split=split.drop("site"), set=changes)
        yield from _aurocs(work, run)
    eicu = cohora.multisite(data / "eicu-demo", task="mortality")
    yield from _aurocs("eICU demo, small hospitals", eicu)
    for scenario in ("different-sites", "hospital"):
        simulated = cohora.simulate(6000, scenario=scenario)
        run = cohora.multisite(simulated, task="readmission")
        work = f"6,000 simulated patients, {scenario}"
        yield from _aurocs(work, run)
        test = run.patients["predictions"].filter(model="joint")
        truth = simulated.truth["readmission"].select(pl.col("visit_id").cast(str), true="risk")
        test = test.join(truth, on="visit_id")
        yield _row(work, "the true risks", roc_auc_score(test["label"], test["true"]), "AUROC")


def _reached(problem: tuple, best: float, network: Network | None = None, **method) -> MultiSite:
    """The fit, at the moment that its objective comes within `GAP` of the `best`."""
    *rows, weight, ridge = problem
    fits = MultiSite(weight=weight, ridge=ridge, **method).staged_fit(*rows, network=network)
    return next(fit for fit in fits if fit.objective() <= best * (1 + GAP))


def _best(problem: tuple) -> float:
    X, y, site, weight, ridge = problem
    oracle = Centralised(X, y, site, np.isin(y, (0, 1)).all(), weight, ridge)
    return oracle.objective(*oracle.solve(1e-6))


def _schools(data: Path, schools: int, weight: float) -> tuple:
    X, y, site, train = _school(data, 0)
    rows = train & (site < schools)
    return X[rows], y[rows], site[rows], weight, 1


def messages(data: Path) -> Iterator[dict]:
    problem, work = _schools(data, 139, 362), "Messages a site to come within 1e-4, on school"
    best = _best(problem)
    for way, update in (("the paper's update", "gradient"), ("local solve (default)", "solve")):
        yield _row(work, way, _reached(problem, best, update=update).messages_ / 139, "messages")


def asynchrony(data: Path) -> Iterator[dict]:
    X, score, site = planted(sites=10)
    problems = {
        "10 schools": _schools(data, 10, 100),
        "10 planted sites, squared": (X, score, site, 30, 1),
        "10 planted sites, logistic": (X, 1.0 * (score > 0), site, 5, 1),
    }
    best = {name: _best(problem) for name, problem in problems.items()}
    networks = {
        "one site ten times slower": [Network(slowness={k: 10}) for k in range(10)],
        "heavy-tailed delays": [Network(1, 3, "pareto", seed=seed) for seed in range(10)],
    }
    for (kind, tried), (name, problem) in product(networks.items(), problems.items()):
        ratios = [
            _reached(problem, best[name], network, asynchronous=False).seconds_
            / _reached(problem, best[name], network).seconds_
            for network in tried
        ]
        row = _row(f"AMTL reaches 1e-4 sooner than SMTL: {kind}", name, np.median(ratios), "times")
        yield row | {"note": f"median of 10, from {min(ratios):.1f} to {max(ratios):.1f}"}


def delay_table() -> Iterator[dict]:
    """The paper gives neither its number of iterations nor its random delays. Twenty a task, each
    with a further 0 to 1 times the offset, match its AMTL times; a longer tail is shown too."""

    def seconds(tasks: int, network: Network, asynchronous: bool) -> float:
        method = MultiSite(weight=30, ridge=1, update="gradient", asynchronous=asynchronous)
        fits = method.staged_fit(*planted(tasks), network=network)
        return next(fit.seconds_ for fit in fits if fit.messages_ >= 20 * tasks)

    def both(tasks: int, offset: float, jitter: float, tail: str) -> np.ndarray:
        networks = [Network(offset, jitter, tail, seed=seed) for seed in range(5)]
        return np.mean([[seconds(tasks, one, way) for way in (True, False)] for one in networks], 0)

    for offset, tasks in product(PAPER, (5, 10, 15)):
        amtl, smtl = both(tasks, offset, offset, "uniform")
        tailed = both(tasks, offset, offset / 2, "exponential")
        theirs = PAPER[offset][tasks]
        note = (
            f"AMTL {amtl:.0f} s, SMTL {smtl:.0f} s; with exponential delays of that mean, "
            f"{tailed[0]:.0f} and {tailed[1]:.0f}; the paper, {theirs[0]:.0f} and {theirs[1]:.0f}"
        )
        way = f"delay {offset} s, {tasks} tasks"
        yield _row("The paper's delay table, in simulated time", way, smtl / amtl, "times", note)


def results(data: Path) -> Iterator[dict]:
    yield from optimum()
    yield from school(data)
    yield from hospitals(data)
    yield from messages(data)
    yield from asynchrony(data)
    yield from delay_table()


def speed(data: Path, small: int = 1000, large: int = 10_000) -> Iterator[dict]:
    problem = X, y, site, weight, ridge = _schools(data, 139, 362)
    ways = {
        "local solve (default)": lambda: MultiSite(weight=weight, ridge=ridge).fit(X, y, site),
        "the paper's update": lambda: MultiSite(weight=weight, ridge=ridge, update="gradient").fit(
            X, y, site
        ),
        "centralised FISTA, to steps of 1e-6": lambda: _best(problem),
    }
    for way, fit in ways.items():
        started = time.perf_counter()
        fit()
        yield _row("One fit of school's 139 tasks", way, time.perf_counter() - started, "s")
    for patients in (small, large):
        records = clones.WORK / f"different-sites-{patients}"
        cohora.simulate(patients, records, scenario="different-sites", overwrite=True)
        code = "import cohora, sys; cohora.multisite(sys.argv[1], task='readmission')"
        commands = {
            "cohora multisite": ours("multisite", records, "--task", "readmission"),
            "the same from Python": [sys.executable, "-c", code, records],
        }
        yield from side_by_side(f"{patients:,} simulated patients", commands, repeats=1)
