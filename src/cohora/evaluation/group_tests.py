"""Whether a feature differs between groups: the fitting test, and how large the difference is."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats
from scipy.special import gammaln

Floats = NDArray[np.float64]

_LEAST_EXPECTED = 5
_NORMAL = 0.01
_MOST_TABLES = 200_000
_DRAWS = 20_000


class Difference(NamedTuple):
    test: str
    effect: float
    """From 0 to 1: Cramér's V for categories; for numbers the correlation ratio, of the values or
    of their ranks. For a yes-or-no feature the two are the same, so effects can be compared."""
    p: float


def compare_categories(table: ArrayLike) -> Difference | None:
    """Chi-square on counts of categories by groups, or Fisher's exact test if an expected count is
    under 5. None if there are not two of each."""
    counts = np.asarray(table, dtype=np.int64)
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    if min(counts.shape) < 2:
        return None
    statistic, p, _, expected = stats.chi2_contingency(counts, correction=False)
    effect = math.sqrt(statistic / counts.sum() / (min(counts.shape) - 1))
    if expected.min() >= _LEAST_EXPECTED:
        return Difference("chi-square", effect, float(p))
    return Difference("Fisher's exact", effect, _fisher(counts))


def compare_numbers(values: Floats, groups: NDArray[np.integer]) -> Difference | None:
    """The F-test if the groups look normal and equally spread, and else Kruskal-Wallis.

    NaN is missing. None if the values do not vary, or fewer than two groups have two of them.
    """
    known = ~np.isnan(values)
    samples = [values[known & (groups == group)] for group in np.unique(groups)]
    samples = [sample for sample in samples if len(sample) > 1]
    if len(samples) < 2 or not np.ptp(np.concatenate(samples)):
        return None
    count, between = sum(map(len, samples)), len(samples) - 1
    if _suits_f(samples):
        f, p = stats.f_oneway(*samples)
        return Difference(
            "F", math.sqrt(f * between / (f * between + count - between - 1)), float(p)
        )
    h, p = stats.kruskal(*samples)
    return Difference("Kruskal-Wallis", math.sqrt(max(h, 0) / (count - 1)), float(p))


def benjamini_hochberg(p: ArrayLike) -> Floats:
    """For each p-value, the least false-discovery rate at which it is a discovery."""
    return np.asarray(stats.false_discovery_control(p, method="bh"))


def _suits_f(samples: list[Floats]) -> bool:
    if any(len(sample) < 20 or len(np.unique(sample)) < 10 for sample in samples):
        return False
    residuals = np.concatenate([sample - sample.mean() for sample in samples])
    return bool(
        stats.normaltest(residuals).pvalue > _NORMAL and stats.levene(*samples).pvalue > _NORMAL
    )


def _fisher(counts: NDArray[np.int64]) -> float:
    """The chance, given the margins, of a table no likelier than this one.

    SciPy is exact for two by two only. Two rows are summed here in full where that is quick, and
    anything else is estimated from seeded random tables.
    """
    if counts.shape == (2, 2):
        return float(stats.fisher_exact(counts).pvalue)
    rows, sizes = counts.sum(axis=1), counts.sum(axis=0)
    rarer = int(rows.min())
    if len(rows) == 2 and math.comb(rarer + len(sizes) - 1, rarer) <= _MOST_TABLES:
        logs, used = np.zeros(1), np.zeros(1, dtype=np.int64)
        for size in sizes[:-1]:
            earlier, taken = np.nonzero(used[:, None] + np.arange(min(size, rarer) + 1) <= rarer)
            logs, used = logs[earlier] + _log_choose(size, taken), used[earlier] + taken
        logs += _log_choose(sizes[-1], rarer - used)
        own = _log_choose(sizes, counts[rows.argmin()]).sum()
        return min(
            float(np.exp(logs[logs <= own + 1e-7] - _log_choose(rows.sum(), rarer)).sum()), 1
        )
    tables = stats.random_table(rows, sizes).rvs(_DRAWS, random_state=np.random.default_rng(0))
    as_rare = gammaln(tables + 1).sum(axis=(1, 2)) >= gammaln(counts + 1).sum() - 1e-7
    return float((as_rare.sum() + 1) / (_DRAWS + 1))


def _log_choose(n: ArrayLike, k: ArrayLike) -> Floats:
    """Minus infinity where `k` is above `n`."""
    return np.asarray(
        gammaln(np.add(n, 1)) - gammaln(np.add(k, 1)) - gammaln(np.subtract(n, k) + 1)
    )
