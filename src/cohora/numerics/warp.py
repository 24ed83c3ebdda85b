"""Warped time. People are tested more often when their results move faster."""

from typing import NamedTuple

import numpy as np

from cohora.jit import compile_function
from cohora.numerics.series import Floats, Ints, Series

# A steep warp can stand in for noise, so a further reading never counts as nearer than this share
# of a typical gap. Otherwise a band would close to nothing at each reading.
_CLOSEST = 0.01


class Warp(NamedTuple):
    """A gap `d` between two readings counts as ``(d / unit) ** power + offset``."""

    unit: float = 1.0
    power: float = 1.0
    offset: float = 0.0

    def __call__(self, gaps: Floats) -> Floats:
        return np.where(gaps > 0, self._stretched(gaps) + self.offset, 0.0)

    def gradient(self, gaps: Floats, slopes: Floats) -> Floats:
        """By `power` and `offset`, of a function with these `slopes` in the warped gaps."""
        gaps, slopes = gaps[gaps > 0], slopes[gaps > 0]
        return np.array([slopes @ (self._stretched(gaps) * np.log(gaps / self.unit)), slopes.sum()])

    def interpolated(self, ahead: Floats, gaps: Floats) -> Floats:
        """The warped time to points `ahead` of a reading, in `gaps` that are 0 beyond either end.

        It runs evenly between two readings. Beyond an end it is the distance to the `power`.
        """
        beyond = np.sign(ahead) * self._stretched(np.abs(ahead))
        return np.asarray(np.divide(ahead * self(gaps), gaps, out=beyond, where=gaps > 0))

    def inserted(self, ahead: Floats, gaps: Floats) -> tuple[Floats, Floats]:
        """The same if each point were a reading too, and how much that would widen its gap."""
        least = _CLOSEST * self.unit
        distance = np.copysign(self(np.maximum(np.abs(ahead), least)), ahead)
        rest = self(np.maximum(gaps - ahead, least))
        return distance, np.where(gaps > 0, distance + rest - self(gaps), 0)

    def _stretched(self, gaps: Floats) -> Floats:
        return np.asarray((gaps / self.unit) ** self.power)


def located(series: Series, owner: Ints, at: Floats) -> tuple[Ints, Floats, Floats]:
    """Each time's anchor in packed series `owner`, how far ahead of it it is, and in what gap.

    The anchor is the last reading up to that time, or else the first.
    """
    anchor = _bisect(series.times, series.start[owner], series.stop[owner], at)
    ahead = at - series.times[anchor]
    return anchor, ahead, np.roll(series.gaps, -1)[anchor] * (ahead >= 0)


@compile_function()
def _bisect(times: Floats, start: Ints, stop: Ints, at: Floats) -> Ints:
    found = start.copy()
    for i in range(len(at)):
        high = stop[i]
        while high - found[i] > 1:
            middle = (found[i] + high) // 2
            if times[middle] <= at[i]:
                found[i] = middle
            else:
                high = middle
    return found
