"""Runs a declared source into a store."""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow as pa

from cohora.errors import CohoraError, CohoraWarning
from cohora.progress import stage
from cohora.readers.ahead import ahead
from cohora.readers.census import Census
from cohora.readers.corrections import Corrections
from cohora.readers.declared import Feed, Source
from cohora.readers.descriptions import Descriptions
from cohora.readers.kinds import READERS
from cohora.readers.ledger import ROW, Ledger
from cohora.readers.midnights import IS_CLOCK
from cohora.readers.rows import FeedReader, Rows
from cohora.readers.settling import settle
from cohora.readers.spellings import Spellings
from cohora.readers.tables.base import POSITION
from cohora.readers.visit_audit import VisitAudit
from cohora.records import Info
from cohora.records import events as ev
from cohora.records.time_zones import OFFSET
from cohora.records.writer import StoreWriter

_FACT = {
    "patient_id": pl.String(),
    **{name: dtype for name, dtype in ev.SCHEMA.items() if name != "subject_id"},
    "billed": pl.Boolean(),
    OFFSET: pl.Int16(),
    IS_CLOCK: pl.Boolean(),
}


def ingest(source: Source, folder: Path) -> None:
    """Write `source` as a store into the empty `folder`."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        _Ingest(source, StoreWriter(folder, Path(scratch))).run()
    # Arrow would hold this memory for good, though the study that follows has no use for it.
    pa.default_memory_pool().release_unused()


class _Ingest:
    def __init__(self, source: Source, writer: StoreWriter) -> None:
        self._source, self._writer = source, writer
        self._ledger = Ledger()
        self._census = Census(self._ledger, source.time)
        self._corrections = Corrections(self._ledger)
        self._audit = VisitAudit()
        self._descriptions = Descriptions()

    def run(self) -> None:
        source, ledger = self._source, self._ledger
        with stage("Reading the records") as show:
            batches = (
                events.with_columns(table=pl.lit(index))
                for index, feed in enumerate(source.feeds)
                for events in self._read(feed, show)
                if events.height
            )
            for events in ahead(batches):
                encoded = self._writer.add(events.drop("table"))
                self._corrections.record_batch(events["table"][0], encoded)
            show("sorting")
            self._corrections.resolve_statistics(self._writer)
            spellings = Spellings(self._writer.patients, ledger)
            shards = self._writer.write_shards(partial(self._settle, spellings))
        spellings.check(self._locate)
        if not any(table.stored for table in ledger.tables()):
            raise CohoraError(self._why_empty())
        counts = self._census.codes()
        kind, end = self._census.resolve_time(source.end)
        derived_periods = self._census.has_derived_periods()
        self._census.note_problems()
        notes, findings, refusals = self._audit.summarize_findings()
        visits = int(counts.filter(ev.is_start())["events"].sum())
        if visits and (apart := ledger.tables_without_visits()):
            ledger.warn(
                f"Tables in which no patient has a visit ({', '.join(apart)})",
                len(apart),
                "kept; check that all tables use the same patient ids",
            )
        info = Info(
            source=source.name,
            time=kind,
            end=end,
            simulated=source.simulated,
            refusals={**refusals, **source.refusals},
            separate_days=source.separate_days,
            map=dict(source.map),
            time_zones=self._corrections.zones,
            derived_periods=derived_periods,
            has_concepts=source.concepts is not None,
            patients=self._writer.patients.height,
            visits=visits,
            events=int(counts["events"].sum()),
            shards=shards,
            tables=ledger.tables(),
            problems=[*source.problems, *source.notes, *ledger.problems(), *findings, *notes],
        )
        descriptions = self._descriptions.describe_codes(counts["code"], source.descriptions)
        self._writer.write_metadata(info, descriptions, source.splits)
        if self._corrections.patient_zones:
            self._writer.write_time_zones(pl.concat(self._corrections.patient_zones))
        if source.concepts is not None:
            self._writer.write_concepts(source.concepts)
        for table in info.tables:
            if left_out := {k: n for k, n in table.excluded.items() if k != "blank"}:
                reasons = "; ".join(f"{reason}: {count:,}" for reason, count in left_out.items())
                _warn(f"{table.table}: of {table.rows:,} rows, some were left out ({reasons}).")
        urgent = [problem for problem in ledger.problems() if problem.problem in ledger.urgent]
        for problem in (*source.problems, *urgent, *findings):
            quoted = ", ".join(repr(value[:40]) for value in list(problem.values)[:12])
            _warn(f"{problem.problem}{f' ({quoted})' if quoted else ''}: {problem.action}.")

    def _read(self, feed: Feed, show: Callable[[str], None]) -> Iterator[pl.DataFrame]:
        ledger, first = self._ledger, self._ledger.rows
        reader = FeedReader(feed, self._source.conventions, ledger.note)
        reason = reader.reason_to_skip()
        for batch in reader.batches():
            ledger.extend(batch.height)
            batch = ledger.keep(batch.with_columns((pl.col(POSITION) + first).alias(ROW)), reason)
            parsed: dict[str, pl.Series] = {}
            for part in feed.parts:
                if rows := Rows(reader, part, batch, parsed):
                    for facts in filter(len, READERS[part.kind](rows)):
                        yield self._events(
                            facts.with_columns((pl.col("position") + first).alias(ROW))
                        )
            show(f"{_short(feed.table.name)}, {ledger.rows - first:,} rows")
        ledger.close_table(_short(feed.table.name))

    def _events(self, facts: pl.DataFrame) -> pl.DataFrame:
        absent = {**_FACT, "reason": pl.String(), "undated": pl.Boolean()}
        facts = facts.with_columns(
            pl.lit(None, dtype).alias(name) for name, dtype in absent.items() if name not in facts
        )
        if facts["code"].has_nulls():
            facts = facts.drop_nulls("code")
        undatable = (
            pl.col("time").is_null()
            & pl.col("visit_id").is_null()
            & ~pl.col("undated").fill_null(False)
        )
        facts = self._ledger.keep(
            facts,
            pl.coalesce(
                pl.when(pl.col("patient_id").is_null()).then(pl.lit("no patient id")),
                "reason",
                pl.when(undatable).then(pl.lit("no time")),
            ),
        )
        if "description" in facts and facts["description"].count():
            self._descriptions.record_batch(facts)
        facts = facts.with_columns(pl.col("billed", IS_CLOCK).fill_null(False))
        return facts.select(ROW, *(pl.col(name).cast(dtype) for name, dtype in _FACT.items()))

    def _settle(self, spellings: Spellings, events: pl.DataFrame) -> pl.DataFrame:
        spellings.watch(events)
        events = self._corrections.correct_shard(events)
        shard = settle(events, self._ledger, self._locate, self._writer.visit_ids)
        self._census.count(shard)
        self._audit.record_shard(shard)
        return shard

    def _locate(self, row: int) -> str:
        at, position = self._ledger.place(row)
        table = self._source.feeds[at].table
        return f"{table.name}, row {table.row_number(position)},"

    def _why_empty(self) -> str:
        tables = [table for table in self._ledger.tables() if table.rows]
        if not tables:
            names = ", ".join(feed.table.name for feed in self._source.feeds)
            return f"There are no rows under the header of {names}. Export the data again."
        reasons = "; ".join(
            f"{table.table}: {reason} ({count:,})"
            for table in tables
            for reason, count in table.excluded.items()
        )
        return f"No rows could be used. {reasons}."


def _short(name: str) -> str:
    """A table's name without its folder, which may say more than a report should."""
    return Path(name).name


def _warn(message: str) -> None:
    warnings.warn(message, CohoraWarning, stacklevel=5)
