"""Logistic regression with a ridge penalty."""

import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from safetensors.numpy import load_file, save_file
from scipy import linalg, optimize, sparse
from scipy.special import expit, logit
from sklearn.exceptions import ConvergenceWarning

from cohora.models.base import Epoch, Floats, Patience, Validation
from cohora.models.estimator import Count, with_settings
from cohora.models.matrix import MatrixModel
from cohora.nn.stored import Matrix, StoredRows, blocks, by_block, column_totals
from cohora.numerics.losses import log_loss
from cohora.numerics.scatter import scatter

_STRONGEST = 10_000.0
_STEP = 10**0.5


@with_settings
class Logistic(MatrixModel):
    """Minimises the summed log loss plus ``penalty / 2`` times the squared weights.

    With early stopping it starts from a strong penalty and weakens it, no further than `penalty`,
    until the validation loss has not fallen `patience` times running.
    """

    streams = True

    penalty: Annotated[float, Field(ge=1e-8, le=1e12)] = 0.1
    iterations: Count = 2000
    patience: Patience = 1
    random_state: int = 0

    def _fit(
        self,
        X: Matrix,
        y: NDArray[np.float32],
        validation: Validation | None,
        record: Callable[[Epoch], None],
    ) -> None:
        problem = _Problem(X, y)
        stronger = int(np.log(_STRONGEST / self.penalty) / np.log(_STEP) + 0.5) if validation else 0
        point, best, worse = problem.start, np.inf, 0
        for number, power in enumerate(range(max(stronger, 0), -1, -1), 1):
            penalty, started = self.penalty * _STEP**power, time.perf_counter()
            point = problem.solve(point, penalty, self.iterations)
            coef, intercept = point[1:], point[0] - problem.means @ point[1:]
            seconds = time.perf_counter() - started
            held = _loss(*validation, coef, intercept) if validation else None
            record(Epoch(number, len(y), seconds, _loss(problem.X, y, coef, intercept), held))
            if held is None or held < best:
                best, worse = held or 0.0, 0
                self.coef_, self.intercept_ = coef, intercept
                self.penalty_, self.means_ = penalty, problem.means
            elif (worse := worse + 1) >= self.patience:
                break

    def _logits(self, X: sparse.csr_array) -> Floats:
        return np.asarray(X @ self.coef_ + self.intercept_)

    def _contributions(self, X: sparse.csr_array) -> sparse.csr_array:
        return sparse.csr_array((X.toarray() - self.means_) * self.coef_)

    def _effort(self) -> dict[str, Any]:
        return {"penalty": self.penalty_}

    def _save(self, folder: Path) -> None:
        scalars = np.array([self.intercept_, self.penalty_])
        arrays = {"coef": self.coef_, "means": self.means_, "scalars": scalars}
        save_file(arrays, folder / "weights.safetensors")

    def _load(self, folder: Path) -> None:
        arrays = load_file(folder / "weights.safetensors")
        self.coef_, self.means_ = arrays["coef"], arrays["means"]
        self.intercept_, self.penalty_ = arrays["scalars"].tolist()


def _loss(X: Matrix, y: NDArray[np.float32], coef: Floats, intercept: float) -> float:
    return log_loss(y, by_block(lambda block: block @ coef, X) + intercept)


class _Problem:
    """The objective over (intercept, weights), with the columns centred without filling them."""

    def __init__(self, X: Matrix, y: NDArray[np.float32]) -> None:
        self.X = X if isinstance(X, StoredRows) else X.astype(np.float64)
        self.y, shares = y.astype(np.float64), np.full(len(y), 1 / len(y))
        self.means = column_totals(self.X, np.asarray, shares)
        rate = self.y.mean()
        self.start = np.concatenate([[logit(rate)], np.zeros(X.shape[1])])
        if isinstance(X, StoredRows):
            # Each iteration reads the whole file. With the columns' covariance, about ten will do.
            total = sum(scatter(block, self.means) for _, block in blocks(X))
            variances, self._axes = linalg.eigh(total / len(y), driver="evd")
        else:
            variances, self._axes = column_totals(self.X, np.square, shares) - self.means**2, None
        self._curvature = len(y) * rate * (1 - rate) * np.append(1, np.maximum(variances, 0))

    def _turned(self, point: Floats, back: bool = False) -> Floats:
        """From the axes of the covariance to those of the columns, or `back`."""
        if self._axes is None:
            return point
        return np.concatenate([point[:1], (self._axes.T if back else self._axes) @ point[1:]])

    def solve(self, point: Floats, penalty: float, iterations: int) -> Floats:
        # In units of each weight's own curvature, rare and common codes converge alike.
        unit = (self._curvature + penalty) ** -0.5

        def objective(scaled: Floats) -> tuple[float, Floats]:
            at = self._turned(scaled * unit)
            weights, offset = at[1:], at[0] - self.means @ at[1:]
            value, total, slope = penalty / 2 * weights @ weights, 0.0, penalty * weights
            for rows, block in blocks(self.X):
                logits = block @ weights + offset
                errors = expit(logits) - self.y[rows]
                value += log_loss(self.y[rows], logits) * len(rows)
                total, slope = total + errors.sum(), slope + errors @ block
            gradient = np.concatenate([[total], slope - total * self.means])
            return float(value), self._turned(gradient, back=True) * unit

        options = {"maxiter": iterations, "gtol": 3e-3, "ftol": 0, "maxcor": 30}
        result = optimize.minimize(
            objective,
            self._turned(point, back=True) / unit,
            jac=True,
            method="L-BFGS-B",
            options=options,
        )
        if result.nit >= iterations:
            warnings.warn(
                f"Logistic regression had not converged after {iterations} iterations. "
                "Raise logistic.iterations.",
                ConvergenceWarning,
                stacklevel=4,
            )
        return self._turned(result.x * unit)
