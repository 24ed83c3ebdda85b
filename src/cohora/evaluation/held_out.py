"""How well curves foresee readings that were hidden from them."""

from typing import NamedTuple

import numpy as np

from cohora.models.gaussian_process import PopulationGP
from cohora.numerics.series import Series

_MOST_SERIES = 20_000


class HeldOut(NamedTuple):
    coverage: float
    """The share of hidden readings inside their 95% band."""
    curve: float
    """This and the next two are root mean squared errors, in the readings' unit."""
    straight_line: float
    last_value: float


def held_out_readings(gp: PopulationGP, series: Series, seed: int) -> HeldOut:
    """Hide one reading of each series, any but its first. Slips are not among them."""
    rng = np.random.default_rng(seed)
    series = series.take(rng.permutation(len(series))[:_MOST_SERIES]).latest(gp.window)
    series = gp.standardised(series)
    series = series.take(series.lengths > 1).packed()
    hidden = rng.integers(series.start + 1, series.stop)
    kept = np.ones(len(series.times), dtype=bool)
    kept[hidden] = False
    times, values = series.times, gp.scale_.original(series.values)
    band = gp.band(series.keeping(kept), np.arange(len(series)), times[hidden], noise=True)
    truth, last = values[hidden], values[hidden - 1]
    after = np.where(hidden + 1 < series.stop, hidden + 1, hidden - 1)
    span = times[after] - times[hidden - 1]
    slope = np.divide(values[after] - last, span, out=np.zeros(len(span)), where=span > 0)
    guesses = band.estimate, last + slope * series.gaps[hidden], last
    return HeldOut(
        float(np.mean((band.low <= truth) & (truth <= band.high))),
        *(float(np.sqrt(np.mean((guess - truth) ** 2))) for guess in guesses),
    )
