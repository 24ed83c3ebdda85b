"""Which counts are small, and which others must be hidden to cover for them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cohora.errors import CohoraError

Counts = NDArray[np.int64]
Mask = NDArray[np.bool_]


def hide_counts(
    counts: Sequence[int], min_count: int, patients: Sequence[int] | None = None
) -> list[int | None]:
    """The parts of a published total, with None for those hidden.

    ``patients`` says how many distinct patients are behind each count. If the total is itself
    small, every part is hidden, and the total must be too: ``hide_counts([total], min_count)``.
    """
    parts, people = sizes(counts, patients, min_count, dimensions=1)
    return masked(parts, hidden_parts(parts, people, min_count))


def sizes(
    counts: ArrayLike, patients: ArrayLike | None, min_count: int, dimensions: int
) -> tuple[Counts, Counts]:
    """The counts, checked, and the size that each is judged by: the patients behind it."""
    if min_count < 1:
        raise CohoraError(f"min_count must be 1 or more; got {min_count}.")
    parts = np.asarray(counts)
    people = parts if patients is None else np.asarray(patients)
    if parts.ndim != dimensions or people.shape != parts.shape:
        raise CohoraError(
            f"Counts and their patients must be {dimensions}-dimensional and alike in shape; "
            f"got {parts.shape} and {people.shape}."
        )
    for values in (parts, people):
        if values.size and (values.dtype.kind not in "iu" or values.min() < 0):
            raise CohoraError(f"Counts must be whole numbers, 0 or more; got {values.tolist()}.")
    parts = parts.astype(np.int64)
    return parts, np.minimum(parts, np.maximum(people.astype(np.int64), 1))


def small(people: Counts, min_count: int) -> Mask:
    return (people > 0) & (people < min_count)


def cover(counts: Counts, people: Counts, hidden: Mask, min_count: int) -> tuple[Mask, bool]:
    """Hide further parts, the smallest first, until the hidden ones' sum gives nothing away.

    Also says whether that succeeded. If not, every part but the zeros is hidden.
    """
    hidden = hidden.copy()
    spare = [
        part for part in np.argsort(counts, kind="stable") if counts[part] and not hidden[part]
    ]
    # Since zeros are shown, n hidden parts that sum to n would each be known to be 1.
    while hidden.any() and not (
        2 <= hidden.sum() < counts[hidden].sum() and people[hidden].sum() >= min_count
    ):
        if not spare:
            return hidden, False
        hidden[spare.pop(0)] = True
    return hidden, True


def hidden_parts(counts: Counts, people: Counts, min_count: int) -> Mask:
    hidden, covered = cover(counts, people, small(people, min_count), min_count)
    return hidden if covered else np.ones_like(hidden)


def masked(counts: Counts, hidden: Mask) -> list[int | None]:
    return [None if hide else int(count) for count, hide in zip(counts, hidden, strict=True)]
