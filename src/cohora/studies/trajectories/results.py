"""What the study's report and files are written from."""

import re
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from cohora.evaluation.held_out import held_out_readings
from cohora.models.irregular import LEAST_READINGS
from cohora.report.disclosure import hide_counts
from cohora.studies.discovery import Population
from cohora.studies.sections.tested import Estimate
from cohora.studies.trajectories.comparison import CONTROL, LEARNED, Comparison
from cohora.studies.trajectories.landscape import Landscape
from cohora.studies.trajectories.model import TrajectoryModel
from cohora.studies.trajectories.moments import Moments

_ENOUGH_UNSEEN = 200
_MIN_TEST_PATIENTS_PER_CLASS = 11
_CHECK = {
    "lab": pl.String,
    "unseen": pl.Boolean,
    **dict.fromkeys(["coverage", "curve", "straight_line", "last_value"], pl.Float64),
}


@dataclass(frozen=True)
class Results:
    population: Population
    model: TrajectoryModel
    described: Moments
    """A row for each patient, with `fitted`; `features` and the `landscape` follow it."""
    fullest: Moments
    """The same patients' longest histories."""
    features: pl.DataFrame
    unused: pl.DataFrame
    """The readings in other units."""
    landscape: Landscape
    comparison: Comparison | None

    @property
    def min_count(self) -> int:
        return self.population.opened.study.report.min_count

    @property
    def seed(self) -> int:
        return self.population.opened.study.seed

    @property
    def names(self) -> str:
        """The tests, for the middle of a sentence. Na and HDL keep their capitals."""
        names = [
            name.lower() if re.fullmatch("[A-Z][a-z ]{3,}", name) else name
            for name in (lab.name for lab in self.model.labs)
        ]
        return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))

    @cached_property
    def check(self) -> pl.DataFrame:
        """For each lab, the band's coverage of hidden readings, and three ways' errors on them.

        `unseen` says whether those were of patients who were not fitted on.
        """
        rows = []
        for (lab, estimator, _), series in zip(
            self.model.followed, self.fullest.series, strict=True
        ):
            usable = series.lengths >= LEAST_READINGS
            unseen = usable & ~self.fullest.index["fitted"].to_numpy()
            ample = bool(unseen.sum() >= max(_ENOUGH_UNSEEN, self.min_count))
            own = series.take(unseen if ample else usable)
            coverage, *errors = held_out_readings(estimator.gp_, own, self.seed)
            # Among few patients, a finer share would count those whose reading was missed.
            shown = len(own) >= _ENOUGH_UNSEEN
            coverage = round(coverage, 2) if shown else round(coverage * 20) / 20
            rows.append((lab.name, ample, coverage, *(float(f"{one:.3g}") for one in errors)))
        return pl.DataFrame(rows, _CHECK, orient="row")


@dataclass(frozen=True)
class Scores:
    """A comparison, as the report may show it."""

    comparison: Comparison
    patients: int
    """Everyone with features, their outcome known or not."""

    def metric(self, model: str, metric: str = "auroc") -> Estimate:
        return Estimate.of(self.comparison.evaluation.metrics, model, metric)

    def gap(self, model: str) -> Estimate:
        """The model's AUROC, less the learned features'."""
        return Estimate.of(self.comparison.evaluation.differences, model, "auroc")

    @cached_property
    def splits(self) -> pl.DataFrame:
        """`split, patients, cases`, with nulls for what is hidden."""
        known, least = self.comparison.patients, self.comparison.setup.study.report.min_count
        parts = [known.filter(test=test)["case"] for test in (False, True)]
        counts = [*map(len, parts), self.patients - known.height]
        sizes = hide_counts(counts, least)
        if min(counts[:2]) >= least:
            # The test set's size follows from its metrics, so it cannot cover for another.
            train_size, unlabelled_size = hide_counts(counts[::2], least)
            sizes = [train_size, counts[1], unlabelled_size]
        cases = [
            None if size is None else hide_counts([int(part.sum()), int((~part).sum())], least)[0]
            for part, size in zip(parts, sizes, strict=False)
        ]
        return pl.DataFrame(
            {
                "split": ["train", "test", "no known outcome"],
                "patients": sizes,
                "cases": [*cases, 0],
            },
            schema_overrides={"patients": pl.Int64, "cases": pl.Int64},
        )

    @property
    def enough(self) -> bool:
        """Whether enough test patients had the outcome, and enough did not, to judge by."""
        test = self.comparison.patients.filter("test")["case"]
        return min(int(test.sum()), int((~test).sum())) >= _MIN_TEST_PATIENTS_PER_CLASS

    @property
    def control_auroc(self) -> Estimate:
        return Estimate.of(self.comparison.control.metrics, CONTROL, "auroc")

    @property
    def control_gap(self) -> Estimate:
        """The negative control's AUROC, less the learned features'."""
        return Estimate.of(self.comparison.control.differences, CONTROL, "auroc")

    @property
    def exceeds_chance(self) -> bool:
        low = self.metric(LEARNED).low
        return self.enough and low is not None and low > 0.5

    @property
    def exceeds_control(self) -> bool:
        """On the test patients by the 95% interval, and also on the training patients' folds."""
        comparison, high = self.comparison, self.control_gap.high
        rival = max(comparison.control_validation_auroc, 0.5)
        is_replicated = comparison.validation[comparison.chosen] > rival
        return self.exceeds_chance and is_replicated and high is not None and high < 0
