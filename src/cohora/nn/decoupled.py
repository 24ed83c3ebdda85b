"""The decoupled-memory gated recurrent network, DM-GRN."""

from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from cohora.nn.cells import Cell, State, Terms
from cohora.nn.kernels import Linear, tanh

T = TypeVar("T")


class Memories(NamedTuple, Generic[T]):
    """Something for each of DM-GRN's two memories."""

    short: T
    long: T


class DMGRNCell(Cell):
    """A memory that is the gated sum of a short-term part and a long-term one. It ignores the gaps.

    The long-term part attends to the last `span` memories. The state is the memory, its two parts,
    the long-term part after its gate, and then what the next step needs of earlier ones.
    """

    SHORT, LONG, GATED_LONG = 1, 2, 3

    def __init__(self, inputs: int, hidden: int, span: int = 5) -> None:
        super().__init__(hidden)
        self.span = span
        # The scores only rank a few steps, and at full width they would cost more than the gates.
        self.attention = max(hidden // 8, 4)
        self.change = Linear(inputs, hidden, bias=False)
        self.input_gate = Linear(inputs, hidden)
        self.short_input = Linear(inputs, hidden)
        self.long_input = Linear(inputs, hidden)
        self.from_memory = Linear(hidden, 2 * hidden)
        self.from_context = Linear(hidden, hidden, bias=False)
        self.query = Linear(inputs, self.attention, bias=False)
        self.key = Linear(hidden, self.attention, bias=False)
        self.score = Linear(self.attention, 1, bias=False)

    def start(self, like: Tensor) -> State:
        zero = like.new_zeros(1, self.hidden)
        keys = like.new_zeros(1, self.span, self.attention)
        # Added to the scores of steps before the start. With none after it, all memories are 0.
        unseen = like.new_full((1, self.span), -1e4)
        return zero, zero, zero, zero, zero, keys, unseen, *[zero] * (self.span - 1)

    def prepare(self, inputs: Tensor, gaps: Tensor) -> Terms:
        return (
            self.change(inputs),
            self.input_gate(inputs).sigmoid(),
            self.short_input(inputs),
            self.long_input(inputs),
            self.query(inputs)[:, None],
        )

    def forward(self, terms: Terms, state: State) -> State:
        level, i, short, long, query = terms
        memory, _, _, _, earlier_level, keys, unseen, *older = state
        weights = (self.score(tanh(query + keys))[..., 0] + unseen).softmax(dim=1)
        first, *others = weights.split(1, dim=1)
        context = first * memory
        for weight, past in zip(others, older, strict=True):
            context = torch.addcmul(context, weight, past)

        to_forget, to_short = self.from_memory(memory).chunk(2, dim=1)
        short, long = tanh(short + to_short), tanh(long + self.from_context(context))
        gated = (level - earlier_level + to_forget).sigmoid() * long

        rows = len(level)
        keys = torch.cat([self.key(long)[:, None], keys[:, :-1].expand(rows, -1, -1)], dim=1)
        unseen = torch.cat([unseen.new_zeros(rows, 1), unseen[:, :-1].expand(rows, -1)], dim=1)
        older = [past.expand(rows, -1) for past in (memory, *older)[:-1]]
        return torch.addcmul(gated, i, short), short, long, gated, level, keys, unseen, *older
