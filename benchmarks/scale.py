"""How time and memory grow with the number of patients."""

import time
from collections.abc import Iterator
from pathlib import Path

import clones
import polars as pl
from commands import OUT, ours, side_by_side

import cohora

STORE, RUN, TASK = OUT / "import", OUT / "train", ("--task", "readmission")
# Memory does not depend on how long the models train, and with defaults this takes hours.
BRIEF = ("tuning.trials=0", "lightgbm.trees=150", "lstm.epochs=1", "tlstm.epochs=1")


def _main_job(patients: int, *settings: str) -> dict[str, list]:
    return {
        "import": ours("import", clones.simulated(patients)),
        "cohort": ours("cohort", STORE, *TASK),
        "train": ours("train", STORE, *TASK, *(f"--set={one}" for one in settings)),
        "predict": ours("predict", RUN, STORE),
    }


def _timed(patients: int, ways: dict[str, list]) -> Iterator[dict]:
    work = f"{patients:,} simulated patients"
    for way, command in ways.items():
        yield from side_by_side(work, {way: command}, repeats=1)
    auroc = cohora.load(RUN).tables["metrics"].filter(metric="auroc").drop_nulls("value")
    for row in auroc.iter_rows(named=True):
        work = f"Test AUROC, from {cohora.read(STORE).info.events:,} events"
        yield row | {"work": work, "way": row["model"], "unit": ""}


def _one_patient() -> Path:
    def make(out: Path) -> None:
        tables = {
            path.name: pl.read_csv(path, infer_schema=False)
            for path in clones.simulated(100).glob("*.csv")
        }
        chosen = tables["visits.csv"].filter(type="inpatient")["patient_id"][0]
        for name, table in tables.items():
            table.filter(patient_id=chosen).write_csv(out / name)

    return clones.made("one-patient", make)


def growth(sizes: tuple[int, ...] = (100, 10_000, 100_000)) -> Iterator[dict]:
    """Every command with its defaults."""
    for patients in sizes:
        others = {
            "predict, one patient": ours("predict", RUN, _one_patient()),
            "inspect": ours("inspect", STORE),
            "validate": ours("validate", RUN, clones.simulated(patients, seed=1)),
            "phenotypes": ours("phenotypes", STORE),
            "subtypes": ours("subtypes", STORE),
            "trajectories": ours("trajectories", STORE, "--lab", "LOINC/2160-0"),
        }
        # Fewer patients have too few cases for these.
        if patients >= 2000:
            others["rare"] = ours("rare", STORE, "--condition", "imv")
            others["multisite"] = ours("multisite", STORE, *TASK)
        yield from _timed(patients, _main_job(patients) | others)
        run = cohora.load(RUN)
        for way in ("the first call", "the next"):
            started = time.perf_counter()
            run.predict(_one_patient())
            seconds = time.perf_counter() - started
            yield {"work": "One patient, from Python", "way": way, "value": seconds, "unit": "s"}


def million() -> Iterator[dict]:
    yield from _timed(1_000_000, _main_job(1_000_000, *BRIEF))
