"""Prox-SVRG and Prox-SGD for convex sparse PCA. They share one compiled loop over random rows."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cohora.jit import compile_function
from cohora.numerics.proximal import soft_threshold
from cohora.numerics.sparse_pca import Floats, Problem, Solution

_MOST_STEPS = 2_000_000
"""In one epoch, unless there are more rows than this."""


def stochastic(
    problem: Problem,
    gamma: float,
    tolerance: float,
    epochs: int,
    rng: np.random.Generator,
    reduce_variance: bool,
) -> Solution:
    """Prox-SVRG if `reduce_variance`, and otherwise Prox-SGD with a step that falls as 1/t."""
    covariance, convexity = problem.covariance, problem.convexity
    rows = sparse.csr_array(covariance.rows)
    count, mean = rows.shape[0], covariance.mean
    lengths = rows.power(2).sum(axis=1) - 2 * (rows @ mean) + mean @ mean
    smoothness = max(problem.shift, lengths.max())
    # A single row's loss is not convex, so below 1/(4L) the step must also keep the rows' noise
    # from outgrowing the pull of the whole problem.
    step = min(1 / (4.1 * smoothness), convexity / (2 * problem.variance * lengths.mean()))
    passes = int(np.ceil(min(8 / (step * convexity), _MOST_STEPS) / count))
    data = rows.data, rows.indices.astype(np.int64), rows.indptr.astype(np.int64)
    removed = np.ascontiguousarray(covariance.removed.T)

    # Prox-SGD is Prox-SVRG with an anchor that never leaves the origin.
    z, anchor, anchor_gradient = np.zeros_like(mean), np.zeros_like(mean), -problem.target
    found, history = anchor, []
    for epoch in range(epochs):
        order = np.concatenate([rng.permutation(count) for _ in range(passes)])
        rate = step if reduce_variance else step / (1 + epoch * len(order) * step * convexity / 2)
        average = _epoch(
            *data, mean, removed, order, z, anchor, anchor_gradient, problem.shift, rate, gamma
        )
        gradient = problem.gradient(average)
        if reduce_variance:
            z, anchor, anchor_gradient = average.copy(), average, gradient
        # An average of sparse points is not sparse. One full step restores the exact zeros.
        found = problem.descended(average, gradient, gamma)
        standing = problem.standing(found, problem.gradient(found), gamma)
        history.append(((epoch + 1.0) * (passes + reduce_variance), *standing))
        if standing[1] <= tolerance:
            break
    return Solution(found, history)


@compile_function(fastmath=True)
def _epoch(
    values: Floats,
    columns: NDArray[np.int64],
    starts: NDArray[np.int64],
    mean: Floats,
    removed: Floats,
    order: NDArray[np.int64],
    z: Floats,
    anchor: Floats,
    anchor_gradient: Floats,
    shift: float,
    rate: float,
    gamma: float,
) -> Floats:
    """Move `z` by a step on each row of `order`, and give the average of the points reached."""
    size = len(z)
    x, average = np.empty(size), np.zeros(size)
    for row in order:
        for j in range(size):
            x[j] = -mean[j]
        for entry in range(starts[row], starts[row + 1]):
            x[columns[entry]] += values[entry]
        for earlier in range(len(removed)):
            along = 0.0
            for j in range(size):
                along += removed[earlier, j] * x[j]
            for j in range(size):
                x[j] -= along * removed[earlier, j]
        score = 0.0
        for j in range(size):
            score += x[j] * (z[j] - anchor[j])
        for j in range(size):
            estimate = shift * (z[j] - anchor[j]) - score * x[j] + anchor_gradient[j]
            z[j] = soft_threshold(z[j] - rate * estimate, rate * gamma)
            average[j] += z[j] / len(order)
    return average
