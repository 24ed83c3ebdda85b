"""Recognises observation periods that were derived from each patient's last event.

Such a period says nothing of follow-up. To apply it would drop every patient's last visit, and so
keep only the patients who came back.
"""

import polars as pl

from cohora.records import events as ev
from cohora.records.parts import by_part
from cohora.records.store import Records

_ANCHORS = ("last_event", "last_visit_end", "last_visit_start", "last_month_end")
_MIN_PATIENTS = 3
_MANY_PATIENTS = 20


def summarize_periods(events: pl.DataFrame) -> pl.DataFrame:
    """For each living patient with a period: its last day `until`, and the days of `_ANCHORS`."""
    code, time = pl.col("code"), pl.col("time")
    last_event = time.filter(ev.is_care()).max()
    summary = events.group_by("subject_id").agg(
        until=ev.day(time.filter(code == ev.OBSERVED_UNTIL).max()),
        is_dead=code.is_in([ev.DEATH, ev.DISCHARGE + "died"]).any(),
        last_event=ev.day(last_event),
        last_visit_end=ev.day(time.filter(ev.is_end()).max()),
        last_visit_start=ev.day(time.filter(ev.is_start()).max()),
        last_month_end=ev.day(last_event.dt.month_end()),
    )
    return summary.drop_nulls(["until", "last_event"]).filter(~pl.col("is_dead"))


def count_derived_periods(summary: pl.DataFrame) -> int:
    """The patients of `summarize_periods` if their periods are derived, and otherwise 0.

    They are if most end the same number of days after the patient's last event or visit.
    """
    until = pl.col("until")
    if summary.height >= _MANY_PATIENTS:
        # Most periods may run to one date, and derived ones are often cut there.
        uncut = summary.filter(until < until.max())
        summary = uncut if uncut.height >= _MANY_PATIENTS else summary
    min_count = (0.5 if summary.height >= _MANY_PATIENTS else 0.8) * summary.height
    for anchor in _ANCHORS:
        lags = summary.select("until", lag=until - pl.col(anchor)).drop_nulls()
        if lags.is_empty():
            continue
        usual_lag = lags["lag"].mode().min()
        matching = lags.filter((pl.col("lag") - usual_lag).abs() <= 1)
        is_last_contact = anchor != "last_month_end" and matching["lag"].abs().le(1).all()
        is_pattern = matching.height >= _MIN_PATIENTS and matching["until"].n_unique() > 1
        if matching.height >= min_count and (is_last_contact or is_pattern):
            return summary.height
    return 0


def has_derived_periods(records: Records) -> bool:
    if records.info.derived_periods is not None:
        return records.info.derived_periods
    return count_derived_periods(pl.concat(by_part(records, _summarize_part))) > 0


def _summarize_part(records: Records) -> pl.DataFrame:
    return pl.concat(map(summarize_periods, records.shards()))
