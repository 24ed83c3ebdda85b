"""Simulated time: whole minutes since the extract opens."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

OPENS = datetime(2012, 1, 1)
HOUR = 60
DAY = 24 * HOUR
YEAR = 365 * DAY + 6 * HOUR
END = (datetime(2019, 12, 31, 23, 59) - OPENS) // timedelta(minutes=1)
ICD10_BEGINS = (datetime(2015, 10, 1) - OPENS) // timedelta(minutes=1)
NEVER = 1000 * YEAR


def midnight(time: Ints, days_later: Ints | int = 0) -> Ints:
    """The start of the day that is `days_later` than that of `time`."""
    return (time // DAY + days_later) * DAY


def wait(rng: np.random.Generator, yearly_rate: Floats) -> Ints:
    """Minutes until an event that happens at `yearly_rate`."""
    return np.minimum(rng.exponential(YEAR / yearly_rate), NEVER).astype(np.int64)


def calendar(column: str) -> pl.Expr:
    """A column of minutes as dates and times."""
    return pl.lit(OPENS) + pl.duration(minutes=column)
