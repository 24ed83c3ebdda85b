"""Finds the day on which a table's records end, whatever stray rows lie beyond it."""

import numpy as np
import polars as pl

from cohora.records import events as ev

MIN_PATIENTS = 100
"""In a table of fewer patients, no row is judged stray."""

_MAX_STRAY_FRACTION = 0.05
_REFERENCE_FRACTION = 0.15
_MIN_REFERENCE_DAYS = 28
_STRAY_RATE_RATIO = 100
_LOG_LIKELIHOOD_MARGIN = 9


def count_patient_days(events: pl.DataFrame) -> pl.DataFrame:
    """`day, patient_count` of dated `events`, which are sorted by patient and time."""
    days = events.select("subject_id", day=ev.day("time"))
    is_first = pl.any_horizontal(pl.all().ne_missing(pl.all().shift()))
    return days.filter(is_first).group_by("day").agg(patient_count=pl.len().cast(pl.Int64))


def find_last_day(counts: pl.DataFrame, limit: int | None = None) -> int:
    """The last day that a table of `MIN_PATIENTS` patients or more covers.

    This is the change point at which the daily number of patients falls to a hundredth of its
    recent level. Of the days that the counts cannot tell apart from it, the latest is taken.

    Parameters
    ----------
    counts
        One or more results of `count_patient_days`, concatenated.
    limit
        The extract's last day. It is the result unless the table plainly stops sooner.
    """
    if limit is not None:
        counts = counts.filter(pl.col("day") <= limit)
        if counts.is_empty():
            return limit
        counts = counts.vstack(pl.DataFrame([[limit, 0]], counts.schema, orient="row"))
    days, patients = counts.group_by("day").sum().sort("day").to_numpy().T
    cumulative = np.cumsum(patients)
    start, anchor = np.searchsorted(
        cumulative,
        cumulative[-1] * (1 - _MAX_STRAY_FRACTION - np.array([_REFERENCE_FRACTION, 0])),
    )
    first_day = min(days[start], days[anchor] - _MIN_REFERENCE_DAYS + 1)
    reference = patients[(days >= first_day) & (days <= days[anchor])].sum()
    daily_rate = reference / (days[anchor] - first_day + 1)
    # The Poisson log-likelihood of ending on each day from the anchor on, up to a constant.
    elapsed = days[anchor:] - days[anchor]
    scores = cumulative[anchor:] * np.log(_STRAY_RATE_RATIO) - daily_rate * elapsed
    # A weekend or a holiday is no evidence of an end, however busy the other days are.
    margin = _LOG_LIKELIHOOD_MARGIN + 3 * daily_rate * (patients[anchor:] >= 0.05 * daily_rate)
    return int(days[anchor:][scores >= scores.max() - margin][-1])
