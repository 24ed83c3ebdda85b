"""Risks for patients whom a model never saw, which the sections of any risk report describe."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import sqrt
from typing import NamedTuple

import polars as pl

from cohora.cohorts.splits import Mask
from cohora.evaluation import Evaluation, evaluate
from cohora.evaluation.predictions import Floats
from cohora.report.cells import UNDEFINED
from cohora.studies.settings import Study
from cohora.studies.setup import Setup
from cohora.studies.writing import as_written

ENOUGH_OUTCOMES = 100
"""With fewer, figures such as the calibration slope are too uncertain to go by."""
SUPPRESSED_FIGURES = "The figures are suppressed, as they would rest on too few test patients."
_CLAIM_Z = 2.576


class Estimate(NamedTuple):
    value: float | None
    low: float | None
    high: float | None

    @classmethod
    def of(cls, table: pl.DataFrame, model: str, metric: str) -> "Estimate":
        rows = table.filter(model=model, metric=metric).select("value", "low", "high")
        return cls(*rows.row(0)) if rows.height else cls(None, None, None)

    def interval(self, digits: int = 3) -> str:
        if self.low is None or self.high is None:
            return UNDEFINED
        return f"{self.low:z.{digits}f} to {self.high:z.{digits}f}"

    def text(self, digits: int = 3) -> str:
        return (
            UNDEFINED
            if self.value is None
            else f"{self.value:z.{digits}f} ({self.interval(digits)})"
        )

    def allows(self, value: float) -> bool:
        return self.low is None or self.high is None or self.low <= value <= self.high


@dataclass(frozen=True)
class Tested:
    setup: Setup
    rows: Mask
    """Which of the cohort's labelled rows were tested."""
    predictions: pl.DataFrame
    evaluation: Evaluation
    model: str
    """The model that the report is about."""
    titles: dict[str, str]

    @staticmethod
    def of(
        setup: Setup, rows: Mask, risks: Mapping[str, Floats], model: str, titles: dict[str, str]
    ) -> "Tested":
        """From each model's `risks` for the `rows`."""
        test = as_written(setup.cohort.labelled.filter(rows), setup.records, "label")
        predictions = pl.concat(
            test.with_columns(model=pl.lit(name), risk=risk) for name, risk in risks.items()
        ).select("patient_id", "visit_id", "time", "model", "label", "risk")
        return Tested(
            setup, rows, predictions, _evaluated(predictions, model, setup.study), model, titles
        )

    @property
    def min_count(self) -> int:
        return self.setup.study.report.min_count

    @cached_property
    def own(self) -> pl.DataFrame:
        """The predictions of `model`."""
        return self.predictions.filter(model=self.model)

    def titled(self, table: pl.DataFrame) -> pl.DataFrame:
        return table.with_columns(pl.col("model").replace(self.titles))

    def evaluated(self, predictions: pl.DataFrame) -> Evaluation:
        """Of other predictions, with `model` among them, in the study's way."""
        return _evaluated(predictions, self.model, self.setup.study)

    def metric(self, metric: str, model: str | None = None) -> Estimate:
        """Of `model`, unless another is named."""
        return Estimate.of(self.evaluation.metrics, model or self.model, metric)

    def difference(self, metric: str, model: str) -> Estimate:
        return Estimate.of(self.evaluation.differences, model, metric)

    @cached_property
    def cases(self) -> int:
        """The test patients who had the outcome."""
        return self.own.filter(label=1)["patient_id"].n_unique()

    @cached_property
    def beats_chance(self) -> bool:
        """Whether the AUROC's interval is above 0.5, and a Mann-Whitney test rejects chance at 1%.

        The test counts patients, not rows. It guards against the narrow intervals that a bootstrap
        gives with very few cases.
        """
        auroc, controls = self.metric("auroc"), self.own.filter(label=0)["patient_id"].n_unique()
        if auroc.value is None or auroc.allows(0.5):
            return False
        null_sd = sqrt((self.cases + controls + 1) / (12 * self.cases * controls))
        return auroc.value - 0.5 > _CLAIM_Z * null_sd

    @cached_property
    def test_rate(self) -> float | None:
        """The outcome's rate among test patients; None if either outcome is too rare to show."""
        spared = self.own.filter(label=0)["patient_id"].n_unique()
        rate = int(self.own["label"].sum()) / self.own.height
        return rate if min(self.cases, spared) >= self.min_count else None


def _evaluated(predictions: pl.DataFrame, reference: str, study: Study) -> Evaluation:
    return evaluate(
        predictions, reference=reference, resamples=study.evaluation.resamples, seed=study.seed
    )
