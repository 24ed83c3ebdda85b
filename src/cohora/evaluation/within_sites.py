"""AUROC within sites, which differences between the sites' outcome rates cannot raise."""

import numpy as np
import polars as pl
from scipy import sparse

from cohora.evaluation.bootstrap import (
    BATCH_CELLS,
    TAIL,
    Evaluation,
    checked_models,
    percentile,
    resampled,
    tabled,
)
from cohora.evaluation.predictions import Floats, Indices, by_model

WITHIN_SITES = "auroc_within_sites"

_PERMUTATION_COUNT = 400


class StratifiedAuroc:
    """The mean of the strata's AUROCs, weighted by their cases (the covariate-adjusted AUROC).

    A stratum without both labels has no pair to compare, and does not count.
    """

    def __init__(self, strata: Indices, risks: Floats) -> None:
        ranks = np.unique(risks, return_inverse=True)[1]
        keys, tie_index = np.unique(strata * len(risks) + ranks, return_inverse=True)
        self._ties = sparse.csr_array((np.ones(len(risks)), (tie_index, np.arange(len(risks)))))
        self._starts = np.unique(keys // len(risks), return_index=True)[1]

    def __call__(self, case_weights: Floats, control_weights: Floats) -> Floats:
        """Return a value for each column of the weights (rows, draws); NaN if there is no pair."""
        cases, controls = self._ties @ case_weights, self._ties @ control_weights
        case_counts, control_counts = (
            np.add.reduceat(one, self._starts) for one in (cases, controls)
        )
        outranked = np.cumsum(controls, axis=0) - controls / 2
        in_earlier_strata = np.cumsum(control_counts, axis=0) - control_counts
        concordant = np.add.reduceat(cases * outranked, self._starts)
        concordant -= case_counts * in_earlier_strata
        total = (case_counts * (control_counts > 0)).sum(axis=0)
        placements = (concordant / np.maximum(control_counts, 1)).sum(axis=0)
        return np.asarray(placements / np.where(total > 0, total, np.nan))


def evaluate_within_sites(
    predictions: pl.DataFrame, *, reference: str, resamples: int, seed: int
) -> Evaluation:
    """As `evaluate`, for the one metric `WITHIN_SITES`. `predictions` also has a `site` column."""
    models = checked_models(predictions, reference, resamples, seed)
    rows, sites = models[reference], _index_sites(predictions.filter(model=reference))
    scorers = {name: StratifiedAuroc(sites, scored.risk) for name, scored in models.items()}
    draws: dict[str, list[Floats]] = {name: [] for name in models}

    def score(patient_weights: Floats) -> None:
        weights = patient_weights[rows.patient]
        case_weights = weights * rows.label[:, None]
        for name, scorer in scorers.items():
            draws[name].append(scorer(case_weights, weights - case_weights))

    score(np.ones((rows.patients, 1)))
    for patient_weights in resampled(rows, resamples if rows.patients > 1 else 0, seed):
        score(patient_weights)
    stacked = {name: np.concatenate(batches)[None] for name, batches in draws.items()}
    evaluation = tabled(stacked, ["auroc"], reference, percentile)
    return Evaluation(
        evaluation.metrics.with_columns(metric=pl.lit(WITHIN_SITES)),
        evaluation.differences.with_columns(metric=pl.lit(WITHIN_SITES)),
    )


def evaluate_permuted(predictions: pl.DataFrame, *, seed: int) -> pl.DataFrame:
    """Return `model, metric, value, low, high` for one model, with labels permuted within sites.

    The metrics are `WITHIN_SITES` and the `auroc` over all sites. `value` is the mean over the
    permutations, and `low` and `high` bound their central 95%.
    """
    ((model, rows),) = by_model(predictions).items()
    sites, rng = _index_sites(predictions), np.random.default_rng(seed)
    order = np.argsort(sites, kind="stable")
    site_labels = np.split(rows.label[order], np.cumsum(np.bincount(sites))[:-1])
    scorers = {
        WITHIN_SITES: StratifiedAuroc(sites[order], rows.risk[order]),
        "auroc": StratifiedAuroc(np.zeros_like(sites), rows.risk[order]),
    }
    draws: dict[str, list[Floats]] = {metric: [] for metric in scorers}
    batch_size = max(1, BATCH_CELLS // len(sites))
    for start in range(0, _PERMUTATION_COUNT, batch_size):
        count = min(batch_size, _PERMUTATION_COUNT - start)
        permuted = np.vstack(
            [rng.permuted(np.tile(labels[:, None], count), axis=0) for labels in site_labels]
        )
        for metric, scorer in scorers.items():
            draws[metric].append(scorer(permuted, 1 - permuted))
    estimates = []
    for metric, batches in draws.items():
        values = np.concatenate(batches)
        estimates.append((model, metric, values.mean(), *np.quantile(values, [TAIL, 1 - TAIL])))
    columns = ["model", "metric", "value", "low", "high"]
    return pl.DataFrame(estimates, columns, orient="row").fill_nan(None)


def _index_sites(predictions: pl.DataFrame) -> Indices:
    return (predictions["site"].rank("dense").cast(pl.Int64) - 1).to_numpy()
