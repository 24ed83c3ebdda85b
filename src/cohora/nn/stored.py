"""A sparse matrix whose rows stay on disk until they are needed. Needs no PyTorch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, BinaryIO, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

_ENTRY = np.dtype([("column", "<i4"), ("value", "<f4")])
_ENTRIES_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class StoredRows:
    """Row `i` is `lengths[i]` entries of a file, from entry `starts[i]` on."""

    open: Callable[[], BinaryIO]
    starts: NDArray[np.int64]
    lengths: NDArray[np.int64]
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts), self.width

    def __getitem__(self, rows: NDArray[np.integer] | NDArray[np.bool_] | slice) -> Self:
        """Some of the rows, still on disk."""
        return replace(self, starts=self.starts[rows], lengths=self.lengths[rows])

    def read(self) -> sparse.csr_array:
        # Read, not mapped: mapped pages would count as the process's memory.
        order = np.argsort(self.starts, kind="stable")
        starts, lengths = self.starts[order], self.lengths[order]
        pointers = np.concatenate([[0], np.cumsum(lengths)])
        entries = np.empty(pointers[-1], _ENTRY)
        runs = np.flatnonzero(starts != np.append(-1, (starts + lengths)[:-1]))
        bounds = (np.append(pointers[runs], len(entries)) * _ENTRY.itemsize).tolist()
        target = entries.view(np.uint8).data
        with self.open() as file:
            for start, (low, high) in zip(starts[runs].tolist(), pairwise(bounds), strict=True):
                file.seek(start * _ENTRY.itemsize)
                target[low:high] = file.read(high - low)
        if len(entries) < 2**31:
            pointers = pointers.astype(np.int32)
        parts = entries["value"].copy(), entries["column"].copy(), pointers
        rows = sparse.csr_array(parts, shape=self.shape)
        return rows if np.all(order[:-1] < order[1:]) else rows[np.argsort(order)]


Matrix: TypeAlias = sparse.csr_array | StoredRows


def write_rows(rows: sparse.csr_array, file: BinaryIO) -> NDArray[np.int64]:
    """Add `rows` to the end of `file`, and give their lengths."""
    entries = np.empty(rows.nnz, _ENTRY)
    entries["column"], entries["value"] = rows.indices, rows.data
    file.write(entries.view(np.uint8).data)
    return np.asarray(np.diff(rows.indptr), np.int64)


def held(X: Matrix) -> sparse.csr_array:
    """`X` in memory."""
    return X.read() if isinstance(X, StoredRows) else X


def blocks(X: Matrix) -> Iterator[tuple[NDArray[np.int64], sparse.csr_array]]:
    """Every row once, a block at a time, with the rows' numbers. What is in memory is one block."""
    if not isinstance(X, StoredRows):
        yield np.arange(X.shape[0]), X
        return
    order = np.argsort(X.starts, kind="stable")
    block = np.cumsum(X.lengths[order]) // _ENTRIES_AT_ONCE
    for rows in np.split(order, np.flatnonzero(np.diff(block)) + 1):
        yield rows, X[rows].read()


def by_block(
    function: Callable[[sparse.csr_array], NDArray[np.float64]], X: Matrix
) -> NDArray[np.float64]:
    """What `function` gives for each row."""
    found = np.empty(X.shape[0])
    for rows, block in blocks(X):
        found[rows] = function(block)
    return found


def column_totals(
    X: Matrix,
    amount: Callable[[NDArray[np.float32]], NDArray[np.generic]],
    weights: NDArray[Any],
) -> NDArray[Any]:
    """Each column's sum of the `amount` of its stored values, with `weights` on the rows."""
    parts = (
        weights[rows] @ sparse.csr_array((amount(one.data), one.indices, one.indptr), one.shape)
        for rows, one in blocks(X)
    )
    return np.asarray(sum(parts))
