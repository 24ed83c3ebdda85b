"""Dates that databases, spreadsheets and registries write for "no date" and "not yet"."""

from collections.abc import Callable
from datetime import date, datetime

import polars as pl

_EARLIEST_BIRTH = datetime(1880, 1, 1)
_EARLIEST_EVENT = datetime(1900, 1, 2)
_LATEST = datetime(3000, 1, 1)
_DAY_ZEROS = ["1899-12-30", "1899-12-31", "1900-01-01", "1900-12-31", "1901-01-01", "1901-12-13"]
# A birth can fall on any of these, in shifted records too.
_EPOCHS = ["1904-01-01", "1911-11-11", "1960-01-01", "1969-12-31", "1970-01-01"]
_OPEN_ENDS = [
    *(f"{year}-12-31" for year in (2049, 2050, 2078, 2099, 2100, 2199, 2200, 2299, 2500, 2999)),
    *(f"{year}-01-01" for year in (2050, 2099, 2100, 2200, 2500, 2999)),
    *("2079-06-06", "2222-02-22", "2262-04-11"),
]
_NEIGHBOURHOOD_DAYS = 366
_MIN_SPIKE_ROWS = 5
_SPIKE_RATIO = 10


def find_placeholders(
    times: pl.Series, is_birth: bool, read_table_dates: Callable[[], pl.Series]
) -> pl.Series:
    """Whether each of `times` is a placeholder.

    A date outside the possible range always is. A date such as 1970-01-01 can also be real. It is
    a placeholder if none of the table's other dates, which `read_table_dates` gives, is near it,
    or if it is far commoner than any date near it.
    """
    mask = ~times.is_between(_EARLIEST_BIRTH if is_birth else _EARLIEST_EVENT, _LATEST, "left")
    suspects = pl.Series(_DAY_ZEROS + ([] if is_birth else _EPOCHS + _OPEN_ENDS)).str.to_date()
    days = times.dt.date()
    for day in days.filter(days.is_in(suspects.implode())).unique():
        nearby = _select_nearby(days, day, suspects)
        if len(nearby):
            usual_count = int(nearby.unique_counts().max())  # type: ignore[arg-type]
            is_placeholder = (days == day).sum() >= max(_MIN_SPIKE_ROWS, _SPIKE_RATIO * usual_count)
        else:
            others = read_table_dates().drop_nulls()
            others = others.filter(~others.is_in(suspects.implode()))
            is_isolated = _select_nearby(others, day, suspects).is_empty()
            is_placeholder = is_isolated and (len(others) > 0 or day.year < 2050)
        if is_placeholder:
            mask |= days == day
    return mask.fill_null(False)


def _select_nearby(days: pl.Series, day: date, suspects: pl.Series) -> pl.Series:
    is_near = (days - day).dt.total_days().abs() <= _NEIGHBOURHOOD_DAYS
    return days.filter(is_near & ~days.is_in(suspects.implode()))
