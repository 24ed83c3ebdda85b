"""What a site computes on its own rows. Its intercept is its own affair, and never travels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cohora.numerics.losses import Floats, Loss
from cohora.numerics.scatter import scatter

Mask = NDArray[np.bool_]

# Above this share of stored cells, BLAS on a dense copy beats a sparse product.
_DENSE_SHARE, _DENSE_CELLS = 0.12, 1e8
# A local solve starts at the current model, so this relative error vanishes as the sites agree.
_ROUGHLY = 0.04
_MOST_ITERATIONS = 300
# With this many cells, and rows for each feature, the covariance saves more passes than it costs.
_LARGE_CELLS, _LARGE_RATIO = 1e7, 4


class Ask(NamedTuple):
    """Arrays are (fits, features)."""

    weights: Floats
    target: Floats | None
    """What a local solve stays near. None asks for the gradient at `weights`."""
    step: float


class Answer(NamedTuple):
    gradient: Floats
    """Of the site's loss, at `weights` or at the local solution."""
    validation_loss: float
    """Of `weights`, summed over the rows that each fit holds out."""


class Design:
    """Rows of features, an array or a CSR array, whose columns are centred without being filled."""

    def __init__(self, X: Any) -> None:
        self.rows, self.features = X.shape
        exact = X.astype(np.float64)
        self.means: Floats = np.asarray(exact.mean(axis=0))
        if isinstance(X, np.ndarray):
            self.variances: Floats = exact.var(axis=0)
        else:
            self.variances = np.maximum((exact * exact).mean(axis=0) - self.means**2, 0)
            cells = self.rows * self.features
            X = X.toarray() if cells * _DENSE_SHARE < X.nnz and cells < _DENSE_CELLS else X
        if isinstance(X, np.ndarray):
            # By columns, both products below take a quarter less time.
            self._X = (X - self.means).astype(X.dtype, order="F")
            self._offset = np.zeros(self.features)
        else:
            self._X, self._offset = X, self.means
        self._transposed = self._X.T

    def scores(self, weights: Floats) -> Floats:
        """(fits, rows)"""
        product = weights.astype(self._X.dtype) @ self._transposed
        return np.ascontiguousarray(product - (weights @ self._offset)[:, None])

    def gradient(self, slopes: Floats) -> Floats:
        """(fits, features)"""
        product = (self._transposed @ slopes.T.astype(self._X.dtype)).T
        return np.ascontiguousarray(product - slopes.sum(axis=1)[:, None] * self._offset)

    def preconditioned(self, gradient: Floats, mass: Floats, ridge: float | Floats) -> Floats:
        """`gradient` over ``mass * covariance + ridge``; for few rows, over its diagonal alone."""
        if self.rows * self.features < _LARGE_CELLS or self.rows < _LARGE_RATIO * self.features:
            return gradient / (mass * self.variances + ridge)
        variances, axes = self._axes
        return np.asarray((gradient @ axes / (mass * variances + np.median(ridge))) @ axes.T)

    @cached_property
    def _axes(self) -> tuple[Floats, Floats]:
        variances, axes = np.linalg.eigh(scatter(self._X, self._offset) / self.rows)
        return np.maximum(variances, 0), axes

    @cached_property
    def spectral(self) -> float:
        """The greatest squared singular value, rounded up."""
        vector, size = np.random.default_rng(0).standard_normal((1, self.features)), 0.0
        for _ in range(30):
            vector = self.gradient(self.scores(vector / (np.linalg.norm(vector) or 1)))
            size = float(np.linalg.norm(vector))
        return 1.05 * size


@dataclass(frozen=True)
class SiteProblem:
    """A site's summed loss on each of several sets of its rows. Masks are (fits, rows)."""

    design: Design
    labels: Floats
    loss: Loss
    fitted: Mask
    held: Mask

    @cached_property
    def _rates(self) -> Floats:
        return np.asarray(self.fitted @ self.labels / self.fitted.sum(axis=1))

    @cached_property
    def _mass(self) -> Floats:
        """Each fit's curvature in its intercept, before anything is learned."""
        return np.asarray(self.loss.curvature(self._rates) * self.fitted.sum(axis=1))

    def curvature(self) -> float:
        """The loss's curvature in an average feature."""
        return float(self._mass.max() * self.design.variances.mean())

    def lipschitz(self) -> float:
        return self.loss.steepest * self.design.spectral

    def answer(self, ask: Ask) -> Answer:
        scores = self.scores(ask.weights)
        held = float(np.vdot(self.held, self.loss.value(self.labels, scores)))
        if ask.target is None:
            return Answer(self.design.gradient(self._slopes(scores)), held)
        solution = self._descend(ask.weights, scores, ask.target, ask.step, _ROUGHLY)
        return Answer((ask.target - solution) / ask.step, held)

    def ridge(self, start: Floats, ridge: float | Floats, tolerance: float) -> Floats:
        """The weights that the site would learn alone. `ridge` may differ for each feature."""
        zero = np.zeros_like(start)
        return self._descend(start, self.scores(start), zero, 1 / ridge, tolerance)

    def scores(self, weights: Floats) -> Floats:
        """(fits, rows), each fit with its best intercept."""
        scores = self.design.scores(weights)
        return np.asarray(scores + self._shifts(scores)[:, None])

    def intercepts(self, weights: Floats) -> Floats:
        """The best for each fit, on features that are not centred."""
        return np.asarray(self._shifts(self.design.scores(weights)) - weights @ self.design.means)

    def _slopes(self, scores: Floats) -> Floats:
        return np.asarray((self.loss.mean(scores) - self.labels) * self.fitted)

    def _shifts(self, scores: Floats) -> Floats:
        start, none = self.loss.score(self._rates), np.zeros(len(scores))
        return start + self._search(scores + start[:, None], np.ones_like(scores), none, none, 1e-4)

    def _search(
        self, scores: Floats, change: Floats, slope: Floats, bend: Floats, precision: float
    ) -> Floats:
        """How far to go along `change`, under the loss plus a parabola with `slope` and `bend`."""
        length, counted, widest = np.zeros(len(scores)), change * self.fitted, abs(change).max(1)
        squares = counted * change
        for _ in range(_MOST_ITERATIONS):
            mean = self.loss.mean(scores + length[:, None] * change)
            first = np.vecdot(mean - self.labels, counted) + slope + bend * length
            second = np.vecdot(self.loss.curvature(mean), squares) + bend
            newton = -first / np.maximum(second, 1e-200)
            if self.loss.quadratic:
                return np.asarray(newton)
            # A move of d in some score, shortened to log(1 + d), always lowers a logistic loss.
            reach = np.maximum(abs(newton) * widest, 1e-12)
            length += newton * np.log1p(reach) / reach
            if reach.max() < precision:
                break
        return length

    def _descend(
        self,
        weights: Floats,
        scores: Floats,
        target: Floats,
        step: float | Floats,
        tolerance: float,
    ) -> Floats:
        """Minimise ``loss + |w - target|² / (2 step)`` by preconditioned conjugate gradients."""
        mass = self._mass[:, None]
        direction = previous = np.zeros((len(weights), self.design.features + 1))
        size = first = np.zeros(len(weights))
        for iteration in range(_MOST_ITERATIONS):
            slopes, pull = self._slopes(scores), (weights - target) / step
            own, level = self.design.gradient(slopes) + pull, slopes.sum(1)[:, None]
            gradient = np.hstack([own, level])
            scaled = np.hstack([self.design.preconditioned(own, mass, 1 / step), level / mass])
            turn = np.vecdot(scaled, gradient - previous) / np.where(size > 0, size, np.inf)
            size, previous = np.vecdot(scaled, gradient), gradient
            first = first if iteration else size
            if size.sum() <= tolerance**2 * first.sum():
                break
            direction = np.maximum(turn, 0)[:, None] * direction - scaled
            move = direction[:, :-1]
            change = self.design.scores(move) + direction[:, -1:]
            slope, bend = np.vecdot(pull, move), np.vecdot(move, move / step)
            length = self._search(scores, change, slope, bend, 0.5)[:, None]
            weights, scores = weights + length * move, scores + length * change
        return weights
