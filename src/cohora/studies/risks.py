"""What every saved model that gives risks shares."""

import warnings
from abc import abstractmethod
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import polars as pl

from cohora.cohorts.cohort import Cohort, Rule
from cohora.cohorts.labels import given_cohort
from cohora.cohorts.mortality import Mortality
from cohora.cohorts.task import Task
from cohora.errors import CohoraError, CohoraWarning
from cohora.features.extraction import Extracted
from cohora.features.settings import FeatureSettings
from cohora.models.base import Floats
from cohora.progress import stage
from cohora.records import Records
from cohora.records import events as ev
from cohora.studies.matching import Mismatch, Trained, raise_or_warn
from cohora.studies.matching.diagnostics import MIN_PATIENTS
from cohora.studies.reasons import HEADER
from cohora.studies.saved import SavedModel
from cohora.studies.writing import as_written


class Compared(NamedTuple):
    trained: Trained
    settings: FeatureSettings
    extracted: Extracted


class Scores(NamedTuple):
    risks: Floats
    mismatches: list[Mismatch]


class Scorer(SavedModel):
    header = f"patient_id,visit_id,time,risk({HEADER})?"

    @property
    @abstractmethod
    def task(self) -> Task | None:
        """What gives the index times; None if they were those of a labels file."""

    @property
    def requires_index_times(self) -> bool:
        """Whether the model was trained at a labels file's times, which no rule gives again."""
        return False

    @abstractmethod
    def check(self, records: Records) -> list[Mismatch]:
        """Return the mismatches that show without index times."""

    @abstractmethod
    def risks(self, records: Records, index: pl.DataFrame) -> Floats:
        """The risk at each `subject_id, visit_id, time`, from its own history; unchecked."""

    @abstractmethod
    def score(self, records: Records, index: pl.DataFrame) -> Scores:
        """Return `risks`, and the mismatches that the features of `index` show."""

    def reasons(self, records: Records, index: pl.DataFrame) -> pl.DataFrame:
        """`reason_1, effect_1` and so on, for each row of `index`."""
        raise CohoraError(f"A {self.kind} run gives no reasons. Leave out --explain.")

    def compared(self, records: Records, index: pl.DataFrame) -> Compared | None:
        """The training features beside those of `index`, if the model has named features."""
        return None

    def apply(
        self, records: Records, moments: pl.DataFrame | None, explain: bool = False
    ) -> pl.DataFrame:
        raise_or_warn(self.check(records))
        index = self.index(records, moments)
        with stage("Predicting"):
            risks, mismatches = self.score(records, index)
        raise_or_warn(mismatches)
        found = as_written(index, records).with_columns(risk=risks)
        if not explain:
            return found
        with stage("Finding each risk's reasons"):
            return found.hstack(self.reasons(records, index))

    def index(self, records: Records, moments: pl.DataFrame | None) -> pl.DataFrame:
        """The index times to predict at, their outcomes known or not."""
        if self.requires_index_times and (moments is None or moments.columns == ["patient_id"]):
            raise CohoraError(
                "The model was trained at the times in a labels file, and its risks hold only at "
                "such times, not at the end of a record. Give them with --at FILE, which has "
                "patient_id, and time or visit_id."
            )
        if moments is None and self.task is not None:
            cohort = self.task.build(records)
        else:
            cohort = given_cohort(records, moments)
        if isinstance(self.task, Mortality) and (end := _find_extract_end(records)):
            cohort = _exclude_after(cohort, end)
        index = cohort.predictable
        if left_out := cohort.unpredictable():
            reasons = "; ".join(f"{why.lower()}: {count:,}" for why, count in left_out.items())
            if index.is_empty():
                raise CohoraError(f"There is nothing to predict for in these records ({reasons}).")
            warnings.warn(f"Some rows get no risk ({reasons}).", CohoraWarning, stacklevel=4)
        return index


def _find_extract_end(records: Records) -> datetime | None:
    """Return the last instant that `records` cover; None if their dates are shifted.

    `Info.end` is the end of a day. Unless a map states that day, the last event of many patients
    also shows the hour at which they were extracted.
    """
    info = records.info
    if info.end is None or "end" in info.map or info.patients < MIN_PATIENTS:
        return info.end
    times = records.events().filter(ev.is_care(), pl.col("time") <= info.end).select("time")
    last: datetime | None = times.max().collect().item()
    return last or info.end


def _exclude_after(cohort: Cohort, end: datetime) -> Cohort:
    """Exclude the index times after `end`, also those that lack only a known outcome."""
    rule = Rule("The index time is after the end of the extract", pl.col("time") > end)
    blocking = [earlier.reason for earlier in cohort.rules if not earlier.about_outcome]
    is_excluded = rule.removes & ~pl.col("reason").is_in(blocking).fill_null(False)
    reason = pl.when(is_excluded).then(pl.lit(rule.reason)).otherwise("reason")
    candidates = cohort.candidates.with_columns(reason=reason)
    return replace(cohort, candidates=candidates, rules=[*cohort.rules, rule])
