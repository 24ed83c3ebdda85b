"""Records whose events are held in memory."""

from collections.abc import Iterator, Sequence

import polars as pl

from cohora.records.events import SCHEMA
from cohora.records.parts import Part
from cohora.records.store import Info, Records

_SHARD = "memory"


class InMemoryRecords(Part):
    """`events`, sorted like a shard, with the code metadata of `source`."""

    def __init__(self, source: Records, events: pl.DataFrame, info: Info) -> None:
        subjects = events["subject_id"].unique().sort()
        sizes = {"shards": [_SHARD], "patients": len(subjects), "events": events.height}
        self.folder, self.origin, self.info = source.folder, {}, info.model_copy(update=sizes)
        self._events = events
        # These assignments fill the cached properties that would otherwise read the store.
        self.codes, self.concepts, self.splits = source.codes, source.concepts, None
        self.subjects = {_SHARD: subjects}
        self.patients = subjects.to_frame().with_columns(patient_id=subjects.cast(pl.String))

    def events(self) -> pl.LazyFrame:
        return self._events.join(self.patients, on="subject_id", maintain_order="left").lazy()

    def shards(
        self, where: pl.Expr | None = None, columns: Sequence[str] = tuple(SCHEMA)
    ) -> Iterator[pl.DataFrame]:
        events = self._events if where is None else self._events.filter(where)
        yield events.select(columns)
