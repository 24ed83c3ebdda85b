"""The times at which patients are described, with each test's readings up to then."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from cohora.cohorts.cohort import Cohort
from cohora.features.lab_series import Lab, lab_series
from cohora.models.irregular import LEAST_READINGS
from cohora.numerics.series import Series
from cohora.records import Records

_COLUMNS = ("patient_id", "subject_id", "visit_id", "time")


@dataclass(frozen=True)
class Moments:
    index: pl.DataFrame
    """In order of patient and time."""
    series: list[Series]
    """For each lab, a series for each row."""

    @classmethod
    def of(cls, records: Records, index: pl.DataFrame, labs: Sequence[Lab]) -> Self:
        return cls(index, lab_series(records, index, labs))

    @staticmethod
    def candidates(ends: pl.DataFrame, cohort: Cohort | None) -> pl.DataFrame:
        """The index times of the patients in `ends`; for those with none, the record's end.

        `label` is null where the outcome is not known.
        """
        parts = [ends.select(*_COLUMNS, label=pl.lit(None, pl.Int8))]
        if cohort is not None:
            own = cohort.predictable.select(_COLUMNS).join(ends, on="subject_id", how="semi")
            labels = cohort.labelled.select(*_COLUMNS, pl.col("label").cast(pl.Int8))
            own = own.join(labels, on=_COLUMNS, how="left", nulls_equal=True)
            parts = [own, parts[0].join(own, on="subject_id", how="anti")]
        return pl.concat(parts).sort("patient_id", "time", "visit_id")

    def where(self, which: pl.Expr | pl.Series) -> Self:
        kept = self.index.select(which).to_series()
        return type(self)(self.index.filter(kept), [s.take(kept.to_numpy()) for s in self.series])

    def usable(self) -> Self:
        """The rows with a course of at least one test."""
        longest = np.max([series.lengths for series in self.series], axis=0)
        return self.where(pl.Series(longest >= LEAST_READINGS))

    def earliest(self) -> Self:
        """Each patient's first usable row, which sees nothing after any other's index time."""
        return self.usable().where(pl.col("subject_id").is_first_distinct())

    def fullest(self) -> Self:
        """Each patient's last usable row with a known outcome, or else their first usable one."""
        subject, known = pl.col("subject_id"), pl.col("label").is_not_null()
        unknown = subject.is_first_distinct() & ~known.any().over(subject)
        return self.usable().where(known | unknown).where(subject.is_last_distinct())
