"""The same work in PyHealth and MEDS-Tab, which each live in an environment of their own."""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import clones
import polars as pl
from commands import OUT, ours, side_by_side, timed

import cohora
from cohora.features.extraction import extract
from cohora.features.settings import FeatureSettings

SCRIPTS = Path(__file__).parent / "scripts"


def _python(name: str) -> Path | None:
    if not (found := os.environ.get(name)):
        print(f"\nSkipped: {name} does not name the peer's Python.")
    return Path(found) if found else None


def pyhealth(data: Path) -> Iterator[dict]:
    if not (python := _python("COHORA_PYHEALTH_PYTHON")):
        return
    demo, theirs = data / "mimic-iv-demo", [python, SCRIPTS / "with_pyhealth.py"]
    lstm = ours("train", demo, "--task", "readmission", "--models", "lstm")
    ways = {
        "PyHealth": [*theirs, demo, "train"],
        "cohora train --models lstm": lstm,
        "the same on one split, as PyHealth": [*lstm, "--set", "evaluation.folds=1"],
    }
    yield from side_by_side("MIMIC-IV demo, raw files to a trained LSTM", ways)
    records = clones.tables(demo, 100)
    ways = {
        "PyHealth": [*theirs, records, "samples"],
        "cohora": [sys.executable, SCRIPTS / "with_cohora.py", records, "sequences"],
    }
    yield from side_by_side("10k set, raw CSV to a cohort with its features", ways, repeats=1)


def meds_tab(data: Path) -> Iterator[dict]:
    """Counts, and summaries of values, over 30 days, a year and all time before each discharge."""
    if not (python := _python("COHORA_MEDS_TAB_PYTHON")):
        return
    timed(ours("import", clones.tables(data / "mimic-iv-demo", 10)))
    records, theirs = cohora.read(OUT / "import"), OUT / "meds-tab"
    index = cohora.cohort(records, task="readmission").patients["cohort"]
    index = index.join(records.patients, on="patient_id")
    shutil.rmtree(theirs, ignore_errors=True)
    for number, name in enumerate(records.info.shards):
        events = pl.read_parquet(records.folder / name)
        events = events.select("subject_id", "time", "code", "numeric_value")
        labels = index.join(events, on="subject_id", how="semi").select(
            "subject_id", prediction_time="time", boolean_value=pl.col("label") == 1
        )
        events.write_parquet(theirs / f"data/train/{number}.parquet", mkdir=True)
        labels.write_parquet(theirs / f"labels/train/{number}.parquet", mkdir=True)
    folders = f"input_dir={theirs / 'data'}", f"output_dir={theirs / 'out'}"
    describe = timed([python.with_name("meds-tab-describe"), *folders])
    windows = timed(
        [
            python.with_name("meds-tab-tabularize-time-series"),
            *folders,
            f"input_label_dir={theirs / 'labels'}",
            "tabularization.window_sizes=[30d,365d,full]",
            "tabularization.aggs=[code/count,value/count,value/sum,value/min,value/max]",
        ]
    )
    row = {"work": f"Windowed features of {records.info.patients:,} patients", "unit": "s"}
    for way, (seconds, memory) in {"MEDS-Tab, describe": describe, "tabularize": windows}.items():
        yield row | {"way": way, "value": seconds, "note": f"{memory:.2f} GB"}
    process = [sys.executable, SCRIPTS / "with_cohora.py", records.folder, "matrix"]
    yield from side_by_side(row["work"], {"cohora, a whole process with the cohort": process})
    for way in ("cohora, in a running Python", "the same again"):
        started = time.perf_counter()
        extract(records, index, FeatureSettings(), ["matrix"])
        yield row | {"way": way, "value": time.perf_counter() - started}
