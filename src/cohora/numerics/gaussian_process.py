"""The exact likelihood, gradient and posterior of one Gaussian process over many short series.

One compiled loop takes a whole batch, whatever its series' lengths, and factorises each covariance
in place: at tens of readings, a call to LAPACK costs more than its arithmetic.
"""

import math
from typing import NamedTuple

import numpy as np

from cohora.jit import compile_function
from cohora.numerics.series import Floats, Ints

# Sums may be reordered, to vectorise them. NaN keeps its meaning, so a failure is noticed.
_SUMS = {"reassoc", "contract"}
# Far beyond this exponent lie subnormal numbers, which are slow and add nothing.
FARTHEST = 100.0


class Kernel(NamedTuple):
    """``variance * (1 + r**2 / (2 * alpha * length**2)) ** -alpha``, and `noise` at ``r = 0``.

    An infinite `alpha` is the squared exponential.
    """

    variance: float
    length: float
    alpha: float
    noise: float


@compile_function(fastmath=_SUMS, error_model="numpy")
def likelihood(
    kernel: Kernel, gaps: Floats, values: Floats, start: Ints, stop: Ints
) -> tuple[float, Floats, Floats]:
    """The summed log marginal likelihood of series that do not overlap, and its gradients.

    These are by the logarithm of each of the kernel's fields, and by each gap.
    """
    size = _longest(start, stop)
    factor, inverse = np.empty((size, size)), np.empty((size, size))
    covariance, exponent = np.empty((size, size)), np.empty((size, size))
    times, weights, pull = np.empty(size), np.empty(size), np.empty(size)
    total, gradient, slopes = 0.0, np.zeros(4), np.zeros(len(gaps))
    rate, tail = 0.5 / kernel.length**2, 1 / kernel.alpha
    for series in range(len(start)):
        first, n = start[series], stop[series] - start[series]
        for i in range(n):
            times[i] = times[i - 1] + gaps[first + i] if i else 0.0
        _covariances(kernel, times, n, covariance, exponent)
        total += _factorise(covariance, values, first, n, factor, weights)
        _invert(factor, n, inverse)
        for i in range(n):
            own = (weights[i] ** 2 - _dot(inverse, i, inverse, i, i, n)) / 2
            gradient[0] += own * kernel.variance
            gradient[3] += own * kernel.noise
            pull[i] = 0.0
            for j in range(i):
                pair = weights[i] * weights[j] - _dot(inverse, i, inverse, j, i, n)
                pair *= covariance[i, j]
                apart = times[i] - times[j]
                force = 2 * rate * apart / (1 + rate * tail * apart**2)
                gradient[0] += pair
                gradient[1] += pair * force * apart
                gradient[2] += pair * (force * apart / 2 - exponent[i, j])
                pull[i] -= pair * force
                pull[j] += pair * force
        # A longer gap moves every later reading.
        later = 0.0
        for i in range(n - 1, 0, -1):
            later += pull[i]
            slopes[first + i] = later
    return total, gradient, slopes


@compile_function(fastmath=_SUMS, error_model="numpy")
def posterior(
    kernel: Kernel,
    gaps: Floats,
    values: Floats,
    start: Ints,
    stop: Ints,
    anchor: Ints,
    distance: Floats,
    widening: Floats,
    variances: bool,
) -> tuple[Floats, Floats]:
    """The curve's mean and, if asked, variance at each `distance` past the reading `anchor`.

    Each point is given the readings from its `start` to its `stop`, with the gap after its anchor
    longer by its `widening`. Neighbours that are given the same share one factorisation.
    """
    size = _longest(start, stop)
    factor, scratch = np.empty((size, size)), np.empty((size, size))
    times, weights, towards = np.empty(size), np.empty(size), np.empty((1, size))
    mean, variance = np.zeros(len(anchor)), np.full(len(anchor), kernel.variance)
    first, n, extra = -1, -1, 0.0
    for point in range(len(anchor)):
        if start[point] != first or stop[point] != first + n or extra or widening[point]:
            first, n, extra = start[point], stop[point] - start[point], widening[point]
            for i in range(n):
                gap = gaps[first + i] + extra * (first + i == anchor[point] + 1)
                times[i] = times[i - 1] + gap if i else 0.0
            _covariances(kernel, times, n, factor, scratch)
            _factorise(factor, values, first, n, factor, weights)
        at = times[anchor[point] - first] + distance[point]
        for i in range(n):
            towards[0, i] = kernel.variance * math.exp(-_exponent(kernel, at - times[i]))
            mean[point] += towards[0, i] * weights[i]
        for i in range(n if variances else 0):
            towards[0, i] = (towards[0, i] - _dot(factor, i, towards, 0, 0, i)) * factor[i, i]
            variance[point] -= towards[0, i] ** 2
    return mean, variance


def covariance_matrix(kernel: Kernel, times: Floats) -> Floats:
    """The covariance of readings at `times`, noise included."""
    lower, scratch = np.zeros((2, len(times), len(times)))
    _covariances(kernel, times, len(times), lower, scratch)
    return np.asarray(lower + np.tril(lower, -1).T)


@compile_function()
def _longest(start: Ints, stop: Ints) -> int:
    longest = 0
    for i in range(len(start)):
        longest = max(longest, stop[i] - start[i])
    return longest


@compile_function(fastmath=_SUMS, error_model="numpy", inline="always")
def _exponent(kernel: Kernel, apart: float) -> float:
    square = apart**2 * (0.5 / kernel.length**2)
    if kernel.alpha == math.inf:
        return min(square, FARTHEST)
    return min(kernel.alpha * math.log(1 + square / kernel.alpha), FARTHEST)


@compile_function(fastmath=_SUMS, error_model="numpy")
def _covariances(kernel: Kernel, times: Floats, n: int, out: Floats, exponent: Floats) -> None:
    """Fill the lower triangles of `out` and `exponent`."""
    for i in range(n):
        for j in range(i):
            exponent[i, j] = _exponent(kernel, times[i] - times[j])
        for j in range(i):
            out[i, j] = kernel.variance * math.exp(-exponent[i, j])
        out[i, i] = kernel.variance + kernel.noise


@compile_function(fastmath=_SUMS, error_model="numpy")
def _factorise(
    covariance: Floats, values: Floats, first: int, n: int, factor: Floats, weights: Floats
) -> float:
    """The log likelihood. Fills Cholesky's `factor`, its diagonal inverted, and the `weights`."""
    total = -n * math.log(2 * math.pi) / 2
    for j in range(n):
        pivot = covariance[j, j] - _dot(factor, j, factor, j, 0, j)
        if not pivot > 0:
            raise FloatingPointError("a covariance matrix is not positive definite")
        scale = factor[j, j] = 1 / math.sqrt(pivot)
        for i in range(j + 1, n):
            factor[i, j] = (covariance[i, j] - _dot(factor, i, factor, j, 0, j)) * scale
        rest = values[first + j]
        for k in range(j):
            rest -= factor[j, k] * weights[k]
        weights[j] = rest * scale
        total += math.log(scale) - weights[j] ** 2 / 2
    for i in range(n - 1, -1, -1):
        weights[i] *= factor[i, i]
        for k in range(i):
            weights[k] -= factor[i, k] * weights[i]
    return total


@compile_function(fastmath=_SUMS, error_model="numpy")
def _invert(factor: Floats, n: int, out: Floats) -> None:
    """Fill the upper triangle of `out` with the transposed inverse of the `factor`."""
    for i in range(n):
        out[i, i] = factor[i, i]
        for j in range(i):
            out[j, i] = -_dot(factor, i, out, j, j, i) * factor[i, i]


@compile_function(fastmath=_SUMS, error_model="numpy")
def _dot(left: Floats, i: int, right: Floats, j: int, low: int, high: int) -> float:
    total = 0.0
    # An unsigned index cannot wrap round, which lets the loop be vectorised.
    for k in range(np.uint64(low), np.uint64(high)):
        total += left[i, k] * right[j, k]
    return total
