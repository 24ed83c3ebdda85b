"""Stratified permutations, for negative controls."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cohora.jit import compile_function

Indices = NDArray[np.int64]

_BURN_IN_SWEEPS = 12
_SWEEPS_PER_SAMPLE = 4


def assign_strata(groups: Indices, values: Indices, min_size: int) -> Indices:
    """Return each row's stratum, which never spans two `groups`.

    Within a group, consecutive `values` are merged until `min_size` rows share a stratum.
    """
    strata = np.empty(len(values), dtype=np.int64)
    for group in np.unique(groups):
        rows = groups == group
        strata[rows] = group * len(values) + _merge_values(values[rows], min_size)
    return strata


def _merge_values(values: Indices, min_size: int) -> Indices:
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    strata, stratum, size = np.empty(len(counts), dtype=np.int64), 0, 0
    for index, count in enumerate(counts):
        strata[index], size = stratum, size + count
        if size >= min_size:
            stratum, size = stratum + 1, 0
    return np.minimum(strata, max(stratum - 1, 0))[inverse]


def permute_within_strata(strata: Indices, rng: np.random.Generator) -> Indices:
    """Return a random permutation that maps every row to a row of the same stratum."""
    permutation = np.empty(len(strata), dtype=np.int64)
    permutation[np.argsort(strata, kind="stable")] = np.lexsort((rng.random(len(strata)), strata))
    return permutation


def sample_fixed_margins(
    matrix: sparse.csr_array, strata: Indices, count: int, rng: np.random.Generator
) -> Iterator[sparse.csr_array]:
    """Yield `count` random binary matrices with the margins of `matrix`.

    Every row sum is kept, and so is every column sum within each stratum of rows. This is the
    curveball algorithm (Strona et al. 2014), in which each sweep pairs off all rows of a stratum.
    """
    columns, offsets = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    for sample_index in range(count):
        for _ in range(_SWEEPS_PER_SAMPLE if sample_index else _BURN_IN_SWEEPS):
            order = np.lexsort((rng.random(len(strata)), strata))
            uniforms = rng.random(len(columns))
            _trade_columns(columns, offsets, strata, order, uniforms, matrix.shape[1])
        values = np.ones(len(columns))
        yield sparse.csr_array((values, columns.copy(), offsets), shape=matrix.shape)


@compile_function()
def _trade_columns(
    columns: Indices,
    offsets: Indices,
    strata: Indices,
    order: Indices,
    uniforms: NDArray[np.float64],
    column_count: int,
) -> None:
    """In each consecutive pair of rows in `order`, shuffle the columns that only one row has."""
    occurrences = np.zeros(column_count, dtype=np.int64)
    unshared = np.empty(column_count, dtype=np.int64)
    for index in range(0, len(order) - 1, 2):
        rows = order[index], order[index + 1]
        if strata[rows[0]] != strata[rows[1]]:
            continue
        for row in rows:
            for entry in range(offsets[row], offsets[row + 1]):
                occurrences[columns[entry]] += 1
        unshared_count = 0
        for row in rows:
            for entry in range(offsets[row], offsets[row + 1]):
                if occurrences[columns[entry]] == 1:
                    # One step of an inside-out Fisher-Yates shuffle.
                    unshared[unshared_count] = entry
                    unshared_count += 1
                    occurrences[columns[entry]] = 0
                    other = unshared[int(uniforms[entry] * unshared_count)]
                    columns[entry], columns[other] = columns[other], columns[entry]
                else:
                    occurrences[columns[entry]] = 0
