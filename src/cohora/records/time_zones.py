"""Puts times with different UTC offsets on one clock for each patient.

Stored times are wall-clock times. Times whose offsets fit one time zone, daylight saving included,
are left as they are. Any other is converted to the zone that fits most of its patient's rows.
"""

from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import polars as pl

from cohora.records.events import TIME

OFFSET = "utc_offset"
"""The column with a time's offset from UTC in minutes; null for a time written without one."""

_MAX_REGIONAL_ZONES = 6
_SAMPLE_SIZE = 200
_TRANSITION_STEP = timedelta(minutes=15)
# Many zones fit a few offsets equally well. These are the likeliest to be right at other dates.
_COMMON_ZONES = (
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles"),
    *("Europe/London", "Europe/Berlin", "Europe/Helsinki", "Australia/Sydney"),
)


def to_utc(time: pl.Expr, offset: pl.Expr) -> pl.Expr:
    """The instant of a wall-clock `time`; null without an `offset`."""
    return time - pl.duration(minutes=offset.cast(pl.Int64), time_unit="us")


def count_offsets(rows: pl.DataFrame) -> pl.DataFrame:
    """`instant, utc_offset, row_count` of the rows with an offset, by the hour."""
    instant = to_utc(pl.col("time"), pl.col(OFFSET)).dt.truncate("1h").alias("instant")
    with_offset = rows.select("time", OFFSET).drop_nulls()
    return with_offset.group_by(instant, OFFSET).agg(row_count=pl.len().cast(pl.Int64))


def infer_zones(counts: pl.DataFrame) -> list[str]:
    """Zones that together fit all rows of `count_offsets`, the one that fits the most first.

    A zone is an IANA name or a fixed offset such as `+05:30`.
    """
    totals = counts.group_by(OFFSET).agg(pl.col("row_count").sum())
    offsets = totals.sort("row_count", OFFSET, descending=True)[OFFSET]
    zones: list[str] = []
    remaining = counts
    while remaining.height:
        zone = _find_best_zone(remaining, regional=len(zones) < _MAX_REGIONAL_ZONES)
        zones.append(zone)
        remaining = remaining.filter(
            pl.lit(get_offsets(zone, remaining["instant"])) != pl.col(OFFSET)
        )
    if len(zones) == 1:
        return zones
    return list(dict.fromkeys([*zones, *map(_format_offset, offsets)]))


def choose_zones(rows: pl.DataFrame, zones: list[str], weight: pl.Expr) -> pl.DataFrame:
    """`subject_id, zone`: which of `zones` fits the greatest `weight` of each patient's rows."""
    rows = rows.drop_nulls(["time", OFFSET])
    instants = rows.select(to_utc(pl.col("time"), pl.col(OFFSET))).to_series()
    scores = (
        rows.select(
            "subject_id",
            *(
                ((pl.lit(get_offsets(zone, instants)) == pl.col(OFFSET)) * weight).alias(zone)
                for zone in zones
            ),
        )
        .group_by("subject_id")
        .sum()
    )
    best = pl.concat_list(zones).list.arg_max()
    return scores.select("subject_id", zone=best.replace_strict(dict(enumerate(zones))))


def convert_times(rows: pl.DataFrame, zone_of_row: pl.Series) -> pl.Series:
    """Each row's `time` on the clock of its zone. A time without an offset is already on it."""
    instants = rows.select(to_utc(pl.col("time"), pl.col(OFFSET))).to_series()
    converted = rows["time"].clone()
    for zone in zone_of_row.drop_nulls().unique():
        indices = ((zone_of_row == zone) & instants.is_not_null()).arg_true()
        if len(indices):
            selected = instants.gather(indices)
            local = pl.select(to_utc(pl.lit(selected), -pl.lit(get_offsets(zone, selected))))
            converted = converted.scatter(indices, local.to_series())
    return converted


def get_offsets(zone: str, instants: pl.Series) -> pl.Series:
    """The offset of `zone`, in minutes, at each of the UTC `instants`."""
    years = instants.dt.year().unique().sort()
    transitions = pl.DataFrame(
        [row for year in years for row in _list_transitions(zone, year)],
        {"instant": TIME, OFFSET: pl.Int16},
        orient="row",
    )
    indices = transitions["instant"].search_sorted(instants, side="right")
    return transitions[OFFSET].gather(indices - 1)


@cache
def _list_transitions(zone: str, year: int) -> list[tuple[datetime, int]]:
    """The offset at the start of `year`, and each instant in it at which the offset changes."""
    start = datetime(year, 1, 1)
    transitions = [(start, _get_offset(zone, start))]
    for day in range(366):
        instant = start + timedelta(day)
        following = _get_offset(zone, instant + timedelta(1))
        if instant.year == year and following != transitions[-1][1]:
            while _get_offset(zone, instant) != following:
                instant += _TRANSITION_STEP
            transitions.append((instant, following))
    return transitions


def _find_best_zone(counts: pl.DataFrame, regional: bool) -> str:
    totals = counts.group_by(OFFSET).agg(pl.col("row_count").sum())
    commonest = totals.sort("row_count", OFFSET)[OFFSET][-1]
    fixed = _format_offset(commonest)
    # Daylight saving moves a clock by an hour at most.
    nearby = counts.filter((pl.col(OFFSET) - commonest).abs() <= 60).sort(OFFSET, "instant")
    if not regional or nearby[OFFSET].n_unique() == 1:
        return fixed
    sample = pl.concat(
        group.gather_every(-(-group.height // _SAMPLE_SIZE)).with_columns(
            pl.col("row_count") / pl.col("row_count").sum() * group["row_count"].sum()
        )
        for group in nearby.partition_by(OFFSET)
    ).rows()

    def count_fits(zone: str) -> float:
        return round(sum(n for at, offset, n in sample if _get_offset(zone, at) == offset), 6)

    return max([fixed, *_COMMON_ZONES, *sorted(available_timezones())], key=count_fits)


def _get_offset(zone: str, instant: datetime) -> int:
    offset = instant.replace(tzinfo=UTC).astimezone(_load_zone(zone)).utcoffset()
    return (offset or timedelta()) // timedelta(minutes=1)


@cache
def _load_zone(zone: str) -> tzinfo:
    if zone[0] not in "+-":
        return ZoneInfo(zone)
    return datetime.strptime(zone, "%z").tzinfo or timezone(timedelta())


def _format_offset(minutes: int) -> str:
    return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"
