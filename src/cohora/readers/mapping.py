"""One section of a map, applied to its table."""

import re
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import cast

import polars as pl

from cohora.errors import CohoraError
from cohora.readers.cells.column import is_missing
from cohora.readers.cells.times import date_and_clock
from cohora.readers.declared import Field, Kind, Offset, Part
from cohora.readers.maps import Cell, TableMap, ValuesMap
from cohora.readers.tables import Table, key

TIMES = (
    "time",
    "result_time",
    "admit_time",
    "discharge_time",
    "birth_date",
    "death_time",
    "observed_from",
    "observed_until",
)
# Columns with these names mean too many things to be read unless a map asks for them.
ONLY_IF_MAPPED = ("age", "rank")
# Overlooking one of these columns would change labels.
_SYNONYMS = {
    "status": ("verification_status", "certainty", "diagnosis_certainty", "diagnosis_status"),
}
_ORIGINS = {
    "excel": datetime(1899, 12, 30),
    "sas": datetime(1960, 1, 1),
    "unix": datetime(1970, 1, 1),
}
_RANGE = re.compile(r"(.+?)\s*\.\.\s*(.+)")

Borrow = Callable[["Section", str], pl.Expr | None]
"""Gives a section another table's time, such as `visits.admit_time`; None if the name is none."""


class Section:
    def __init__(self, kind: str, table: Table, entry: TableMap) -> None:
        self.kind, self.table, self.entry = kind, table, entry
        self.cells = {
            name: _with_column(cell or Cell(), name)
            for name, cell in entry.cells().items()
            if cell or (name in table and name not in ONLY_IF_MAPPED)
        }
        """The fields that the map or the table's own header gives."""
        for name, synonyms in _SYNONYMS.items():
            column = next((synonym for synonym in synonyms if synonym in table), None)
            if column and name in entry.cells() and entry.cells()[name] is None:
                self.cells[name] = Cell(column=[column])

    @property
    def is_wide(self) -> bool:
        return isinstance(self.entry, ValuesMap) and bool(self.entry.columns)

    def parts(self, borrow: Borrow) -> list[Part]:
        single = {name: cell for name, cell in self.cells.items() if name != "code"}
        fields = {name: self.field(name, borrow) for name in single}
        when = self.rows_wanted()
        return [Part(cast(Kind, self.kind), when, **fields | own) for own in self._spread()]

    def field(self, name: str, borrow: Borrow) -> Field:
        cell = self.cells[name]
        if name in TIMES and cell.unit is None and len(cell.column) == 2:
            day, clock = (self._column(column, name) for column in cell.column)
            return date_and_clock(self._value(name, day), pl.col(clock))
        value = self._value(name, self.column_of(name))
        if cell.unit is None:
            return value
        offset = Offset(value, cell.unit, backwards=cell.backwards)
        if isinstance(origin := cell.origin, str):
            if origin not in self.table and origin.lower() in _ORIGINS:
                return replace(offset, origin=_ORIGINS[origin.lower()])
            if origin not in self.table and (lent := borrow(self, origin)) is not None:
                return replace(offset, origin=lent)
            return replace(offset, origin=pl.col(self._column(origin, f"{name}.origin")))
        return offset if origin is None else replace(offset, origin=origin)

    def column_of(self, name: str) -> str | None:
        """The one column that a field comes from; None for a fixed value."""
        columns = self._columns(self.cells[name].column, name)
        if len(columns) > 1:
            raise self._fault(name, f"names {len(columns)} columns. Name one.")
        return columns[0] if columns else None

    def rows_wanted(self) -> pl.Expr | None:
        return self._matches(self.entry.when, "when")

    def filled_down(self) -> list[str]:
        """The columns of `fill_down`, which may name them or their fields."""
        return [
            column
            for name in self.entry.fill_down
            for column in self._columns(
                self.cells[name].column if name in self.cells else [name], "fill_down"
            )
        ]

    def spare_columns(self) -> list[str]:
        """The table's columns that no field is plainly taken from."""
        named = [*self.entry.when]
        for cell in self.cells.values():
            named += [*cell.column, *cell.when, str(cell.origin or "")]
        taken = {key(name) for name in named if name in self.table.header or not _is_pattern(name)}
        return [column for column in self.table.header if key(column) not in {*taken, ""}]

    def _spread(self) -> list[dict[str, Field]]:
        """The fields that differ between the columns of a wide table."""
        if isinstance(self.entry, ValuesMap) and self.entry.columns:
            if self.entry.code or self.entry.value:
                raise self._fault("columns", "gives codes and values. Remove code and value.")
            units = {self._column(name, "units"): unit for name, unit in self.entry.units.items()}
            return [
                # The map's own spelling outlasts a change in the header's.
                _test(column, code or (column if _is_pattern(name) else name), units.get(column))
                for name, code in self.entry.columns.items()
                for column in self._columns([name], "columns")
            ]
        if isinstance(self.entry, ValuesMap) and self.entry.units:
            raise self._fault("units", 'goes with columns. For one unit: unit = { value = "mg" }.')
        if "code" not in self.cells:
            return [{}]
        columns = self._columns(self.cells["code"].column, "code")
        if len(columns) <= 1:
            return [{"code": self._value("code", self.column_of("code"))}]
        return [
            {"code": self._value("code", column), "rank": pl.lit(rank)}
            for rank, column in enumerate(columns, 1)
        ]

    def _value(self, name: str, column: str | None) -> pl.Expr:
        cell = self.cells[name]
        if cell.unit is not None and name not in TIMES:
            raise self._fault(name, "is not a time, so it takes no unit or origin. Remove them.")
        value = pl.lit(cell.value, pl.String) if column is None else pl.col(column)
        if cell.values:
            new = [text or None for text in cell.values.values()]
            translated = dict(zip(_folded_texts(list(cell.values)), new, strict=True))
            value = _folded(value).replace_strict(
                translated, default=value.cast(pl.String), return_dtype=pl.String
            )
        when = self._matches(cell.when, f"{name}.when")
        return value if when is None else pl.when(when).then(value)

    def _matches(self, conditions: dict[str, list[str]], where: str) -> pl.Expr | None:
        tests = [
            _folded(pl.col(self._column(column, where))).is_in(_folded_texts(values))
            for column, values in conditions.items()
        ]
        return pl.all_horizontal(tests) if tests else None

    def _columns(self, patterns: list[str], where: str) -> list[str]:
        names = (name for pattern in patterns for name in self._expanded(pattern, where))
        return list(dict.fromkeys(self._column(name, where) for name in names))

    def _expanded(self, pattern: str, where: str) -> list[str]:
        header = self.table.header
        if pattern in header or not _is_pattern(pattern):
            return [pattern]
        if ends := _RANGE.fullmatch(pattern):
            return self._numbered(ends[1], ends[2], where)
        wild = "*".join(map(key, pattern.split("*")))
        found = [column for column in self.spare_columns() if fnmatchcase(key(column), wild)]
        if not found:
            raise self._fault(where, f"is {pattern!r}, which fits none of: {', '.join(header)}.")
        return found

    def _numbered(self, first: str, last: str, where: str) -> list[str]:
        """The columns from `first` to `last`: by number if they differ only in that."""
        header = self.table.header
        start, stop = (header.index(self._heading(name, where)) for name in (first, last))
        stems = [re.sub(r"\d+", "#", key(column)) for column in header]
        between = range(start, stop + 1) if start <= stop else range(start, stop - 1, -1)
        alike = stems[start] == stems[stop]
        return [header[at] for at in between if not alike or stems[at] == stems[start]]

    def _column(self, name: str, where: str) -> str:
        heading = self._heading(name, where)
        # Polars would read a name such as ^a$ as a pattern.
        return key(heading) if heading.startswith("^") else heading

    def _heading(self, name: str, where: str) -> str:
        if name in self.table.header or (key(name) and name in self.table):
            return self.table.heading(name)
        by_key = {key(column): column for column in self.table.header}
        if close := get_close_matches(key(name), by_key, n=1, cutoff=0.75):
            hint = f"Did you mean {by_key[close[0]]}?"
        elif where in ("system", "unit", "type", "site", "code"):
            hint = f'Name one, or for a fixed value write {where} = {{ value = "{name}" }}.'
        else:
            hint = "Name one of them."
        raise self._fault(
            where,
            f"is {name!r}, and {self.table.name} has no such column. Its columns are: "
            f"{', '.join(self.table.header)[:600]}. {hint}",
        )

    def _fault(self, where: str, what: str) -> CohoraError:
        return CohoraError(f"In the map, {self.kind}.{where} {what}")


def wanted_names(entry: TableMap) -> list[str]:
    """The names that show which row of a file is its header."""
    cells = entry.cells()
    tests = entry.columns if isinstance(entry, ValuesMap) else ()
    return [*cells, *tests, *(name for cell in cells.values() if cell for name in cell.column)]


def _with_column(cell: Cell, name: str) -> Cell:
    if cell.column or cell.value is not None:
        return cell
    return cell.model_copy(update={"column": [name]})


def _is_pattern(name: str) -> bool:
    return "*" in name or bool(_RANGE.fullmatch(name))


def _test(column: str, code: str, unit: str | None) -> dict[str, Field]:
    done = ~is_missing(pl.col(column).cast(pl.String))
    fields: dict[str, Field] = {"code": pl.when(done).then(pl.lit(code)), "value": column}
    return fields if unit is None else {**fields, "unit": pl.lit(unit)}


def _folded(value: pl.Expr) -> pl.Expr:
    """A cell as it is compared: without case, or the .0 of a whole number. A blank is ""."""
    text = value.cast(pl.String).fill_null("").str.normalize("NFKC").str.to_lowercase()
    return text.str.replace(r"^(-?\d+)[.,]0+$", "$1")


def _folded_texts(texts: list[str]) -> list[str]:
    written = pl.Series(texts, dtype=pl.String).str.strip_chars()
    return pl.select(_folded(pl.lit(written))).to_series().to_list()
