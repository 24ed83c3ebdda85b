"""What the report is written from."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from cohora.evaluation import Evaluation, evaluate
from cohora.evaluation.thresholds import thresholds
from cohora.studies.negative_control import predict_extent_baseline
from cohora.studies.rare.bases import propagated
from cohora.studies.rare.fitting import Fitted
from cohora.studies.rare.folds import Experiment, Validated
from cohora.studies.rare.settings import Settings
from cohora.studies.rare.shares import by_share, enough, is_suppressed
from cohora.studies.sections.control import BASELINE, NegativeControl
from cohora.studies.sections.control_margin import compute_margin, is_positive
from cohora.studies.sections.tested import Estimate
from cohora.studies.setup import Setup
from cohora.studies.writing import as_written

# With fewer, chance differences between the folds' models swamp the pooled figures.
_LEAST_CASES = 25
_ESTIMATES = ("value", "low", "high")


@dataclass(frozen=True)
class Results:
    experiment: Experiment
    validated: Validated
    final: Fitted
    tested: pl.DataFrame | None
    """The risks of a given split's test patients."""
    control_predictions: pl.DataFrame | None = None
    """The negative control's held-out risks; None if there are too few cases to evaluate."""

    @property
    def setup(self) -> Setup:
        return self.experiment.setup

    @property
    def own(self) -> Settings:
        return self.setup.study.own(Settings)

    @property
    def min_count(self) -> int:
        return self.setup.study.report.min_count

    @property
    def model(self) -> str:
        """The name under which the saved model is evaluated."""
        return propagated(self.own.base) if self.uses_graph else self.own.base

    @property
    def uses_graph(self) -> bool:
        return self.final.calibration is not None

    @cached_property
    def folds(self) -> pl.DataFrame:
        """The labelled rows' risks, each from the fold that held it out."""
        names = [name for base in self.own.bases for name in (base, propagated(base))]
        order = ["share", pl.col("model").cast(pl.Enum(names)), "patient_id", "time", "visit_id"]
        return self.validated.risks.drop_nulls("label").sort(order)

    @cached_property
    def predictions(self) -> pl.DataFrame:
        """Those of the test patients, or else of every fold with all the other folds' labels."""
        if self.tested is not None:
            return self.tested.drop_nulls("label")
        return self.folds.filter(pl.col("share") == pl.col("share").max())

    @cached_property
    def measurable(self) -> bool:
        return enough(self.predictions, _LEAST_CASES)

    @cached_property
    def is_suppressed(self) -> bool:
        """Whether the report withholds the metrics. Conclusions still come from exact values."""
        return is_suppressed(self.predictions, self.min_count)

    @cached_property
    def evaluation(self) -> Evaluation:
        """With every figure blank if there are too few cases."""
        study = self.setup.study
        found = evaluate(
            self.predictions,
            reference=self.own.base,
            resamples=study.evaluation.resamples * self.measurable,
            seed=study.seed,
        )
        blanked = pl.when(self.measurable).then(pl.col(_ESTIMATES)).name.keep()
        return Evaluation(
            *(one.with_columns(blanked) for one in (found.metrics, found.differences))
        )

    def metric(self, metric: str, model: str | None = None) -> Estimate:
        return Estimate.of(self.evaluation.metrics, model or self.model, metric)

    @property
    def gain(self) -> Estimate:
        """The AUROC that propagation adds."""
        return Estimate.of(self.evaluation.differences, propagated(self.own.base), "auroc")

    @cached_property
    def control_auroc(self) -> Estimate:
        """The AUROC of the saved model's pipeline on permuted labels."""
        if self.control_predictions is None:
            return Estimate(None, None, None)
        study = self.setup.study
        evaluation = evaluate(
            self.control_predictions.filter(model=self.model),
            reference=self.model,
            resamples=study.evaluation.resamples,
            seed=study.seed,
        )
        return Estimate.of(evaluation.metrics, self.model, "auroc")

    @property
    def control_margin(self) -> Estimate:
        """The saved model's AUROC minus the negative control's, or minus 0.5 if that is higher."""
        return compute_margin(self.metric("auroc"), self.control_auroc, chance=0.5)

    @property
    def exceeds_control(self) -> bool:
        return is_positive(self.control_margin)

    @cached_property
    def extent_control(self) -> NegativeControl:
        """The saved model beside a baseline of record extent, fitted on the same patients."""
        study, experiment = self.setup.study, self.experiment
        predictions = self.predictions.filter(model=self.model)
        if self.tested is None:
            index, fold = predictions, predictions["fold"].to_numpy()
            test_masks = [fold == number for number in range(experiment.folds)]
        else:
            training = experiment.index.filter(~pl.col("test")).drop_nulls("label")
            index = pl.concat([predictions, training], how="diagonal")
            test_masks = [index["test"].to_numpy()]
        folds = [(~test_mask, test_mask) for test_mask in test_masks]
        risks = predict_extent_baseline(self.setup.records, index, folds)[: predictions.height]
        evaluation = evaluate(
            pl.concat([predictions, predictions.with_columns(model=pl.lit(BASELINE), risk=risks)]),
            reference=self.model,
            resamples=study.evaluation.resamples,
            seed=study.seed,
        )
        return NegativeControl(evaluation, self.model, self.setup.whole_records, self.is_suppressed)

    @cached_property
    def by_share(self) -> pl.DataFrame:
        return by_share(self.folds, self.own.bases, self.min_count)

    @cached_property
    def thresholds(self) -> pl.DataFrame:
        """Of the base model and the propagated one; empty if the cases make no curve."""
        names = [self.own.base, propagated(self.own.base)]
        pair = self.predictions.filter(pl.col("model").is_in(names))
        points = thresholds(pair, min_count=self.min_count)
        return points.filter(pl.len().over("model") >= 3, self.measurable)

    def files(self) -> dict[str, pl.DataFrame]:
        records, index = self.setup.records, self.experiment.index
        part = pl.when("test").then(pl.lit("test")).otherwise(pl.lit("train"))
        return {
            "predictions": as_written(self.predictions, records, "model", "label", "risk"),
            "folds": as_written(self.folds, records, "model", "label", "risk", "share", "fold"),
            "splits": index.select("patient_id", split=part).unique(maintain_order=True),
        }
