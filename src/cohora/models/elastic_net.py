"""The plain classifier by which sets of features are compared."""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import Field
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from cohora.models.estimator import Estimator, with_settings
from cohora.models.irregular import checked_arithmetic
from cohora.numerics import elastic_net
from cohora.numerics.losses import log_loss
from cohora.numerics.series import Floats, Mask

_PATH = np.geomspace(1, 1e-4, 17)
_PATIENCE = 2
_TAIL = 0.005


@with_settings
class ElasticLogistic(Estimator):
    """Logistic regression whose elastic-net penalty is chosen on held-out folds. NaN is missing."""

    l1_share: Annotated[float, Field(ge=0.01, le=0.99)] = 0.5

    def fit(self, X: Floats, y: Floats, folds: Sequence[Mask]) -> Self:
        """Each of `folds` marks the rows that one trial fit is scored on, and not fitted to."""
        self._check_settings()
        self.columns_ = _Columns(X)
        Z = self.columns_(X)
        penalties = max(elastic_net.strongest_penalty(Z, y, self.l1_share), 1e-6) * _PATH
        paths = [elastic_net.path(Z[~held], y[~held], penalties, self.l1_share) for held in folds]
        trials: list[tuple[float, list[Floats]]] = []
        best = 0
        with checked_arithmetic():
            for number, points in enumerate(zip(*paths, strict=True)):
                logits = [_logits(Z[held], at) for held, at in zip(folds, points, strict=True)]
                loss = sum(log_loss(y[held], z) for held, z in zip(folds, logits, strict=True))
                trials.append((loss, logits))
                best = number if loss < trials[best][0] else best
                if number - best >= _PATIENCE:
                    break
            *_, self.point_ = elastic_net.path(Z, y, penalties[: best + 1], self.l1_share)
        self.penalty_ = float(penalties[best])
        scores = map(roc_auc_score, (y[held] for held in folds), trials[best][1])
        self.validation_auroc_ = float(np.mean(list(scores)))
        return self

    def risks(self, X: Floats) -> Floats:
        return np.asarray(expit(_logits(self.columns_(X), self.point_)))


def _logits(Z: Floats, point: Floats) -> Floats:
    return np.asarray(Z @ point[1:] + point[0])


class _Columns:
    """Draws in each column's tails and standardises it; each way of being missing gets a flag."""

    def __init__(self, X: Floats) -> None:
        missing = np.isnan(X)
        self._used = ~missing.all(axis=0)
        self._low, self._high = np.nanquantile(X[:, self._used], [_TAIL, 1 - _TAIL], axis=0)
        first = {column.tobytes(): j for j, column in enumerate(missing.T) if column.any()}
        self._flags = sorted(first.values())
        drawn = self._drawn_in(X)
        self._centre, spread = np.nanmean(drawn, axis=0), np.nanstd(drawn, axis=0)
        # A column that varies by rounding alone is constant.
        self._spread = np.where(spread > 1e-9 * np.abs(self._centre), spread, np.inf)

    def __call__(self, X: Floats) -> Floats:
        return np.asarray(np.nan_to_num((self._drawn_in(X) - self._centre) / self._spread))

    def _drawn_in(self, X: Floats) -> Floats:
        drawn = np.clip(X[:, self._used], self._low, self._high)
        return np.column_stack([drawn, np.isnan(X[:, self._flags])])
