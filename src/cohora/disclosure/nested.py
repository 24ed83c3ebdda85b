"""Hiding among the counts of overlapping groups, each being the patients who have some codes.

Such counts subtract in many ways. Each is therefore shown only if, with all those shown before it,
it yields no small count by any of these:

- a group less another that lies within it, whether by their codes or only in fact;
- inclusion and exclusion, as in "with A, but neither B nor C";
- a group less several of its subgroups that share no patient.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import combinations

import numpy as np

from cohora.disclosure.counts import Counts, Mask, small

Codes = frozenset[str]


class NestedCounts:
    """What a reader has been told of groups that are each split into the same parts.

    `members` gives a group's patients as the bits of a number, and `parts` its size in each part.
    With one part, that is the group's size. With more, the size is taken to be known already.
    """

    def __init__(
        self, members: Callable[[Codes], int], parts: Callable[[Codes], Counts], min_count: int
    ) -> None:
        self._members, self._parts, self._min_count = members, cache(parts), min_count
        self._told: dict[Codes, Mask] = {}
        self._subgroups: dict[Codes, list[Codes]] = defaultdict(list)
        self._groups: list[Codes] = []
        self._counts = np.zeros((0, len(self._parts(frozenset()))), dtype=np.int64)
        self._known = np.zeros(self._counts.shape, dtype=bool)

    def show(self, codes: Codes, parts: Sequence[int] = (0,)) -> list[int] | None:
        """The group's counts in `parts`, which the reader knows from now on; None if unsafe."""
        counts, before = self._parts(codes), self._told.get(codes)
        known = np.isin(np.arange(len(counts)), parts) | (False if before is None else before)
        if known.sum() == len(known) - 1:
            known[:] = True
        if before is None or (known != before).any():
            self._told[codes] = known
            if self._gives_away(codes):
                if before is None:
                    del self._told[codes]
                else:
                    self._told[codes] = before
                return None
            self._record(codes, is_new=before is None)
        return [int(counts[part]) for part in parts]

    def _record(self, codes: Codes, is_new: bool) -> None:
        if is_new:
            self._groups.append(codes)
            self._counts = np.vstack([self._counts, self._parts(codes)])
            self._known = np.vstack([self._known, self._told[codes]])
            for code in codes:
                self._subgroups[codes - {code}].append(codes)
        else:
            self._known[self._groups.index(codes)] = self._told[codes]

    def _gives_away(self, codes: Codes) -> bool:
        counts, known = self._parts(codes), self._told[codes]
        if self._small(counts, known):
            return True
        own = self._members(codes)
        for place in np.flatnonzero(self._small(self._counts - counts, self._known & known)):
            other = self._members(self._groups[place])
            if own & other in (own, other):
                return True
        sums = [*self._crossings(codes), *self._remainders(codes)]
        return bool(sums) and bool(self._small(*map(np.array, zip(*sums, strict=True))).any())

    def _small(self, counts: Counts, known: Mask) -> Mask:
        """Whether a known part is small, or else the rest together. Parts lie on the last axis."""
        rest = np.where(known, 0, counts).sum(axis=-1)
        each = small(np.abs(counts), self._min_count) & known
        return np.asarray(each.any(axis=-1) | small(np.abs(rest), self._min_count))

    def _crossings(self, codes: Codes) -> Iterator[tuple[Counts, Mask]]:
        """Each count of "with these codes and none of those" in which this group is a term."""
        tops = [codes]
        for top in tops:
            tops += [one for one in self._subgroups[top] if one not in tops]
            above = [code for code in top if top - {code} in self._told]
            for absent in _subsets(above):
                if len(absent) > 1 and top - codes <= absent:
                    terms = [(top - gone, (-1) ** len(absent - gone)) for gone in _subsets(absent)]
                    if all(group in self._told for group, _ in terms):
                        yield self._sum(terms)

    def _remainders(self, codes: Codes) -> Iterator[tuple[Counts, Mask]]:
        """What is left of a group without subgroups that exclude one another, as the sexes do."""
        parents = [codes - {code} for code in sorted(codes) if codes - {code} in self._told]
        starts = [(parent, codes) for parent in parents]
        for parent, first in [*starts, *((codes, one) for one in self._subgroups[codes])]:
            terms, taken = [(parent, 1), (first, -1)], self._members(first)
            for other in self._subgroups[parent]:
                if not taken & self._members(other):
                    terms.append((other, -1))
                    taken |= self._members(other)
                    yield self._sum(terms)

    def _sum(self, terms: Sequence[tuple[Codes, int]]) -> tuple[Counts, Mask]:
        groups, signs = zip(*terms, strict=True)
        counts = np.array(signs) @ np.array([self._parts(group) for group in groups])
        return counts, np.logical_and.reduce([self._told[group] for group in groups])


def _subsets(codes: Iterable[str]) -> Iterator[Codes]:
    listed = list(codes)
    for size in range(len(listed) + 1):
        yield from map(frozenset, combinations(listed, size))
