"""Counting over a store in bounded memory, and the counts that may then be shown."""

from collections.abc import Iterable

import polars as pl

from cohora.report.disclosure import hide_counts


def tally(rows: pl.DataFrame, *by: str | pl.Expr, **more: pl.Expr) -> pl.DataFrame:
    """`by, count, patients` and `more`, for one shard's rows."""
    counted = rows.group_by(*by).agg(
        count=pl.len(), patients=pl.col("subject_id").n_unique(), **more
    )
    return counted.with_columns(pl.col("count", "patients", *more).cast(pl.Int64))


def add_up(tallies: Iterable[pl.DataFrame], *by: str) -> pl.DataFrame:
    """The shards' tallies as one. A patient is in one shard, so distinct patients add up too."""
    remaining = iter(tallies)
    total = next(remaining)
    for part in remaining:
        total = pl.concat([total, part]).group_by(by).sum()
    return total.sort(by)


def parts(counted: pl.DataFrame, min_count: int, column: str = "count") -> pl.Series:
    """A tally's `column` where its rows make up a whole, with nulls for those hidden."""
    shown = hide_counts(counted[column].to_list(), min_count, counted["patients"].to_list())
    return pl.Series(column, shown, dtype=pl.Int64)


def out_of(patients: pl.Series, total: int, min_count: int) -> pl.Series:
    """Counts of patients, null where they are few or those not counted are."""
    shown = {n: hide_counts([n, total - n], min_count)[0] for n in patients.unique()}
    return patients.replace_strict(shown, default=None, return_dtype=pl.Int64)


def titled(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.rename(lambda name: name.replace("_", " ").capitalize())
