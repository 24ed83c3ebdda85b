"""Irregular series as the estimators take them: a `(times, values)` pair for each patient."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike

from cohora.errors import CohoraError
from cohora.numerics.series import Floats, Series, bounds_of, runs

Pairs = Sequence[tuple[ArrayLike, ArrayLike]] | Series
LEAST_READINGS = 2
"""Fewer do not make a trajectory."""


def as_series(X: Pairs) -> Series:
    """Each series in order of time, without NaN values, and with those of one time averaged."""
    if isinstance(X, Series):
        return X
    pairs = [_pair(number, pair) for number, pair in enumerate(X)]
    if not pairs:
        raise CohoraError("There are no series. Give a (times, values) pair for each patient.")
    times, values = (np.concatenate(column) for column in zip(*pairs, strict=True))
    lengths = np.array([len(pair[0]) for pair in pairs])
    owner, bounds = runs(lengths)[0], bounds_of(lengths)
    order = np.lexsort((values, times, owner))
    return Series.merged(owner, times[order], values[order], bounds[:-1], bounds[1:])


def numbers(given: ArrayLike, what: str) -> Floats:
    """`given` as a flat array. Dates are refused, since nothing says what their unit would be."""
    array = np.asarray(given)
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise CohoraError(
            f"{what} must be a flat array of numbers; got {array.dtype} of shape {array.shape}."
        )
    return array.astype(np.float64)


@contextmanager
def checked_arithmetic() -> Iterator[None]:
    try:
        yield
    except FloatingPointError as error:
        raise CohoraError(
            f"A calculation failed: {error}. Check the readings and their times."
        ) from None


def _pair(number: int, pair: tuple[ArrayLike, ArrayLike]) -> tuple[Floats, Floats]:
    try:
        given_times, given_values = pair
    except (TypeError, ValueError):
        raise CohoraError(f"Series {number} is not a (times, values) pair.") from None
    times = numbers(given_times, f"The times of series {number}")
    values = numbers(given_values, f"The values of series {number}")
    if len(times) != len(values):
        raise CohoraError(f"Series {number} has {len(times)} times and {len(values)} values.")
    if not np.isfinite(times).all() or np.isinf(values).any():
        raise CohoraError(f"Series {number} has a missing or infinite time, or an infinite value.")
    return times[~np.isnan(values)], values[~np.isnan(values)]
