"""Whether groups only reflect how long the records are."""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cohora.models.clustering import StableClusters
from cohora.models.partitions import Labels, Points
from cohora.nn.batches import ragged
from cohora.nn.pooling import dense_means
from cohora.nn.sequences import Sequences

Flags = NDArray[np.bool_]

# The total variation between two groups' lengths, from which length tells them apart.
_APART = 0.7
# A difference in content counts if it is this many standard errors, ...
_SURE = 4
# ... and this share of the spread between single steps.
_MATERIAL = 0.3
_PARTS = 3
# A step of a short record spans several parts, and may show the middle, start or end of its span.
_PLACES = (0.5, 1e-3, 1 - 1e-3)


class Lengths:
    """Two groups differ only in length if their numbers of steps tell them apart, and their steps
    are alike: either step for step from the start, or third for third of the record."""

    def __init__(self, sequences: Sequences, coded: Flags) -> None:
        self.lengths = sequences.stop - sequences.first
        self.who, self.time = ragged(self.lengths)
        rows = sequences.first[self.who] + self.time
        later = np.flatnonzero(self.time)
        logs = (np.log1p(sequences.gaps[rows][later]), (later, np.zeros_like(later)))
        self.steps = sparse.hstack(
            [sequences.steps[rows], sparse.csr_array(logs, (len(rows), 1))], format="csr"
        )
        self.coded = np.append(coded, False)
        everything = np.arange(len(rows)), np.zeros_like(rows), 1
        squares = sparse.csr_array(
            (self.steps.data**2, self.steps.indices, self.steps.indptr), self.steps.shape
        )
        mean, square = (
            dense_means(each, self.coded, *everything)[0] for each in (self.steps, squares)
        )
        self.spread = np.sqrt(np.maximum(square - mean**2, 1e-4))
        self.met = False
        """Whether `explain` has ever said yes."""

    def explain(self, labels: Labels) -> bool:
        """Whether any two of the groups differ only in length."""
        groups = [labels == label for label in np.unique(labels)]
        pairs = (self._apart(*pair) for pair in combinations(groups, 2))
        found = any(self._alike(*pair) for pair in pairs if pair)
        self.met |= found
        return found

    def differ_in_length_and_content(self, first: Flags, second: Flags) -> bool:
        pair = self._apart(first, second)
        return pair is not None and not self._alike(*pair)

    def are_grouped(self, seed: int) -> bool:
        """Whether the lengths themselves fall into separate groups."""
        # Whole numbers have gaps between them that mean nothing.
        smooth = self.lengths + np.random.default_rng(seed).uniform(-0.5, 0.5, len(self.lengths))
        return StableClusters(max_k=3, random_state=seed).fit(np.log(smooth)[:, None]).structured_

    def _apart(self, first: Flags, second: Flags) -> tuple[Flags, Flags] | None:
        """If length tells the groups apart, their patients as length alone would deal them. What
        put a few in the other group would pass for a difference in content."""
        both = self.lengths[first | second]
        edges = np.unique(np.quantile(both, np.linspace(0, 1, len(both) // 10 + 2), method="lower"))
        band = np.searchsorted(edges, self.lengths)
        one, other = (
            np.bincount(band[group], minlength=len(edges) + 1) / group.sum()
            for group in (first, second)
        )
        if np.abs(one - other).sum() / 2 < _APART:
            return None
        return (first | second) & (one > other)[band], (first | second) & (other > one)[band]

    def _alike(self, first: Flags, second: Flags) -> bool:
        common = min(
            np.quantile(self.lengths[group], 0.25, method="lower") for group in (first, second)
        )
        ways = [(np.full_like(self.lengths, common), 0.5), *((self.lengths, at) for at in _PLACES)]
        for way in ways:
            (one, error), (other, more) = (self._means(group, *way) for group in (first, second))
            least = np.maximum(_SURE * np.sqrt(error + more), _MATERIAL * self.spread)
            if not np.any(np.abs(one - other) > least):
                return True
        return False

    def _means(self, group: Flags, span: Labels, place: float) -> tuple[Points, Points]:
        """(parts, features): means over patients in each part of `span`, and their variances."""
        rows = np.flatnonzero(group[self.who] & (self.time < span[self.who]))
        who = self.who[rows]
        part = ((self.time[rows] + place) * _PARTS // span[who]).astype(np.int64)
        into = (np.cumsum(group) - 1)[who] * _PARTS + part
        parts = dense_means(self.steps, self.coded, rows, into, group.sum() * _PARTS)
        values = np.ma.masked_invalid(parts.reshape(-1, _PARTS, len(self.coded)))
        counts = values.count(axis=0)
        # A handful of patients who happen to agree are not thereby precise.
        errors = (values.var(axis=0) + self.spread**2 / np.maximum(counts, 1)) / counts
        return values.mean(axis=0).filled(np.nan), errors.filled(np.nan)
