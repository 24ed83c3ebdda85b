"""Features that give the outcome away by themselves."""

from typing import Any

import numpy as np
import polars as pl
from scipy import sparse, stats

from cohora.features.extraction import Extracted
from cohora.features.scaling import Scaler
from cohora.features.settings import Form
from cohora.models.base import Floats
from cohora.nn.sequences import Sequences
from cohora.studies.attribution import last_steps, named_columns, summed_steps
from cohora.studies.setup import Setup

SUSPICIOUS_AUROC = 0.9
_SUSPICIOUS_PRECISION = 0.95
_LEAST_SHARE_OF_OUTCOMES = 0.1
_ROWS_OF_EACH_CLASS = 1500
# Thousands of features are looked at, so one must stand this many errors clear of an honest best.
_ERRORS, _HONEST_AUROC, _BY_CHANCE = 3, 0.8, 1e-7
_MOST = 5


def giveaways(
    scalers: dict[Form, Scaler], training: Extracted, labels: Floats, setup: Setup
) -> pl.DataFrame:
    """`name, auroc` of each thing that alone ranks training rows too well, or all but proves the
    outcome in a good share of those who have it."""
    rng = np.random.default_rng(setup.study.seed)
    classes = [np.flatnonzero(labels == label) for label in (1, 0)]
    cases, others = (rng.permutation(rows)[:_ROWS_OF_EACH_CLASS] for rows in classes)
    sample = training.rows(np.concatenate([cases, others])).compact()
    scaler = scalers.get("matrix") or next(iter(scalers.values()))
    found = [
        named_columns(scaler, setup.records, setup.study.report.min_count).join(
            _alone(view, len(cases), labels.mean()), on="column"
        )
        for view in _views(scaler.transform(sample, embed=False))
    ]
    worst = pl.concat(found).group_by("name").agg(pl.col("auroc").max().round(2))
    # A code's ancestors and groups give away what it does; the report needs only a few.
    return worst.sort("auroc", "name", descending=[True, False]).head(_MOST)


def _views(X: Any) -> list[sparse.csr_array]:
    return [last_steps(X), summed_steps(X)] if isinstance(X, Sequences) else [X]


def _alone(X: sparse.csr_array, cases: int, rate: float) -> pl.DataFrame:
    """`column, auroc` of the suspicious columns. The first rows are the `cases`."""
    others = X.shape[0] - cases
    had, spared = (
        np.bincount(part.indices, minlength=X.shape[1]) for part in (X[:cases], X[cases:])
    )
    found, false_alarms = had / cases, spared / others
    proves = (
        (found >= _LEAST_SHARE_OF_OUTCOMES)
        & (rate * found >= _SUSPICIOUS_PRECISION * (rate * found + (1 - rate) * false_alarms))
        & (stats.binom.sf(had - 1, had + spared, cases / X.shape[0]) < _BY_CHANCE)
        & (rate < 0.5)
    )
    # A column that few rows have is mostly ties, and cannot rank well.
    columns = np.flatnonzero(proves | (found + false_alarms >= 2 * SUSPICIOUS_AUROC - 1))
    ranks = stats.rankdata(X[:, columns].toarray(), axis=0)
    auroc = (ranks[:cases].mean(axis=0) - (cases + 1) / 2) / others
    auroc = np.maximum(auroc, 1 - auroc)
    error = np.sqrt(np.maximum(auroc * (1 - auroc), 0.02) / min(cases, others))
    ranks_well = (auroc >= SUSPICIOUS_AUROC) & (auroc - _ERRORS * error > _HONEST_AUROC)
    table = pl.DataFrame({"column": pl.Series(columns, dtype=pl.UInt32), "auroc": auroc})
    return table.filter(ranks_well | proves[columns])
