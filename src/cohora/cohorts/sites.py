"""Where an index time took place."""

import polars as pl

from cohora.records import Records
from cohora.records import events as ev
from cohora.records.parts import in_asked_order


def sites_of(records: Records, index: pl.DataFrame) -> pl.Series:
    """The site of each `subject_id, visit_id, time`: its visit's, or else the latest one before."""
    asked = index.select("subject_id", "visit_id", "time")
    return in_asked_order(records, asked, _of_part, light=True).to_series()


def _of_part(records: Records, index: pl.DataFrame) -> pl.DataFrame:
    starts = pl.concat(records.shards(ev.is_start() & pl.col("site").is_not_null()))
    own = starts.select("subject_id", "visit_id", "site").unique(["subject_id", "visit_id"])
    return (
        index.with_row_index("row")
        .join(own, on=["subject_id", "visit_id"], how="left")
        .sort("time")
        .join_asof(
            starts.select("subject_id", "time", latest="site"),
            on="time",
            by="subject_id",
            check_sortedness=False,
        )
        .sort("row")
        .select(pl.coalesce("site", "latest"))
    )
