"""Batches padded to one of a few shapes, and held in tensors, as a CUDA graph needs them."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from cohora.nn.batches import Batch, Indices, Layout
from cohora.nn.entries import Resident

_SPARE = 1.25


class Shape(NamedTuple):
    """What a grid has room for."""

    length: int
    passes: int
    tails: int
    histories: int
    entries: int

    @classmethod
    def of(cls, layout: Layout, resident: Resident) -> Self:
        """The least that holds `layout`, with a length of 1, 2, 3, 4, 6, 8, 12, 16 or so on."""
        longest = max(len(layout.sizes), 1)
        unit = 1 << max(longest.bit_length() - 2, 0)
        return cls(
            -(-longest // unit) * unit,
            max(layout.sizes, default=1),
            len(layout.parents),
            len(layout.histories),
            int(resident.counts[layout.rows].sum()),
        )

    def holds(self, other: Self) -> bool:
        return all(own >= theirs for own, theirs in zip(self, other, strict=True))

    def roomier(self, other: Self) -> Self:
        """Room for both, and some to spare for the batches to come."""
        _, *sizes = (int(_SPARE * max(pair)) for pair in zip(self, other, strict=True))
        return type(self)(self.length, *sizes)

    @property
    def rows(self) -> int:
        return self.length * self.passes + self.tails


def packed(layout: Layout, shape: Shape) -> Indices:
    """All that tells one grid of a shape from another, as one array. Padding is -1."""
    whole, tails = slice(sum(layout.sizes)), np.arange(len(layout.parents))
    cells = layout.times[whole] * shape.passes + layout.slots[whole]
    cells = np.append(cells, shape.length * shape.passes + tails)
    position = np.append(0, cells + 1)
    numbers = np.full(sum(_sizes(shape)), -1)
    rows, parents, histories, ends = np.split(numbers, np.cumsum(_sizes(shape))[:-1])
    rows[cells], parents[tails] = layout.rows, position[layout.parents]
    served = slice(len(layout.histories))
    histories[served], ends[served] = layout.histories, position[layout.ends]
    return numbers


def _sizes(shape: Shape) -> list[int]:
    return [shape.rows, shape.tails, shape.histories, shape.histories]


@dataclass(frozen=True)
class Grid(Batch):
    """A batch in which every pass has every step, and each array is a tensor.

    Padding is an empty step after a pass's last, or a history that does not count. `slots` and
    `times` do not cover tails, and `passes` is the same as `slots`.
    """

    @classmethod
    def of(cls, numbers: Tensor, shape: Shape, resident: Resident) -> Self:
        """From what `packed` gave, without reading any of it on the host."""
        rows, parents, histories, ends = numbers.split(_sizes(shape))
        cells = torch.arange(shape.length * shape.passes, device=numbers.device)
        slots = cells % shape.passes
        fields: dict[str, Any] = {
            "steps": resident.take(rows, shape.entries),
            "gaps": resident.gaps[rows],
            "rows": rows,
            "passes": slots,
            "slots": slots,
            "times": cells // shape.passes,
            "sizes": [shape.passes] * shape.length,
            "parents": parents.clamp(min=0),
            "histories": histories,
            "ends": ends.clamp(min=0),
        }
        return cls(**fields)

    def previous(self: Any) -> Any:
        before = (self.times - 1) * self.sizes[0] + self.slots + 1
        return torch.cat([before.clamp(min=0), self.parents])

    def own_lengths(self: Any) -> Any:
        # A history that does not count is still divided by its length.
        lengths = torch.zeros_like(self.ends).index_add_(0, self.slots, (self.rows >= 0).long())
        return lengths.clamp(min=1)

    def mirror(self: Any) -> Any:
        back = self.own_lengths()[self.slots] - 1 - self.times
        return back.clamp(min=0) * self.sizes[0] + self.slots
