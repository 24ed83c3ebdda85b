"""Bias-corrected and accelerated (BCa) intervals, from a bootstrap over patients."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import polars as pl
from scipy.special import ndtr, ndtri

from cohora.evaluation.bootstrap import (
    BATCH_CELLS,
    COMPARED,
    TAIL,
    Evaluation,
    checked_models,
    percentile,
    resampled,
    tabled,
)
from cohora.evaluation.metrics import METRICS, WeightedMetrics
from cohora.evaluation.predictions import Floats, Scored

# Leaving out each patient in turn is quadratic. Leaving out each of this many random groups
# estimates the same acceleration, to within about 0.001.
_GROUPS = 1000
# No calibration metric is reported, so its fits may be as coarse as can be.
_KNOTS = 2


def evaluate_bca(
    predictions: pl.DataFrame, *, reference: str, resamples: int, seed: int
) -> Evaluation:
    """As `evaluate`, for the metrics in `COMPARED`."""
    models = checked_models(predictions, reference, resamples, seed)
    first, kept = models[reference], [METRICS.index(metric) for metric in COMPARED]
    scorers = [WeightedMetrics(one, _KNOTS) for one in models.values()]

    def scores(batches: Iterable[Floats]) -> dict[str, Floats]:
        found = [[scorer(weights)[kept] for scorer in scorers] for weights in batches]
        return dict(zip(models, np.concatenate(found, axis=-1), strict=True))

    # As in `evaluate`, column 0 is the sample itself.
    samples = chain([np.ones((first.patients, 1))], resampled(first, resamples, seed))
    draws = scores(chain(samples, _leaving_out(first, seed)))
    groups = min(first.patients, _GROUPS)
    return tabled(draws, COMPARED, reference, lambda row: bca(row[:-groups], row[-groups:]))


def bca(draws: Floats, jackknife: Floats) -> tuple[float | None, float | None, float | None]:
    """The value, which is the first of `draws`, and its 95% interval.

    Where the correction is undefined, as when no resample differs, it is the percentile interval.
    """
    value, low, high = percentile(draws)
    if low is None or np.isnan(jackknife).any():
        return value, low, high
    defined = draws[1:][~np.isnan(draws[1:])]
    below = np.mean(defined < draws[0]) + np.mean(defined == draws[0]) / 2
    influence = jackknife.mean() - jackknife
    if low == high or not 0 < below < 1 or not influence.any():
        return value, low, high
    acceleration = np.sum(influence**3) / (6 * np.sum(influence**2) ** 1.5)
    ends = ndtri(below) + ndtri([TAIL, 1 - TAIL])
    low, high = np.quantile(defined, ndtr(ndtri(below) + ends / (1 - acceleration * ends)))
    return value, float(low), float(high)


def _leaving_out(scored: Scored, seed: int) -> Iterator[Floats]:
    """Batches (patients, groups) of weights, each of which leaves out one group."""
    groups = min(scored.patients, _GROUPS)
    group = np.random.default_rng(seed).permutation(scored.patients) % groups
    batch = max(1, BATCH_CELLS // len(scored.risk))
    for start in range(0, groups, batch):
        yield (group[:, None] != np.arange(start, min(start + batch, groups))).astype(np.float64)
