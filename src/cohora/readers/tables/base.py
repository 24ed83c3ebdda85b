"""What every kind of table offers."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache

import polars as pl

from cohora.errors import CohoraError

BATCH_ROWS = 250_000
HEADER_ROWS = 100
"""The header must be among this many first rows."""

POSITION = "#position"
"""The column that numbers a table's rows from 0."""


@lru_cache(maxsize=4096)
def key(name: str) -> str:
    """A name without its case, spaces and punctuation: `Patient ID` and `patient_id` are one."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))


def trimmed(text: pl.Expr) -> pl.Expr:
    # Fixed-width exports pad with NUL.
    bare = text.str.strip_chars_end("\0").str.strip_chars()
    return pl.when(bare.str.len_bytes() > 0).then(bare)


def header_score(row: Sequence[str | None], wanted: Collection[str]) -> tuple[int, int]:
    """How much a row looks like the header: its wanted names, then its filled cells."""
    cells = {key(cell) for cell in row if cell} - {""}
    return len(cells & {key(name) for name in wanted}), sum(bool(cell) for cell in row)


class Table(ABC):
    name: str
    header: list[str]
    trims_itself = False
    decimal_comma_likely = False
    """Whether the table was saved the way that countries with a decimal comma save it."""
    numbers_as_text = False
    """Whether true numbers come as text with a decimal point, among what was typed as text."""

    def __contains__(self, column: str) -> bool:
        return key(column) in map(key, self.header)

    def batches(self, columns: Collection[str]) -> Iterator[pl.DataFrame]:
        """The rows, with `columns` under the names asked for. Text is trimmed; blank is null."""
        places = {name: self._place(name) for name in columns}
        read = sorted(set(places.values()))
        done = 0
        for batch in self._batches(read):
            if not self.trims_itself:
                batch = batch.with_columns(trimmed(pl.col(pl.String)))
            yield batch.select(
                *(pl.nth(read.index(place)).alias(name) for name, place in places.items()),
                pl.int_range(done, done + batch.height, dtype=pl.Int64).alias(POSITION),
            )
            done += batch.height

    def read(self, columns: Collection[str]) -> pl.DataFrame:
        """All rows at once, for small tables."""
        empty = pl.DataFrame(schema={**dict.fromkeys(columns, pl.String), POSITION: pl.Int64})
        return pl.concat(list(self.batches(columns)) or [empty], how="vertical_relaxed")

    def heading(self, column: str) -> str:
        """A column's name as the table writes it."""
        return self.header[self._place(column)]

    def row_number(self, position: int) -> int:
        """The number under which the user sees a row."""
        return position + 1

    def _place(self, column: str) -> int:
        places = [at for at, name in enumerate(self.header) if key(name) == key(column)]
        # "Neutrophils %" and "Neutrophils #" differ only in what a key drops.
        marks = {re.sub(r"[\w\s]", "", self.header[at]) for at in places}
        if len(marks) > 1:
            places = [at for at in places if self.header[at] == column] or places
        if not places:
            raise CohoraError(
                f"{self.name} has no column {column}. Its columns are: {', '.join(self.header)}."
            )
        if len(places) > 1:
            raise CohoraError(
                f"{self.name} has {len(places)} columns named {column}. Keep just one."
            )
        return places[0]

    @abstractmethod
    def _batches(self, places: list[int]) -> Iterator[pl.DataFrame]:
        """The rows, with the columns at `places`, in that order."""
