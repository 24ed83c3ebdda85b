"""The negative control of a risk model: a baseline of record extent and visit counts.

It sees no code, result or demographic. Where it ranks patients as well as a model, the model's
AUROC says nothing about the clinical content of the records.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, SplineTransformer

from cohora.cohorts.splits import Mask, folds_of
from cohora.features.extent import compute_extent_features
from cohora.models.base import Floats
from cohora.records import Records

Folds = Sequence[tuple[Mask, Mask]]
"""Each fold's training rows and test rows."""

_CROSS_FIT_FOLDS = 5
_MAX_TRAINING_ROWS = 50_000
_QUANTILES, _KNOTS = 100, 6


def make_cross_fit_folds(index: pl.DataFrame, seed: int) -> Folds:
    """Return folds in which each row of `index` is tested by a fit to other patients."""
    return [(~test, test) for test in folds_of(index, _CROSS_FIT_FOLDS, seed) if test.any()]


def predict_extent_baseline(records: Records, index: pl.DataFrame, folds: Folds) -> Floats:
    """Return the baseline's risk for each `subject_id, time, label`; NaN outside the test folds."""
    X = compute_extent_features(records, index).cast(pl.Float64).to_numpy()
    y, risks = index["label"].to_numpy(), np.full(index.height, np.nan)
    for training, test in folds:
        rows = np.random.default_rng(0).permutation(np.flatnonzero(training))[:_MAX_TRAINING_ROWS]
        if len(np.unique(y[rows])) < 2:
            risks[test] = y.mean()
            continue
        pipeline = make_pipeline(
            SimpleImputer(strategy="median", keep_empty_features=True),
            QuantileTransformer(n_quantiles=min(_QUANTILES, len(rows)), subsample=None),
            SplineTransformer(n_knots=_KNOTS, degree=1),
            LogisticRegression(max_iter=1000),
        )
        risks[test] = pipeline.fit(X[rows], y[rows]).predict_proba(X[test])[:, 1]
    return risks
