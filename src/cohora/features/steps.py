"""Where one visit ends and the next begins.

Whether a step ends after an event depends only on that event, those before it and the next one. So
cutting a record short changes none of its steps but the last.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from cohora.cohorts.histories import Histories, Positions
from cohora.records import events as ev

MOST_BUCKETS = 49
"""The last of these holds all the rest of a long stay."""


@dataclass(frozen=True)
class Steps:
    """A step is a visit, or a day's events outside any visit."""

    start: Positions
    stop: Positions
    opened: Positions
    """The event at which each step's visit began."""
    first: Positions
    """For each history: its first step, ..."""
    whole: Positions
    """... the end of its steps that are whole, ..."""
    latest: Positions
    """... and the event at which its last step, whole or not, begins."""


def steps(histories: Histories, hours: float = 0) -> Steps:
    """With `hours`, the start of each visit is cut into steps that long."""
    subject, time = pl.col("subject_id"), pl.col("time")
    moments = (
        histories.events.select("subject_id", "time", opens=ev.is_start(), closes=ev.is_end())
        .with_row_index("position")
        .drop_nulls("time")
        .group_by("subject_id", "time", maintain_order=True)
        .agg(
            pl.col("opens", "closes").cast(pl.Int32).sum(),
            start=pl.col("position").first().cast(pl.Int64),
            stop=pl.col("position").last().cast(pl.Int64) + 1,
        )
    )
    in_visit = (pl.col("opens") - pl.col("closes")).cum_sum().over(subject) > 0
    elapsed = time - pl.when(pl.col("opens") > 0).then(time).forward_fill().over(subject)
    bucket = (elapsed.dt.total_seconds() / (3600 * hours)).ceil().clip(1, MOST_BUCKETS)
    ends = (
        (subject != subject.shift(-1))
        | (pl.col("closes") > 0)
        | (in_visit & (bucket != bucket.shift(-1)) if hours else False)
        | (pl.col("opens").shift(-1) > 0)
        | (~in_visit & (ev.day(time) != ev.day(time.shift(-1))))
    ).fill_null(True)
    afresh = (pl.col("opens") > 0) | ~in_visit.shift().over(subject).fill_null(False)
    moments = moments.with_columns(ends=ends, opened=pl.when(afresh).then("start").forward_fill())
    firsts = moments.filter(pl.col("ends").shift(fill_value=True))
    start = firsts["start"].to_numpy()
    stop = moments.filter("ends")["stop"].to_numpy()
    first = np.searchsorted(start, histories.dated)
    begun = np.searchsorted(start, histories.stop)
    latest = np.where(begun > first, np.append(start, 0)[begun - 1], histories.stop)
    whole = np.maximum(np.searchsorted(stop, histories.stop, side="right"), first)
    return Steps(start, stop, firsts["opened"].to_numpy(), first, whole, latest)
