"""How a source declares what its tables mean. Everything else about reading is shared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any, Literal

import polars as pl

from cohora.readers.cells.column import Conventions
from cohora.readers.tables import Table
from cohora.records import Problem, TimeKind
from cohora.records.events import RELATIVE_ORIGIN

Kind = Literal[
    "patients",
    "visits",
    "admissions",
    "discharges",
    "diagnoses",
    "procedures",
    "labs",
    "medications",
    "events",
    "facts",
]
"""The plain tables; the two ends of stays, for a source that gives them apart; and `facts`, which
are events whose code is already as the store has it."""


@dataclass(frozen=True)
class Offset:
    """A time written as a number of units since an origin, which may be another column."""

    amount: pl.Expr
    unit: Literal["seconds", "minutes", "hours", "days", "weeks", "years"]
    origin: pl.Expr | datetime = RELATIVE_ORIGIN
    backwards: bool = False


Field = str | pl.Expr | Offset
"""A column's name, or an expression over the table's columns."""


def worded(prefix: str, column: str | pl.Expr) -> pl.Expr:
    """A code made of a prefix and a column's words."""
    words = pl.col(column) if isinstance(column, str) else column
    return prefix + words.cast(pl.String).str.normalize("NFKC").str.to_lowercase()


class Part:
    """What each row of a table says, as the fields of one kind of plain table.

    A wide table has many parts. With `when`, a part applies only to the rows that meet it.
    """

    def __init__(self, kind: Kind, when: pl.Expr | None = None, /, **fields: Field) -> None:
        self.kind, self.when = kind, when
        self.fields: dict[str, pl.Expr | Offset] = {
            name: pl.col(spec) if isinstance(spec, str) else spec for name, spec in fields.items()
        }

    def expressions(self) -> list[pl.Expr]:
        found: list[object] = [self.when]
        for spec in self.fields.values():
            found += [spec.amount, spec.origin] if isinstance(spec, Offset) else [spec]
        return [expression for expression in found if isinstance(expression, pl.Expr)]


@dataclass(frozen=True)
class Lookup:
    """More columns for a table's rows: those of `frame`, matched on the text of `on`."""

    on: str
    frame: pl.DataFrame


@dataclass
class Feed:
    """One table, and what its rows become."""

    table: Table
    parts: Sequence[Part]
    lookups: Sequence[Lookup] = ()
    skip: Mapping[str, pl.Expr] = field(default_factory=dict)
    """Rows to leave out, by the reason under which they are counted."""
    fill_down: Sequence[str] = ()
    """Columns in which a blank means "as above"."""
    missing: Sequence[str] = ()
    """Cells that mean "no value" in this table."""


@dataclass
class Source:
    name: str
    feeds: list[Feed]
    time: TimeKind | None = None
    """None leaves it to the dates: calendar, or shifted if they lie in the future."""
    end: date | None = None
    conventions: Conventions = field(default_factory=Conventions)
    descriptions: pl.DataFrame | None = None
    """`code, description`"""
    concepts: pl.DataFrame | None = None
    """Vocabulary relations of the stored codes, with the columns of `records.concepts.SCHEMA`."""
    map: Mapping[str, Any] = field(default_factory=dict)
    """See `Info.map`."""
    splits: pl.DataFrame | None = None
    """`patient_id, split`"""
    refusals: Mapping[str, str] = field(default_factory=dict)
    separate_days: int | None = None
    """See `Info.separate_days`."""
    problems: Sequence[Problem] = ()
    notes: Sequence[Problem] = ()
    """Like `problems`, but too ordinary to warn of."""
    simulated: bool = False
