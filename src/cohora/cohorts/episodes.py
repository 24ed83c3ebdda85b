"""Hospital stays that are really one spell in hospital."""

import polars as pl

from cohora.records.events import CONTINUED, day


def number_episodes(stays: pl.DataFrame, by: str, by_site: bool = False) -> pl.DataFrame:
    """Add `episode`, which rises through `stays`; these are sorted by `by` and then by start.

    A stay joins the episode before it if it begins by the day of discharge, or by the day after a
    transfer. With `by_site`, an admission at another site by the next day is a transfer too.
    """
    transferred = pl.col("disposition").is_in(["transfer", CONTINUED]).fill_null(False)
    if by_site:
        site = pl.col("site")
        transferred |= (site != site.shift(-1).over(by)).fill_null(False)
    reach = day(pl.coalesce("end", "start")) + transferred.cast(pl.Int32)
    continues = day("start") <= reach.cum_max().shift().over(by)
    return stays.with_columns(episode=(~continues.fill_null(False)).cum_sum())
