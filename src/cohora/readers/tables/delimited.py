"""CSV and its kin, as people save them: any common encoding and separator, under title rows."""

import csv
import io
import re
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from cohora.errors import CohoraError
from cohora.readers.tables.base import BATCH_ROWS, HEADER_ROWS, Table, header_score, trimmed
from cohora.readers.tables.decoding import (
    GARBLED,
    around_first_accent,
    encoding_of,
    is_guess,
    unpacked,
)
from cohora.readers.tables.limits import LINE_BYTES, check_unpacked

_SEPARATORS = ",;\t|"
_BLOCK_BYTES = 1 << 19
_MOST_BLOCKS = 32
_CONTROL = re.compile(r"[\x01-\x08\x0e-\x19]")
# A line in which each tab-separated cell that opens with a quotation mark also closes with it.
_CELL = r'(?:"(?:[^"\t]|"")*"|[^"\t][^\t]*)?'
_WELL_QUOTED = rf"^{_CELL}(?:\t{_CELL})*$"

csv.field_size_limit(max(csv.field_size_limit(), LINE_BYTES))


class TextTable(Table):
    trims_itself = True

    def __init__(self, path: Path, wanted: Collection[str]) -> None:
        self.name, self._path = str(path), path
        self._survey()
        with self._text() as text:
            lines = list(islice(text, HEADER_ROWS))
        if any(map(_CONTROL.search, lines[:2])) or (lines and lines[0].startswith("\0\0")):
            raise CohoraError(
                f"{path} is not text. Save the table as CSV, Excel or Parquet, with that ending."
            )
        rows = [
            (separator, at, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
            for at, line in enumerate(line.lstrip("\ufeff") for line in lines)
            for separator in _SEPARATORS
            if line.strip()
        ]
        if not rows:
            raise CohoraError(f"{path} is empty: it has no header and no rows.")
        self._separator, at, header = max(rows, key=lambda row: header_score(row[2], wanted))
        self.header = [cell.strip() for cell in header]
        self.decimal_comma_likely = self._separator == ";"
        self._above = at + 1
        self._has_rows = any(line.strip() for line in lines[at + 1 :]) or len(lines) == HEADER_ROWS
        self._spaced = any(f'{self._separator} "' in line for line in lines)
        self._skipped: list[int] = []
        plain_tabs = self._separator == "\t" and '"' not in lines[at]
        self._quoted = not (plain_tabs and self._has_quotes and self._quotes_are_text())

    def row_number(self, position: int) -> int:
        number = position + self._above + 1
        for skipped in self._skipped:
            number += skipped <= number
        return number

    def _batches(self, places: list[int]) -> Iterator[pl.DataFrame]:
        done = 0
        for batch in self._parsed(places):
            if is_guess(self._encoding):
                self._check_legible(batch, done)
            done += batch.height
            yield batch

    def _check_legible(self, batch: pl.DataFrame, first: int) -> None:
        for cells in batch:
            if len(found := cells.str.contains(GARBLED).arg_true()):
                raise CohoraError(
                    f"{self.name}, row {self.row_number(first + found[0])}, column "
                    f"{self.header[int(cells.name)]}: {cells[found[0]][:80]!r} is garbled, since "
                    'the file is in neither UTF-8 nor a Western encoding. Save it as "CSV UTF-8".'
                )

    def _parsed(self, places: list[int]) -> Iterator[pl.DataFrame]:
        if not self._has_rows:
            return
        names = [str(at) for at in places]
        self._skipped = []
        ragged: list[Any] = []

        def on_ragged(row: Any) -> str:
            if _is_remark(row.text):
                self._skipped.append(row.number)
                return "skip"
            ragged.append(row)
            return "error"

        options = (
            pyarrow.csv.ReadOptions(
                use_threads=False,  # With threads, a bad row comes without its number.
                block_size=self._block_bytes,
                skip_rows=self._above,
                column_names=[str(at) for at in range(len(self.header))],
                encoding=self._encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator,
                quote_char='"' if self._quoted else False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=names,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        rows = self._above
        held: list[Any] = []
        with unpacked(self._path) as stream:
            try:
                for block in pyarrow.csv.open_csv(stream, *options):
                    rows += block.num_rows
                    held.append(block)
                    if sum(map(len, held)) >= BATCH_ROWS or len(held) >= _MOST_BLOCKS:
                        yield self._tidied(pa.concat_batches(held))
                        held = []
            except (pa.ArrowInvalid, UnicodeError) as error:
                self._check_quotes()
                raise self._unreadable(ragged, error) from None
        if rows + len(self._skipped) < self._line_ends + 1:
            self._check_quotes()
        if held:
            yield self._tidied(pa.concat_batches(held))

    def _tidied(self, block: Any) -> pl.DataFrame:
        frame = pl.DataFrame(block)
        if self._spaced:
            frame = frame.select(pl.all().str.replace(r'^ +"(.*)"\s*$', "$1"))
        columns = frame.get_columns()
        for column in columns:
            if len(padded := _may_be_padded(block[column.name])):
                column.scatter(
                    padded, pl.select(trimmed(pl.lit(column.gather(padded)))).to_series()
                )
        return pl.DataFrame(columns)

    def _survey(self) -> None:
        """One pass over the bytes, for their encoding, their line ends and their longest line."""
        sample, block, size, line_ends, longest = b"", b"", 0, 0, 0
        self._has_quotes = False
        with unpacked(self._path) as stream:
            lines = io.BufferedReader(stream)
            while more := lines.read(_BLOCK_BYTES):
                rest = lines.readline(LINE_BYTES)
                block = rest or more
                size += len(more) + len(rest)
                check_unpacked(self._path, size)
                self._has_quotes = self._has_quotes or b'"' in more or b'"' in rest
                line_ends += int(np.count_nonzero(np.frombuffer(more, np.uint8) == ord("\n")))
                line_ends += rest.endswith(b"\n")
                longest = max(longest, len(rest.partition(b"\r")[0]))
                if longest == LINE_BYTES:
                    raise CohoraError(
                        f"{self.name} has a line of over {LINE_BYTES >> 20} MB, which is past the "
                        "limit. Check that it is a table saved as text."
                    )
                # The encoding shows in the first bytes that are not ASCII, however late they come.
                if sample.isascii() and not (sample and more.isascii() and rest.isascii()):
                    sample = around_first_accent(more + rest)
        self._encoding = encoding_of(sample)
        self._line_ends = line_ends - block.rstrip(b"\0").endswith(b"\n")
        # Arrow is quickest on small blocks, but a line must fit in one.
        self._block_bytes = 2 * (_BLOCK_BYTES + longest)

    def _quotes_are_text(self) -> bool:
        """Whether each line is a whole row as it stands, and some cannot be one with quoting."""
        stray = False
        with self._text() as text:
            deque(islice(text, self._above), maxlen=0)
            while more := text.readlines(_MOST_BLOCKS * _BLOCK_BYTES):
                lines = pl.Series(more).str.strip_chars_end("\r\n")
                tabs = lines.filter(lines != "").str.count_matches("\t", literal=True)
                if (tabs != len(self.header) - 1).any():
                    return False
                stray = stray or not lines.str.contains(_WELL_QUOTED).all()
        return stray

    def _check_quotes(self) -> None:
        """A quote that is never closed swallows the rows after it without a sound."""
        if not self._quoted:
            return
        with self._text() as text:
            deque(islice(text, self._above), maxlen=0)
            reader = csv.reader(text, delimiter=self._separator, strict=True)
            last: deque[int] = deque([0], maxlen=1)
            try:
                last.extend(reader.line_num for _ in reader)
            except csv.Error:
                raise CohoraError(
                    f'{self.name}, line {self._above + last[0] + 1}: a quotation mark (") opens a '
                    "cell and is not closed at the cell's end. Close it, or remove it."
                ) from None

    def _unreadable(self, ragged: list[Any], error: Exception) -> CohoraError:
        if not ragged:
            return CohoraError(
                f"{self.name} cannot be read as a table ({str(error)[:200]}). "
                "Save it again as UTF-8 CSV."
            )
        row = ragged[0]
        return CohoraError(
            f"{self.name}, row {row.number}, has {row.actual_columns} cells and the header has "
            f"{row.expected_columns}: {row.text[:80]!r}. Give every row one cell for each column, "
            f"and put a cell that holds {self._separator!r} in quotes."
        )

    @contextmanager
    def _text(self) -> Iterator[io.TextIOWrapper]:
        with unpacked(self._path) as stream:
            yield io.TextIOWrapper(stream, self._encoding, errors="replace", newline="")


def _may_be_padded(cells: Any) -> NDArray[np.int64]:
    """The cells of an Arrow text array that start or end with anything but visible ASCII."""
    _, offsets, data = cells.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(cells) + 1)
    if not bounds[-1]:
        return np.empty(0, np.int64)
    text = np.frombuffer(data, np.int8, bounds[-1])
    edge = np.minimum(text.take(bounds[:-1], mode="clip"), text.take(bounds[1:] - 1, mode="clip"))
    found = np.flatnonzero(edge <= ord(" "))
    return found[bounds[found] < bounds[found + 1]]


def _is_remark(line: str) -> bool:
    """Whether a line that does not fit the table is blank, a comment, or a query tool's footer."""
    text = line.strip().strip("\x1a" + _SEPARATORS)
    is_footer = text.startswith("(") and text.endswith(")") and " row" in text
    return (
        not text.strip() or text.startswith(("#", "```")) or is_footer or set(text) <= set("-+| ")
    )
