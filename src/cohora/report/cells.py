"""How values read on the page."""

import math
from dataclasses import dataclass

import polars as pl

# One word for every hidden cell: "<11" would mark the small ones, and be false of the others.
HIDDEN = "hidden"
UNDEFINED = "\N{EN DASH}"

_FIGURE = f"^(?:[-+<>\N{MINUS SIGN}]?[.]?[0-9]|{HIDDEN}$|{UNDEFINED}$|$)"


def format_count(count: int | None) -> str:
    return HIDDEN if count is None else f"{count:,}"


def format_number(value: float | None, digits: int = 3) -> str:
    """At least ``digits`` significant digits, never in scientific notation."""
    if value is None or not math.isfinite(value):
        return UNDEFINED
    magnitude = math.floor(math.log10(abs(value))) if value else digits
    return f"{value:,.{max(0, digits - 1 - magnitude)}f}"


@dataclass(frozen=True)
class Column:
    heading: str
    cells: list[str]
    figures: bool
    """Whether it holds figures, which align right."""


def page_columns(frame: pl.DataFrame) -> list[Column]:
    columns = []
    for series in frame:
        if series.dtype.is_integer():
            cells = [format_count(value) for value in series]
        elif series.dtype.is_float():
            cells = [format_number(value) for value in series]
        else:
            cells = [UNDEFINED if value is None else str(value) for value in series]
        figures = pl.Series(cells, dtype=pl.String).str.contains(_FIGURE).all()
        columns.append(Column(series.name, cells, bool(figures)))
    return columns
