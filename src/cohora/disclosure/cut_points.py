"""Where a ranking by risk may be cut, so that no two published points differ by a small count."""

from bisect import bisect_left
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray


def select_cut_points(
    patient: NDArray[np.int64],
    label: NDArray[np.float64],
    candidates: Iterable[int],
    min_count: int,
) -> list[int]:
    """Return the accepted `candidates`, sorted, with 0 and the number of rows.

    `patient` and `label` are in rank order, and a cut point is a number of top rows. Candidates are
    tried in order. One is accepted if, in the band on each side of it, each label has either no
    patient or at least `min_count`.
    """

    def is_safe(start: int, stop: int) -> bool:
        groups = (patient[start:stop][label[start:stop] == value] for value in (1, 0))
        return not any(_is_small(group, min_count) for group in groups)

    cut_points = [0, len(label)]
    for candidate in map(int, candidates):
        index = bisect_left(cut_points, candidate)
        if (
            cut_points[index] != candidate
            and is_safe(cut_points[index - 1], candidate)
            and is_safe(candidate, cut_points[index])
        ):
            cut_points.insert(index, candidate)
    return cut_points


def _is_small(patient: NDArray[np.int64], min_count: int) -> bool:
    # A short prefix nearly always has enough distinct patients, which saves sorting the band.
    prefix_is_small = 0 < len(np.unique(patient[: 20 * min_count])) < min_count
    return prefix_is_small and len(np.unique(patient)) < min_count
