"""Excel and OpenDocument sheets."""

import zipfile
from collections.abc import Collection
from pathlib import Path

import fastexcel
import polars as pl

from cohora.errors import CohoraError
from cohora.readers.tables.base import HEADER_ROWS, header_score, key
from cohora.readers.tables.limits import check_unpacked
from cohora.readers.tables.typed import FrameTable

_LONG = r"^(\d)(\d{15,})$"
"""More digits than a sheet keeps of a number."""


class SheetTable(FrameTable):
    numbers_as_text = True

    def __init__(self, name: str, cells: pl.DataFrame, header_row: int) -> None:
        # A sheet keeps a date as its midnight, so a column of midnights is one of dates.
        timed = pl.all().str.contains(r" \d\d:\d\d") & ~pl.all().str.ends_with(" 00:00:00")
        dates = (
            pl.when(timed.any()).then(pl.all()).otherwise(pl.all().str.strip_suffix(" 00:00:00"))
        )
        super().__init__(name, cells.slice(header_row + 1).select(dates))
        self.header = [cell or "" for cell in cells.row(header_row)]
        self._first_row = header_row + 2

    def row_number(self, position: int) -> int:
        return position + self._first_row


def sheet_names(path: Path) -> list[str]:
    return _open(path).sheet_names


def sheet_table(path: Path, sheet: str | None, wanted: Collection[str]) -> SheetTable:
    """The named sheet, or else the one sheet that has the `wanted` columns."""
    book = _open(path)
    tables = [
        table
        for name in ([sheet] if sheet else book.sheet_names)
        if (table := _load(book, path, name, wanted)) is not None
    ]
    if not tables:
        raise CohoraError(f"{path}{f', sheet {sheet},' if sheet else ''} has no rows.")
    best = max(tables, key=lambda table: header_score(table.header, wanted))
    alike = [table for table in tables if set(map(key, table.header)) == set(map(key, best.header))]
    if len(alike) > 1:
        raise CohoraError(
            f"{path} has {len(alike)} sheets with the same columns. Put all rows on one sheet."
        )
    return best


def _load(
    book: fastexcel.ExcelReader, path: Path, name: str, wanted: Collection[str]
) -> SheetTable | None:
    try:
        # Every cell as text, so that a column's type is never guessed from its first rows.
        cells = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
    except fastexcel.FastExcelError as error:
        raise CohoraError(f"{path}, sheet {name}, cannot be read ({error}).") from None
    if cells.is_empty():
        return None
    scores = [header_score(row, wanted) for row in cells.head(HEADER_ROWS).rows()]
    header_row = scores.index(max(scores))
    if long := [column.name for column in cells if column.str.contains(_LONG).any()]:
        # Written as the sheet shows them, numbers cannot pass for whole ids. Text stays as it is.
        body = book.load_sheet(
            name, header_row=None, skip_rows=header_row + 1, schema_sample_rows=None
        )
        numeric = {info.name for info in body.selected_columns if info.dtype in ("int", "float")}
        cell = pl.col([column for column in long if column in numeric])
        power = (cell.str.len_bytes() - 1).cast(pl.String)
        shown = cell.str.replace(_LONG, "$1.${2}E+") + power
        cells = cells.with_columns(pl.when(cell.str.contains(_LONG)).then(shown).otherwise(cell))
    return SheetTable(f"{path}, sheet {name}", cells, header_row)


def _open(path: Path) -> fastexcel.ExcelReader:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_unpacked(path, sum(entry.file_size for entry in archive.infolist()))
        return fastexcel.read_excel(path)
    except (fastexcel.FastExcelError, zipfile.BadZipFile):
        raise CohoraError(
            f"{path} is not a workbook that can be read: it is damaged, locked with a password, or "
            "another kind of file. Save it again as .xlsx or .csv."
        ) from None
