"""Which feature families a set of histories holds, and how far back the records reach."""

from datetime import timedelta
from typing import Self

import polars as pl
from pydantic import BaseModel

from cohora.features.families import AGES, get_code_family
from cohora.records import Records
from cohora.records import events as ev
from cohora.records.parts import by_rows

VISITS, OBSERVED_FROM = "visits", "observation periods"
"""Two more values of `family` in `read_first_times`."""

_MAX_PATIENTS = 2000
_LOOKBACK_QUANTILE = 0.8
# A few stray old rows do not lengthen an extract.
_START_QUANTILE = 0.05
_TIME, _FAMILY = pl.col("time"), pl.col("family")


class Coverage(BaseModel):
    """The coverage of a model's training histories. It holds rounded aggregates only."""

    first_visit: dict[str, float]
    """The fraction of rows with each family, among those with no earlier visit."""
    returning: dict[str, float]
    """The same among rows with an earlier visit."""
    span_days: dict[str, float]
    """How long before the extract's end each family, and `VISITS`, begins; for calendar time."""
    lookback_days: float
    """A fifth of the rows had an earlier visit at least this long before their index time."""
    start_month: str | None = None
    """The month in which the visits begin, as YYYY-MM; for calendar time."""

    @classmethod
    def from_records(cls, records: Records, index: pl.DataFrame, min_count: int) -> Self:
        """Measure the histories of `index`; a family of under `min_count` patients is omitted."""
        first_times = read_first_times(records, index["subject_id"])
        rows = describe_histories(first_times, index)

        def compute_prevalence(is_returning: bool) -> dict[str, float]:
            stratum = rows.filter(is_returning=is_returning)
            families = (
                stratum.explode("families")
                .drop_nulls("families")
                .group_by("families")
                .agg(fraction=pl.len() / stratum.height, patients=pl.col("subject_id").n_unique())
                .filter(pl.col("patients") >= min_count)
            )
            return dict(sorted(families.select("families", pl.col("fraction").round(2)).rows()))

        lookback = rows.select(pl.col("lookback_days").quantile(_LOOKBACK_QUANTILE).fill_null(0))
        spans = compute_spans(first_times, records, min_count)
        end, span = records.info.end, spans.get(VISITS)
        return cls(
            start_month=f"{end - timedelta(span):%Y-%m}" if end and span is not None else None,
            first_visit=compute_prevalence(False),
            returning=compute_prevalence(True),
            span_days={family: round(days, -1) for family, days in spans.items()},
            lookback_days=round(lookback.item(), -1),
        )


def read_first_times(records: Records, subjects: pl.Series) -> pl.DataFrame:
    """Return `subject_id, family, time` for a fixed random sample of `subjects`.

    `time` is that of the patient's first event of the family, null if undated. Rows of
    `VISITS` also have `second_time` and `visit_count`; without visits, days with events count.
    """
    sample = subjects.unique().sort().shuffle(seed=0).head(_MAX_PATIENTS).to_frame("subject_id")
    tables = [table for _, table in by_rows(records, sample, _read_first_times)]
    return pl.concat(tables).sort("subject_id", "family")


def _read_first_times(records: Records, sample: pl.DataFrame) -> pl.DataFrame:
    tables = []
    for events in records.shards(pl.col("subject_id").is_in(sample["subject_id"].implode())):
        first_time = pl.when(~_TIME.has_nulls()).then(_TIME.min()).alias("time")
        is_period = pl.col("code") == ev.OBSERVED_FROM
        family = pl.when(is_period).then(pl.lit(OBSERVED_FROM)).otherwise(get_code_family())
        codes = events.group_by("subject_id", "code").agg(first_time).with_columns(family=family)
        if records.info.visits:
            starts = events.filter(ev.is_start()).select("subject_id", "time")
        else:
            starts = events.filter(ev.is_care()).select("subject_id", _TIME.dt.truncate("1d"))
        visits = starts.group_by("subject_id").agg(
            _TIME.min(),
            second_time=_TIME.filter(_TIME.min() < _TIME).min(),
            visit_count=_TIME.n_unique(),
            family=pl.lit(VISITS),
        )
        tables += [codes.drop_nulls("family").group_by("subject_id", "family").agg(first_time)]
        tables += [visits]
    return pl.concat(tables, how="diagonal")


def describe_histories(first_times: pl.DataFrame, index: pl.DataFrame) -> pl.DataFrame:
    """Return `subject_id, time, families, is_returning, lookback_days` for the sampled rows."""
    first, is_visit = pl.col("first_time"), _FAMILY == VISITS
    is_known = (first <= _TIME).fill_null(True) & ~_FAMILY.is_in([VISITS, OBSERVED_FROM])
    is_returning = (pl.col("second_time") <= _TIME).fill_null(False)
    return (
        index.select("subject_id", "time")
        .unique()
        .join(first_times.rename({"time": "first_time"}), on="subject_id")
        .group_by("subject_id", "time")
        .agg(
            families=_FAMILY.filter(is_known),
            is_returning=is_returning.any(),
            lookback_days=ev.days_between(first, _TIME).filter(is_visit & is_returning).sum(),
        )
        .sort("subject_id", "time")
    )


def compute_spans(first_times: pl.DataFrame, records: Records, min_count: int) -> dict[str, float]:
    """Return the days from each family's start to the extract's end; empty without an end."""
    if (end := records.info.end) is None:
        return {}
    days = ev.days_between(_TIME, pl.lit(end))
    spans = (
        first_times.filter(_TIME.is_not_null(), _FAMILY != AGES)
        .group_by("family")
        .agg(days=days.quantile(1 - _START_QUANTILE), patients=pl.len())
        .filter(pl.col("patients") >= min_count)
    )
    return dict(sorted(spans.select("family", "days").rows()))
