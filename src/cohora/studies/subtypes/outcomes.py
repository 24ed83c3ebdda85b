"""Outcomes that the model never saw, followed from a landmark.

Where a record ends is known only in hindsight, and a death ends it. So each patient is assigned
afresh from their record up to a fixed time, and followed only from that time on.
"""

import warnings
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import polars as pl

from cohora.cohorts.conditions import is_covered
from cohora.cohorts.follow_up import find_code_follow_up, find_death_follow_up
from cohora.cohorts.task import with_death
from cohora.errors import CohoraWarning
from cohora.records import Records
from cohora.records import events as ev
from cohora.studies.subtypes.fitting import Fitted
from cohora.studies.subtypes.settings import Settings

ASSUMED_DAYS = 365
"""How long after their last care a patient is followed, if the records do not say."""

_CODE, _TIME = pl.col("code"), pl.col("time")


@dataclass(frozen=True)
class Followed:
    code: str
    """The outcome: `ev.DEATH`, `ev.DIED_IN_HOSPITAL`, or a code that was withheld."""
    patients: pl.DataFrame
    """`subject_id, time, subtype, happened`, and `days` from `time` unless no time is known."""


@dataclass(frozen=True)
class Outcomes:
    followed: list[Followed]
    landmark_days: float = 0
    agreement: float = 1
    """The share of patients whose subtype at the landmark is that of their whole course."""
    assumed: bool = False
    """Whether anyone's end of follow-up had to be assumed."""


def follow(fitted: Fitted) -> Outcomes:
    records, settings = (
        fitted.population.opened.records,
        fitted.population.opened.study.own(Settings),
    )
    marks = pl.concat(records.shards(_CODE.is_in([*ev.OUTCOMES, ev.DISCHARGE + "died"])))
    if records.info.time == "order":
        return Outcomes([])
    if (labels := marks.filter(code=ev.DIED_IN_HOSPITAL)).height:
        if settings.outcomes or settings.landmark_days:
            warnings.warn(
                f"These records ({records.info.source}) have no follow-up, so only death in "
                "hospital is compared: subtypes.outcomes and landmark_days start no clock.",
                CohoraWarning,
                stacklevel=4,
            )
        later = fitted.patients.join(
            labels.select("subject_id", "numeric_value", given="time"),
            "subject_id",
            maintain_order="left",
        )
        each = later.filter(pl.col("given") > pl.col("end")).group_by(
            "subject_id", "time", "subtype", maintain_order=True
        )
        return Outcomes(
            [Followed(ev.DIED_IN_HOSPITAL, each.agg(happened=pl.max("numeric_value") == 1))]
        )
    rows = _with_follow_up(with_death(fitted.patients, marks), marks, records)
    outcomes = [*[ev.DEATH] * (rows["death"].count() > 0), *fitted.model.reading.withheld]
    if not outcomes:
        return Outcomes([])
    spans = rows.select(ev.days_between(pl.col("start"), pl.col("end"))).to_series()
    # Rounded, as a median is one patient's value.
    days = settings.landmark_days or settings.days or float(f"{np.median(spans):.2g}")
    # Records often reach back before deaths were noted: to be in them, one had to survive that.
    noted = with_death(records.patients, marks).select(pl.min("death") - timedelta(1)).item()
    landmark = pl.max_horizontal(pl.col("start") + timedelta(days), "since", pl.lit(noted, ev.TIME))
    rows = rows.with_columns(time=landmark).filter(pl.min_horizontal("death", "until") > _TIME)
    rows = fitted.model.assign(records, rows.drop("x", "y").rename({"subtype": "finally"}))
    followed = [Followed(code, _until(rows, code, records)) for code in outcomes]
    agreement = int((rows["subtype"] == rows["finally"]).sum()) / max(rows.height, 1)
    return Outcomes(followed, days, agreement, rows["assumed"].any())


def _with_follow_up(rows: pl.DataFrame, marks: pl.DataFrame, records: Records) -> pl.DataFrame:
    """Add `since` and `until`, and whether the latter is `assumed`."""
    follow_up = find_death_follow_up(records)
    starts = marks.filter(code=ev.OBSERVED_FROM).group_by("subject_id").agg(since=_TIME.min())
    rows = rows.with_row_index("order").join(starts, "subject_id", "left")
    rows = follow_up.add_bounds(rows, marks).sort("order")
    known = follow_up.get_end(pl.col("observed_until"))
    return rows.with_columns(
        until=known.fill_null(_TIME + timedelta(ASSUMED_DAYS)), assumed=known.is_null()
    ).drop("order", "day", "observed_until")


def _until(rows: pl.DataFrame, code: str, records: Records) -> pl.DataFrame:
    """Those still free of the outcome at the landmark, until it, death or the end of follow-up."""
    if code == ev.DEATH:
        rows = rows.with_columns(onset="death")
    else:
        events = pl.concat(records.shards(is_covered([code], records)))
        # An undated code was there all along.
        onsets = events.group_by("subject_id").agg(
            onset=_TIME.fill_null(pl.datetime(1, 1, 1)).min()
        )
        table_end = find_code_follow_up(records, (code,)).get_end(pl.lit(None, pl.Int32))
        rows = rows.join(onsets, "subject_id", "left", maintain_order="left").with_columns(
            until=pl.min_horizontal("until", table_end)
        )
    last = pl.min_horizontal("onset", "death", "until")
    return rows.filter(last > _TIME).select(
        "subject_id",
        "time",
        "subtype",
        happened=(ev.day("onset") <= ev.day(last)).fill_null(False),
        days=ev.days_between(_TIME, last),
    )
