"""The extent of each history and its visit counts, with nothing of what was recorded."""

import numpy as np
import polars as pl

from cohora.cohorts.histories import Histories, histories
from cohora.records import Records
from cohora.records import events as ev
from cohora.records.parts import in_asked_order


def compute_extent_features(records: Records, index: pl.DataFrame) -> pl.DataFrame:
    """Return a row of numbers for each `subject_id, time` in `index`; null is undefined."""
    table = in_asked_order(records, index.select("subject_id", "time"), _compute_part)
    counts = ["visit_count", "stay_count", "active_day_count"]
    # The times of records that give only an order are made up.
    return table.select(counts) if records.info.time == "order" else table


def _compute_part(records: Records, index: pl.DataFrame) -> pl.DataFrame:
    tables = pl.concat(_compute_shard(cut) for cut in histories(records, index))
    rows = index.with_row_index("row").select("row")
    return rows.join(tables, on="row", how="left", maintain_order="left").drop("row")


def _compute_shard(cut: Histories) -> pl.DataFrame:
    day = pl.struct("subject_id", ev.day("time"))
    indicators = cut.events.select(
        visit_count=ev.is_start(),
        stay_count=pl.col("code").str.starts_with(ev.ADMISSION),
        active_day_count=day.ne_missing(day.shift()),
    )
    counts = {}
    for indicator in indicators:
        total = np.concatenate([[0], np.cumsum(indicator.to_numpy())])
        counts[indicator.name] = total[cut.stop] - total[cut.dated]
    has_events = cut.stop > cut.dated
    table = cut.index.select("row", "time").with_columns(
        **counts,
        first=cut.times(np.where(has_events, cut.dated, -1)),
        last=cut.times(np.where(has_events, cut.stop - 1, -1)),
    )
    record_days = ev.days_between(pl.col("first"), pl.col("time"))
    return table.select(
        "row",
        *counts,
        record_days=record_days,
        days_per_visit=record_days / pl.col("visit_count").clip(1),
        days_per_active_day=record_days / pl.col("active_day_count").clip(1),
        days_since_last_event=ev.days_between(pl.col("last"), pl.col("time")),
        first_day=ev.day("first"),
        index_day=ev.day("time"),
    )
