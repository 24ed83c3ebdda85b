"""Short stretches of each series' curve, on a grid that ends at its last reading."""

from typing import NamedTuple, Self

import numpy as np

from cohora.numerics.series import Floats, Ints, Series, bounds_of, runs

# A typical series spans this many patches, unless a patch would then hold more typical gaps.
_PATCHES_A_SPAN, _GAPS_A_PATCH = 4, 30
# Lets a span of a whole number of strides count as that, however its times were rounded.
_ROUNDING = 1e-6


class Grid(NamedTuple):
    """The points at which curves are needed, and the patches that are made of them."""

    owner: Ints
    times: Floats
    starts: Ints
    """Each patch's first point. Its others follow."""
    counts: Ints
    """How many patches each series has, which is at least one."""

    @classmethod
    def of(cls, series: Series, step: float, width: int, stride: int) -> Self:
        """Patches centred every `stride` steps from a series' last reading back to its first.

        One whose centre is over a patch's length from any reading says nothing, and is left out.
        A grid therefore grows with the readings, and not with the time between them.
        """
        owner, last = series.owner, series.times[series.stop - 1]
        back = (last[owner] - series.times) / (step * stride)
        reach = width / stride
        earliest = np.floor(np.minimum(back + reach, back[series.start][owner]) + _ROUNDING)
        latest = np.ceil(np.maximum(back - reach, 0) - _ROUNDING)
        owner, centres, _ = _union(owner, -earliest.astype(np.int64), -latest.astype(np.int64))
        counts = np.bincount(owner, minlength=len(series))
        owner, steps, ends = _union(owner, centres * stride, centres * stride + width - 1)
        times = last[owner] + (steps - (width - 1) / 2) * step
        return cls(owner, times, ends - width, counts)


def _union(owner: Ints, low: Ints, high: Ints) -> tuple[Ints, Ints, Ints]:
    """The whole numbers in each owner's rising ranges, once each, and where each range stops."""
    follows = np.diff(owner, prepend=-1) == 0
    low = np.where(follows, np.maximum(low, np.roll(high, 1) + 1), low)
    lengths = np.maximum(high - low + 1, 0)
    source, place = runs(lengths)
    return owner[source], low[source] + place, bounds_of(lengths)[1:]


def patch_length(series: Series) -> float:
    """A length that suits packed series of two readings or more."""
    gap = np.median(series.gaps[series.gaps > 0])
    return float(min(np.median(series.spans) / _PATCHES_A_SPAN, _GAPS_A_PATCH * gap))


def standardised(patches: Floats, least_spread: float) -> tuple[Floats, Floats, Floats]:
    """Each patch's shape, and the mean and the spread that were taken out of it.

    A patch flatter than `least_spread` keeps a faint shape, and is not blown up to a full one.
    """
    level = patches.mean(axis=1)
    shapes = patches - level[:, None]
    spread = np.sqrt(np.einsum("ps,ps->p", shapes, shapes) / patches.shape[1])
    shapes /= np.maximum(spread, least_spread)[:, None]
    return shapes, level, spread
