"""Elastic-net logistic regression by proximal Newton steps, quick on correlated columns."""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit, logit

from cohora.jit import compile_function
from cohora.numerics.losses import log_loss
from cohora.numerics.proximal import soft_threshold
from cohora.numerics.series import Floats, Ints

_STEPS, _SWEEPS, _HALVINGS = 200, 2000, 40
_TOLERANCE = 1e-5
# In one fixed order, coordinate descent crawls on columns that are all alike. Sweeps take turns.
_ORDERS = 64
# Curvature only steers the steps, so a sample of rows will do. Gradients use them all.
_ROWS_FOR_CURVATURE = 10_000


def strongest_penalty(X: Floats, y: Floats, l1_share: float) -> float:
    """The least penalty under which every weight is zero."""
    return float(np.abs((y - y.mean()) @ X).max(initial=0) / len(y) / l1_share)


def path(X: Floats, y: Floats, penalties: Floats, l1_share: float) -> Iterator[Floats]:
    """The intercept and weights for each of the falling `penalties`.

    They minimise the mean log loss plus ``penalty * (l1_share * |w| + (1 - l1_share) * w**2 / 2)``.
    """
    design = np.column_stack([np.ones(len(y)), X])
    point, penalised = np.zeros(design.shape[1]), np.arange(design.shape[1]) > 0
    point[0] = logit(y.mean())
    orders = np.random.default_rng(0).random((_ORDERS, len(point))).argsort(axis=1)
    for penalty in penalties:
        l1, l2 = penalty * l1_share * penalised, penalty * (1 - l1_share) * penalised
        point = _solve(design, y, point, l1, l2, orders)
        yield point


def _solve(
    design: Floats, y: Floats, point: Floats, l1: Floats, l2: Floats, orders: Ints
) -> Floats:
    def objective(at: Floats) -> float:
        return log_loss(y, design @ at) + float(l1 @ np.abs(at) + l2 @ at**2 / 2)

    some = slice(None, None, -(-len(y) // _ROWS_FOR_CURVATURE))
    value = objective(point)
    for _ in range(_STEPS):
        risk = expit(design @ point)
        gradient = (risk - y) @ design / len(y) + l2 * point
        if np.abs(soft_threshold(point - gradient, l1) - point).max() < _TOLERANCE:
            return point
        weighted = design[some] * np.sqrt(risk * (1 - risk) + 1e-6)[some, None]
        curvature = weighted.T @ weighted / len(weighted) + np.diag(l2 + 1e-12)
        step = _descend(curvature, gradient, point.copy(), l1, orders) - point
        for _ in range(_HALVINGS):
            if (trial := objective(point + step)) <= value:
                break
            step /= 2
        point, value = point + step, trial
    raise FloatingPointError("the elastic net did not converge")


@compile_function()
def _descend(
    curvature: Floats, gradient: Floats, point: Floats, l1: Floats, orders: Ints
) -> Floats:
    """Coordinate descent on the quadratic model. It changes `gradient` and `point`."""
    for sweep in range(_SWEEPS):
        largest = 0.0
        for j in orders[sweep % len(orders)]:
            own = curvature[j, j]
            change = soft_threshold(own * point[j] - gradient[j], l1[j]) / own - point[j]
            if change != 0:
                point[j] += change
                for k in range(len(point)):
                    gradient[k] += change * curvature[j, k]
                largest = max(largest, abs(change) * own)
        if largest < _TOLERANCE / 10:
            break
    return point
