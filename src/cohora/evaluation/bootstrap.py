"""Metrics and paired differences, with intervals from a bootstrap over patients."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from cohora.errors import CohoraError
from cohora.evaluation.metrics import METRICS, WeightedMetrics
from cohora.evaluation.predictions import Floats, Scored, by_model

COMPARED = ("auroc", "auprc", "brier")

TAIL = 0.025
_KNOTS = 256
BATCH_CELLS = 1_000_000
_ESTIMATE = {"metric": pl.String, "value": pl.Float64, "low": pl.Float64, "high": pl.Float64}

Estimator = Callable[[Floats], tuple[float | None, float | None, float | None]]
"""From one metric's draws, its value and the ends of its interval."""


@dataclass(frozen=True)
class Evaluation:
    """Estimates with 95% intervals. What the data leave undefined is null."""

    metrics: pl.DataFrame
    """``model, metric, value, low, high``"""
    differences: pl.DataFrame
    """``model, reference, metric, value, low, high``: each other model minus the reference"""


def evaluate(predictions: pl.DataFrame, *, reference: str, resamples: int, seed: int) -> Evaluation:
    """Score each model in ``predictions`` (``patient_id, model, label, risk``).

    Patients are resampled with all their rows, since one patient's outcomes are not independent,
    and every model sees the same resamples, so that differences are paired.
    """
    models = checked_models(predictions, reference, resamples, seed)
    patients = models[reference].patients
    # Column 0 is the sample itself. Resampling a lone patient would claim perfect certainty.
    scores = {name: [WeightedMetrics(one)(np.ones((patients, 1)))] for name, one in models.items()}
    scorers = {name: WeightedMetrics(one, _KNOTS) for name, one in models.items()}
    for weights in resampled(models[reference], resamples if patients > 1 else 0, seed):
        for name, scorer in scorers.items():
            scores[name].append(scorer(weights))
    draws = {name: np.hstack(batches) for name, batches in scores.items()}
    return tabled(draws, METRICS, reference, percentile)


def tabled(
    draws: dict[str, Floats], metrics: Sequence[str], reference: str, estimate: Estimator
) -> Evaluation:
    """From each model's `draws`, which have a row for each of the `metrics`."""
    own = [
        (name, metric, *estimate(row))
        for name, rows in draws.items()
        for metric, row in zip(metrics, rows, strict=True)
    ]
    differences = [
        (name, reference, metric, *estimate(row))
        for name, rows in draws.items()
        for metric, row in zip(metrics, rows - draws[reference], strict=True)
        if name != reference and metric in COMPARED
    ]
    return Evaluation(
        pl.DataFrame(own, {"model": pl.String, **_ESTIMATE}, orient="row"),
        pl.DataFrame(
            differences, {"model": pl.String, "reference": pl.String, **_ESTIMATE}, orient="row"
        ),
    )


def resampled(scored: Scored, resamples: int, seed: int) -> Iterator[Floats]:
    """Batches (patients, resamples) of how often each patient was drawn."""
    rng = np.random.default_rng(seed)
    patients = scored.patients
    batch = max(1, BATCH_CELLS // max(len(scored.risk), _KNOTS))
    for start in range(0, resamples, batch):
        drawn = rng.integers(patients, size=(min(batch, resamples - start), patients))
        counts = np.array([np.bincount(one, minlength=patients) for one in drawn])
        yield np.ascontiguousarray(counts.T, dtype=np.float64)


def percentile(draws: Floats) -> tuple[float | None, float | None, float | None]:
    value, others = float(draws[0]), draws[1:]
    if np.isnan(value):
        return None, None, None
    # Undefined resamples are the extreme ones. Once they could fill a tail, its end is unknown.
    if len(others) < 2 or np.isnan(others).mean() > TAIL:
        return value, None, None
    low, high = np.nanquantile(others, [TAIL, 1 - TAIL])
    return value, float(low), float(high)


def checked_models(
    predictions: pl.DataFrame, reference: str, resamples: int, seed: int
) -> dict[str, Scored]:
    if not (models := by_model(predictions)):
        raise CohoraError("The predictions have no rows, so there is nothing to evaluate.")
    if reference not in models:
        raise CohoraError(f"reference must be one of {', '.join(models)}; got {reference!r}.")
    for setting, value in (("resamples", resamples), ("seed", seed)):
        if value < 0:
            raise CohoraError(f"{setting} must be 0 or more; got {value}.")
    first = models[reference]
    for name, one in models.items():
        if not (
            np.array_equal(one.patient, first.patient) and np.array_equal(one.label, first.label)
        ):
            raise CohoraError(
                f"Models {name!r} and {reference!r} were scored on different rows. "
                "Give every model the same patients and labels, in the same order."
            )
    return models
