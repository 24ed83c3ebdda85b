"""Histories of uneven length that share their steps. Needs no PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from cohora.nn.stored import Matrix, blocks


@dataclass(frozen=True)
class Sequences:
    """Histories, each a range of step rows that one more step row may follow.

    Histories with the same `first` and no tail are prefixes of one another, and one pass of a
    network serves them all. A history may be empty. Step rows that no history uses are never read.
    """

    steps: Matrix
    """(step rows, features) float32. An all-zero row is a real step."""
    gaps: NDArray[np.float32]
    """(step rows,) time since the previous step, in days or hours; 0 at a first step."""
    first: NDArray[np.int64]
    """(histories,) history `i` is the step rows ``first[i]`` to ``stop[i] - 1`` ..."""
    stop: NDArray[np.int64]
    tail: NDArray[np.int64]
    """... and then the step row ``tail[i]``, unless that is negative: a visit cut part-way."""

    def __post_init__(self) -> None:
        rows = self.steps.shape[0]
        if self.gaps.shape != (rows,):
            raise ValueError(f"There are {rows} step rows, but gaps has shape {self.gaps.shape}.")
        if self.first.ndim != 1 or not self.first.shape == self.stop.shape == self.tail.shape:
            raise ValueError("first, stop and tail must each hold one number for each history.")
        inside = (self.first >= 0) & (self.first <= self.stop) & (self.stop <= rows)
        if len(outside := np.flatnonzero(~inside | (self.tail >= rows))):
            at = outside[0]
            raise ValueError(
                f"History {at} (first {self.first[at]}, stop {self.stop[at]}, "
                f"tail {self.tail[at]}) is not a range of the {rows} step rows."
            )

    @classmethod
    def from_arrays(
        cls, arrays: Sequence[ArrayLike], gaps: Sequence[ArrayLike] | None = None
    ) -> Self:
        """One history for each (length, features) array; `gaps` holds a (length,) array for each.

        Without `gaps`, every gap is 0.
        """
        blocks = [np.asarray(array, dtype=np.float32) for array in arrays]
        if not blocks:
            raise ValueError("There are no arrays: give one for each history.")
        for at, block in enumerate(blocks):
            if block.ndim != 2 or block.shape[1:] != blocks[0].shape[1:]:
                raise ValueError(
                    f"Array {at} has shape {block.shape}. Each must be (length, features), "
                    "with the same features."
                )
        lengths = np.array([len(block) for block in blocks], dtype=np.int64)
        stop = np.cumsum(lengths)
        return cls(
            steps=sparse.csr_array(np.concatenate(blocks)),
            gaps=_joined_gaps(gaps, lengths),
            first=stop - lengths,
            stop=stop,
            tail=np.full(len(blocks), -1, dtype=np.int64),
        )

    @property
    def shape(self) -> tuple[int, int]:
        """(histories, features)"""
        return len(self), self.steps.shape[1]

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, rows: NDArray[np.integer] | NDArray[np.bool_] | slice) -> Self:
        """Some of the histories, sharing these steps."""
        return replace(self, first=self.first[rows], stop=self.stop[rows], tail=self.tail[rows])

    def recent(self, steps: int) -> Self:
        """Each history cut to its last `steps` steps, a tail among them."""
        return replace(self, first=np.maximum(self.first, self.stop - steps + (self.tail >= 0)))

    def check_values(self) -> None:
        """Raise ValueError if a history has a value that is not finite, or a gap below 0."""
        for rows, steps in blocks(self.steps):
            values = np.flatnonzero(~np.isfinite(steps.data))
            self._refuse(
                np.sort(rows[np.searchsorted(steps.indptr, values, side="right") - 1]),
                "a missing or infinite value. Fill it in; 0 stands for absent",
            )
        self._refuse(
            np.flatnonzero(~np.isfinite(self.gaps) | (self.gaps < 0)),
            "a missing, infinite or negative gap. Order steps by time, with a first gap of 0",
        )

    def _refuse(self, rows: NDArray[np.intp], fault: str) -> None:
        if not len(rows):
            return
        in_range = np.searchsorted(rows, self.first) < np.searchsorted(rows, self.stop)
        if len(histories := np.flatnonzero(in_range | np.isin(self.tail, rows))):
            raise ValueError(f"History {histories[0]} has {fault}.")


def _joined_gaps(
    gaps: Sequence[ArrayLike] | None, lengths: NDArray[np.int64]
) -> NDArray[np.float32]:
    if gaps is None:
        return np.zeros(lengths.sum(), dtype=np.float32)
    if len(gaps) != len(lengths):
        raise ValueError(f"There are {len(lengths)} arrays, but gaps for {len(gaps)}.")
    parts = [np.asarray(part, dtype=np.float32) for part in gaps]
    for at, (part, length) in enumerate(zip(parts, lengths, strict=True)):
        if part.shape != (length,):
            raise ValueError(f"Array {at} has {length} steps, but its gaps are {part.shape}.")
    return np.concatenate(parts)
