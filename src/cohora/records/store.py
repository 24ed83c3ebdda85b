"""A store on disk: a MEDS data set, with cohora's notes about it beside the MEDS metadata."""

import hashlib
import json
import shutil
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ConfigDict

from cohora.errors import CohoraError
from cohora.records import concepts
from cohora.records.events import SCHEMA
from cohora.records.fingerprint import shard_sum
from cohora.records.respelling import Respelling
from cohora.spreading import side_by_side

FORMAT_VERSION = 2
"""Format 1 lacks some of the metadata, and its defaults apply."""
INFO = "metadata/cohora.json"
PATIENT_IDS = "metadata/patient_ids.parquet"
CODES = "metadata/codes.parquet"
SPLITS = "metadata/subject_splits.parquet"
CONCEPTS = "metadata/concepts.parquet"
TIME_ZONES = "metadata/time_zones.parquet"
SUMS = "metadata/shard_sums.parquet"

EVENTS_AT_ONCE = 300_000

TimeKind = Literal["calendar", "shifted", "order"]


class TableCount(BaseModel):
    """What became of one input table's rows: `rows` is `stored` plus all of `excluded`."""

    table: str
    rows: int
    stored: int
    excluded: dict[str, int]


class Problem(BaseModel):
    """Something odd in the input, how often it occurs, and what was done about it."""

    problem: str
    count: int
    action: str
    values: dict[str, int] = {}
    """The values from the records that have the problem, each with its number of patients."""


class Info(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    source: str
    time: TimeKind
    end: datetime | None
    """The last moment of the extract, for calendar time."""
    simulated: bool = False
    refusals: dict[str, str] = {}
    """Tasks that these records cannot support, and why."""
    separate_days: int | None = None
    """Set if a patient's stays have no known order. Each stay then lies in a span of this many
    days, the first centred on `RELATIVE_ORIGIN`, and no history reaches outside its own span."""
    map: dict[str, Any] = {}
    """The keys of the map that the records were read with."""
    derived_periods: bool | None = None
    """Whether observation periods were derived from last events; None in format 1."""
    has_concepts: bool = False
    time_zones: list[str] = []
    """The zones of times that had a UTC offset, the main one first."""
    patients: int
    visits: int
    events: int
    shards: list[str]
    tables: list[TableCount]
    problems: list[Problem]


class Records:
    """A hospital's records as one table of events. Get one from `cohora.read`."""

    respelling: Respelling | None = None
    """Set if `shards` and `codes` are read in the spellings of a saved model."""

    def __init__(self, folder: Path, keep_alive: object = None) -> None:
        self.folder = folder.resolve()
        self._keep_alive = keep_alive
        self._fingerprint: Future[str] | None = None
        self.origin: dict[str, str] = {} if keep_alive else {"data": str(self.folder)}
        """The `data` and `map` that give these records again; empty if they came from memory."""
        try:
            notes = json.loads((folder / INFO).read_bytes())
            version = int(notes["format_version"])
            if version <= FORMAT_VERSION:
                self.info = Info.model_validate(notes)
        except (ValueError, KeyError, TypeError):
            raise CohoraError(f"{folder / INFO} is damaged. Import the data again.") from None
        if version > FORMAT_VERSION:
            raise CohoraError(
                f"{folder} is a store of format {version}, and this cohora reads up to format "
                f"{FORMAT_VERSION}. Upgrade cohora."
            )
        self._check_row_count()

    def _check_row_count(self) -> None:
        """A shard that has lost rows would silently give a smaller cohort and other labels."""
        row_count = 0
        for name in self.info.shards:
            with self._reading(name):
                row_count += pq.read_metadata(self.folder / name).num_rows
        if row_count != self.info.events:
            raise CohoraError(
                f"{self.folder} is damaged: its shards hold {row_count:,} events, and it was "
                f"written with {self.info.events:,}. Import the data again."
            )

    def __repr__(self) -> str:
        info = self.info
        return (
            f"<Records: {info.source}, {info.patients:,} patients, {info.visits:,} visits, "
            f"{info.events:,} events, {info.time} time>"
        )

    @cached_property
    def patients(self) -> pl.DataFrame:
        """`subject_id`, and the user's own `patient_id` as text."""
        return self._read(PATIENT_IDS)

    @cached_property
    def codes(self) -> pl.DataFrame:
        """Each `code` in the records, with its `description` where one is known."""
        return self.descriptions.select("code", "description")

    @cached_property
    def descriptions(self) -> pl.DataFrame:
        """`codes`, with the column `description_patients`.

        It counts the patients whose rows carry that description. It is null if
        the description comes from a dictionary, and in stores of format 1.
        """
        table = self._read(CODES)
        if self.respelling is not None:
            table = self.respelling.respell_codes(table)
        counts = table.get_column("description_patients", default=pl.lit(None, pl.Int64))
        return table.select("code", "description", description_patients=counts)

    @cached_property
    def concepts(self) -> pl.DataFrame:
        """The source's vocabulary relations, with the columns of `concepts.SCHEMA`."""
        if not self.info.has_concepts:
            return pl.DataFrame(schema=concepts.SCHEMA)
        return self._read(CONCEPTS)

    @cached_property
    def splits(self) -> pl.DataFrame | None:
        """The source's own `subject_id, split`, if it has them."""
        return self._read(SPLITS) if (self.folder / SPLITS).exists() else None

    def get_time_zones(self, patient_ids: pl.Series) -> pl.Series:
        """The zone that each patient's times are in. The records must have `info.time_zones`."""
        main_zone, *others = self.info.time_zones
        if not others:
            return pl.repeat(main_zone, len(patient_ids), eager=True)
        zones = self._read(TIME_ZONES).join(self.patients, on="subject_id")
        return patient_ids.replace_strict(zones["patient_id"], zones["zone"], default=main_zone)

    def events(self) -> pl.LazyFrame:
        """Every event, with the user's own `patient_id`."""
        shards = pl.scan_parquet([self.folder / name for name in self.info.shards], glob=False)
        # The query holds on to these records, or a temporary store could be gone before it runs.
        patients = pl.defer(lambda: self.patients, schema=self.patients.schema)
        return shards.join(patients, on="subject_id", maintain_order="left")

    def shards(
        self, where: pl.Expr | None = None, columns: Sequence[str] = tuple(SCHEMA)
    ) -> Iterator[pl.DataFrame]:
        """The events, or those that meet `where`, a few whole patients at a time and in order."""
        held: list[pl.DataFrame] = []
        for name in self.info.shards:
            held.append(self._read(name, where, columns))
            if sum(map(len, held)) >= EVENTS_AT_ONCE or name == self.info.shards[-1]:
                events = pl.concat(held)
                yield events.sort("subject_id", maintain_order=True) if len(held) > 1 else events
                held = []

    @cached_property
    def subjects(self) -> dict[str, pl.Series]:
        """Each shard's `subject_id`s."""
        # The unique values of a sorted column would otherwise keep the memory of all its rows.
        return {
            name: self._read(name, columns=["subject_id"]).to_series().unique().shrink_to_fit()
            for name in self.info.shards
        }

    def copy_to(self, folder: Path) -> None:
        for part in ("data", "metadata"):
            shutil.copytree(self.folder / part, folder / part)

    @property
    def fingerprint(self) -> str:
        """A digest of the events that does not depend on file formats, row order or sharding."""
        return self.fingerprinting().result()

    def fingerprinting(self) -> Future[str]:
        """Work out the fingerprint on another thread, while a study goes on."""
        if self._fingerprint is None:
            pool = ThreadPoolExecutor(1)
            self._fingerprint = pool.submit(self._digest)
            pool.shutdown(wait=False)
        return self._fingerprint

    def keep_sums(self) -> None:
        """Spare later studies most of the fingerprint's work."""
        rows = list(side_by_side(lambda name: self._summed(name, {}), self.info.shards))
        table = pl.DataFrame(rows, {"sha256": pl.String, "sum": pl.UInt64}, orient="row")
        table.write_parquet(self.folder / SUMS)

    def _summed(self, name: str, kept: dict[str, int]) -> tuple[str, int]:
        """A shard's digest and its sum. A kept sum holds only for a file with the same bytes."""
        with self._reading(name), (path := self.folder / name).open("rb") as file:
            key = hashlib.file_digest(file, "sha256").hexdigest()
            return key, kept[key] if key in kept else shard_sum(path) % 2**64

    def _digest(self) -> str:
        kept = dict(self._read(SUMS).rows()) if (self.folder / SUMS).exists() else {}
        total = 0
        for name in self.info.shards:
            if not threading.main_thread().is_alive():
                raise CancelledError  # The program is ending, and would wait for this thread.
            total += self._summed(name, kept)[1]
        ids = "\n".join(self.patients["patient_id"])
        return hashlib.sha256(f"{total % 2**64}\n{ids}".encode()).hexdigest()[:32]

    def _file(self, name: str) -> Path | bytes:
        return self.folder / name

    def _read(
        self, name: str, where: pl.Expr | None = None, columns: Sequence[str] = ("*",)
    ) -> pl.DataFrame:
        with self._reading(name):
            table = pl.scan_parquet(self._file(name), glob=False)
            if self.respelling is not None and name in self.info.shards and "code" in columns:
                table, where = self.respelling.read_events(table, where).lazy(), None
            return (table if where is None else table.filter(where)).select(columns).collect()

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except (OSError, pl.exceptions.ComputeError, pa.ArrowInvalid):
            raise CohoraError(
                f"{self.folder / name} is missing or damaged. Import the data again."
            ) from None
