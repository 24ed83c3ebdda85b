"""GRU-D: a GRU that carries measurements forward, and knows how stale each one is."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from cohora.nn.batches import Batch, Indices
from cohora.nn.cells import Cell, GRUCell, State, Terms
from cohora.nn.encoders import Stack, joined, scan
from cohora.nn.kernels import Linear
from cohora.nn.recurrence import Recurrent
from cohora.nn.stored import Matrix, column_totals, held

_JUDGED_ROWS = 50_000


def commonest_measured(steps: Matrix, rows: Indices, limit: int) -> Indices:
    """Up to `limit` features that are measurements, judged on the training `rows` of `steps`.

    A standardised measurement is sometimes negative, and a count never is. Those that most often
    go missing after being observed come first, since only they need carrying forward. Features
    that are always observed together, like a test's last, lowest and highest value, go in turns:
    each test gets a place before any gets a second.
    """
    uses = np.bincount(rows, minlength=steps.shape[0]).astype(np.float64)
    measured = np.flatnonzero(column_totals(steps, lambda values: values < 0, uses))
    some = held(steps[rows[:_JUDGED_ROWS]])
    observed = sparse.csr_array((np.ones(some.nnz, bool), some.indices, some.indptr), some.shape)
    now, then = observed[:-1], observed[1:]
    counts = (now.sum(axis=0) - (now * then).sum(axis=0))[measured]
    # Whole numbers add up exactly, so only features with the same rows have the same sum.
    marks = np.random.default_rng(0).integers(2**24, size=len(rows))
    marked = np.bincount(rows, marks, minlength=steps.shape[0])
    patterns = column_totals(steps, np.isfinite, marked)[measured]
    order = np.argsort(patterns, kind="stable")
    turn = np.empty(len(order), dtype=np.int64)
    turn[order] = np.arange(len(order)) - np.searchsorted(patterns[order], patterns[order])
    return np.sort(measured[np.lexsort((-counts, turn))[:limit]])


class Carry(Cell):
    """No weights: from [values, observed], each feature's last value and the time since it."""

    parts = 2

    def prepare(self, inputs: Tensor, gaps: Tensor) -> Terms:
        values, observed = inputs.tensor_split(2, dim=1)
        return values, observed > 0, gaps[:, None]

    def forward(self, terms: Terms, state: State) -> State:
        (values, observed, gap), (last, since) = terms, state
        return torch.where(observed, values, last), (since + gap).masked_fill(observed, 0)


class GRUDCell(GRUCell):
    """Its inputs are [embedding, last value, observed, time since an earlier observation].

    Each of the last three has `measured` columns. A stale value fades towards 0, the training mean.
    """

    def __init__(self, inputs: int, hidden: int, measured: int = 0) -> None:
        super().__init__(inputs + 2 * measured, hidden)
        self.widths = [inputs, measured, measured, measured]
        # Both decays start slow, but above 0, where the rectifier would pass no gradient.
        self.value_rate = nn.Parameter(torch.full((measured,), 0.05))
        self.value_offset = nn.Parameter(torch.zeros(measured))
        self.state_rate = Linear(measured + 1, hidden)
        self.scale = 1 / (measured + 1)
        nn.init.uniform_(self.state_rate.weight, 0, 0.1 * math.sqrt(self.scale))
        nn.init.zeros_(self.state_rate.bias)

    def prepare(self, inputs: Tensor, gaps: Tensor) -> Terms:
        embedded, last, observed, since = inputs.split(self.widths, dim=1)
        # On a log scale, one set of first weights suits both hours and years.
        since = since.log1p()
        fading = (-torch.addcmul(self.value_offset, self.value_rate, since).relu()).exp()
        values = last * torch.where(observed > 0, 1, fading)
        waits = torch.cat([gaps.log1p()[:, None], since], dim=1) * self.scale
        kept = (-self.state_rate(waits).relu()).exp()
        return *super().prepare(torch.cat([embedded, values, observed], dim=1), gaps), kept

    def forward(self, terms: Terms, state: State) -> State:
        return super().forward(terms, (state[0] * terms[1],))


class CarryingStack(Stack):
    """A stack whose first cell is a `GRUDCell`. Its inputs are [embedding, values, observed]."""

    def __init__(self, cells: Iterable[Cell], measured: int) -> None:
        super().__init__(cells)
        self.carry = Recurrent(Carry(measured))

    def states(self, inputs: Tensor, batch: Batch) -> list[State]:
        if measured := self.carry.cell.hidden:
            embedded, readings = inputs.tensor_split([-2 * measured], dim=1)
            # Only contributions need a gradient for the values; training would just pay for it.
            carried = scan(self.carry, readings.detach() if self.training else readings, batch)
            before = torch.as_tensor(batch.previous(), device=inputs.device)
            since = joined(carried, 1)[before] + torch.as_tensor(batch.gaps).to(inputs)[:, None]
            observed = readings[:, measured:].detach()
            inputs = torch.cat([embedded, joined(carried)[1:], observed, since], dim=1)
        return super().states(inputs, batch)
