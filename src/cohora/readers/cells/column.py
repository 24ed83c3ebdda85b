"""One column of a batch of rows, which knows where in the user's table it came from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn, TypeVar

import polars as pl

from cohora.errors import CohoraError
from cohora.readers.tables import Table

T = TypeVar("T")

# How R, pandas, SQL clients and spreadsheets write "no value". Only cells that hold times, numbers
# or fixed words are read this way: the lab code NA is sodium.
MISSING = ["na", "n/a", "#n/a", "nan", "nat", "<na>", "null", "\\n", "?", ".", "-", "--", "___"]


@dataclass(frozen=True)
class Conventions:
    """What the user has said about how the tables are written; None is left to the data."""

    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    decimal: Literal[".", ","] | None = None
    missing: Sequence[str] = ()
    """Cells that mean "no value" in every table."""
    terms: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For a field of `terminology`, the meanings that the map gives its values."""


@dataclass
class Column:
    name: str
    values: pl.Series
    positions: pl.Series
    table: Table
    conventions: Conventions
    whole: Callable[[], Iterator[pl.Series]]
    """Reads the entire column again, for what one batch cannot settle."""
    siblings: Callable[[], Iterator[pl.Series]]
    """Reads the table's other columns of times."""
    note: Callable[[str, int, str], None]
    """Counts a problem, and says what was done about it."""
    verdicts: dict[str, Any] = field(default_factory=dict)

    def judged(self, question: str, judge: Callable[[], T]) -> T:
        """Settle a question about the column as a whole, once for all its batches."""
        if question not in self.verdicts:
            self.verdicts[question] = judge()
        verdict: T = self.verdicts[question]
        return verdict

    def refuse(self, bad: pl.Series, why: str) -> None:
        """Raise an error about the first cell at which `bad` is true, if there is one."""
        if bad.any():
            self.fail(bad, why)

    def fail(self, bad: pl.Series, why: str) -> NoReturn:
        at = bad.fill_null(False).arg_max() or 0
        value = str(self.values[at]) if self.values[at] is not None else ""
        raise CohoraError(
            f"{self.table.name}, row {self.table.row_number(self.positions[at])}, column "
            f"{self.name}: {value[:80]!r} {why}"
        )


def as_text(values: pl.Series) -> pl.Series:
    """Cells as text. Whole numbers that a missing value turned into floats get no `.0`."""
    if values.dtype.is_float():
        return values.cast(pl.String).str.strip_suffix(".0")
    if values.dtype.is_decimal():
        return values.cast(pl.String).str.replace(r"\.0+$", "")
    return values.cast(pl.String)


def is_missing(text: pl.Expr) -> pl.Expr:
    return text.is_null() | text.str.to_lowercase().is_in(MISSING)


def by_distinct(text: pl.Series, parse: Callable[[pl.DataFrame], pl.DataFrame]) -> pl.DataFrame:
    """Apply `parse` to a frame of the distinct values (column `text`), and spread the result.

    Hospital columns repeat themselves so much that this makes even slow parsing cheap.
    """
    categories = pl.Categories.random()
    encoded = text.cast(pl.Categorical(categories))
    distinct = categories.to_series().rename("text").extend_constant(None, 1)
    return parse(distinct.to_frame())[encoded.to_physical().fill_null(len(distinct) - 1)]
