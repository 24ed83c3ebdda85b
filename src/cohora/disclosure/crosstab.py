"""Hiding in a two-way table with margins.

The hidden cells form a block of whole rows by whole columns. A reader can work out the block's own
margins and nothing more, and when each of those is at least ``min_count``, every cell in the block
is free to take more than ``min_count`` values. Hiding cell by cell gives no such guarantee.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from cohora.disclosure.counts import Counts, Mask, cover, hidden_parts, masked, sizes, small


def hide_crosstab(
    counts: ArrayLike,
    min_count: int,
    patients: ArrayLike | None = None,
    *,
    row_patients: Sequence[int] | None = None,
    column_patients: Sequence[int] | None = None,
) -> tuple[list[list[int | None]], list[int | None], list[int | None]]:
    """The cells (a list of rows), row totals and column totals, with None for those hidden.

    ``patients`` are the distinct patients behind each cell. Where one patient can be in several
    cells, give those behind each total too; otherwise they are taken to add up.
    """
    cells, people = sizes(counts, patients, min_count, dimensions=2)
    totals, closed, merges = [], [], []
    for axis, given in ((1, row_patients), (0, column_patients)):
        behind = people.sum(axis) if given is None else given
        total, behind = sizes(cells.sum(axis), behind, min_count, dimensions=1)
        hidden = hidden_parts(total, behind, min_count)
        totals.append(masked(total, hidden))
        closed.append(hidden)
        merges.append(_merge(total, hidden))

    # Lines with hidden totals are hidden whole, and the reader knows them as one merged line.
    rows, columns = merges
    in_rows, in_columns = _block(rows @ cells @ columns.T, rows @ people @ columns.T, min_count)
    hidden = np.outer(in_rows @ rows, in_columns @ columns) > 0
    hidden |= closed[0][:, None] | closed[1]
    return [masked(*row) for row in zip(cells, hidden, strict=True)], totals[0], totals[1]


def _merge(totals: Counts, hidden: Mask) -> Counts:
    """Sums lines into those that a reader knows the total of. Empty ones can cover for nothing."""
    lines = np.vstack([np.eye(len(totals), dtype=np.int64)[~hidden], hidden])
    known: Counts = lines[lines @ totals > 0]
    return known


def _block(cells: Counts, people: Counts, min_count: int) -> tuple[Mask, Mask]:
    """Rows and columns that span the small cells, grown until each is covered within the block."""
    exposed = small(people, min_count)
    chosen = [exposed.sum(axis=1) > 0, exposed.sum(axis=0) > 0]
    size = 0
    while size < (size := sum(lines.sum() for lines in chosen)):
        for axis, (counts, behind) in enumerate(((cells, people), (cells.T, people.T))):
            for line in np.flatnonzero(chosen[axis]):
                across, covered = cover(counts[line], behind[line], chosen[1 - axis], min_count)
                chosen[1 - axis] = across if covered else np.ones_like(across)
    return chosen[0], chosen[1]
