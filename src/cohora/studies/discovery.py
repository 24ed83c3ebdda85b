"""What the studies that need no outcome share: whole records, and who of them is fitted on."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cohora.cohorts.cohort import Cohort, Rule
from cohora.cohorts.histories import histories
from cohora.cohorts.labels import whole_records
from cohora.errors import CohoraError, CohoraWarning
from cohora.records import Records
from cohora.report import Flow, Section
from cohora.report.disclosure import hide_attrition
from cohora.studies.runs import Run
from cohora.studies.saved import SavedModel
from cohora.studies.sections import records as about_records
from cohora.studies.setup import Opened
from cohora.studies.writing import as_written, written_up

IDENTIFIED = "patient_id(,visit_id,time)?"
"""The start of the header of what `identified` gives."""


@dataclass(frozen=True)
class Population:
    """Each patient once, at the end of their record."""

    opened: Opened
    cohort: Cohort

    @classmethod
    def of(cls, opened: Opened) -> Self:
        return cls(opened, opened.within_split(whole_records(opened.records)))

    @property
    def index(self) -> pl.DataFrame:
        """`patient_id, subject_id, visit_id, time`, and `fitted`: false for a split's test part."""
        split = self.opened.split
        test = [] if split is None else split.filter(split="test")["patient_id"].to_list()
        index = self.cohort.labelled.drop("label", "outcome")
        return index.with_columns(fitted=~pl.col("patient_id").is_in(test))

    def keeping(self, subjects: pl.Series, reason: str) -> Self:
        """Without all other patients, who are counted under `reason`."""
        rule = Rule(reason, ~pl.col("subject_id").is_in(subjects.implode()))
        return replace(self, cohort=self.cohort.without(rule))

    def need(self, patients: int) -> None:
        """Raise unless so many patients are left to fit on."""
        if (left := self.index["fitted"].sum()) < patients:
            reasons = self.cohort.reasons()
            raise CohoraError(
                f"There are too few patients: {left} to fit on, and this study needs at least "
                f"{patients}." + (f" Left out: {reasons}." if reasons else "")
            )

    def flow(self) -> Flow:
        return Flow(hide_attrition(self.cohort.attrition(), self.opened.study.report.min_count))

    def run(
        self,
        title: str,
        sections: Sequence[Section],
        headline: list[str],
        patients: dict[str, pl.DataFrame],
        model: SavedModel,
    ) -> Run:
        """The study's run. It ends with the section on the records, and lists who was left out."""
        opened = self.opened
        files = {
            "excluded": self.cohort.candidates.drop_nulls("reason").select("patient_id", "reason"),
            "splits": self.index.select(
                "patient_id",
                split=pl.when("fitted").then(pl.lit("train")).otherwise(pl.lit("test")),
            ),
        }
        sections = [*sections, about_records.section(opened, self.cohort)]
        return written_up(opened, title, sections, headline, patients | files, self.cohort, model)


def assign_coding_eras(records: Records, index: pl.DataFrame) -> NDArray[np.int64]:
    """For each row, the fraction of its ICD diagnoses that are in ICD-10, in quarters from 0 to 4.

    Translation between the revisions is approximate, so a negative control must keep the era.
    Diagnoses count up to `time`, and from `start` if `index` has that column.
    """
    eras, code = np.zeros(index.height, dtype=np.int64), pl.col("code")
    is_icd9, is_icd10 = code.str.starts_with("ICD9CM/"), code.str.starts_with("ICD10CM/")
    if any(records.codes.filter(is_revision).is_empty() for is_revision in (is_icd9, is_icd10)):
        return eras
    for cut in histories(records, index, is_icd9 | is_icd10):
        rows = cut.index["row"].to_numpy()
        first = cut.since(index["start"].gather(rows)) if "start" in index.columns else cut.first
        cumulative = np.append(0, cut.events.select(is_icd10.cum_sum()).to_series().to_numpy())
        fractions = (cumulative[cut.stop] - cumulative[first]) / np.maximum(cut.stop - first, 1)
        eras[rows] = np.round(4 * fractions)
    return eras


def new_patients(records: Records, moments: pl.DataFrame | None) -> pl.DataFrame:
    """For `predict`: each patient at the end of their record, or else at the `moments`."""
    cohort = whole_records(records, moments)
    if cohort.labelled.is_empty():
        raise CohoraError(f"There is nothing to predict for in these records ({cohort.reasons()}).")
    if cohort.reasons():
        warnings.warn(f"Some rows are left out ({cohort.reasons()}).", CohoraWarning, stacklevel=4)
    return cohort.labelled.drop("label", "outcome")


def identified(index: pl.DataFrame, records: Records, moments: pl.DataFrame | None) -> pl.DataFrame:
    """The columns that say whose each row of `predict` is: the time too, if the user gave one."""
    if moments is None or moments.columns == ["patient_id"]:
        return index.select("patient_id")
    return as_written(index, records)
