"""Dates and times, as wall-clock times with any UTC offset beside them."""

from dataclasses import replace
from datetime import datetime
from itertools import chain
from typing import Literal

import polars as pl

from cohora.readers.cells.column import Column, as_text, by_distinct, is_missing
from cohora.readers.cells.placeholder_dates import find_placeholders
from cohora.readers.midnights import IS_CLOCK
from cohora.records.events import END_OF_DAY, FIRST_SHIFTED_YEAR, TIME
from cohora.records.time_zones import OFFSET

Role = Literal["birth", "start", "fact", "moment"]
"""How a date without a time is read. A birth or a start begins its day; a fact, and a moment at
which to predict, end it. A fact's midnight may be a date too: see `midnights`."""

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {"sept": 9} | {
    spelling: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3])
}
_STAMP = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?<a>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/. ]+(?<b>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?"
    r"[-/., ]+(?<c>\d{1,4})"
    r"(?:(?:t|[ ,:_]+)(?<hour>\d{1,2})[:.h](?<minute>\d\d)(?:[:.](?<second>\d\d)"
    r"(?:[.,:](?<fraction>\d+))?)? ?(?:(?<half>[ap])\.?m\.?)?)?"
    r" ?(?<zone>z|utc|gmt|[a-z]{1,2}[sd]t|[cew]e[s]?t)? ?"
    r"(?:(?<sign>[-+])(?<zone_hours>[01]\d)(?::?(?<zone_minutes>[0-5]\d))?)?$"
)
# Abbreviations that stand for several offsets, such as IST, are not listed.
_ZONE_HOURS = {
    **{"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2},
    **{"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
    **{"aest": 10, "aedt": 11, "awst": 8, "nzst": 12, "nzdt": 13, "jst": 9, "kst": 9},
}
_NO_OFFSET = pl.lit(None, pl.Int16).alias(OFFSET)
# Run-together forms get their separators back: 20200131, 202001311405, SAS's 31JAN2020.
_SPELLED_OUT = [
    (r"^(\d{4})(\d\d)(\d\d)t?(\d\d)(\d\d)(\d\d)", "$1-$2-$3 $4:$5:$6"),
    (r"^(\d{4})(\d\d)(\d\d)t?(\d\d)(\d\d)$", "$1-$2-$3 $4:$5"),
    (r"^(\d{4})(\d\d)(\d\d)(?:\.0)?\b", "$1-$2-$3"),
    (r"^(\d+[-/]\d+[-/]\d+) (\d\d)(\d\d)$", "$1 $2:$3"),
    (r"^(\d{1,2})([a-z]{3})(\d)", "$1-$2-$3"),
]
_PARTIAL = r"^(?<year>(?:1[89]|2\d)\d\d)(?:-(?<month>0[1-9]|1[0-2])|\.0)?$"
MIDNIGHT = r"(?i)[ T]+(?:0?0:00(?::00(?:\.0+)?)?|12:00(?::00)? ?am) ?(?:Z|UTC|[-+][\d:]+)?$"
_NO_TIME = r"(?i)^(?:none|unknown|0000-00-00.*|00/00/0000.*)$"
_DAY_ZERO = datetime(1899, 12, 30), datetime(1900, 1, 1)


def parse_times(column: Column, role: Role) -> pl.DataFrame:
    """Each cell's `time` (null if blank), `utc_offset` and `is_clock`."""
    parsed = _parse(column, role)
    time, dated = pl.col("time"), pl.col("dated")
    # A spreadsheet keeps a time of day on its day zero.
    if (day_zero := parsed["time"].is_between(*_DAY_ZERO, closed="left")).any():
        _refuse_clocks(column, day_zero & (parsed["time"] != parsed["time"].dt.truncate("1d")))
    placeholder = find_placeholders(
        parsed["time"],
        role == "birth",
        lambda: column.judged("table dates", lambda: _read_table_dates(column)),
    )
    if placeholder.any():
        column.note(
            "Placeholder dates, such as 9999-12-31", int(placeholder.sum()), "read as blank"
        )
        parsed = parsed.with_columns(time=pl.when(~placeholder).then(time))
    if role in ("fact", "moment") and parsed["dated"].any():
        time = pl.when(dated).then(time + END_OF_DAY).otherwise(time)
    return parsed.select(
        time.alias("time"),
        _NO_OFFSET if role == "birth" else OFFSET,
        (~dated & pl.col("time").is_not_null() & (role == "fact")).alias(IS_CLOCK),
    )


def _read_table_dates(column: Column) -> pl.Series:
    """The distinct dates of a column and of its table's other columns of times."""
    dates = [pl.Series(dtype=pl.Date)]
    for values in chain(column.whole(), column.siblings()):
        distinct = as_text(values).unique().to_frame("text")
        sibling = replace(column, verdicts=dict(column.verdicts))
        dates.append(_parse_text(distinct, sibling, "birth")["time"].dt.date().unique())
    return pl.concat(dates).unique()


def date_and_clock(day: pl.Expr, clock: pl.Expr) -> pl.Expr:
    """One cell from a date and a time of day, which may be blank, or a number such as 830."""
    day = day.cast(pl.String).str.replace(MIDNIGHT, "")
    clock = clock.cast(pl.String).str.replace(r"^(?:1899-12-3[01]|1900-01-01) ?", "")
    digits = clock.str.extract(r"^(\d{1,4})(?:\.0)?$").str.zfill(4)
    clock = pl.coalesce(digits.str.replace(r"^(..)", "$1:"), clock)
    return (
        pl.when(is_missing(day) | is_missing(clock) | (clock == ""))
        .then(day)
        .otherwise(day + " " + clock)
    )


def _parse(column: Column, role: Role) -> pl.DataFrame:
    """`time`, and whether the cell was `dated` only."""
    values = column.values
    if isinstance(values.dtype, pl.Datetime) and values.dtype.time_zone:
        time = pl.col("time")
        offset = (time.dt.base_utc_offset() + time.dt.dst_offset()).dt.total_minutes()
        return values.to_frame("time").select(
            time.dt.replace_time_zone(None).cast(TIME),
            offset.cast(pl.Int16).alias(OFFSET),
            dated=False,
        )
    if values.dtype in (pl.Datetime, pl.Date):
        is_date = values.dtype == pl.Date
        return values.cast(TIME).to_frame("time").with_columns(_NO_OFFSET, dated=is_date)
    text = as_text(values)
    common = text.str.to_datetime("%Y-%m-%d %H:%M:%S", time_unit="us", strict=False, cache=False)
    if common.null_count() == text.null_count() and (common >= datetime(1000, 1, 1)).all():
        return common.to_frame("time").with_columns(_NO_OFFSET, dated=False)
    parsed = by_distinct(text, lambda distinct: _parse_text(distinct, column, role))
    column.refuse(
        parsed["unordered"],
        "could have the day or the month first, and the rest of the column does not settle which. "
        'Say which in a --map file: date_order = "dmy" or date_order = "mdy".',
    )
    column.refuse(
        parsed["swapped"],
        "may have had its day and month swapped: a spreadsheet made dates of only those cells that "
        "fit the other order, and left the rest as text. Export the column again, as text; or, "
        "if the dates are right, give date_order in a --map file.",
    )
    if role == "birth":
        column.refuse(
            parsed["short_year"], "does not say which century. Write birth years with four digits."
        )
    column.refuse(
        parsed["unread"] & text.str.contains(r"^-?(?:\d{1,6}|\d{9,10})(?:[.,]\d+)?$"),
        "is a number, not a date. Format the column as dates, or say in a --map file what it "
        'counts: { column = "...", unit = "days" }, with origin = "excel" for spreadsheet dates.',
    )
    _refuse_clocks(column, parsed["unread"] & text.str.contains(r"^\d\d?:\d\d"))
    column.refuse(
        parsed["unread"],
        "is not a date, or not in the order of the column's other dates. Write it like 2021-03-31 "
        "or 2021-03-31 14:05, or leave it blank.",
    )
    return parsed.select("time", OFFSET, "dated")


def _refuse_clocks(column: Column, clocks: pl.Series) -> None:
    column.refuse(
        clocks,
        "is a time of day with no date. Name the date's column and this one in a --map file, as in "
        f'time = ["date", "{column.name}"].',
    )


def _fields(distinct: pl.DataFrame) -> pl.DataFrame:
    """The pieces of each date, and whether only the column's order can tell day from month."""
    tidy = pl.col("text").str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")
    for pattern, spelled in _SPELLED_OUT:
        tidy = tidy.str.replace(pattern, spelled)
    fields = distinct.with_columns(fields=tidy.str.extract_groups(_STAMP)).unnest("fields")
    a, b = pl.col("a"), pl.col("b")
    own_order = (
        pl.when(a.str.contains(r"^\d{4}$"))
        .then(pl.lit("ymd"))
        .when(a.str.contains("^[a-z]"))
        .then(pl.lit("mdy"))
        .when(b.str.contains("^[a-z]"))
        .then(pl.lit("dmy"))
    )
    return fields.with_columns(
        pl.col("a", "b").replace({name: str(n) for name, n in _MONTH_NUMBERS.items()}),
        own_order=own_order,
        short_year=(pl.col("c").str.len_chars() <= 2) & own_order.ne_missing("ymd"),
    ).with_columns(
        pl.col("a", "b", "c", "hour", "minute", "second").cast(pl.Int32, strict=False),
    )


def _parse_text(distinct: pl.DataFrame, column: Column, role: Role) -> pl.DataFrame:
    fields = _fields(distinct)
    a, b, c, hour = pl.col("a"), pl.col("b"), pl.col("c"), pl.col("hour")
    needs_order = pl.col("own_order").is_null() & a.is_not_null()
    order = None
    if fields.select(needs_order.any()).item():
        order = column.judged("date order", lambda: _date_order(column))
    in_order = pl.col("own_order").fill_null(order or "dmy")
    year = pl.when(in_order == "ymd").then(a).otherwise(c)
    century = 1900 + 100 * (year < FIRST_SHIFTED_YEAR % 100)
    year = pl.when(year >= 100).then(year).otherwise(year + century)
    month = pl.when(in_order == "mdy").then(a).otherwise(b)
    day = pl.when(in_order == "ymd").then(c).when(in_order == "mdy").then(b).otherwise(a)
    hour = (
        pl.when(pl.col("half").is_null() | (hour > 12))
        .then(hour)
        .otherwise(hour % 12 + 12 * (pl.col("half") == "p"))
    )
    minute, second = pl.col("minute").fill_null(0), pl.col("second").fill_null(0)
    clock = pl.duration(
        hours=hour.fill_null(0),
        minutes=minute,
        seconds=second,
        microseconds=pl.col("fraction")
        .fill_null("")
        .str.pad_end(6, "0")
        .str.head(6)
        .cast(pl.Int64),
    )
    valid = (minute < 60) & (second <= 60) & (clock <= pl.duration(days=1))
    midnight = pl.format("{}-{}-{}", year, month, day).str.to_date("%Y-%m-%d", strict=False)
    time = pl.coalesce(pl.when(valid).then(midnight.cast(TIME) + clock), _partial_date(role))
    blank = is_missing(pl.col("text")) | pl.col("text").str.contains(_NO_TIME)
    converted = pl.col("own_order").eq_missing("ymd")
    left = (pl.max_horizontal(a, b) > 12).filter(needs_order)
    swapped = (left.len() > 0) & left.all() & (c <= 12).filter(converted).all()
    minutes = pl.col("zone_hours").cast(pl.Int16) * 60
    minutes += pl.col("zone_minutes").cast(pl.Int16).fill_null(0)
    offset = pl.coalesce(
        pl.when(pl.col("sign") == "-").then(-minutes).otherwise(minutes),
        pl.col("zone").replace_strict(_ZONE_HOURS, default=None, return_dtype=pl.Int16) * 60,
    )
    return fields.select(
        "short_year",
        pl.when(pl.col("hour").is_not_null()).then(offset).cast(pl.Int16).alias(OFFSET),
        swapped=swapped & converted & (b != c) & (column.conventions.date_order is None),
        time=time,
        dated=pl.col("hour").is_null(),
        unordered=needs_order & (a != b) & time.is_not_null() & (order is None),
        unread=time.is_null() & ~blank,
    )


def _partial_date(role: Role) -> pl.Expr:
    """A birth given as a year or a month begins it. Other times need their day."""
    if role != "birth":
        return pl.lit(None, TIME)
    parts = pl.col("text").str.extract_groups(_PARTIAL).struct
    month = parts.field("month").cast(pl.Int32).fill_null(1)
    return pl.datetime(parts.field("year").cast(pl.Int32), month, 1, time_unit="us")


def _date_order(column: Column) -> str | None:
    """The order that the column's dates show, or failing that, the table's other dates."""
    if column.conventions.date_order:
        return column.conventions.date_order
    for values in chain(column.whole(), column.siblings()):
        fields = _fields(as_text(values).unique().to_frame("text"))
        unordered = fields.filter(pl.col("own_order").is_null())
        day_first, month_first = (int(unordered[part].is_between(13, 31).sum()) for part in "ab")
        # In 21-03-04 a year passes for a day, but then the "years" vary more than the "days".
        # Only dashes leave room for that when too few dates are there to vary.
        tie = int(unordered["text"].str.contains(r"^\d\d-").any())
        varies = unordered["c"].n_unique() + tie > unordered["a"].n_unique()
        if unordered["short_year"].all() and varies:
            day_first = 0
        if day_first or month_first:
            return "dmy" if day_first >= month_first else "mdy"
    return None
