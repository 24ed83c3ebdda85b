"""The one set of cut points that all of a model's published curves and cut-offs share.

Two curves with cut points of their own could be subtracted, which would reveal the outcomes of the
few patients between a point of one and a point of the other.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from cohora.disclosure.cut_points import select_cut_points
from cohora.errors import CohoraError
from cohora.evaluation.predictions import Floats, Indices, Scored

# In the order in which they are kept, where two flag so nearly the same patients that one must go.
CAPACITIES = (0.1, 0.2, 0.05, 0.3, 0.5, 0.02, 0.01)
THRESHOLDS = (0.2, 0.1, 0.3, 0.5, 0.05, 0.4, 0.15, 0.02, 0.01, 0.75)

_DECILES = (0.8, 0.4, 0.6, 0.7, 0.9)
_PERCENTILES = np.arange(1, 100) / 100
_SAME_RANKING = 0.01
"""The mean difference in rank, as a fraction of the rows, below which two models are alike."""


def rank_rows(scored: Scored) -> Scored:
    """Sort the rows from the highest risk down."""
    return scored.take(np.lexsort((scored.patient, -scored.risk)))


def count_within_capacity(ranked: Scored, capacities: ArrayLike) -> Indices:
    """Count the rows that each fraction in `capacities` flags: fewer where risks tie."""
    row_count = len(ranked.risk)
    first_unflagged = np.round(np.asarray(capacities) * row_count).astype(np.int64)
    risks = ranked.risk[np.minimum(first_unflagged, row_count - 1)]
    return np.asarray(np.searchsorted(-ranked.risk, -risks, "left"))


def count_above_threshold(ranked: Scored, thresholds: ArrayLike) -> Indices:
    """Count the rows whose risk is at least each of `thresholds`."""
    return np.asarray(np.searchsorted(-ranked.risk, -np.asarray(thresholds), "right"))


def make_threshold_grid(models: Iterable[Scored]) -> Floats:
    """Return fifty round thresholds or fewer, up to where hardly anyone is flagged."""
    top = min(max(float(np.quantile(scored.risk, 0.99)) for scored in models), 0.9)
    step = next(step for step in (0.0002, 0.001, 0.002, 0.005, 0.01, 0.02) if top <= 50 * step)
    return np.round(np.arange(0, top + step, step), 4)


def find_cut_points(ranked: Scored, min_count: int, preferred: Sequence[int] = ()) -> list[int]:
    """Return the numbers of top rows at which statistics may be published, from 0 to all rows.

    The `preferred` cut points are tried first, then the default cut-offs, the deciles, the
    decision curve's thresholds and the percentiles.
    """
    if min_count < 1:
        raise CohoraError(f"min_count must be 1 or more; got {min_count}.")
    candidates = [
        *preferred,
        *count_within_capacity(ranked, CAPACITIES),
        *count_above_threshold(ranked, THRESHOLDS),
        *count_within_capacity(ranked, _DECILES),
        *count_above_threshold(ranked, make_threshold_grid([ranked])[::-1]),
        *count_within_capacity(ranked, _PERCENTILES),
    ]
    return select_cut_points(ranked.patient, ranked.label, candidates, min_count)


def find_shared_cut_points(models: dict[str, Scored], min_count: int) -> dict[str, list[int]]:
    """Return each model's cut points. Nearly equal rankings share those of the last such model.

    A recalibrated model, for one, flags the same patients as its original at other thresholds.
    """
    cut_points: dict[str, list[int]] = {}
    references: dict[str, Floats] = {}
    for name, scored in reversed(models.items()):
        ranked = rank_rows(scored)
        ranks = np.searchsorted(-ranked.risk, -scored.risk) / len(scored.risk)
        similar = (
            other
            for other, other_ranks in references.items()
            if len(ranks) == len(other_ranks) and np.abs(ranks - other_ranks).mean() < _SAME_RANKING
        )
        if (reference := next(similar, None)) is None:
            cut_points[name], references[name] = find_cut_points(ranked, min_count), ranks
        else:
            fractions = np.array(cut_points[reference]) / len(ranks)
            candidates = count_within_capacity(ranked, fractions[1:-1])
            cut_points[name] = select_cut_points(
                ranked.patient, ranked.label, candidates, min_count
            )
    return cut_points
