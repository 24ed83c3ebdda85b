"""Long histories made short by averaging neighbouring steps. Needs no PyTorch."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cohora.nn.batches import ragged
from cohora.nn.sequences import Sequences


def averaged(
    steps: sparse.csr_array,
    coded: NDArray[np.bool_],
    rows: NDArray[np.int64],
    into: NDArray[np.int64],
    count: int,
) -> sparse.csr_array:
    """`count` rows, each the mean of the `rows` of `steps` that go `into` it.

    A `coded` column is averaged over all those rows, and any other over those that store it.
    """
    gather = sparse.csr_array((np.ones(len(rows)), (into, rows)), shape=(count, steps.shape[0]))
    # The imaginary part counts the stored values, and keeps a sum of zero from being dropped.
    sums = gather @ sparse.csr_array((steps.data + 1j, steps.indices, steps.indptr), steps.shape)
    sums.sort_indices()
    sizes = np.repeat(np.bincount(into, minlength=count), np.diff(sums.indptr))
    means = sums.data.real / np.where(coded[sums.indices], sizes, sums.data.imag)
    return sparse.csr_array((means.astype(np.float32), sums.indices, sums.indptr), sums.shape)


def dense_means(
    steps: sparse.csr_array,
    coded: NDArray[np.bool_],
    rows: NDArray[np.int64],
    into: NDArray[np.int64],
    count: int,
) -> NDArray[np.float32]:
    """`averaged` as an array, with NaN where there was nothing to average."""
    means = averaged(steps, coded, rows, into, count).tocoo()
    dense = np.full(means.shape, np.nan, dtype=np.float32)
    dense[np.ix_(np.unique(into), coded)] = 0
    dense[means.row, means.col] = means.data
    return dense


def shortened(sequences: Sequences, coded: NDArray[np.bool_], most: int) -> Sequences:
    """Histories without tails, in at most `most` steps each. Gaps are averaged as logs."""
    lengths = sequences.stop - sequences.first
    if lengths.max() <= most:
        return sequences
    kept = np.minimum(lengths, most)
    stop = np.cumsum(kept)
    history, time = ragged(lengths)
    rows = sequences.first[history] + time
    into = (stop - kept)[history] + time * kept[history] // lengths[history]
    logs = np.bincount(into, np.log1p(sequences.gaps[rows])) / np.maximum(
        np.bincount(into, time > 0), 1
    )
    steps = averaged(sequences.steps, coded, rows, into, stop[-1])
    return Sequences(steps, np.expm1(logs).astype(np.float32), stop - kept, stop, sequences.tail)
