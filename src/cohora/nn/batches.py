"""Histories grouped into passes, and passes packed into batches without padding."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cohora.nn.sequences import Sequences
from cohora.nn.stored import held

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Layout:
    """Some passes, longest first: all their first steps, all second steps, ..., then the tails.

    A *position* names a state: 0 is the zero state, and ``k + 1`` the state after row ``k``.
    """

    rows: Indices
    """(rows,) the step row that each is."""
    passes: Indices
    """(rows,) the pass that each row belongs to."""
    slots: Indices
    """(rows,) the rank of that pass within the batch."""
    times: Indices
    """(rows,) how many steps come before each row."""
    sizes: list[int]
    """How many passes have a first step, a second, and so on."""
    parents: Indices
    """(tails,) the position that each tail continues from."""
    histories: Indices
    """(histories,) the histories that the batch serves ..."""
    ends: Indices
    """(histories,) ... and the position at which each ends."""

    def previous(self) -> Indices:
        """(rows,) the position that each row continues from."""
        whole = slice(sum(self.sizes))
        sizes = np.array(self.sizes, dtype=np.int64)
        return np.append(positions(sizes, self.times[whole], self.slots[whole]), self.parents)

    def own_lengths(self) -> Indices:
        """(histories,) the steps in each history, for a batch in which none shares its pass."""
        lengths = np.bincount(self.slots, minlength=len(self.histories))
        if not np.array_equal(lengths > 0, self.ends > 0):
            raise ValueError("Histories share a pass. Use the encoder's `passes`.")
        return lengths

    def mirror(self) -> Indices:
        """(rows,) the row that each would be if its history, which has no tail, ran backwards."""
        depths = self.own_lengths()[self.slots] - self.times
        return positions(np.array(self.sizes), depths, self.slots) - 1


@dataclass(frozen=True)
class Batch(Layout):
    steps: sparse.csr_array
    """(rows, features)"""
    gaps: NDArray[np.float32]
    """(rows,)"""


class Passes:
    """The runs of a network that serve all the histories: usually one for each patient.

    Histories that start at one step row share a pass as long as the longest of them, and a tail
    is one more step that branches off it. `shared` may also say for each history whether it
    can share. When none does, pass ``i`` serves history ``i``.
    """

    def __init__(self, sequences: Sequences, shared: bool | NDArray[np.bool_] = True) -> None:
        self.sequences = sequences
        self._depths = sequences.stop - sequences.first
        # An empty range says nothing about whose history it is, so it joins no other.
        keys = np.where(shared & (self._depths > 0), sequences.first, ~np.arange(len(sequences)))
        _, leaders, groups = np.unique(keys, return_index=True, return_inverse=True)
        # Numbered as they first appear, so that where their rows are stored changes nothing.
        leaders, self.of_history = np.unique(leaders[groups], return_inverse=True)
        self._first = sequences.first[leaders]
        self._lengths = np.zeros(len(leaders), dtype=np.int64)
        np.maximum.at(self._lengths, self.of_history, self._depths)
        self._histories = np.argsort(self.of_history, kind="stable")
        self._counts = np.bincount(self.of_history)
        self._offsets = np.cumsum(self._counts) - self._counts

    def __len__(self) -> int:
        return len(self._lengths)

    @property
    def steps(self) -> int:
        return int(self._lengths.sum() + np.count_nonzero(self.sequences.tail >= 0))

    def rows(self) -> Indices:
        """The step rows that the passes run over."""
        owner, time = ragged(self._lengths)
        tails = self.sequences.tail
        return np.concatenate([self._first[owner] + time, tails[tails >= 0]])

    def buckets(self, size: int) -> list[Indices]:
        """Every pass once, in groups of up to `size` of similar length."""
        order = self._longest_first(np.arange(len(self)))
        return np.split(order, range(size, len(self), size))

    def deal(self, size: int, rng: np.random.Generator, bucket: bool = True) -> list[Indices]:
        """Every pass once, in random groups of up to `size` for training; the longest first.

        A batch loops as often as its longest pass is long, so `bucket` groups passes by length.
        Those no longer than the lower quartile, in hospital data most patients, are still dealt
        out at random: outcomes go with the number of visits, and batches of one-visit patients
        alone would each pull the network towards their own base rate.
        """
        order = self._longest_first(rng.permutation(len(self)))
        count = math.ceil(len(self) / size)
        limit = np.quantile(self._lengths, 0.25) if bucket else np.inf
        long, short = np.split(order, [np.count_nonzero(self._lengths > limit)])
        # The first groups of a split are the larger ones, so one side is reversed to even out.
        pairs = zip(
            np.array_split(long, count),
            reversed(np.array_split(rng.permutation(short), count)),
            strict=True,
        )
        return [np.concatenate(pair) for pair in pairs]

    def batch(self, members: Indices) -> Batch:
        """Pack the passes `members`, and read their steps."""
        layout, sequences = self.layout(members), self.sequences
        steps, gaps = held(sequences.steps[layout.rows]), sequences.gaps[layout.rows]
        return Batch(**vars(layout), steps=steps, gaps=gaps)

    def layout(self, members: Indices) -> Layout:
        members = self._longest_first(members)
        sizes = running(self._lengths[members])
        time, slot = ragged(sizes)
        history_slot, rank = ragged(self._counts[members])
        histories = self._histories[self._offsets[members][history_slot] + rank]
        ends = positions(sizes, self._depths[histories], history_slot)

        tails = self.sequences.tail[histories]
        cut = np.flatnonzero(tails >= 0)
        parents = ends[cut]
        ends[cut] = len(time) + 1 + np.arange(len(cut))
        slots = np.concatenate([slot, history_slot[cut]])
        return Layout(
            rows=np.concatenate([self._first[members][slot] + time, tails[cut]]),
            passes=members[slots],
            slots=slots,
            times=np.concatenate([time, self._depths[histories[cut]]]),
            sizes=sizes.tolist(),
            parents=parents,
            histories=histories,
            ends=ends,
        )

    def _longest_first(self, members: Indices) -> Indices:
        return members[np.argsort(-self._lengths[members], kind="stable")]


def running(lengths: Indices) -> Indices:
    """How many of the sequences have a first step, a second, and so on."""
    return len(lengths) - np.cumsum(np.bincount(lengths))[:-1]


def ragged(counts: Indices) -> tuple[Indices, Indices]:
    """For groups of these sizes laid end to end, each item's group and its rank within it."""
    group = np.repeat(np.arange(len(counts)), counts)
    return group, np.arange(len(group)) - (np.cumsum(counts) - counts)[group]


def positions(sizes: Indices, depths: Indices, slots: Indices) -> Indices:
    """The position after `depths` steps of the sequences at `slots`, counted longest first."""
    starts = np.concatenate([[0], np.cumsum(sizes) - sizes])
    return np.where(depths > 0, starts[depths] + slots + 1, 0)
