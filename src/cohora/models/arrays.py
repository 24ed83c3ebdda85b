"""Any of the sequence models, on plain arrays, for any kind of target."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score

from cohora.errors import CohoraError
from cohora.models.array_base import Memory, SequenceEstimator
from cohora.models.base import Floats
from cohora.models.estimator import with_settings
from cohora.models.series import Arrays, Series, numbers
from cohora.models.targets import Classes, Flags, Target, is_known


@with_settings
class _Supervised(SequenceEstimator):
    per_step: bool = False

    def _targets(self, series: Series, y: Any) -> tuple[NDArray[Any], bool]:
        return series.targets(y, self.per_step), self.per_step

    def _shaped(self, series: Series, rows: NDArray[Any]) -> Any:
        return series.split(rows) if self.per_step else rows


class SequenceClassifier(ClassifierMixin, _Supervised):
    """A class, or a vector of 0s and 1s, for each sequence or with `per_step` for each step."""

    @property
    def classes_(self) -> NDArray[Any]:
        target = self.card_.target
        return np.array(target.classes if isinstance(target, Classes) else [0, 1])

    def predict_proba(
        self, X: Arrays, gaps: Arrays | None = None, memory: Memory | None = None
    ) -> Any:
        """(sequences, classes or labels), or with `per_step` a (length, ...) array for each."""
        return self._shaped(*self._decoded(X, gaps, memory, self.per_step))

    def predict(self, X: Arrays, gaps: Arrays | None = None, memory: Memory | None = None) -> Any:
        """The likeliest labels, in the form of `y`."""
        series, chances = self._decoded(X, gaps, memory, self.per_step)
        return self._shaped(series, self._likeliest(chances))

    def score(self, X: Arrays, y: Any, gaps: Arrays | None = None) -> float:
        """The share of the known labels that are predicted."""
        series, chances = self._decoded(X, gaps, None, self.per_step)
        labels = series.targets(y, self.per_step)
        return float(np.mean((self._likeliest(chances) == labels)[is_known(labels)]))

    def _likeliest(self, chances: Floats) -> NDArray[Any]:
        if isinstance(self.card_.target, Classes):
            return np.asarray(self.classes_[chances.argmax(axis=1)])
        return (chances > 0.5).astype(np.int64)

    def _target(self, y: NDArray[Any]) -> Target:
        return Classes.fit(y) if y.ndim == 1 else Flags(shape=y.shape[1:])


class SequenceRegressor(RegressorMixin, _Supervised):
    """A number or a vector for each sequence, or with `per_step` for each step."""

    def predict(self, X: Arrays, gaps: Arrays | None = None, memory: Memory | None = None) -> Any:
        """In the form and the units of `y`."""
        return self._shaped(*self._decoded(X, gaps, memory, self.per_step))

    def score(self, X: Arrays, y: Any, gaps: Arrays | None = None) -> float:
        """R² over the known targets, averaged over a vector's parts."""
        series, predicted = self._decoded(X, gaps, None, self.per_step)
        return _r2(series.targets(y, self.per_step), predicted)


@with_settings
class SequenceForecaster(RegressorMixin, SequenceEstimator):
    """The steps after a sequence's end, all at once.

    Give `y`, (sequences, horizon) or (sequences, horizon, targets). Or give `horizon` and no `y`,
    to learn from every step of X what the next `horizon` steps of X are.
    """

    horizon: int | None = None

    def predict(
        self, X: Arrays, gaps: Arrays | None = None, memory: Memory | None = None
    ) -> Floats:
        """In the form of `y`; or, if there was none, (sequences, horizon, features)."""
        return self._decoded(X, gaps, memory, per_step=False)[1]

    def score(self, X: Arrays, y: Any, gaps: Arrays | None = None) -> float:
        """R² over the known values of `y`, averaged over steps ahead and targets."""
        series, predicted = self._decoded(X, gaps, None, per_step=False)
        return _r2(series.targets(y, per_step=False), predicted)

    def _targets(self, series: Series, y: Any) -> tuple[NDArray[Any], bool]:
        if y is not None:
            targets = series.targets(y, per_step=False)
            if targets.ndim < 2 or self.horizon not in (None, targets.shape[1]):
                expected = f"(sequences, {self.horizon or 'horizon'}, ...)"
                raise CohoraError(f"y has shape {targets.shape}, but must be {expected}.")
            return targets, False
        if self.horizon is None or self.horizon >= series.lengths.max():
            raise CohoraError(
                f"horizon is {self.horizon}. Without y, it must be a number of steps below the "
                f"longest sequence's {series.lengths.max()}."
            )
        return series.ahead(self.horizon), True


def _r2(y: NDArray[Any], predicted: Floats) -> float:
    if y.shape != predicted.shape:
        raise CohoraError(f"y has shape {y.shape}, but the predictions {predicted.shape}.")
    columns = zip(
        *(each.reshape(len(y), -1).T for each in (numbers(y, "y"), predicted)), strict=True
    )
    known = [(true[~np.isnan(true)], ours[~np.isnan(true)]) for true, ours in columns]
    return float(np.mean([r2_score(true, ours) for true, ours in known if len(true) > 1]))
