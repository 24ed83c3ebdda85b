"""Time to an event, with censoring: Kaplan-Meier curves and the log-rank test."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import stats

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


class LogRank(NamedTuple):
    statistic: float
    """Chi-square, on one degree of freedom fewer than there are groups."""
    p: float


def kaplan_meier(times: Floats, happened: Flags, at: Floats) -> pl.DataFrame:
    """`time, survival, low, high` at the times `at`, with Greenwood's 95% interval on the log-log
    scale. A patient who is censored at the time of an event was still at risk of it."""
    moments = np.unique(times[happened])
    events, at_risk = _tally(times, happened, moments)
    passed = np.searchsorted(moments, at, side="right")
    with np.errstate(divide="ignore", invalid="ignore"):
        survival = np.append(1, np.cumprod(1 - events / at_risk))[passed]
        variance = np.append(0, np.cumsum(events / at_risk / (at_risk - events)))[passed]
        stretch = np.exp(stats.norm.ppf(0.975) * np.sqrt(variance) / -np.log(survival))
    low, high = survival**stretch, survival ** (1 / stretch)
    return pl.DataFrame({"time": at, "survival": survival, "low": low, "high": high})


def safe_steps(times: Floats, happened: Flags, grid: Floats, min_count: int) -> Floats:
    """The times of `grid` at which a published curve may step, the first among them.

    Each step has `min_count` events and leaves that many at risk, and the events after the last
    step are none or as many. A grid of round times keeps any one patient's time off the curve.
    """
    ordered = np.sort(times[happened])
    steps, counted = [grid[0]], 0
    for time in grid[1:]:
        so_far = int(np.searchsorted(ordered, time, side="right"))
        enough = min(so_far - counted, int(np.sum(times > time))) >= min_count
        if enough and not 0 < len(ordered) - so_far < min_count:
            steps.append(time)
            counted = so_far
    return np.array(steps, dtype=np.float64)


def log_rank(times: Floats, happened: Flags, groups: NDArray[np.integer]) -> LogRank | None:
    """Whether the groups' hazards differ; None if no two can be compared."""
    moments = np.unique(times[happened])
    tallies = [
        _tally(times[groups == g], happened[groups == g], moments) for g in np.unique(groups)
    ]
    if len(tallies) < 2 or not len(moments):
        return None
    events, at_risk = np.array(tallies).swapaxes(0, 1)
    total, everyone = events.sum(axis=0), at_risk.sum(axis=0)
    shares = at_risk / everyone
    excess = (events - total * shares).sum(axis=1)
    weighted = shares * total * (everyone - total) / np.maximum(everyone - 1, 1)
    covariance = (np.diag(weighted.sum(axis=1)) - weighted @ shares.T)[1:, 1:]
    solved, _, freedom, _ = np.linalg.lstsq(covariance, excess[1:], rcond=1e-10)
    statistic = float(excess[1:] @ solved)
    return LogRank(statistic, float(stats.chi2.sf(statistic, freedom))) if freedom else None


def _tally(times: Floats, happened: Flags, moments: Floats) -> tuple[Floats, Floats]:
    """The events at each moment, and the patients at risk just before it."""
    events = np.bincount(np.searchsorted(moments, times[happened]), minlength=len(moments))
    at_risk = len(times) - np.searchsorted(np.sort(times), moments)
    return events.astype(np.float64), at_risk.astype(np.float64)
