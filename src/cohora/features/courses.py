"""Each patient's course: the steps of their record that say how an illness went, and no outcome."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Self

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict

from cohora.cohorts.conditions import is_covered, is_withheld
from cohora.cohorts.histories import Histories, Positions, histories
from cohora.features.extraction import Extracted
from cohora.features.named import COUNT, Named
from cohora.features.scaling import Scaler
from cohora.features.sequences import VisitRows
from cohora.features.settings import FeatureSettings
from cohora.features.steps import steps
from cohora.features.summaries import Summaries
from cohora.nn.batches import ragged
from cohora.records import Records
from cohora.records import events as ev

_CODE = pl.col("code")
# Patients would be grouped by these at once, and they say nothing of a course.
_OF_THE_PERSON = "^(?:AGE|SEX|GENDER|ETHNICITY|RACE|SITE|INSURANCE|PAYER|MARITAL_STATUS)(?://|$)"
_OF_THE_OUTCOME = (
    "^[A-Z_]*(?:DISCHARGE|OUTCOME)[A-Z_]*//|^ICD9CM/798|^ICD10CM/R99"
    "|(?i:(?:^|/)(?:death|dead|died|deceased|expired|hospice)$)"
)


class Reading(BaseModel):
    """How records become courses."""

    model_config = ConfigDict(frozen=True)

    features: FeatureSettings
    within: tuple[str, ...] = ()
    """A course starts at the first step with a code under one of these."""
    withheld: tuple[str, ...] = ()
    """Codes under these are not read."""
    days: float | None = None
    """A course ends this long after its start, if not before."""


@dataclass(frozen=True)
class Courses:
    """The courses of some rows of an index, each with steps of its own. Gaps are in days, or in
    steps if stays are cut into hours."""

    rows: Positions
    visits: VisitRows

    @property
    def lengths(self) -> Positions:
        return self.visits.stop - self.visits.first

    def extracted(self) -> Extracted:
        return Extracted(self.rows, {"sequences": self.visits})

    @classmethod
    def of(cls, records: Records, index: pl.DataFrame, reading: Reading) -> Self:
        """All at once and in the order of `index`, whose rows must each have a step."""
        parts = list(courses(records, index, reading))
        rows = np.concatenate([part.rows for part in parts])
        visits = VisitRows.stacked([part.visits for part in parts]).rows(np.argsort(rows))
        return cls(np.sort(rows), visits)


def extents(records: Records, index: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    """`index` with each course's `steps`, `start` and `end`; 0 and nulls if there is none."""
    parts = [
        pl.DataFrame(schema={"row": pl.UInt32, "steps": pl.Int64, "start": ev.TIME, "end": ev.TIME})
    ]
    for cut, lengths, start, stop in _ranges(records, index, reading):
        last = np.cumsum(lengths) - 1
        times = {"start": cut.times(start[last + 1 - lengths]), "end": cut.times(stop[last] - 1)}
        parts.append(pl.DataFrame({"row": cut.index["row"], "steps": lengths, **times}))
    joined = index.with_row_index("row").join(
        pl.concat(parts), "row", "left", maintain_order="left"
    )
    return joined.drop("row").with_columns(pl.col("steps").fill_null(0))


def courses(records: Records, index: pl.DataFrame, reading: Reading) -> Iterator[Courses]:
    """The course up to each `subject_id, time` of `index` that has one, shard by shard."""
    hours = reading.features.hours_a_step
    for cut, lengths, start, stop in _ranges(records, index, reading):
        summaries = Summaries(cut.events, reading.features, records.concepts)
        present = summaries.counts(start, stop).only(~_CODE.is_in(ev.ENDS))
        present.values.data[:] = 1
        named = Named.beside([present, summaries.measurements(start, stop, ("mean",))])
        gaps = np.diff(cut.times(start).dt.epoch("s").to_numpy(), prepend=0) / 86_400
        if records.info.time == "order":
            gaps[:] = 1
        elif hours:
            # When in its hours a step's first result came is no part of the pace.
            gaps = np.maximum(np.round(gaps * 24 / hours), 1)
        ends = np.cumsum(lengths)
        gaps[ends - lengths] = 0
        visits = VisitRows(
            named, gaps.astype(np.float32), ends - lengths, ends, np.full_like(ends, -1)
        )
        yield Courses(cut.index["row"].to_numpy().astype(np.int64), visits)


def fit_scaler(training: Courses, settings: FeatureSettings, most: int) -> Scaler:
    """The `most` commonest features. Whether a test was taken is not one: it is only missing."""
    scaler = Scaler.fit("sequences", training.extracted(), settings)
    counted = pl.col("statistic") == COUNT
    measured = (~counted).any().over("code") & ~_CODE.str.contains(ev.MEDICINES)
    kept = scaler.columns.filter(~(counted & measured & (pl.col("detail") == "")))
    return replace(
        scaler, columns=kept.sort("patients", descending=True, maintain_order=True).head(most)
    )


def _ranges(
    records: Records, index: pl.DataFrame, reading: Reading
) -> Iterator[tuple[Histories, Positions, Positions, Positions]]:
    """The histories that have a course, their numbers of steps, and each step's range of events."""
    barred = _CODE.str.contains(f"{_OF_THE_PERSON}|{_OF_THE_OUTCOME}")
    # The end of a visit closes its step, whatever the disposition that it names.
    withheld = is_withheld(reading.withheld, records)
    unread = records.codes.filter(barred | withheld, ~ev.is_end())["code"]
    opening = is_covered(reading.within, records) if reading.within else pl.lit(True)
    for cut in histories(records, index, ~_CODE.is_in(unread.implode())):
        found = steps(cut, reading.features.hours_a_step)
        if not len(found.start):
            continue
        marks = np.flatnonzero(cut.events.with_columns(opens=opening)["opens"].to_numpy())
        onset = np.append(marks, cut.events.height)[np.searchsorted(marks, cut.dated)]
        first, stop = np.searchsorted(found.start, onset, side="right") - 1, cut.stop
        if reading.days is not None:
            began = cut.times(np.where(onset < stop, onset, -1))
            stop = cut.since(began + timedelta(reading.days, microseconds=1))
        lengths = np.where(onset < stop, np.searchsorted(found.start, stop) - first, 0)
        history, place = ragged(lengths)
        step, some = first[history] + place, lengths > 0
        if some.any():
            kept = Histories(
                cut.events, cut.index.filter(some), cut.first[some], cut.dated[some], stop[some]
            )
            yield (
                kept,
                lengths[some],
                found.start[step],
                np.minimum(found.stop[step], stop[history]),
            )
