"""Whole commands, each in a process of its own: start-up, import, cohorts and the main job."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import clones

import cohora

ROOT = Path(__file__).parents[1]
COHORA = [Path(sys.executable).with_name("cohora")]
OUT = clones.WORK / "out"
BARE_COPY = """
import pathlib, sys, polars
for path in pathlib.Path(sys.argv[1]).rglob("*.csv"):
    polars.scan_csv(path, infer_schema=False).sink_parquet(pathlib.Path(sys.argv[2], path.stem))
"""
# A process starts with its parent's peak memory on its record, so its parent must be small.
LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def timed(command: list) -> tuple[float, float]:
    """Seconds, and the most memory held, in GB."""
    launched = [sys.executable, "-c", LAUNCHER, *map(str, command)]
    done = subprocess.run(launched, cwd=clones.WORK, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    seconds, kilobytes = map(float, done.stdout.split())
    return seconds, kilobytes * 1024 / 1e9


def side_by_side(work: str, ways: dict[str, list], repeats: int = 3) -> Iterator[dict]:
    """Each way's median time and greatest memory, over runs taken in turn."""
    OUT.mkdir(parents=True, exist_ok=True)
    runs = [[timed(command) for command in ways.values()] for _ in range(repeats)]
    for way, own in zip(ways, zip(*runs, strict=True), strict=True):
        seconds, memory = zip(*own, strict=True)
        row = {"work": work, "way": way, "value": statistics.median(seconds), "unit": "s"}
        yield row | {"note": f"{max(memory):.2f} GB"}


def ours(command: str, *arguments: object) -> list:
    name = f"{Path(str(arguments[0])).name}.csv" if command == "predict" else command
    return [*COHORA, command, *arguments, "--out", OUT / name, "--overwrite"]


def start_up() -> Iterator[dict]:
    ways = {
        "import torch, sklearn": [sys.executable, "-c", "import torch, sklearn"],
        "cohora --help": [*COHORA, "--help"],
    }
    yield from side_by_side("Start-up", ways, repeats=7)


def ten_thousand(data: Path) -> Iterator[dict]:
    records, store = clones.tables(data / "mimic-iv-demo", 100), OUT / "import"
    ways = {
        "bare Polars copy to Parquet": [sys.executable, "-c", BARE_COPY, records, OUT],
        "cohora import": ours("import", records),
    }
    yield from side_by_side("Import the 10k set", ways)
    ways = {"cohora cohort, with its report": ours("cohort", store, "--task", "readmission")}
    if (aces := ROOT / ".venv-aces/bin/aces-cli").exists():
        settings = {
            "config_path": ROOT / "examples/aces/readmission.yaml",
            "cohort_dir": OUT,
            "cohort_name": "aces",
            "data.standard": "meds",
            "data.path": store / "data",
        }
        ways = {"ACES": [aces, *(f"{key}='{value}'" for key, value in settings.items())], **ways}
    yield from side_by_side("Readmission cohort from the 10k store", ways)


def readers(data: Path) -> Iterator[dict]:
    """Each reader on two inputs, one ten times the other."""
    sources = {
        "Plain tables": lambda times: clones.simulated(10_000 * times),
        "UCI diabetes": lambda times: clones.tables(data / "uci-diabetes", times),
        "MIMIC-IV": lambda times: clones.tables(data / "mimic-iv-demo", 10 * times),
        "MIMIC-III": lambda times: clones.tables(data / "mimic-iii-demo", 10 * times),
        "eICU": lambda times: clones.tables(data / "eicu-demo", 5 * times),
        "PhysioNet 2012": lambda times: clones.physionet(data / "physionet-2012", times),
        "MEDS": lambda times: clones.meds(data / "mimic-iv-demo-meds", times),
        "OMOP": lambda times: clones.tables(data / "synthea-omop", 20 * times),
        "FHIR": lambda times: clones.fhir(data / "mimic-iv-demo-fhir", 3 * times),
    }
    for name, source in sources.items():
        for times in (1, 10):
            (row,) = side_by_side(f"Import {name}", {"": ours("import", source(times))}, repeats=1)
            rows = sum(table.rows for table in cohora.read(OUT / "import").info.tables)
            yield row | {"way": f"{rows:,} rows"}


def main_job(data: Path) -> Iterator[dict]:
    sources = {
        "MIMIC-IV demo": data / "mimic-iv-demo",
        "2,000 simulated patients": clones.simulated(2000),
        "UCI diabetes": data / "uci-diabetes",
    }
    for name, source in sources.items():
        ways = {
            "cohora train": ours("train", source, "--task", "readmission"),
            "cohora predict": ours("predict", OUT / "train", source),
            "cohora inspect": ours("inspect", source),
        }
        for row in side_by_side(f"Defaults on {name}", ways, repeats=1):
            yield row
        started = time.perf_counter()
        cohora.load(OUT / "train").predict(source)
        yield row | {
            "way": "predict, from Python",
            "value": time.perf_counter() - started,
            "note": "",
        }
