"""Public data sets cloned under new ids. Clones are for timing; accuracy on them means nothing."""

import gzip
import re
import shutil
import tarfile
from collections.abc import Callable
from pathlib import Path

import polars as pl

import cohora

WORK = Path(__file__).parent / "work"
IDS = {
    *("subject_id", "hadm_id", "stay_id", "icustay_id", "transfer_id", "labevent_id"),
    *("specimen_id", "encounter_id", "patient_nbr", "person_id", "visit_occurrence_id"),
    *("patientunitstayid", "patienthealthsystemstayid", "uniquepid"),
}


def made(name: str, make: Callable[[Path], None]) -> Path:
    """The folder `name` under `WORK`, which `make` fills unless an earlier run has."""
    if not (out := WORK / name).exists():
        draft = WORK / f"{name}.draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        make(draft)
        draft.rename(out)
    return out


def moved(table: pl.DataFrame, copy: int) -> pl.DataFrame:
    return table.with_columns(
        pl.col(name) + f"-{copy}" if name == "uniquepid" else pl.col(name).cast(int) + copy * 10**9
        for name in table.columns
        if name.lower() in IDS
    )


def tables(source: Path, copies: int) -> Path:
    """A folder of CSV tables, unpacked, with each patient `copies` times."""

    def make(out: Path) -> None:
        for path in sorted(source.rglob("*.csv*")):
            table = pl.read_csv(path, infer_schema=False)
            target = out / path.relative_to(source).parent / path.name.removesuffix(".gz")
            target.parent.mkdir(exist_ok=True)
            with target.open("wb") as file:
                for copy in range(copies if IDS & set(map(str.lower, table.columns)) else 1):
                    moved(table, copy).write_csv(file, include_header=copy == 0)

    return made(f"{source.name}-x{copies}", make)


def meds(source: Path, copies: int) -> Path:
    def make(out: Path) -> None:
        events = pl.read_parquet(source / "data/*/*.parquet")
        for copy in range(copies):
            moved(events, copy).write_parquet(out / f"data/{copy}.parquet", mkdir=True)

    return made(f"{source.name}-x{copies}", make)


def fhir(source: Path, copies: int) -> Path:
    def make(out: Path) -> None:
        for path in source.glob("*.ndjson.gz"):
            text = gzip.decompress(path.read_bytes())
            with (out / path.stem).open("wb") as file:
                for copy in range(copies):
                    file.write(re.sub(rb"(-[0-9a-f]{12})\b", rb"\1-%d" % copy, text))

    return made(f"{source.name}-x{copies}", make)


def physionet(source: Path, tenths: int) -> Path:
    """That many tenths of the real stays, unpacked."""

    def make(out: Path) -> None:
        for path in source.glob("set-*.tar.gz"):
            with tarfile.open(path) as archive:
                files = [member for member in archive if member.isfile()]
                archive.extractall(out, files[: len(files) * tenths // 10], filter="data")

    return made(f"{source.name}-x{tenths}", make)


def simulated(patients: int, seed: int = 0) -> Path:
    name = f"simulated-{patients}" + f"-{seed}" * bool(seed)
    return made(name, lambda out: cohora.simulate(patients, out, seed=seed) and None)
