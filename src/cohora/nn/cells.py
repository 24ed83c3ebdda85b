"""Recurrent cells: the equations of one step. The loop over steps is in `recurrence`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from cohora.nn.kernels import Linear, lstm_step, tanh

State = tuple[Tensor, ...]
Terms = tuple[Tensor, ...]
Decay = Literal["log", "inverse"]

DECAYS: dict[Decay, Callable[[Tensor], Tensor]] = {
    "log": lambda gaps: 1 / torch.log(math.e + gaps),
    "inverse": lambda gaps: 1 / gaps.clamp(min=1),
}


def _known(decay: Decay) -> Decay:
    if decay not in DECAYS:
        raise ValueError(f"decay is {decay!r}, but must be one of {', '.join(DECAYS)}.")
    return decay


class Cell(nn.Module, ABC):
    """One step of a recurrence. Its state is `parts` tensors, of which the first is the output."""

    parts: ClassVar[int]

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.hidden = hidden

    def start(self, like: Tensor) -> State:
        """The state before a first step, as a single row of the type and device of `like`."""
        return (like.new_zeros(1, self.hidden),) * self.parts

    @abstractmethod
    def prepare(self, inputs: Tensor, gaps: Tensor) -> Terms:
        """All that needs no state, computed for every step at once, outside the loop.

        Takes (rows, inputs) and (rows,); each term has a first axis of that many rows.
        """

    @abstractmethod
    def forward(self, terms: Terms, state: State) -> State:
        """The next state, each part (rows, hidden), from one step's rows of the terms.

        The zero state comes as a single row and must broadcast, which makes first steps cheap.
        """


class LSTMCell(Cell):
    """The LSTM, with its gates in the order of `torch.nn.LSTM`. It ignores the gaps."""

    parts = 2

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__(hidden)
        self.from_input = Linear(inputs, 4 * hidden)
        self.from_state = Linear(hidden, 4 * hidden, bias=False)
        with torch.no_grad():
            # A forget gate that starts open lets gradients reach early steps.
            self.from_input.bias[hidden : 2 * hidden] += 1

    def prepare(self, inputs: Tensor, gaps: Tensor) -> Terms:
        return (self.from_input(inputs),)

    def forward(self, terms: Terms, state: State) -> State:
        h, c = state
        return lstm_step(terms[0], self.from_state(h), c)


class TLSTMCell(LSTMCell):
    """The time-aware LSTM: the short-term part of the memory fades with the gap before a step."""

    def __init__(self, inputs: int, hidden: int, decay: Decay = "log") -> None:
        super().__init__(inputs, hidden)
        self.decay = _known(decay)
        self.short_term = Linear(hidden, hidden)

    def prepare(self, inputs: Tensor, gaps: Tensor) -> Terms:
        return *super().prepare(inputs, gaps), DECAYS[self.decay](gaps)[:, None] - 1

    def forward(self, terms: Terms, state: State) -> State:
        (_, fading), (h, c) = terms, state
        short = tanh(self.short_term(c))
        return super().forward(terms, (h, torch.addcmul(c, fading, short)))


class TLSTM2Cell(LSTMCell):
    """The T-LSTM variant: the gap is an input to both parts of the memory, which are then mixed."""

    # In raw days, the first weights would saturate every tanh.
    GAP_UNIT = 60

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__(inputs, hidden)
        self.from_memory = Linear(hidden, 2 * hidden, bias=False)
        self.from_gap = Linear(1, 2 * hidden)
        self.fading = Linear(1, hidden)
        self.short_share = nn.Parameter(torch.full((hidden,), 0.5))
        self.long_share = nn.Parameter(torch.ones(hidden))
        self.offset = nn.Parameter(torch.zeros(hidden))
        with torch.no_grad():
            # All the memory goes through these weights, so they start by handing it on.
            self.from_memory.weight[hidden:] = torch.eye(hidden)
            self.from_gap.weight *= 0.1
            self.from_gap.bias.zero_()

    def prepare(self, inputs: Tensor, gaps: Tensor) -> Terms:
        gaps = gaps[:, None] / self.GAP_UNIT
        short_share = self.short_share * tanh(self.fading(gaps))
        return *super().prepare(inputs, gaps), self.from_gap(gaps), short_share

    def forward(self, terms: Terms, state: State) -> State:
        (_, from_gap, short_share), (h, c) = terms, state
        short, long = tanh(from_gap + self.from_memory(c)).chunk(2, dim=1)
        mixed = self.offset.addcmul(self.long_share, long).addcmul(short_share, short)
        return super().forward(terms, (h, tanh(mixed)))


class MF1LSTMCell(LSTMCell):
    """An LSTM whose forget gate is multiplied by the decay of the gap."""

    def __init__(self, inputs: int, hidden: int, decay: Decay = "log") -> None:
        super().__init__(inputs, hidden)
        self.decay = _known(decay)

    def prepare(self, inputs: Tensor, gaps: Tensor) -> Terms:
        return *super().prepare(inputs, gaps), DECAYS[self.decay](gaps)[:, None]

    def forward(self, terms: Terms, state: State) -> State:
        (_, fading), (h, c) = terms, state
        # The forget gate multiplies only the memory, so fading either is the same.
        return super().forward(terms, (h, fading * c))


class MF2LSTMCell(LSTMCell):
    """An LSTM whose forget gate also reads the gap, its square and its cube."""

    # Ten years of days. Beyond it the cube swamps every other input, and in the end overflows.
    LONGEST_GAP = 3650

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__(inputs, hidden)
        self.from_gap = Linear(3, hidden, bias=False)
        nn.init.zeros_(self.from_gap.weight)

    def prepare(self, inputs: Tensor, gaps: Tensor) -> Terms:
        gaps = gaps.clamp(max=self.LONGEST_GAP)
        powers = torch.stack([gaps / 60, (gaps / 180) ** 2, (gaps / 360) ** 3], dim=1)
        to_forget_gate = nn.functional.pad(self.from_gap.weight.T, (self.hidden, 2 * self.hidden))
        return (self.from_input(inputs).addmm(powers, to_forget_gate),)


class GRUCell(Cell):
    """The gated recurrent unit, in the form of `torch.nn.GRU`. It ignores the gaps."""

    parts = 1

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__(hidden)
        self.from_input = Linear(inputs, 3 * hidden)
        self.from_state = Linear(hidden, 3 * hidden)
        with torch.no_grad():
            # As for the LSTM's forget gate.
            self.from_input.bias[hidden : 2 * hidden] += 1

    def prepare(self, inputs: Tensor, gaps: Tensor) -> Terms:
        return (self.from_input(inputs),)

    def forward(self, terms: Terms, state: State) -> State:
        (h,) = state
        (x_r, x_z, x_n), (h_r, h_z, h_n) = terms[0].chunk(3, 1), self.from_state(h).chunk(3, 1)
        n = tanh(torch.addcmul(x_n, (x_r + h_r).sigmoid(), h_n))
        return (torch.addcmul(n, (x_z + h_z).sigmoid(), h - n),)
