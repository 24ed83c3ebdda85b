"""One kernel and one warp for a whole population, by maximum marginal likelihood."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import optimize

from cohora.numerics.gaussian_process import Kernel, likelihood
from cohora.numerics.series import Floats, Series
from cohora.numerics.warp import Warp

if TYPE_CHECKING:
    from cohora.numerics.gp_batches import Batches

# The logarithms of the kernel's fields, for standardised values and gaps near 1; then the warp's
# power, and its offset's share of a typical gap. Lengths are in such gaps, or the offset and the
# length would grow together along a ridge. The least noise keeps constant series solvable.
_START = np.array([*np.log([0.8, 4, 0.5, 0.2]), 0.6, 0.1])
_BOUNDS = np.array(
    [*np.log([[1e-4, 1e2], [1e-2, 1e7], [1e-3, 1e3], [1e-4, 1e1]]), [0.02, 1], [0, 0.99]]
)
_PLAIN = np.array([0, 0, math.inf, 0, 1, 0])
_ITERATIONS = 300
# For each reading. A gradient this small moves the likelihood by less than sampling does.
_FLAT, _NEARLY_FLAT = 1e-5, 1e-3


class Fit(NamedTuple):
    kernel: Kernel
    warp: Warp
    log_likelihood: float
    parameters: int


def objective(
    kernel: Kernel, warp: Warp, series: Series, batches: "Batches | None" = None
) -> tuple[float, Floats]:
    """The log likelihood of packed series, and its gradient by the log kernel and by the warp.

    `batches` are the same series on a GPU.
    """
    gaps = series.gaps
    total, gradient, slopes = (
        likelihood(kernel, warp(gaps), series.values, series.start, series.stop)
        if batches is None
        else batches.likelihood(kernel, warp(gaps))
    )
    if not math.isfinite(total):
        raise FloatingPointError("the likelihood is not finite")
    return total, np.concatenate([gradient, warp.gradient(gaps, slopes)])


def fit(series: Series, rational: bool, warped: bool, batches: "Batches | None" = None) -> Fit:
    """The rational quadratic or the squared exponential that best fits packed, standard series."""
    free = np.array([True, True, rational, True, warped, warped])
    unit, readings = float(np.median(series.gaps[series.gaps > 0])), len(series.values)

    def settings(point: Floats) -> tuple[Kernel, Warp]:
        whole = _PLAIN.copy()
        whole[free] = point
        kernel, (power, share) = Kernel(*np.exp(whole[:4]).tolist()), whole[4:].tolist()
        warp = Warp(unit, power, share / (1 - share))
        return kernel._replace(length=kernel.length * (1 + warp.offset)), warp

    def loss(point: Floats) -> tuple[float, Floats]:
        kernel, warp = settings(point)
        total, gradient = objective(kernel, warp, series, batches)
        gradient[5] = (gradient[5] * (1 + warp.offset) + gradient[1]) * (1 + warp.offset)
        return -total / readings, -gradient[free] / readings

    bounds = _BOUNDS[free]
    options = {"maxiter": _ITERATIONS, "gtol": _FLAT, "ftol": 1e-10}
    found = optimize.minimize(
        loss, _START[free], jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    step = np.clip(found.x - found.jac, *bounds.T) - found.x
    if not found.success and np.abs(step).max() > _NEARLY_FLAT:
        raise FloatingPointError("the likelihood's maximum was not reached")
    return Fit(*settings(found.x), -float(found.fun) * readings, int(free.sum()))
