"""An OMOP table's cells, whichever version wrote them and whatever their types."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from cohora.readers.cells.column import is_missing
from cohora.readers.cells.times import MIDNIGHT
from cohora.readers.declared import Feed, Field, Lookup, Part
from cohora.readers.maps import Map
from cohora.readers.rows import FeedReader, Rows
from cohora.readers.tables import Table

_NULLS = ["NULL", "null", "\\N"]
_LISTED = "#listed"


@dataclass(frozen=True)
class OmopTable:
    table: Table
    layout: Map
    person_ids: pl.Series | None = None
    """The ids in `person`, as text. Rows of any other person are left out."""

    @property
    def lookups(self) -> list[Lookup]:
        if self.person_ids is None:
            return []
        listed = self.person_ids.to_frame("person_id").with_columns(pl.lit(True).alias(_LISTED))
        return [Lookup("person_id", listed)]

    def text(self, *names: str) -> pl.Expr:
        """The first of these optional columns that has a value."""
        held = [pl.col(name).cast(pl.String) for name in names if name in self.table]
        return pl.coalesce(*held, pl.lit(None, pl.String))

    def whole(self, *names: str) -> pl.Expr:
        """A concept or another whole number; null for 0, which is OMOP's "no concept"."""
        digits = self.text(*names).str.replace(r"[.,]0+$", "")
        return digits.cast(pl.Int64, strict=False).replace(0, None)

    def id(self, name: str) -> pl.Expr:
        """An optional id, still in its own type, so that one spoilt by floats is noticed."""
        return pl.col(name) if name in self.table else pl.lit(None, pl.String)

    def time(self, stem: str) -> pl.Expr:
        """The datetime, or else the date. ETLs write midnight for a time they do not know."""
        if f"{stem}_datetime" not in self.table:
            self.table.heading(f"{stem}_date")
        cells = [self.text(f"{stem}_{name}") for name in ("datetime", "date")]
        time = pl.coalesce(pl.when(~is_missing(cell)).then(cell) for cell in cells)
        time = time.str.replace(MIDNIGHT, "").str.strip_suffix(".000000")
        if f"{stem}_time" not in self.table:
            return time
        clock = self.text(f"{stem}_time").str.extract(r"^(\d?\d:\d\d(?::\d\d)?(?i: ?[ap]m)?)")
        timed = (time + " " + clock).str.replace(MIDNIGHT, "")
        return pl.coalesce(pl.when(~time.str.contains(":")).then(timed), time)

    def feed(self, *parts: Part) -> Feed:
        skip = {}
        if self.person_ids is not None:
            is_unlisted = pl.col("person_id").is_not_null() & pl.col(_LISTED).is_null()
            skip["its person_id is not in person"] = is_unlisted
        missing = [*_NULLS, *self.layout.missing]
        return Feed(self.table, parts, lookups=self.lookups, skip=skip, missing=missing)

    def scan(self, **fields: Field) -> Iterator[Rows]:
        """A pass over some fields, for what must be known before the table is read."""
        part = Part("facts", **fields)
        return FeedReader(self.feed(part), self.layout.conventions).rows(part)

    def count_distinct(self, **fields: pl.Expr) -> pl.DataFrame:
        """The distinct combinations of `fields`, as text, each with its `row_count`."""
        counts = pl.DataFrame(schema=dict.fromkeys(fields, pl.String) | {"row_count": pl.Int64})
        for rows in self.scan(person="person_id", **fields):
            batch = pl.DataFrame({name: rows.text(name) for name in fields})
            batch = batch.with_columns(row_count=pl.lit(1, pl.Int64))
            counts = pl.concat([counts, batch]).group_by(list(fields)).sum()
        return counts

    def distinct(self, **fields: pl.Expr) -> pl.DataFrame:
        """The distinct combinations of `fields`, as text."""
        return self.count_distinct(**fields).drop("row_count")

    def concepts(self, *columns: pl.Expr) -> pl.Series:
        """The concepts that these columns use."""
        found = self.distinct(**{str(at): column for at, column in enumerate(columns)})
        return pl.concat(found.get_columns()).cast(pl.Int64)
