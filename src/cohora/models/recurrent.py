"""Risk models that read each patient's steps in order, one recurrent cell each."""

from abc import abstractmethod
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from cohora.models.base import Floats
from cohora.models.estimator import Count, with_settings
from cohora.models.network import NetworkModel
from cohora.nn import cells
from cohora.nn.batches import Indices
from cohora.nn.cells import Cell, Decay
from cohora.nn.decoupled import DMGRNCell, Memories
from cohora.nn.encoders import Encoder, Stack
from cohora.nn.inference import last_states
from cohora.nn.missing import CarryingStack, GRUDCell, commonest_measured
from cohora.nn.sequences import Sequences
from cohora.nn.stored import Matrix


class RecurrentModel(NetworkModel):
    """A stack of `layers` cells. A subclass names its cell."""

    @abstractmethod
    def _cell(self, inputs: int) -> Cell: ...

    def _encoder(self, measured: int) -> Encoder:
        return Stack(map(self._cell, [self.embedding] + [self.hidden] * (self.layers - 1)))


@with_settings
class _Fading(RecurrentModel):
    uses_gaps = True

    decay: Decay = "log"
    gap_input: bool = True

    def _reads_gaps(self) -> bool:
        return self.gap_input


class LSTM(RecurrentModel):
    """An LSTM, which sees the order of the visits but not the time between them."""

    def _cell(self, inputs: int) -> Cell:
        return cells.LSTMCell(inputs, self.hidden)


class TLSTM(_Fading):
    """A time-aware LSTM, whose short-term memory fades with the days between visits."""

    def _cell(self, inputs: int) -> Cell:
        return cells.TLSTMCell(inputs, self.hidden, self.decay)


class TLSTM2(RecurrentModel):
    """The T-LSTM variant, which learns how the gap changes both parts of the memory."""

    uses_gaps = True

    def _cell(self, inputs: int) -> Cell:
        return cells.TLSTM2Cell(inputs, self.hidden)


class MF1LSTM(_Fading):
    """An LSTM whose whole memory fades with the gap."""

    def _cell(self, inputs: int) -> Cell:
        return cells.MF1LSTMCell(inputs, self.hidden, self.decay)


class MF2LSTM(RecurrentModel):
    """An LSTM whose forget gate reads a cubic in the gap."""

    uses_gaps = True

    def _cell(self, inputs: int) -> Cell:
        return cells.MF2LSTMCell(inputs, self.hidden)


class GRU(RecurrentModel):
    """A gated recurrent unit. It ignores the gaps."""

    def _cell(self, inputs: int) -> Cell:
        return cells.GRUCell(inputs, self.hidden)


@with_settings
class GRUD(RecurrentModel):
    """A GRU that carries the commonest measurements forward, and lets them and its state fade."""

    uses_gaps = True

    measurements: Annotated[int, Field(ge=0)] = 48

    def _cell(self, inputs: int) -> Cell:
        return GRUDCell(inputs, self.hidden)

    def _measured(self, steps: Matrix, rows: Indices) -> Indices:
        return commonest_measured(steps, rows, self.measurements)

    def _encoder(self, measured: int) -> Encoder:
        first = GRUDCell(self.embedding, self.hidden, measured)
        return CarryingStack([first, *map(self._cell, [self.hidden] * (self.layers - 1))], measured)


@with_settings
class DMGRN(RecurrentModel):
    """A memory in two parts, short-term and long-term, which can be read. It ignores the gaps."""

    span: Count = 5

    def _cell(self, inputs: int) -> Cell:
        return DMGRNCell(inputs, self.hidden, self.span)

    def memories(self, X: Any) -> Memories[Floats]:
        """The top layer's two memories at the end of each history: (histories, hidden) each."""
        return Memories(*self._states(self._fitted_input(X), DMGRNCell.SHORT, DMGRNCell.LONG))

    def _outputs_alone(self, X: Sequences) -> Memories[Floats]:
        """The outputs with the other memory set to zero at the last step."""
        whole, long = self._states(X, 0, DMGRNCell.GATED_LONG)
        weight, bias = (each.numpy(force=True) for each in self.network_.head.parameters())
        return Memories((whole - long) @ weight.T + bias, long @ weight.T + bias)

    def _states(self, X: Sequences, *parts: int) -> list[Floats]:
        if not len(X):
            return [np.empty((0, self.hidden)) for _ in parts]
        states = last_states(self.network_, X, parts, self.batch_size)
        return list(states.numpy(force=True).astype(np.float64).swapaxes(0, 1))
