"""Encoders that also read a history from its end: the bidirectional GRU and RETAIN."""

import numpy as np
import torch
from torch import Tensor, nn

from cohora.nn.batches import Batch, Passes, positions, running
from cohora.nn.cells import GRUCell
from cohora.nn.encoders import Encoder, at_ends, joined, scan
from cohora.nn.kernels import Linear, tanh
from cohora.nn.recurrence import Recurrent
from cohora.nn.sequences import Sequences


class _Reversal:
    """A batch's rows packed again, with each history's last step first."""

    def __init__(self, batch: Batch, device: torch.device) -> None:
        lengths = batch.own_lengths()
        ranks, sizes = np.argsort(np.argsort(-lengths, kind="stable")), running(lengths)
        places = positions(sizes, lengths[batch.slots] - batch.times, ranks[batch.slots])
        self.sizes: list[int] = sizes.tolist()
        self.order = torch.as_tensor(np.argsort(places), device=device)
        self.places = torch.as_tensor(places, device=device)
        self.ends = torch.as_tensor(positions(sizes, lengths, ranks), device=device)

    def scan(self, layer: nn.Module, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The output at each row, in the batch's order; and at each history's first step."""
        assert isinstance(layer, Recurrent)
        rows = inputs.index_select(0, self.order)
        outputs = joined(layer.scan(rows, rows.new_zeros(len(rows)), self.sizes))
        return outputs.index_select(0, self.places), outputs.index_select(0, self.ends)


class _Backwards(Encoder):
    """Each history gets a pass of its own over its last `window` steps.

    On a shared pass, the state at one step would hold the later ones.
    """

    def __init__(self, width: int, window: int) -> None:
        super().__init__(width)
        self.window = window

    def passes(self, sequences: Sequences, shared: bool = True) -> Passes:
        return Passes(sequences.recent(self.window), shared=False)


def _layers(inputs: int, between: int, hidden: int, count: int) -> nn.ModuleList:
    sizes = [inputs] + [between] * (count - 1)
    return nn.ModuleList(Recurrent(GRUCell(size, hidden)) for size in sizes)


class Bidirectional(_Backwards):
    """A GRU in each direction. It gives the last output of each, side by side."""

    def __init__(self, inputs: int, hidden: int, layers: int, window: int) -> None:
        super().__init__(2 * hidden, window)
        self.onwards = _layers(inputs, 2 * hidden, hidden, layers)
        self.backwards = _layers(inputs, 2 * hidden, hidden, layers)

    def forward(self, inputs: Tensor, batch: Batch) -> Tensor:
        reversal = _Reversal(batch, inputs.device)
        for onwards, backwards in zip(self.onwards, self.backwards, strict=True):
            states = scan(onwards, inputs, batch)
            outputs, last = reversal.scan(backwards, inputs)
            if onwards is not self.onwards[-1]:
                inputs = torch.cat([joined(states)[1:], outputs], dim=1)
        return torch.cat([at_ends(states, batch), last], dim=1)


class ReverseAttention(_Backwards):
    """RETAIN: a sum of the embedded steps, weighted by two GRUs that read from the latest back.

    One GRU weighs each step as a whole, and the other each of its coordinates.
    """

    def __init__(self, inputs: int, hidden: int, layers: int, window: int) -> None:
        super().__init__(inputs, window)
        self.for_steps = _layers(inputs, hidden, hidden, layers)
        self.for_coordinates = _layers(inputs, hidden, hidden, layers)
        self.step_score = Linear(hidden, 1, bias=False)
        self.coordinate_weight = Linear(hidden, inputs)

    def forward(self, inputs: Tensor, batch: Batch) -> Tensor:
        reversal, count = _Reversal(batch, inputs.device), len(batch.histories)
        g = h = inputs
        for for_steps, for_coordinates in zip(self.for_steps, self.for_coordinates, strict=True):
            g, h = reversal.scan(for_steps, g)[0], reversal.scan(for_coordinates, h)[0]
        slots, scores = torch.as_tensor(batch.slots, device=inputs.device), self.step_score(g)[:, 0]
        top = scores.new_full((count,), -torch.inf).scatter_reduce(
            0, slots, scores.detach(), "amax"
        )
        odds = (scores - top[slots]).exp()
        alpha = odds / odds.new_zeros(count).index_add(0, slots, odds).index_select(0, slots)
        weighted = alpha[:, None] * tanh(self.coordinate_weight(h)) * inputs
        return inputs.new_zeros(count, self.width).index_add(0, slots, weighted)
