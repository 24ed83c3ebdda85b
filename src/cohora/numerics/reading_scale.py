"""A test's readings on a standard scale, without those that are plainly slips of the pen."""

from typing import NamedTuple, Self

import numpy as np

from cohora.numerics.series import Floats, Mask, Series

# The usual range leaves out this share of readings at each end, and never fewer than so many.
_TAIL, _LEAST_IN_TAIL = 0.01, 2
# One half of the usual range is this many times the other in a test that is taken as skewed.
_SKEWED = 3
# A flag or a short score has no use for a logarithm, however lopsided it is.
_FEW_GRADES = 10
# Both are in widths of the usual range, beyond its ends.
_SUSPECT, _FARTHEST = 0.5, 2
# A slipped decimal point is a factor of 10, less whatever the true value moved.
_SLIP = 5


class Scale(NamedTuple):
    knee: float
    """Above 0, the scale is logarithmic for readings well above it: ``asinh(reading / knee)``."""
    centre: float
    spread: float
    low: float
    """With `high`, the usual range, on the standard scale."""
    high: float

    @classmethod
    def of(cls, series: Series, logarithmic: bool | None) -> Self:
        """Fitted to packed series whose readings vary. None leaves the choice to their skew."""
        low, middle, high = _usual(series.values)
        knee = float(np.median(np.abs(series.values[series.values != 0]))) / 10
        if logarithmic is None:
            bent = np.diff(np.arcsinh(np.array([low, middle, high]) / knee))
            skewed = low >= 0 and high - middle > _SKEWED * (middle - low)
            graded = len(np.unique(series.values)) > _FEW_GRADES
            logarithmic = bool(graded and skewed and bent[0] < _SKEWED * bent[1])
        raw = cls(knee if logarithmic else 0.0, 0.0, 1.0, 0.0, 0.0)
        low, high = raw.standard(np.array([low, high])).tolist()
        values = raw._replace(low=low, high=high).cleaned(series).values
        centre, spread = float(values.mean()), float(values.std()) or high - low
        return cls(raw.knee, centre, spread, (low - centre) / spread, (high - centre) / spread)

    def standard(self, readings: Floats) -> Floats:
        bent = np.arcsinh(readings / self.knee) if self.knee else readings
        return (bent - self.centre) / self.spread

    def original(self, standard: Floats) -> Floats:
        bent = standard * self.spread + self.centre
        return np.sinh(bent) * self.knee if self.knee else bent

    def beyond(self, readings: Floats, widths: float = _FARTHEST) -> Mask:
        """Which lie so many widths of the usual range outside it; by default, those drawn in."""
        standard = self.standard(readings)
        return np.not_equal(standard, self._within(standard, widths))

    def slips(self, series: Series) -> Mask:
        """Readings far outside the usual range, and a multiple of each neighbour that is in it."""
        suspect = self.beyond(series.values, _SUSPECT)
        # Where ordinary readings come near zero, a ratio between two of them means nothing.
        if self.original(np.array([self.low]))[0] <= 0:
            return np.zeros_like(suspect)
        size = np.abs(series.values)
        slip = suspect & (series.lengths[series.owner] > 1)
        for side in (1, -1):
            other, there = np.roll(size, side), np.roll(series.gaps > 0, min(side, 0))
            unlike = (size >= _SLIP * other) | (other >= _SLIP * size)
            slip &= ~there | (unlike & ~np.roll(suspect, side))
        return slip

    def cleaned(self, series: Series) -> Series:
        """Packed series without their slips, standardised, and with the wildest values drawn in."""
        kept = series.keeping(~self.slips(series))
        values = self._within(self.standard(kept.values), _FARTHEST)
        return Series(kept.times, values, kept.start, kept.stop)

    def _within(self, standard: Floats, widths: float) -> Floats:
        margin = widths * (self.high - self.low)
        return np.clip(standard, self.low - margin, self.high + margin)


def _usual(values: Floats) -> tuple[float, float, float]:
    """The usual range's low end, the median and its high end."""
    ordered = np.sort(values)
    tail = min(max(int(_TAIL * len(values)), _LEAST_IN_TAIL), len(values) // 10)
    if ordered[tail] == ordered[-1 - tail]:
        tail = 0
    return float(ordered[tail]), float(np.median(ordered)), float(ordered[-1 - tail])
