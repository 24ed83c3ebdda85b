"""The learned features of some tests, as a run keeps them."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from scipy.special import bdtrc

from cohora.cohorts.task import Task
from cohora.errors import CohoraError, CohoraWarning
from cohora.features.lab_series import KEY, Lab, lab_series
from cohora.models.irregular import LEAST_READINGS
from cohora.models.trajectories import TrajectoryFeatures
from cohora.numerics.series import Series
from cohora.progress import stage
from cohora.records import Records
from cohora.studies.discovery import IDENTIFIED, identified, new_patients
from cohora.studies.saved import Learned
from cohora.studies.settings import TASKS, Study
from cohora.studies.trajectories import labs as choosing
from cohora.studies.trajectories.moments import Moments
from cohora.studies.trajectories.settings import Settings

LEAST_PATIENTS = 20
_DEFAULT_LABS = 3
# Records in which this many patients should have had a test do not lack it by chance.
_SURELY_SOME = 20
# A generous bound on the fraction of patients like the training ones outside the fitted range.
_OUTSIDE_RATE, _MAX_P_VALUE = 0.05, 0.001
_MAX_UNUSED_FRACTION = 0.8


class Followed(NamedTuple):
    lab: Lab
    estimator: TrajectoryFeatures
    share: float
    """Of the patients fitted on, those who had a course of it."""


@dataclass(frozen=True)
class TrajectoryModel(Learned):
    kind = "trajectories"
    header = f"{IDENTIFIED},.* layer 1 pattern 1 .*"

    followed: list[Followed]
    task: Task | None = None
    """What gives the index times, if the run had a task."""

    @classmethod
    def fitted(
        cls, labs: Sequence[Lab], series: Sequence[Series], study: Study, task: Task | None = None
    ) -> Self:
        """From each lab's series, of which each patient has one."""
        least = max(LEAST_PATIENTS, study.report.min_count)
        for lab, own in zip(labs, series, strict=True):
            if fault := _fault(own, least):
                raise CohoraError(f"{lab.name} {fault}")
        followed = []
        for lab, own in zip(labs, series, strict=True):
            estimator = study.own(Settings).estimator(
                TrajectoryFeatures, study.seed, least_averaged=study.report.min_count
            )
            with stage(f"Learning the patterns of {lab.name}"):
                estimator.fit(own)
            followed.append(Followed(lab, estimator, float(np.mean(own.lengths >= LEAST_READINGS))))
        return cls(followed, task)

    @classmethod
    def learn(cls, records: Records, index: pl.DataFrame, study: Study) -> Self:
        choosing.need_dates(records)
        index = index.sort("subject_id")
        if asked := study.own(Settings).lab:
            labs = choosing.named(records, index, asked)
            return cls.fitted(labs, lab_series(records, index, labs), study)
        labs = choosing.most_measured(records, index)[: 3 * _DEFAULT_LABS]
        least = max(LEAST_PATIENTS, study.report.min_count)
        found = zip(labs, lab_series(records, index, labs), strict=True)
        if not (usable := [pair for pair in found if not _fault(pair[1], least)][:_DEFAULT_LABS]):
            raise CohoraError(
                f"No test has varying results at two times or more in {least} training patients, "
                "so there are no trajectories to learn. Leave them out of learned."
            )
        return cls.fitted([lab for lab, _ in usable], [own for _, own in usable], study)

    @property
    def labs(self) -> list[Lab]:
        return [one.lab for one in self.followed]

    def features(self, records: Records, index: pl.DataFrame) -> pl.DataFrame:
        return self.table(self._read_in(records, index).series)

    def table(self, series: Sequence[Series]) -> pl.DataFrame:
        """The features of each lab's series, side by side."""
        columns = []
        for (lab, estimator, _), own in zip(self.followed, series, strict=True):
            with stage(f"Finding the patterns in {lab.name}"):
                values = estimator.transform(own).astype(np.float32)
            for name, column in zip(estimator.get_feature_names_out(), values.T, strict=True):
                columns.append(pl.Series(f"{lab.name}: {name}", column, nan_to_null=True))
        return pl.DataFrame(columns)

    def apply(self, records: Records, moments: pl.DataFrame | None) -> pl.DataFrame:
        choosing.need_dates(records)
        index = new_patients(records, moments)
        if moments is None and self.task is not None:
            index = Moments.candidates(index, self.task.build(records))
        found = self._read_in(records, index, _MAX_UNUSED_FRACTION)
        kept = found.usable() if moments is not None else found.earliest()
        names = " or ".join(lab.name for lab in self.labs)
        if kept.index.is_empty():
            raise CohoraError(
                f"No patient in these records has {LEAST_READINGS} readings of {names} at "
                "different times. If the test has another name here, use the run's."
            )
        asked = index.height if moments is not None else index["subject_id"].n_unique()
        if left_out := asked - kept.index.height:
            message = f"Some rows are left out (too few readings of {names}: {left_out:,})."
            warnings.warn(message, CohoraWarning, stacklevel=3)
        return identified(kept.index, records, moments).hstack(self.table(kept.series))

    def _read_in(
        self, records: Records, index: pl.DataFrame, max_unused_fraction: float = 1
    ) -> Moments:
        """The series at `index`, unless the records are plainly not like those fitted on."""
        choosing.need_dates(records)
        present = records.codes.select(KEY).to_series()
        for lab, _, share in self.followed:
            if lab.code not in present and share * records.info.patients >= _SURELY_SOME:
                raise CohoraError(
                    f"These records have no {lab.name} ({lab.code}), which the run follows. "
                    "Add it, or give it that code."
                )
        choosing.in_other_units(records, index, self.labs, max_unused_fraction)
        found = Moments.of(records, index, self.labs)
        for one, own in zip(self.followed, found.series, strict=True):
            _check_range(one, own)
        return found

    def _write(self, folder: Path) -> dict[str, Any]:
        for number, one in enumerate(self.followed):
            one.estimator.save(folder / f"lab-{number}.safetensors")
        return {
            "labs": [one.lab._asdict() | {"share": one.share} for one in self.followed],
            "task": self.task and self.task.name,
            "task_settings": self.task and self.task.model_dump(mode="json"),
        }

    @classmethod
    def _read(cls, folder: Path, card: dict[str, Any]) -> Self:
        followed = [
            Followed(
                Lab(*(saved[field] for field in Lab._fields)),
                TrajectoryFeatures.load(folder / f"lab-{number}.safetensors"),
                saved["share"],
            )
            for number, saved in enumerate(card["labs"])
        ]
        task, settings = card["task"], card["task_settings"]
        return cls(followed, TASKS[task](**settings) if task else None)


def _fault(series: Series, least: int) -> str | None:
    """What keeps these series from being learned from."""
    usable = series.take(series.lengths >= LEAST_READINGS)
    if len(usable) < least:
        return (
            f"has readings at {LEAST_READINGS} or more times in too few patients: {len(usable)} to "
            f"fit on, and this study needs at least {least}. Add records, or choose another test."
        )
    if np.ptp(values := usable.packed().values) == 0:
        return f"is always {values[0]:g}, so it has no course. Choose a test whose results vary."
    return None


def _check_range(followed: Followed, series: Series) -> None:
    """Another unit under the same label, or under none, shows only in the values."""
    scale = followed.estimator.gp_.scale_
    _, firsts = np.unique(series.start[series.lengths > 0], return_index=True)
    values = series.values[series.start[series.lengths > 0][firsts]]
    # Beyond a usual range that leaves out 2%, rounding aside.
    strange = scale.beyond(values, 0.001)
    if len(values) > 1 and strange.mean() > 0.5:
        low, high = scale.original(np.array([scale.low, scale.high]))
        message = (
            f"Most patients' {followed.lab.name} is outside the range that the run was fitted to, "
            f"{low:.3g} to {high:.3g}. Check its unit, or run the study on these records."
        )
        if bdtrc(strange.sum() - 1, len(values), _OUTSIDE_RATE) < _MAX_P_VALUE:
            raise CohoraError(message)
        warnings.warn(message, CohoraWarning, stacklevel=5)
