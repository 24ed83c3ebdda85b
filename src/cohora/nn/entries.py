"""Sparse steps as tensors, and a whole matrix of them that stays on a device."""

from typing import NamedTuple, Self, TypeAlias

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from cohora.nn.sequences import Sequences
from cohora.nn.stored import StoredRows, blocks


class Entries(NamedTuple):
    """The values that `rows` steps store. One that is not `stored` is 0, and only fills a place."""

    rows: int
    row: Tensor
    column: Tensor
    value: Tensor
    stored: Tensor

    @classmethod
    def of(cls, steps: "Steps", device: torch.device) -> "Self | Entries":
        if isinstance(steps, Entries):
            return steps
        row = np.repeat(np.arange(steps.shape[0]), np.diff(steps.indptr))
        parts = row, steps.indices, steps.data, np.ones(len(row), dtype=bool)
        return cls(steps.shape[0], *(torch.as_tensor(part, device=device) for part in parts))

    def dense(self, width: int, like: Tensor) -> tuple[Tensor, Tensor]:
        """The values, and which are stored: (rows, width) each. A stored zero is an observation."""
        cells = self.row * width + self.column
        values, seen = (
            like.new_zeros(self.rows * width).index_add_(0, cells, each.to(like))
            for each in (self.value, self.stored)
        )
        return values.view(self.rows, width), seen.view(self.rows, width)


Steps: TypeAlias = sparse.csr_array | Entries


class Resident:
    """All the steps and gaps of some sequences, on a device. An empty row follows the last."""

    def __init__(self, sequences: Sequences, device: torch.device) -> None:
        self.width = sequences.shape[1]
        self.counts = np.append(_counts(sequences), 0)
        """How many entries each row has."""
        self._columns = torch.zeros(self.counts.sum() + 1, dtype=torch.int32, device=device)
        self._values = torch.zeros_like(self._columns, dtype=torch.float32)
        starts, done = np.zeros_like(self.counts), 0
        for rows, block in blocks(sequences.steps):
            starts[rows], own = block.indptr[:-1] + np.int64(done), slice(done, done + block.nnz)
            self._columns[own] = torch.as_tensor(block.indices[: block.nnz])
            self._values[own] = torch.as_tensor(block.data[: block.nnz])
            done += block.nnz
        self._starts, self._counts, self.gaps = (
            torch.as_tensor(each, device=device)
            for each in (starts, self.counts, np.pad(sequences.gaps, (0, 1)))
        )

    @staticmethod
    def size(sequences: Sequences) -> int:
        """The bytes that they would take."""
        return int(8 * _counts(sequences).sum() + 20 * len(sequences.gaps))

    def take(self, rows: Tensor, places: int) -> Entries:
        """The entries of `rows`, in so many `places`. No shape depends on which rows they are."""
        counts, at = self._counts[rows], torch.arange(places, device=rows.device)
        stops = counts.cumsum(0)
        stored = at < stops[-1]
        # Spare places are spread about, since additions to one cell would wait for each other.
        row = torch.where(stored, torch.searchsorted(stops, at, right=True), at % len(rows))
        source = ((self._starts[rows] + counts - stops)[row] + at).masked_fill_(~stored, -1)
        column = torch.where(stored, self._columns[source], at % self.width)
        return Entries(len(rows), row, column, self._values[source], stored)


def _counts(sequences: Sequences) -> np.ndarray:
    steps = sequences.steps
    return steps.lengths if isinstance(steps, StoredRows) else np.diff(steps.indptr).astype(int)
