"""Rare conditions: what propagation adds on real records, and the solver beside a direct one."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import clones
import numpy as np
import polars as pl
from commands import OUT, ROOT, ours, side_by_side, timed
from scipy import sparse
from scipy.sparse.linalg import spsolve

import cohora
from cohora import codes
from cohora.cohorts.conditions import PRESETS
from cohora.evaluation import evaluate
from cohora.models import GraphPropagation
from cohora.numerics.harmonic import LOOSE
from cohora.numerics.record_graph import RecordGraph, Weights, previous_rows
from cohora.records import Records

MAP = ROOT / "examples/maps/desynpuf.toml"
TASKS = {
    "UCI, category 518": ("uci-diabetes", "ICD9CM/518"),
    "UCI, VTE categories": ("uci-diabetes", "ICD9CM/415,ICD9CM/451,ICD9CM/453"),
    "DE-SynPUF, imv": ("desynpuf", "imv"),
    "DE-SynPUF, vte": ("desynpuf", "vte"),
}
CODE_COLUMNS = {"diag_": "ICD9CM/", "ICD9_DGNS": "ICD9CM/", "ICD9_PRCDR_CD_1": "ICD9Proc/"}
DIRECT_SECONDS = 30


def results(data: Path) -> Iterator[dict]:
    for task in TASKS:
        yield from forecasts(data, task, ["lr", "rf"] if "518" in task else ["lr"])
    for task in ("UCI, category 518", "DE-SynPUF, imv"):
        yield from finding(data, task)


def _read(folder: Path) -> Records:
    return cohora.read(folder, map=MAP if "desynpuf" in folder.name else None)


def forecasts(data: Path, task: str, bases: list[str]) -> Iterator[dict]:
    source, condition = TASKS[task]
    settings = {"rare.base": bases[0], "rare.compare": bases[1:]}
    run = cohora.rare(_read(data / source), condition=condition, set=settings)
    for row in run.tables["shares"].filter(metric="auroc").iter_rows(named=True):
        yield {
            "work": f"{task}: AUROC that propagation adds, over 10 folds",
            "way": f"{row['base']}, {row['share']:.0%} of labels",
            "value": row["difference"],
            "low": row["low"],
            "high": row["high"],
            "unit": "",
            "note": f"{row['base_value']:.3f} to {row['propagated_value']:.3f}, "
            f"p = {row['p_value']:.3f}",
        }


def _half_uncoded(folder: Path, condition: str) -> tuple[Path, pl.Series]:
    """A copy in which a random half of the cases have lost the condition's codes; their stays."""
    asked = PRESETS[condition].codes if condition in PRESETS else condition.split(",")
    bare = {
        system: [code.removeprefix(system).replace(".", "") for code in asked if system in code]
        for system in CODE_COLUMNS.values()
    }
    copy = clones.WORK / f"half-uncoded-{folder.name}"
    copy.mkdir(parents=True, exist_ok=True)
    for path in sorted(folder.glob("*.csv*")):
        table = pl.read_csv(path, infer_schema=False)
        carries = {
            column: pl.any_horizontal(False, *map(pl.col(column).str.starts_with, bare[system]))
            for column in table.columns
            for start, system in CODE_COLUMNS.items()
            if column.startswith(start)
        }
        if carries:
            drawn = pl.Series(np.random.default_rng(0).random(table.height) < 0.5)
            lost = table.filter(pl.any_horizontal(carries.values()) & drawn)
            hidden = lost["encounter_id" if "encounter_id" in table else "CLM_ID"]
            table = table.with_columns(
                pl.when(~(case & drawn)).then(column) for column, case in carries.items()
            )
        table.write_csv(copy / path.name.removesuffix(".gz"))
    return copy, hidden


def finding(data: Path, task: str, base: str = "lr") -> Iterator[dict]:
    source, condition = TASKS[task]
    copy, hidden = _half_uncoded(data / source, condition)
    settings = {"rare.base": base, "rare.shares": []}
    listed = cohora.rare(_read(copy), condition=condition, find=True, set=settings).patients[
        "uncoded"
    ]
    listed = listed.with_columns(label=pl.col("visit_id").is_in(hidden.implode()))
    scores = listed.unpivot(
        ["base_risk", "risk"], index=["patient_id", "label"], variable_name="model", value_name="#"
    ).rename({"#": "risk"})
    found = evaluate(scores, reference="base_risk", resamples=300, seed=0)
    before, after = found.metrics.filter(metric="auroc")["value"]
    yield found.differences.filter(metric="auroc").row(0, named=True) | {
        "work": f"{task}: AUROC that --find adds for the cases whose codes were removed",
        "way": base,
        "unit": "",
        "note": f"{before:.3f} to {after:.3f}; {listed['label'].sum():,} cases",
    }


def problem(records: int) -> tuple[RecordGraph, np.ndarray, np.ndarray]:
    """Records of eight codes of the real ICD-9, three to a patient; a tenth have labels."""
    rng = np.random.default_rng(0)
    leaves = codes.billable().filter(codes.billable().str.starts_with("ICD9CM/")).sort()
    nodes = pl.concat([leaves, codes.ancestors(leaves)["ancestor"].unique(maintain_order=True)])
    nodes = nodes.unique(maintain_order=True)
    above = codes.ancestors(nodes).unique("code", keep="first")
    parents = nodes.replace_strict(above["code"], above["ancestor"], default=None)
    parents = parents.replace_strict(nodes, range(len(nodes)), default=-1).to_numpy()
    shares = 1 / (rng.permutation(len(leaves)) + 10)
    drawn = rng.choice(len(leaves), 8 * records, p=shares / shares.sum()).astype(np.int32)
    starts = np.arange(0, len(drawn) + 1, 8, dtype=np.int32)
    links = sparse.csr_array((np.ones(len(drawn)), drawn, starts), (records, len(nodes)))
    links.sum_duplicates()
    links.data[:] = 1
    patients = np.unique(np.sort(rng.integers(records // 3, size=records)), return_inverse=True)[1]
    priors = rng.beta(1, 30, records)
    labels = np.where(rng.random(records) < 0.1, rng.random(records) < priors, np.nan)
    return RecordGraph(links, parents, patients, previous_rows(patients)), labels, priors


def solve(way: str, records: int) -> tuple[float, np.ndarray]:
    """Seconds to assemble and solve, and the records' values."""
    graph, labels, priors = problem(records)
    model, started = GraphPropagation(), time.perf_counter()
    if way == "iterative":
        values = model.fit(graph, labels, priors).values_
    else:
        A = graph.adjacency(Weights(*(getattr(model, f"{k}_weight") for k in Weights._fields)))
        D, S, y = A.sum(axis=1), np.full(A.shape[0], LOOSE), np.full(A.shape[0], np.nanmean(labels))
        S[:records] = np.where(np.isnan(labels), model.prior_weight, 1 / model.smoothing)
        y[:records] = np.where(np.isnan(labels), priors, labels)
        system = sparse.csc_array(sparse.diags_array(D * (1 + S)) - A)
        # The ordering for symmetric matrices, which is much the fastest of SuperLU's here.
        values = spsolve(system, D * S * y, permc_spec="MMD_AT_PLUS_A")[:records]
    return time.perf_counter() - started, values


def _apart(way: str, records: int) -> list:
    return [sys.executable, Path(__file__).resolve(), way, str(records), OUT / f"{way}.npz"]


def solvers(sizes: tuple[int, ...], largest: int) -> Iterator[dict]:
    """The direct solve at the largest of `sizes` that it finishes in `DIRECT_SECONDS`."""
    OUT.mkdir(parents=True, exist_ok=True)
    for size in sizes:
        try:
            subprocess.run(_apart("direct", size), timeout=DIRECT_SECONDS, check=True)
        except subprocess.TimeoutExpired:
            break
        finished = size
    direct, (seconds, values) = np.load(OUT / "direct.npz"), solve("iterative", finished)
    row = {"work": "Solve the graph", "unit": "s"}
    yield row | {"way": f"SuperLU, {finished:,} records", "value": float(direct["seconds"])}
    note = f"differs by at most {abs(values - direct['values']).max():.0e}"
    yield row | {"way": f"cohora, {finished:,} records", "value": seconds, "note": note}
    _, memory = timed(_apart("iterative", largest))
    seconds = float(np.load(OUT / "iterative.npz")["seconds"])
    yield row | {
        "way": f"cohora, {largest:,} records",
        "value": seconds,
        "note": f"{memory:.2f} GB",
    }


def speed(data: Path) -> Iterator[dict]:
    yield from solvers((2500, 5000, 10_000, 20_000, 40_000), 1_000_000)
    for source, condition in (("mimic-iv-demo", "imv"), ("uci-diabetes", "ICD9CM/518")):
        ways = {
            "cohora rare": ours("rare", data / source, "--condition", condition),
            "cohora predict": ours("predict", OUT / "rare", data / source),
        }
        for row in side_by_side(f"Rare conditions on {source}", ways, repeats=1):
            yield row
        started = time.perf_counter()
        cohora.rare(data / source, condition=condition)
        yield row | {"way": "from Python", "value": time.perf_counter() - started, "note": ""}


if __name__ == "__main__":
    took, solved = solve(sys.argv[1], int(sys.argv[2]))
    np.savez(sys.argv[3], seconds=took, values=solved)
