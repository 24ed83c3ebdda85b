"""Each history as a sequence of steps, with the gap before each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cohora.cohorts.histories import Histories, Positions
from cohora.features.named import UNDATED, VALUE, Named, Rows
from cohora.features.settings import FeatureSettings
from cohora.features.stays import age
from cohora.features.steps import steps
from cohora.features.summaries import Summaries
from cohora.nn.sequences import Sequences
from cohora.records import events as ev

_OF_ENCOUNTERS = ("mean", "min", "max", "cv")


@dataclass(frozen=True)
class VisitRows:
    """Sequences with unscaled steps; the fields are those of `cohora.nn.Sequences`."""

    steps: Named
    gaps: NDArray[np.float32]
    first: Positions
    stop: Positions
    tail: Positions

    def rows(self, which: Rows) -> Self:
        return replace(self, first=self.first[which], stop=self.stop[which], tail=self.tail[which])

    def only(self, which: pl.Expr) -> Self:
        return replace(self, steps=self.steps.only(which))

    def latest(self, count: int) -> Self:
        """Each history's last `count` steps."""
        return replace(self, first=np.maximum(self.first, self.stop - count + (self.tail >= 0)))

    def used(self, patients: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The step rows in use, and whose they are, given each history's patient."""
        asked = pl.DataFrame(
            {"patient": patients, "first": self.first, "stop": self.stop, "tail": self.tail}
        )
        whole = (
            asked.group_by("patient", "first", maintain_order=True)
            .agg(pl.col("stop").max())
            .select("patient", row=pl.int_ranges("first", "stop"))
            .explode("row")
            .unique(maintain_order=True)
        )
        used = pl.concat([whole, asked.filter(pl.col("tail") >= 0).select("patient", row="tail")])
        return used["row"].to_numpy(), used["patient"].to_numpy()

    def compact(self, patients: NDArray[np.int64]) -> Self:
        rows = np.unique(self.used(patients)[0])
        first, stop, tail = (np.searchsorted(rows, at) for at in (self.first, self.stop, self.tail))
        tail[self.tail < 0] = -1
        return type(self)(self.steps.rows(rows), self.gaps[rows], first, stop, tail)

    @classmethod
    def stacked(cls, parts: list[Self]) -> Self:
        return cls(Named.stacked([part.steps for part in parts]), *joined_ranges(parts))


def joined_ranges(
    parts: Sequence[VisitRows | Sequences],
) -> tuple[NDArray[np.float32], Positions, Positions, Positions]:
    """`gaps, first, stop, tail`, once the parts' steps are laid end to end."""
    offsets = np.cumsum([0, *(len(part.gaps) for part in parts[:-1])])
    moved = list(zip(parts, offsets, strict=True))
    return (
        np.concatenate([part.gaps for part in parts]),
        np.concatenate([part.first + offset for part, offset in moved]),
        np.concatenate([part.stop + offset for part, offset in moved]),
        np.concatenate([np.where(part.tail < 0, -1, part.tail + by) for part, by in moved]),
    )


def sequences(
    cut: Histories, summaries: Summaries, settings: FeatureSettings, dated: bool, encounters: bool
) -> VisitRows:
    """`encounters` have the statistics, and the limit on history, of the SVD representation."""
    hours = 0 if encounters else settings.hours_a_step
    visits = steps(cut, hours)
    # After the whole steps comes one row for each history that ends part-way through a step.
    ended = np.append(visits.stop, 0)[visits.whole - 1]
    partial = np.flatnonzero((cut.stop > cut.dated) & (ended != cut.stop))
    start = np.concatenate([visits.start, visits.latest[partial]])
    stop = np.concatenate([visits.stop, cut.stop[partial]])
    tail = np.full(len(cut.stop), -1)
    tail[partial] = len(visits.start) + np.arange(len(partial))
    owner = np.searchsorted(cut.first, start, side="right") - 1
    times = pl.DataFrame(
        {
            "birth": cut.index["birth"][owner],
            "before": cut.times(np.where(start > cut.dated[owner], start - 1, -1)),
            "start": cut.times(start),
            "end": cut.times(stop - 1),
        }
    )
    before, end = pl.col("before"), pl.col("end")
    gap = 24 * ev.days_between(before, end) if hours else ev.days_between(before, pl.col("start"))
    gaps = times.select((gap if dated else gap * 0 + 1).fill_null(0).cast(pl.Float32))
    facts = times.select(
        age(pl.col("birth"), end).alias(ev.AGE),
        DAYS_OF_THE_VISIT=ev.days_between(pl.col("start"), end),
    )
    statistics = _OF_ENCOUNTERS if encounters else ("last",) if hours else ("last", "min", "max")
    undated = cut.first[owner], cut.dated[owner]
    blocks = [
        Named.of_table(facts, VALUE),
        summaries.counts(*undated).within(UNDATED),
        summaries.measurements(*undated, ("last",)).within(UNDATED),
        summaries.counts(start, stop),
        summaries.measurements(start, stop, statistics),
    ]
    if hours:
        # Most tests are not repeated at every step, and networks are slow to learn to recall them.
        opened = np.concatenate([visits.opened, visits.opened[visits.whole[partial]]])
        blocks.append(summaries.measurements(opened, stop, ("last", "mean")).within("so far"))
    first = visits.first
    if encounters and dated:
        recent = cut.since(cut.index["time"] - timedelta(settings.encounter_days))
        first = np.clip(np.searchsorted(visits.stop, recent, side="right"), first, visits.whole)
    return VisitRows(Named.beside(blocks), gaps[:, 0].to_numpy(), first, visits.whole, tail)
