"""The one place where a record is cut at an index time. Features see nothing but what it gives."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cohora.records import Records
from cohora.records import events as ev

Positions = NDArray[np.int64]


@dataclass(frozen=True)
class Histories:
    """The histories of some index times, as ranges of one sorted table of events.

    History `i` is ``events[first[i]:stop[i]]``: undated facts up to `dated[i]`, and then every
    event with a time up to the index time.
    """

    events: pl.DataFrame
    index: pl.DataFrame
    """`row` (the place in the frame that was asked for), `subject_id`, `time` and `birth`."""
    first: Positions
    dated: Positions
    stop: Positions

    def since(self, times: pl.Series) -> Positions:
        """Where each history's events from the given time on begin; its end for a null."""
        found = _positions(self.events, self.index["subject_id"], times, "forward")
        return np.where(found < 0, self.stop, np.minimum(found, self.stop))

    def times(self, positions: Positions) -> pl.Series:
        """The times of events; null at -1."""
        return self.events["time"].gather(pl.Series(positions).replace(-1, None))

    def spread(self, which: pl.Expr) -> pl.DataFrame:
        """Each history's own copy of its events that meet `which`, under the number `history`."""
        chosen = self.events.with_row_index("position").filter(which)
        positions = chosen["position"].to_numpy()
        ranges = pl.DataFrame(
            {
                "from": np.searchsorted(positions, self.first),
                "to": np.searchsorted(positions, self.stop),
            }
        )
        pairs = ranges.with_row_index("history").select("history", at=pl.int_ranges("from", "to"))
        pairs = pairs.explode("at")
        return chosen[pairs["at"]].drop("position").with_columns(pairs["history"])


def histories(
    records: Records, index: pl.DataFrame, only: pl.Expr | None = None
) -> Iterator[Histories]:
    """The history of each `subject_id, time` in `index`, shard by shard.

    With `only`, other events are not read, and a shard that has none of them may be passed over.
    """
    index = index.select("subject_id", "time").with_row_index("row")
    for shard in records.shards(only):
        asked = index.filter(pl.col("subject_id").is_in(shard["subject_id"].unique().implode()))
        if asked.height and (days := records.info.separate_days):
            shard, asked = _separated(shard, asked, days)
        if asked.height:
            yield _cut(shard, asked.sort("subject_id", "time", "row"))


def _separated(
    shard: pl.DataFrame, index: pl.DataFrame, days: int
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each span as a subject of its own: a stay of unknown order may lie in another's future."""
    span = (ev.day("time") - ev.day(pl.lit(ev.RELATIVE_ORIGIN)) + days // 2) // days
    subjects = shard["subject_id"].unique().sort()
    rank = pl.col("subject_id").replace_strict(
        subjects, range(len(subjects)), return_dtype=pl.Int64
    )
    apart = (rank * 2**32 + span).alias("subject_id")
    return shard.drop_nulls("time").with_columns(apart), index.with_columns(apart)


def _cut(shard: pl.DataFrame, index: pl.DataFrame) -> Histories:
    code, time = pl.col("code"), pl.col("time")
    births = shard.filter(code == ev.BIRTH).group_by("subject_id").agg(birth=time.min())
    index = index.join(births, on="subject_id", how="left", maintain_order="left").with_columns(
        birth=pl.when(pl.col("birth") <= time).then("birth")
    )
    latest = index.group_by("subject_id").agg(time.max())
    last = pl.col("subject_id").replace_strict(latest["subject_id"], latest["time"], default=None)
    known = last.is_not_null() & (time.is_null() | (time <= last))
    known &= pl.col("text_value").ne_missing(ev.UNKNOWN_TIME) | time.is_not_null()
    events = shard.filter(known & ~ev.is_repeat() & ~code.is_in([ev.BIRTH, *ev.OUTCOMES]))
    subjects = events["subject_id"].to_numpy()
    first = np.searchsorted(subjects, index["subject_id"].to_numpy(), side="left")
    end = np.searchsorted(subjects, index["subject_id"].to_numpy(), side="right")
    undated = np.concatenate([[0], np.cumsum(events["time"].is_null().to_numpy())])
    dated = first + undated[end] - undated[first]
    stop = np.maximum(_positions(events, index["subject_id"], index["time"], "backward") + 1, dated)
    return Histories(events, index, first, dated, stop)


def _positions(
    events: pl.DataFrame,
    subjects: pl.Series,
    times: pl.Series,
    side: Literal["backward", "forward"],
) -> Positions:
    """The patient's last event up to each time, or first event from it on; -1 if there is none."""
    asked = pl.DataFrame({"subject_id": subjects, "time": times}).with_row_index("asked")
    found = asked.sort("time").join_asof(
        events.select("subject_id", "time").with_row_index("position").drop_nulls("time"),
        on="time",
        by="subject_id",
        strategy=side,
        check_sortedness=False,
    )
    return found.sort("asked")["position"].cast(pl.Int64).fill_null(-1).to_numpy()
