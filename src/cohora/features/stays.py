"""Age, the latest hospital stay and the earlier ones."""

from collections.abc import Sequence

import polars as pl

from cohora.cohorts.episodes import number_episodes
from cohora.cohorts.histories import Histories
from cohora.records import events as ev

DAYS_A_YEAR = 365.25


def age(birth: pl.Expr, time: pl.Expr) -> pl.Expr:
    return pl.when(birth <= time).then(ev.days_between(birth, time) / DAYS_A_YEAR)


def stay_facts(histories: Histories, windows: Sequence[int], dated: bool) -> pl.DataFrame:
    """A row for each history: `admitted` and `discharged`, of its latest episode, and features.

    Without `dated`, the gaps between stays mean nothing and no feature uses them.
    """
    index = histories.index.with_row_index("history")
    marks = histories.spread(pl.col("code").str.contains(f"^(?:{ev.ADMISSION}|{ev.DISCHARGE})"))
    stays = ev.visits(marks.with_columns(subject_id="history")).rename({"subject_id": "history"})
    start, end, now = pl.col("start"), pl.col("end"), pl.col("time")
    episodes = (
        number_episodes(stays, "history")
        .group_by("history", "episode", maintain_order=True)
        .agg(start.first(), end=pl.when(~end.has_nulls()).then(end.max()))
        .join(index.select("history", "time"), on="history", maintain_order="left")
        .with_columns(earlier=~pl.col("history").is_last_distinct())
    )
    earlier = pl.col("earlier")
    length = ev.days_between(start, end)
    tallies = {
        "EARLIER_STAYS": earlier.sum(),
        "EARLIER_DAYS_IN_HOSPITAL": length.filter(earlier).sum(),
    }
    gaps = {}
    if dated:
        for days in windows:
            tallies[f"EARLIER_STAYS//in the last {days} days"] = (
                earlier & (ev.days_between(end, now) <= days)
            ).sum()
        gaps = {
            "DAYS_BETWEEN_THE_LAST_TWO_STAYS": ev.days_between(
                end.filter(earlier).last(), start.last()
            ),
            "DAYS_SINCE_DISCHARGE": ev.days_between(end, now).last(),
        }
    facts = episodes.group_by("history").agg(
        admitted=start.last(),
        discharged=end.last(),
        DAYS_OF_THE_LATEST_STAY=ev.days_between(start, end.fill_null(now)).last(),
        **tallies,
        **gaps,
    )
    return (
        index.join(facts, on="history", how="left", maintain_order="left")
        .with_columns(pl.col(list(tallies)).fill_null(0), age(pl.col("birth"), now).alias(ev.AGE))
        .drop(index.columns)
    )
