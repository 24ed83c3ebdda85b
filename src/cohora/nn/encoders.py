"""Encoders, which sum up each history of a batch in one vector; and the usual one, of cells."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from cohora.nn.batches import Batch, Passes
from cohora.nn.cells import Cell, State
from cohora.nn.recurrence import Recurrent
from cohora.nn.sequences import Sequences


class Encoder(nn.Module, ABC):
    """From a batch's embedded steps to a vector of size `width` for each of its histories."""

    takes_grids = False
    """Whether a batch may be a `Grid`, which lets a GPU replay the training steps."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def passes(self, sequences: Sequences, shared: bool = True) -> Passes:
        """The passes that its batches must come from, so that no history sees a later step."""
        return Passes(sequences, shared)

    @abstractmethod
    def forward(self, inputs: Tensor, batch: Batch) -> Tensor:
        """(rows, inputs) to (histories, width), in the order of ``batch.histories``."""


class Stack(Encoder):
    """Layers of cells, each reading the outputs of the one below. It gives the last output."""

    takes_grids = True

    def __init__(self, cells: Iterable[Cell]) -> None:
        layers = [Recurrent(cell) for cell in cells]
        super().__init__(layers[-1].cell.hidden)
        self.layers = nn.ModuleList(layers)

    def forward(self, inputs: Tensor, batch: Batch) -> Tensor:
        return at_ends(self.states(inputs, batch), batch)

    def states(self, inputs: Tensor, batch: Batch) -> list[State]:
        """The top layer's states, as `Recurrent.scan` gives them."""
        *lower, top = self.layers
        for layer in lower:
            inputs = joined(scan(layer, inputs, batch))[1:]
        return scan(top, inputs, batch)


def scan(layer: nn.Module, inputs: Tensor, batch: Batch) -> list[State]:
    """Run a `Recurrent` forwards over a batch."""
    assert isinstance(layer, Recurrent)
    parents = torch.as_tensor(batch.parents, device=inputs.device)
    return layer.scan(inputs, torch.as_tensor(batch.gaps).to(inputs), batch.sizes, parents)


def joined(states: list[State], part: int = 0) -> Tensor:
    """One part of the states, by position: (1 + rows, ...)."""
    return torch.cat([state[part] for state in states])


def at_ends(states: list[State], batch: Batch, part: int = 0) -> Tensor:
    """One part of the state in which each history ends: (histories, ...)."""
    table = joined(states, part)
    return table.index_select(0, torch.as_tensor(batch.ends, device=table.device))
