"""Convex sparse PCA: the problem, its optimality test, and its deterministic solvers.

With S the covariance, w its leading eigenvector and λ a little above that one's eigenvalue:

    minimise over z:   ½ zᵀ(λI - S) z - wᵀz + gamma ‖z‖₁
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from cohora.numerics.proximal import soft_threshold
from cohora.numerics.sparse_pca_homotopy import follow_path

Floats = NDArray[np.float64]
Places = NDArray[np.intp]

MARGIN = 0.05
"""How far λ lies above the leading eigenvalue, as a share of it."""
_SMALL = 150
"""Up to this many columns, forming S is quicker than Lanczos."""


@dataclass(frozen=True)
class Covariance:
    """The covariance of `rows`, which is never formed. Sparse rows stay sparse."""

    rows: Any
    mean: Floats
    """What is still to be taken off the rows."""
    removed: Floats
    """(columns, earlier components): orthonormal directions that are projected out."""

    @classmethod
    def of(cls, rows: Any) -> Self:
        mean = np.asarray(rows.sum(axis=0)).ravel() / rows.shape[0]
        none = np.zeros((len(mean), 0))
        return cls(rows, mean, none) if sparse.issparse(rows) else cls(rows - mean, 0 * mean, none)

    def times(self, vectors: Floats) -> Floats:
        return self._projected(self._raw_times(self._projected(vectors)))

    def block(self, columns: Places) -> Floats:
        """S among some columns."""
        part, mean = self.rows[:, columns], self.mean[columns]
        gram = part.T @ part
        gram = gram.toarray() if sparse.issparse(gram) else gram
        block: Floats = gram / part.shape[0] - np.outer(mean, mean)
        if self.removed.size:
            along, own = self._raw_times(self.removed), self.removed[columns]
            cross = own @ along[columns].T
            block += own @ (self.removed.T @ along) @ own.T - cross - cross.T
        return block

    def leading(self) -> tuple[float, Floats]:
        """The greatest eigenvalue, and its eigenvector."""
        size = len(self.mean)
        if size <= _SMALL:
            return leading_pair(self.block(np.arange(size)))
        # Any fixed start keeps the result repeatable; a random one is orthogonal to nothing.
        start = np.random.default_rng(0).random(size)
        if not self.times(start).any():
            return 0.0, np.zeros(size)
        operator = LinearOperator((size, size), self.times, dtype=np.float64)
        values, vectors = eigsh(operator, 1, which="LA", v0=start, ncv=12, tol=1e-10)
        return float(values[0]), _upright(vectors[:, 0])

    def without(self, component: Floats) -> Self:
        """Deflated, so that no later component is credited with this one's variance."""
        return replace(self, removed=linalg.orth(np.column_stack([self.removed, component])))

    def _raw_times(self, vectors: Floats) -> Floats:
        centred = self.rows @ vectors - self.mean @ vectors
        product = self.rows.T @ centred - np.multiply.outer(self.mean, centred.sum(axis=0))
        return np.asarray(product / self.rows.shape[0])

    def _projected(self, vectors: Floats) -> Floats:
        return vectors - self.removed @ (self.removed.T @ vectors)


def leading_pair(matrix: Floats) -> tuple[float, Floats]:
    last = len(matrix) - 1
    values, vectors = linalg.eigh(
        matrix, subset_by_index=(last, last), driver="evx", check_finite=False
    )
    if not len(values):  # LAPACK's search by index can come back empty among equal eigenvalues.
        values, vectors = np.linalg.eigh(matrix)
    return float(values[-1]), _upright(vectors[:, -1])


def _upright(vector: Floats) -> Floats:
    """With its greatest entry positive. Rounding keeps noise from settling a tie."""
    return vector if vector[np.abs(vector).round(8).argmax()] > 0 else -vector


class Solution(NamedTuple):
    z: Floats
    history: list[tuple[float, float, float]]
    """For each iteration: passes over the rows so far, the objective, and the violation."""


@dataclass(frozen=True)
class Problem:
    covariance: Covariance
    variance: float
    """Of the ordinary first component."""
    target: Floats
    """w"""
    shift: float
    """λ"""

    @classmethod
    def of(cls, covariance: Covariance, margin: float = MARGIN) -> Self:
        variance, target = covariance.leading()
        return cls(covariance, variance, target, (1 + margin) * variance)

    @property
    def convexity(self) -> float:
        """The least eigenvalue of λI - S."""
        return self.shift - self.variance

    def gradient(self, z: Floats) -> Floats:
        return self.shift * z - self.covariance.times(z) - self.target

    def standing(self, z: Floats, gradient: Floats, gamma: float) -> tuple[float, float]:
        """The objective, and the greatest violation of the optimality conditions."""
        objective = z @ (gradient - self.target) / 2 + gamma * np.abs(z).sum()
        off = np.where(z == 0, np.abs(gradient) - gamma, np.abs(gradient + gamma * np.sign(z)))
        return float(objective), float(off.max(initial=0))

    def descended(self, z: Floats, gradient: Floats, gamma: float) -> Floats:
        """After one proximal gradient step."""
        return np.asarray(soft_threshold(z - gradient / self.shift, gamma / self.shift))

    def refitted(self, z: Floats) -> Floats:
        """The unit vector of most variance on the columns that `z` uses."""
        loadings, used = np.zeros_like(z), np.flatnonzero(z)
        if len(used):
            among = Covariance.of(self.covariance.rows[:, used])
            # Deflation mixes the columns, so it must come before they are chosen.
            deflated = self.covariance.removed.size
            _, best = leading_pair(self.covariance.block(used)) if deflated else among.leading()
            loadings[used] = best if best @ z[used] >= 0 else -best
        return loadings


def with_nonzeros(problem: Problem, wanted: int) -> tuple[float, Floats]:
    """A gamma whose optimum has `wanted` non-zeros, and that optimum, exact.

    The path is followed among the likeliest columns, and any other that proves to belong is added.
    """
    columns = np.argsort(-np.abs(problem.target), kind="stable")[: 2 * wanted + 10]
    while True:
        columns = np.sort(columns)
        curvature = problem.shift * np.eye(len(columns)) - problem.covariance.block(columns)
        z = np.zeros_like(problem.target)
        gamma, z[columns] = follow_path(curvature, problem.target[columns], wanted)
        pull = np.abs(problem.gradient(z))
        pull[columns] = 0
        missed = np.argsort(-pull, kind="stable")[: min((pull > gamma).sum(), len(columns))]
        if not len(missed):
            return gamma, z
        columns = np.concatenate([columns, missed])


def fista(
    problem: Problem, gamma: float, tolerance: float, steps: int, start: Floats | None = None
) -> Solution:
    """Accelerated proximal gradient. The margin alone sets its rate, whatever the data."""
    root = np.sqrt(problem.convexity / problem.shift)
    momentum = (1 - root) / (1 + root)
    z = before = np.zeros_like(problem.target) if start is None else start
    gradient = earlier = problem.gradient(z)
    history: list[tuple[float, float, float]] = []
    while not history or (history[-1][2] > tolerance and len(history) < steps):
        # The gradient is affine, so that of the point ahead costs no pass over the rows.
        ahead = z + momentum * (z - before), gradient + momentum * (gradient - earlier)
        before, earlier = z, gradient
        z = problem.descended(*ahead, gamma)
        gradient = problem.gradient(z)
        history.append((len(history) + 1, *problem.standing(z, gradient, gamma)))
    return Solution(z, history)
