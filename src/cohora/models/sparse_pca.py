"""Convex sparse PCA (Baytas 2019, chapter 2), as a scikit-learn transformer."""

import warnings
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from cohora.errors import CohoraError
from cohora.models.estimator import Count, Estimator, with_settings
from cohora.numerics import sparse_pca as spca
from cohora.numerics.sparse_pca import Covariance, Floats, Problem, Solution
from cohora.numerics.sparse_pca_stochastic import stochastic

_INPUT: dict[str, Any] = {"accept_sparse": "csr", "dtype": np.float64}
_HISTORY = np.dtype([("passes", float), ("objective", float), ("violation", float)])
_NO_VARIANCE = 1e-12
"""As a share of the first component's: what deflation leaves by rounding alone."""


class SparsePath(NamedTuple):
    gammas: Floats
    solutions: Floats
    """(gammas, columns): the optimum at each."""
    nonzeros: np.typing.NDArray[np.intp]
    variance_held: Floats
    """Of each solution's direction, as a share of the ordinary first component's variance."""


@with_settings
class ConvexSparsePCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Principal components that each use a few columns. Sparse input is never made dense.

    Each component comes from the z that minimises ½ zᵀ(λI - S) z - wᵀz + gamma ‖z‖₁, where S is the
    covariance with earlier components projected out, and w is its leading eigenvector.

    Fitted, with a row for each component: `components_` (unit length), `explained_variance_`,
    `variance_held_` (its share of what an ordinary component would hold), the problem's
    `solutions_` (z), `targets_` (w), `shifts_` (λ) and `gammas_`, the `violations_` of its
    optimality conditions, and `history_` (`passes`, `objective` and `violation` by iteration).
    """

    n_components: Count = 1
    n_nonzero: Count = 10
    """Columns in each component. Exactly tied columns enter together."""
    gamma: Annotated[float, Field(ge=0)] | None = None
    """The penalty, in place of `n_nonzero`. From the greatest entry of w up, no column is left."""
    margin: Annotated[float, Field(ge=1e-6)] = spca.MARGIN
    """How far λ lies above the leading eigenvalue, as a share of it."""
    refit: bool = True
    """Whether loadings are fitted again on the chosen columns, free of the penalty's shrinkage."""
    solver: Literal["auto", "fista", "svrg", "sgd"] = "auto"
    """`auto` follows the exact path to `n_nonzero`, and takes FISTA for a given `gamma`."""
    tol: Annotated[float, Field(gt=0)] | None = None
    """The violation at which to stop: by default 1e-8, and for `sgd` 1e-3."""
    max_iter: Count = 500
    random_state: Annotated[int, Field(ge=0)] | None = 0

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        self._check_settings()
        rows = validate_data(self, X, ensure_min_samples=2, **_INPUT)
        if self.n_components > rows.shape[1]:
            raise CohoraError(
                f"n_components is {self.n_components}, but X has only {rows.shape[1]} feature(s)."
            )
        self.mean_ = np.asarray(rows.mean(axis=0)).ravel()
        problem = self._problem(rows)
        floor, rng = _NO_VARIANCE * problem.variance, np.random.default_rng(self.random_state)
        found = []
        for number in range(1, self.n_components + 1):
            if problem.variance <= floor:
                raise CohoraError(
                    f"X varies in only {number - 1} direction(s). Lower n_components to that."
                )
            gamma, (z, history) = self._solve(problem, rng)
            if not z.any():
                raise CohoraError(
                    f"gamma is {gamma:g}, which leaves component {number} no column. Keep it under "
                    f"{np.abs(problem.target).max():.3g}, or give n_nonzero instead."
                )
            self._check_convergence(history[-1][2], f"Component {number}")
            unit = problem.refitted(z) if self.refit else z / np.linalg.norm(z)
            variance = unit @ problem.covariance.times(unit)
            found.append((unit, variance, z, gamma, history, problem))
            if number < self.n_components:
                problem = Problem.of(problem.covariance.without(unit), self.margin)
        *arrays, histories, problems = zip(*found, strict=True)
        self.components_, variances, self.solutions_, self.gammas_ = map(np.array, arrays)
        self.explained_variance_ = variances * rows.shape[0] / (rows.shape[0] - 1)
        self.variance_held_ = variances / [one.variance for one in problems]
        self.targets_ = np.array([one.target for one in problems])
        self.shifts_ = np.array([one.shift for one in problems])
        self.history_ = [np.array(history, _HISTORY) for history in histories]
        self.violations_ = np.array([history["violation"][-1] for history in self.history_])
        self.n_iter_ = max(map(len, histories))
        self._n_features_out = self.n_components
        return self

    def transform(self, X: ArrayLike) -> Floats:
        check_is_fitted(self, "components_")
        rows = validate_data(self, X, reset=False, **_INPUT)
        return np.asarray(rows @ self.components_.T - self.components_ @ self.mean_)

    def path(self, X: ArrayLike, gammas: ArrayLike | None = None) -> SparsePath:
        """The first component's optimum at each gamma, from the greatest down, warm-started.

        By default there are 40, from the one that leaves no column down to a hundredth of it.
        """
        self._check_settings()
        problem = self._problem(check_array(X, ensure_min_samples=2, **_INPUT))
        if gammas is None:
            gammas = np.abs(problem.target).max() * np.geomspace(1, 0.01, 40)
        grid = np.sort(np.asarray(gammas, dtype=np.float64).ravel())[::-1]
        if not len(grid) or not (np.isfinite(grid) & (grid >= 0)).all():
            raise CohoraError(f"gammas must be numbers of 0 or more; got {grid.tolist()}.")
        solutions, held = np.zeros((len(grid), len(problem.target))), np.zeros(len(grid))
        z = None
        for place, gamma in enumerate(grid):
            z, history = spca.fista(problem, gamma, self._tolerance, self.max_iter, z)
            self._check_convergence(history[-1][2], f"The path at gamma={gamma:g}")
            solutions[place] = z
            if z.any():
                held[place] = z @ problem.covariance.times(z) / (z @ z) / problem.variance
        return SparsePath(grid, solutions, np.count_nonzero(solutions, axis=1), held)

    @property
    def _tolerance(self) -> float:
        return self.tol or (1e-3 if self.solver == "sgd" else 1e-8)

    def _problem(self, rows: Any) -> Problem:
        rows = sparse.csr_array(rows) if sparse.issparse(rows) else rows
        problem = Problem.of(Covariance.of(rows), self.margin)
        # Centring a constant column leaves rounding errors in proportion to its size.
        size = max(rows.max(), -rows.min())
        if problem.variance <= (size * (1e-7 if sparse.issparse(rows) else 1e-13)) ** 2:
            raise CohoraError("Every column of X is constant, so it has no components.")
        return problem

    def _solve(self, problem: Problem, rng: np.random.Generator) -> tuple[float, Solution]:
        gamma = self.gamma
        if gamma is None:
            gamma, z = spca.with_nonzeros(problem, self.n_nonzero)
            if self.solver == "auto":
                return gamma, Solution(z, [(1, *problem.standing(z, problem.gradient(z), gamma))])
        limits = gamma, self._tolerance, self.max_iter
        if self.solver in ("auto", "fista"):
            return gamma, spca.fista(problem, *limits)
        return gamma, stochastic(problem, *limits, rng, reduce_variance=self.solver == "svrg")

    def _check_convergence(self, violation: float, what: str) -> None:
        if not violation <= self._tolerance:
            warnings.warn(
                f"{what} has not converged: its optimality conditions are off by {violation:.2g}, "
                f"and tol is {self._tolerance:g}. Raise max_iter, or use solver='auto'.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
