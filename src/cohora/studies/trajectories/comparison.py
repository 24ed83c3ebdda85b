"""Learned features against the expert's and the mean, each under the same plain classifier."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from cohora.cohorts.splits import Split
from cohora.evaluation import Evaluation
from cohora.evaluation.bca import evaluate_bca
from cohora.features.expert import EXPERT, expert_features
from cohora.models.elastic_net import ElasticLogistic
from cohora.numerics.series import Floats
from cohora.progress import stage
from cohora.studies.setup import Setup
from cohora.studies.trajectories.model import TrajectoryModel
from cohora.studies.trajectories.moments import Moments
from cohora.studies.trajectories.negative_control import compute_timing_features, resample_values
from cohora.studies.trajectories.settings import Settings
from cohora.studies.writing import as_written

LEARNED, CONTROL = "learned", "control"
LAYERS = ("layer1", "layer2")
TITLES = {
    LEARNED: "Learned features",
    "layer1": "First layer",
    "layer2": "Second layer",
    "expert": "Expert features",
    "mean": "Mean alone",
}


@dataclass(frozen=True)
class Comparison:
    setup: Setup
    index: pl.DataFrame
    """The rows compared, with `label` and `test`."""
    validation: dict[str, float]
    """Each set's AUROC on folds of the training patients."""
    chosen: str
    """The layer that `LEARNED` stands for."""
    predictions: pl.DataFrame
    evaluation: Evaluation
    control: Evaluation
    """Of `LEARNED` and `CONTROL`, with the first as the reference."""
    control_validation_auroc: float

    @classmethod
    def of(
        cls, setup: Setup, model: TrajectoryModel, rows: Moments, split: Split, training: Moments
    ) -> Self:
        study, train = setup.study, ~split.test
        labels = rows.index["label"].to_numpy().astype(np.float64)
        folds = [held[train] for held in split.validations]
        risks, validation = {}, {}

        def fit_classifier(X: Floats) -> tuple[Floats, float]:
            classifier = study.own(Settings).estimator(ElasticLogistic, study.seed)
            classifier.fit(X[train], labels[train], folds)
            return classifier.risks(X[split.test]), classifier.validation_auroc_

        test = as_written(rows.index.filter(split.test), setup.records, "label")

        def evaluate_risks(by_model: dict[str, Floats]) -> tuple[pl.DataFrame, Evaluation]:
            predictions = pl.concat(
                test.with_columns(model=pl.lit(name), risk=risk) for name, risk in by_model.items()
            ).select("patient_id", "visit_id", "time", "model", "label", "risk")
            resamples = study.evaluation.resamples
            return predictions, evaluate_bca(
                predictions, reference=LEARNED, resamples=resamples, seed=study.seed
            )

        with stage("Comparing sets of features") as detail:
            for name, X in _feature_sets(model, rows).items():
                detail(TITLES[name])
                risks[name], validation[name] = fit_classifier(X)
            chosen = max(LAYERS, key=validation.__getitem__)
            predictions, evaluation = evaluate_risks({LEARNED: risks[chosen], **risks})
            detail("negative control")
            layer = LAYERS.index(chosen) + 1
            control_risks, control_auroc = fit_classifier(
                _compute_control_features(model, rows, training, layer, study.seed)
            )
            _, control = evaluate_risks({LEARNED: risks[chosen], CONTROL: control_risks})
        index = rows.index.with_columns(test=split.test)
        return cls(
            setup, index, validation, chosen, predictions, evaluation, control, control_auroc
        )

    @property
    def patients(self) -> pl.DataFrame:
        """`subject_id, test`, and `case`: whether they ever had the outcome."""
        grouped = self.index.group_by("subject_id", "test", maintain_order=True)
        return grouped.agg(case=pl.col("label").max() == 1)


def _feature_sets(model: TrajectoryModel, rows: Moments) -> dict[str, Floats]:
    parts: dict[str, list[Floats]] = {name: [] for name in TITLES if name != LEARNED}
    for (_, estimator, _), series in zip(model.followed, rows.series, strict=True):
        learned = estimator.transform(series)
        for layer, name in enumerate(LAYERS, 1):
            parts[name].append(estimator.of_layer(learned, layer))
        batches = (estimator.gp_.standardised(batch) for _, batch in series.batches(100_000))
        parts["expert"].append(np.vstack([expert_features(batch) for batch in batches]))
        parts["mean"].append(parts["expert"][-1][:, [EXPERT.index("mean")]])
    return {name: np.hstack(blocks) for name, blocks in parts.items()}


def _compute_control_features(
    model: TrajectoryModel, rows: Moments, training: Moments, layer: int, seed: int
) -> Floats:
    """Features of the measurement times alone: summaries of them, and `layer`'s features of values
    that were resampled from the `training` series."""
    rng, blocks = np.random.default_rng(seed), []
    for followed, series, donors in zip(model.followed, rows.series, training.series, strict=True):
        learned = followed.estimator.transform(resample_values(series, donors, rng))
        blocks += [compute_timing_features(series), followed.estimator.of_layer(learned, layer)]
    return np.hstack(blocks)
