"""Many irregular series, as ranges of two flat arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]


def bounds_of(lengths: Ints) -> Ints:
    """Where each run of these lengths starts, and where the last one stops."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def runs(lengths: Ints) -> tuple[Ints, Ints]:
    """For each element of runs of these lengths, its run and its place in that run."""
    owner = np.repeat(np.arange(len(lengths)), lengths)
    return owner, np.arange(len(owner)) - bounds_of(lengths)[owner]


@dataclass(frozen=True)
class Series:
    """Series `i` is ``times[start[i]:stop[i]]``, strictly rising, with its `values`.

    Ranges may overlap, so one patient's histories share their readings.
    """

    times: Floats
    values: Floats
    start: Ints
    stop: Ints

    @classmethod
    def of(cls, times: Floats, values: Floats, lengths: Ints) -> Self:
        bounds = bounds_of(lengths)
        return cls(times, values, bounds[:-1], bounds[1:])

    @classmethod
    def merged(cls, owner: Ints, times: Floats, values: Floats, start: Ints, stop: Ints) -> Self:
        """From readings sorted by owner and time, with those of one time averaged."""
        new = np.ones(len(times), dtype=bool)
        new[1:] = (owner[1:] != owner[:-1]) | (times[1:] != times[:-1])
        place = bounds_of(new.astype(np.int64))
        sums = np.bincount(place[1:] - 1, values).astype(np.float64)
        return cls(times[new], sums / np.bincount(place[1:] - 1), place[start], place[stop])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        shifts = bounds_of(np.array([len(part.times) for part in parts]))[:-1]
        return cls(
            np.concatenate([part.times for part in parts]),
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.start + by for part, by in zip(parts, shifts, strict=True)]),
            np.concatenate([part.stop + by for part, by in zip(parts, shifts, strict=True)]),
        )

    def __len__(self) -> int:
        return len(self.start)

    @property
    def lengths(self) -> Ints:
        return self.stop - self.start

    @property
    def spans(self) -> Floats:
        """From the first reading to the last. No series may be empty."""
        return self.times[self.stop - 1] - self.times[self.start]

    def take(self, which: Ints | Mask | slice) -> Self:
        return replace(self, start=self.start[which], stop=self.stop[which])

    def latest(self, readings: int) -> Self:
        return replace(self, start=np.maximum(self.start, self.stop - readings))

    def pieces(self, readings: int, most: int | None = None) -> Self:
        """Each series cut into pieces no longer than `readings`; only the `most` latest of them."""
        counts = -(-self.lengths // readings)
        owner, back = runs(counts if most is None else np.minimum(counts, most))
        stop = self.stop[owner] - back * readings
        return replace(self, start=self.start[owner], stop=stop).latest(readings)

    def packed(self) -> Self:
        """A copy in which the series lie end to end, with nothing else in the arrays."""
        owner, place = runs(self.lengths)
        at = self.start[owner] + place
        return self.of(self.times[at], self.values[at], self.lengths)

    def batches(self, readings: int) -> Iterator[tuple[slice, Self]]:
        """Packed runs of whole series, each with about so many readings."""
        batch = bounds_of(self.lengths)[:-1] // readings
        edges = [*np.flatnonzero(np.diff(batch, prepend=-1)), len(self)]
        for rows in map(slice, edges[:-1], edges[1:]):
            yield rows, self.take(rows).packed()

    # The rest is for packed series.

    @cached_property
    def owner(self) -> Ints:
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def gaps(self) -> Floats:
        """The time since the reading before; 0 for a series' first."""
        gaps = np.diff(self.times, prepend=0.0)
        gaps[self.start[self.lengths > 0]] = 0
        return gaps

    def keeping(self, kept: Mask) -> Self:
        lengths = np.bincount(self.owner[kept], minlength=len(self))
        return self.of(self.times[kept], self.values[kept], lengths)

    def moments(self) -> tuple[Floats, Floats]:
        """Each series' mean and standard deviation. No series may be empty."""
        mean = np.add.reduceat(self.values, self.start) / self.lengths
        squares = np.add.reduceat((self.values - mean[self.owner]) ** 2, self.start)
        return mean, np.sqrt(squares / self.lengths)
