"""The sequence auto-encoder: a network whose output for each history is its own loss."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from cohora.nn.batches import Batch
from cohora.nn.cells import Cell, State
from cohora.nn.encoders import at_ends, joined
from cohora.nn.entries import Entries
from cohora.nn.recurrence import Recurrent

# So many half-waves along a history; and so many cycles, of 2, 3 and more steps.
_WAVES = _CYCLES = 4
_PLACES = _WAVES + 2 * _CYCLES + 2
_COPIES = 3
# Steps that the encoder saw count for less, since copying them teaches it their noise.
_SEEN_WEIGHT = 0.1
_LEAST_GAP_SPREAD = 0.2
# Keeps a line through two close values from being steep.
_FLATTENING = 0.03


class Columns(NamedTuple):
    """What each feature of the steps is: a flag for each."""

    coded: NDArray[np.bool_]
    """A code runs from 0 to 1, and is 0 unless stored. A number is missing unless stored."""
    read: NDArray[np.bool_]
    rebuilt: NDArray[np.bool_]


class Encoded(NamedTuple):
    embedding: Tensor
    states: list[State | None]
    """For each of the decoder's layers, where it starts."""


class AutoEncoder(nn.Module):
    """Layers of cells read a history, and as many more rebuild it from its end to its start.

    The decoder is told where in the history each step lies, so the embedding need not hold its
    length. It is never told a gap: if `timed`, the log of each gap is one more number to rebuild.
    In training, the encoder misses a share of the steps, `masking` on average. A history's
    own mean of a number counts `level_weight` times as much as its changes.

    The embedding is a projection of the mean output, and of a straight line through each feature.
    With `embedding=None` it is the last output, and the last states are handed to the decoder.
    """

    takes_grids = True

    def __init__(
        self,
        columns: Columns,
        cell: Callable[[int], Cell],
        layers: int,
        embedding: int | None,
        timed: bool,
        masking: float,
        level_weight: float,
    ) -> None:
        super().__init__()
        self.masking = masking
        # The gap is the last column.
        coded, read, rebuilt = map(np.append, columns, (False, timed, timed))
        self.coded: Tensor = nn.Buffer(torch.as_tensor(coded), persistent=False)
        measured = np.append(~columns.coded, False)[rebuilt]
        self.discount: Tensor = nn.Buffer(
            (1 - level_weight) * torch.as_tensor(measured), persistent=False
        )
        self.read, self.rebuilt, self.flagged = map(_positions, (read, rebuilt, read & ~coded))
        hidden = cell(1).hidden
        width, size = max(hidden, 16), embedding or hidden
        self.inputs = nn.Linear(len(self.read) + len(self.flagged), width, bias=False)
        above = [hidden] * (layers - 1)
        self.encoder = nn.ModuleList(
            Recurrent(cell(n)) for n in [_COPIES * width + _PLACES, *above]
        )
        self.summary = nn.Linear(hidden + 3 * len(self.read), embedding) if embedding else None
        self.decoder = nn.ModuleList(Recurrent(cell(n)) for n in [_COPIES * size + _PLACES, *above])
        self.head = nn.Linear(hidden + _COPIES * size, len(self.rebuilt))
        nn.init.zeros_(self.head.weight)
        self.rates: Tensor = nn.Buffer(torch.zeros(len(coded)))
        """How often each code is present, or each number observed."""
        self.usual: Tensor = nn.Buffer(torch.ones(3))
        """The mean and spread of the log gaps, and the length of a usual history."""

    @torch.no_grad()
    def start_from(self, batch: Batch) -> None:
        """Take scales from the training histories, and start at the codes' base rates."""
        logs = np.log1p(batch.gaps[batch.times > 0], dtype=np.float64)
        if len(logs):
            self.usual[:2] = torch.tensor([logs.mean(), max(logs.std(), _LEAST_GAP_SPREAD)])
        self.usual[2] = float(np.median(batch.own_lengths()))
        stored = np.bincount(batch.steps.indices, minlength=batch.steps.shape[1])
        sums = np.where(self.coded[:-1].numpy(force=True), batch.steps.sum(axis=0), stored)
        self.rates[:] = torch.as_tensor(np.append(sums, len(logs)) / len(batch.gaps))
        self.head.bias[:] = (self.rates.logit(1e-4) * self.coded)[self.rebuilt]

    def forward(self, batch: Batch, generator: torch.Generator | None = None) -> Tensor:
        """(histories, 1): the loss on each history, for a step of a usual one."""
        values, known = self._dense(batch)
        slots = self._tensor(batch.slots)
        shown = weights = torch.ones_like(values[:, :1])
        if self.training and self.masking:
            # From none to twice the mean, so that whole histories are familiar too.
            share = torch.empty_like(shown[: len(batch.ends)]).uniform_(generator=generator)
            draws = torch.empty_like(shown).uniform_(generator=generator)
            shown = draws.ge_(2 * self.masking * share[slots])
            weights = 1 - (1 - _SEEN_WEIGHT) * shown
        outputs = self.rebuild(self._encode(batch, values, known, shown), batch)
        losses = self._losses(outputs, values, known, slots, len(batch.ends)) * weights
        return losses.new_zeros(len(batch.ends), 1).index_add(0, slots, losses) / self.usual[2]

    def encode(self, batch: Batch, half: int | None = None) -> Encoded:
        """From every step, or from `half` 0 or 1 of them: one of each two neighbours."""
        values, known = self._dense(batch)
        # Not simply every other step, which could fall in with a rhythm of the visits.
        parity = (np.bitwise_count(batch.times) + batch.passes) % 2
        return self._encode(batch, values, known, values.new_tensor(parity != half)[:, None])

    def rebuild(self, encoded: Encoded, batch: Batch) -> Tensor:
        """(rows, rebuilt columns): logits of codes, and numbers."""
        slots = self._tensor(batch.slots)
        lengths = self._tensor(batch.own_lengths())[slots]
        back = lengths - 1 - self._tensor(batch.times)
        mirror = self._tensor(batch.mirror())
        return self._decode(encoded, slots, back, lengths, batch.sizes)[mirror]

    def course(self, encoded: Encoded) -> Tensor:
        """(histories, steps * rebuilt columns): each rebuilt as a history of the usual length.

        Codes and numbers are scaled so that a step's worth of evidence is as long in either.
        """
        count, length = len(encoded.embedding), max(int(self.usual[2]), 2)
        back, slots = map(self._tensor, np.divmod(np.arange(length * count), count))
        lengths = torch.full_like(back, length)
        outputs = self._decode(encoded, slots, back, lengths, [count] * length)
        even = torch.where(
            self.coded[self.rebuilt],
            2 * outputs.sigmoid().clamp(max=1 - 1e-4).sqrt().asin(),
            outputs * self.rates[self.rebuilt].sqrt(),
        )
        steps = even.reshape(length, count, -1)
        return (steps - self.discount * steps.mean(dim=0)).transpose(0, 1).flatten(1)

    def _dense(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The steps with their standardised log gaps, and which values are known."""
        real = self._tensor(batch.rows) >= 0
        later = (real & (self._tensor(batch.times) > 0)).to(self.rates)
        steps, stored = Entries.of(batch.steps, real.device).dense(len(self.rates) - 1, self.rates)
        values = torch.column_stack([steps, self._gaps(batch, later)])
        return values, torch.where(self.coded, real[:, None], torch.column_stack([stored, later]))

    def _gaps(self, batch: Batch, known: Tensor) -> Tensor:
        """Standardised logs, moved so that a history's mean is that of its gaps' square roots.

        When visits come at random, a few very short gaps make the plain mean of logs a noisy pace.
        """
        slots, logs = self._tensor(batch.slots), self._tensor(batch.gaps).double().log1p()
        counts, sums, roots = (
            logs.new_zeros(len(batch.ends)).index_add_(0, slots, known * each)
            for each in (torch.ones_like(logs), logs, (logs / 2).exp())
        )
        counts = counts.clamp(min=1)
        moved = (logs + (2 * (roots / counts).clamp(min=1).log() - sums / counts)[slots]).to(known)
        return ((moved - self.usual[0]) / self.usual[1]).clamp(-5, 5) * known

    def _encode(self, batch: Batch, values: Tensor, known: Tensor, shown: Tensor) -> Encoded:
        # Centred, so that a masked step adds nothing rather than the absence of every code.
        centred = values - self.rates * self.coded
        centred[:, -1] = self._gaps(batch, known[:, -1] * shown[:, 0])
        centred = centred[:, self.read]
        steps = self.inputs(torch.cat([centred, (known - self.rates)[:, self.flagged]], 1) * shown)
        slots, times, lengths = map(self._tensor, (batch.slots, batch.times, batch.own_lengths()))
        inputs = self._placed(steps, times, lengths[slots])
        gaps = torch.as_tensor(batch.gaps).to(values).lerp(self.usual[0].expm1(), 1 - shown[:, 0])
        last: list[State | None] = []
        for layer in self.encoder:
            assert isinstance(layer, Recurrent)
            states = layer.scan(inputs, gaps, batch.sizes)
            inputs = joined(states)[1:]
            parts = range(len(states[0]) if self.summary is None else 0)
            last.append(tuple(at_ends(states, batch, part) for part in parts) or None)
        if self.summary is None:
            return Encoded(at_ends(states, batch), last[::-1])
        inputs = inputs * (self._tensor(batch.rows) >= 0)[:, None]
        total = inputs.new_zeros(len(lengths), inputs.shape[1]).index_add(0, slots, inputs)
        counts = lengths.to(values)[:, None]
        along = (times.to(values)[:, None] + 0.5) / counts[slots] - 0.5
        level, rise = _lines(centred, (known * shown)[:, self.read], along, slots, len(lengths))
        summed = [total / counts, level, rise, rise * self.usual[2] / counts]
        return Encoded(self.summary(torch.cat(summed, dim=1)), last)

    def _decode(
        self,
        encoded: Encoded,
        slots: Tensor,
        back: Tensor,
        lengths: Tensor,
        sizes: list[int],
    ) -> Tensor:
        """Outputs for rows that lie `back` steps before the end of their histories."""
        inputs = told = self._placed(encoded.embedding[slots], lengths - 1 - back, lengths)
        for layer, start in zip(self.decoder, encoded.states, strict=True):
            assert isinstance(layer, Recurrent)
            inputs = joined(layer.scan(inputs, told.new_zeros(len(told)), sizes, start=start))[1:]
        outputs: Tensor = self.head(torch.cat([inputs, told[:, :-_PLACES]], dim=1))
        return outputs

    def _losses(
        self, outputs: Tensor, values: Tensor, known: Tensor, slots: Tensor, count: int
    ) -> Tensor:
        values, known = values[:, self.rebuilt], known[:, self.rebuilt]
        errors, zeros = outputs - values, values.new_zeros(count, values.shape[1])
        level = zeros.index_add(0, slots, errors * known) / zeros.index_add(0, slots, known).clamp(
            min=1
        )
        errors = errors - self.discount * level[slots]
        surprise = binary_cross_entropy_with_logits(outputs, values, reduction="none")
        each = torch.where(self.coded[self.rebuilt], surprise, errors**2 / 2)
        return (each * known).sum(dim=1, keepdim=True)

    def _placed(self, rows: Tensor, times: Tensor, lengths: Tensor) -> Tensor:
        """Rows, the same weighted from early to late in two ways, and where each row lies.

        Gates could learn the products, but only after a long plateau on which order is invisible.
        """
        times = times.double()[:, None]
        waves = torch.arange(1, _WAVES + 1, device=rows.device) * (times + 0.5) / lengths[:, None]
        turns = 2 * torch.pi * times / torch.arange(2, _CYCLES + 2, device=rows.device)
        elapsed = 1.5 * times / self.usual[2] - 0.75
        listed = [elapsed, (torch.pi * waves).cos(), turns.cos(), turns.sin(), times == 0]
        places = torch.cat(listed, dim=1).to(rows)
        return torch.cat([rows, rows * places[:, :1], rows * places[:, 1:2], places], dim=1)

    def _tensor(self, array: Any) -> Tensor:
        return torch.as_tensor(array, device=self.rates.device)


def _positions(flags: NDArray[np.bool_]) -> Tensor:
    return nn.Buffer(torch.as_tensor(np.flatnonzero(flags)), persistent=False)


def _lines(
    values: Tensor, known: Tensor, along: Tensor, slots: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """Each history's least-squares line through each column's known values: its middle and rise.

    A cell would have to learn to divide by how many are known, and does so only roughly.
    """

    def total(rows: Tensor) -> Tensor:
        return values.new_zeros(count, values.shape[1]).index_add(0, slots, rows * known)

    number = total(torch.ones_like(along)).clamp(min=1)
    mean, middle = total(values) / number, total(along) / number
    offset = along - middle[slots]
    rise = total(offset * values) / (total(offset**2) + _FLATTENING)
    return mean - rise * middle, rise / 2
