"""How often a sparse component keeps each of its columns when the rows are resampled."""

import numpy as np
from numpy.typing import NDArray

from cohora.jit import compile_function
from cohora.numerics.sparse_pca import Floats, Places, Problem, leading_pair
from cohora.numerics.sparse_pca_homotopy import follow_path

_BUNDLES = 48
_RIVALS = 70


def recurrence(
    problem: Problem, chosen: Places, wanted: int, resamples: int, rng: np.random.Generator
) -> Floats:
    """For each `chosen` column of 0-or-1 sparse rows, the share of bootstrap fits that use it.

    The rows are dealt at random into bundles, and the bundles are resampled, so that all the fits
    together cost one pass over the rows. They choose among `chosen` and its likeliest rivals.
    """
    mean = problem.covariance.mean
    # A rival has a great loading, or the variance to gain one if the component turns.
    ranks = [np.argsort(np.argsort(-key, kind="stable")) for key in (problem.target**2, mean)]
    rank = np.minimum(*ranks)
    rank[chosen] = -1
    columns = np.sort(np.argsort(rank, kind="stable")[: len(chosen) + _RIVALS])
    rows = problem.covariance.rows[:, columns]
    bundles = min(_BUNDLES, rows.shape[0])
    bundle = rng.permutation(rows.shape[0]) % bundles
    together = np.zeros((bundles, len(columns), len(columns)))
    _count_pairs(rows.indices.astype(np.int64), rows.indptr.astype(np.int64), bundle, together)
    draws = rng.multinomial(bundles, np.full(bundles, 1 / bundles), resamples)
    weights = draws / (draws @ np.bincount(bundle))[:, None]
    used = np.zeros(len(mean))
    for moments in np.tensordot(weights, together, 1):
        covariance = moments - np.outer(moments.diagonal(), moments.diagonal())
        variance, target = leading_pair(covariance)
        if variance > 1e-12:
            shift = variance * problem.shift / problem.variance
            _, z = follow_path(shift * np.eye(len(columns)) - covariance, target.copy(), wanted)
            used[columns] += z != 0
    return used[chosen] / resamples


@compile_function()
def _count_pairs(
    columns: NDArray[np.int64], starts: NDArray[np.int64], bundle: Places, together: Floats
) -> None:
    for row in range(len(bundle)):
        own = together[bundle[row]]
        for first in range(starts[row], starts[row + 1]):
            for second in range(starts[row], starts[row + 1]):
                own[columns[first], columns[second]] += 1
