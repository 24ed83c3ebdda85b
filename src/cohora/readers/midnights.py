"""Decides which midnights are dates without a time of day, and which are instants."""

import numpy as np
import polars as pl

from cohora.records import events as ev

IS_CLOCK = "is_clock"
"""The column that marks a fact whose time, if it is a midnight, may be only a date."""

_HOUR = 3_600_000_000
_OFF_THE_HOUR = 24
_SLOT_COUNT = 25
_MIN_EXCESS = 3
_LEVELS = {"code": (1e-4, 3), "family": (1e-2, 2), "table": (1e-2, 1)}
"""For each level: the significance, and how many midnights suffice if there is no other time."""
_SLOT = pl.col("slot")


def count_clock_times(events: pl.DataFrame) -> pl.DataFrame:
    """`code, slot, row_count`: rows at each full hour, and in slot 24 those at any other time.

    The codes of `events` are encoded as numbers.
    """
    clocked = events.select("code", "time", IS_CLOCK).filter(IS_CLOCK)
    hours, remainders = np.divmod(clocked["time"].to_physical().to_numpy(), _HOUR)
    slots = np.where(remainders == 0, hours % 24, _OFF_THE_HOUR)
    counts = np.bincount(clocked["code"].to_numpy().astype(np.int64) * _SLOT_COUNT + slots)
    codes, slots = np.divmod(present := np.flatnonzero(counts), _SLOT_COUNT)
    return pl.DataFrame({"code": codes, "slot": slots, "row_count": counts[present]})


def find_date_only_codes(counts: pl.DataFrame) -> pl.DataFrame:
    """The `table, code` whose midnights are dates, given `count_clock_times` with each `table`.

    A code is judged by its own rows if they are conclusive, else by the table's rows of the same
    vocabulary, and else by all rows of the table.
    """
    counts = counts.with_columns(family=pl.col("code").str.extract("^([^/]*)/").fill_null(""))
    candidates = counts.filter(_SLOT == 0).select("table", "family", "code").unique()
    for level, (significance, min_alone) in _LEVELS.items():
        keys = list(dict.fromkeys(["table", level]))
        groups = (
            counts.join(candidates, on=keys, how="semi")
            .group_by(*keys, "slot")
            .agg(pl.col("row_count").sum())
            .group_by(keys)
            .agg("slot", "row_count")
        )
        verdicts = [
            _judge_midnights(dict(zip(slots, rows, strict=True)), significance, min_alone)
            for slots, rows in groups.select("slot", "row_count").iter_rows()
        ]
        judged = groups.select(*keys, pl.Series(f"by_{level}", verdicts, pl.Boolean))
        candidates = candidates.join(judged, on=keys)
    is_date = pl.coalesce(*(f"by_{level}" for level in _LEVELS), False)
    return candidates.filter(is_date).select("table", "code")


def is_midnight() -> pl.Expr:
    return pl.col(IS_CLOCK) & (pl.col("time").to_physical() % (24 * _HOUR) == 0)


def to_end_of_day(is_date: pl.Expr) -> pl.Expr:
    return pl.when(is_date).then(pl.col("time") + ev.END_OF_DAY).otherwise("time").alias("time")


def _judge_midnights(slots: dict[int, int], significance: float, min_alone: int) -> bool | None:
    """Whether midnights are dates; None if these rows do not show it."""
    midnight_count = slots[0]
    if len(slots) == 1 and midnight_count >= min_alone:
        return True
    hours = [hour for hour in slots if 0 < hour < _OFF_THE_HOUR]
    other_count = sum(slots[hour] for hour in hours)
    # Rounds every four or eight hours make several hours as common as midnight.
    round_counts = sorted(slots[hour] for hour in hours)
    is_schedule = all(hour in slots for hour in (8, 16)) or all(
        hour in slots for hour in (6, 12, 18)
    )
    expected = max(other_count / 23, round_counts[-2] if is_schedule else 0)
    if midnight_count > _MIN_EXCESS * expected:
        # SciPy takes a fifth of a second to load, and most imports never get here.
        from scipy.special import bdtrc

        chance = max(1 / 24, expected / (expected + other_count or 1))
        tail = bdtrc(midnight_count - 1, midnight_count + other_count, chance)
        return True if tail < significance else None
    return False if other_count >= 50 and midnight_count <= _MIN_EXCESS * expected else None
