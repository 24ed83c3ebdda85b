"""The one loop over steps."""

import numpy as np
import torch
from torch import Tensor, nn

from cohora.nn.batches import positions, ragged, running
from cohora.nn.cells import Cell, State


class Recurrent(nn.Module):
    """Runs a cell over sequences of uneven length, from the zero state, with no work on padding."""

    def __init__(self, cell: Cell) -> None:
        super().__init__()
        self.cell = cell

    def forward(
        self, inputs: Tensor, gaps: Tensor | None = None, lengths: Tensor | None = None
    ) -> tuple[Tensor, State]:
        """Run over padded `inputs` (sequences, time, features) and `gaps` (sequences, time).

        Returns the outputs (sequences, time, hidden), zero after each sequence's length, and each
        sequence's last state. By default the gaps are 0 and there is no padding.
        """
        if inputs.ndim != 3 or (gaps is not None and gaps.shape != inputs.shape[:2]):
            raise ValueError("inputs must be (sequences, time, features), gaps (sequences, time).")
        count, longest = inputs.shape[:2]
        gaps = inputs.new_zeros(count, longest) if gaps is None else gaps.to(inputs)
        depths = np.array([longest] * count if lengths is None else lengths.tolist(), np.int64)
        if depths.shape != (count,) or np.any((depths < 0) | (depths > longest)):
            raise ValueError(f"lengths must be {count} numbers from 0 to {longest}.")

        order = np.argsort(-depths, kind="stable")
        sizes = running(depths)
        time, slot = ragged(sizes)
        rows = order[slot], time
        states = self.scan(inputs[rows], gaps[rows], sizes.tolist())

        outputs = inputs.new_zeros(count, longest, self.cell.hidden)
        outputs[rows] = torch.cat([state[0] for state in states])[1:]
        ends = torch.as_tensor(positions(sizes, depths, np.argsort(order)), device=inputs.device)
        return outputs, self._select(states, ends)

    def scan(
        self,
        inputs: Tensor,
        gaps: Tensor,
        sizes: list[int],
        parents: Tensor | None = None,
        start: State | None = None,
    ) -> list[State]:
        """Run over rows packed as in a `Batch`: `inputs` is (rows, features), `gaps` (rows,).

        Returns the zero state and then each step's. Joined, they are indexed by position.
        With `start`, which has a row for each pass, the passes begin there and have no tails.
        """
        tails = len(inputs) - sum(sizes)
        # One split has one backward; a slice for each step would fill a whole gradient each time.
        pieces = (term.split([*sizes, tails]) for term in self.cell.prepare(inputs, gaps))
        *steps, tail = zip(*pieces, strict=True)
        states = [self.cell.start(inputs)]
        state = start or states[0]
        for size, terms in zip(sizes, steps, strict=True):
            if size < len(state[0]):
                state = tuple(part[:size] for part in state)
            state = self.cell(terms, state)
            states.append(state)
        if parents is not None and tails:
            states.append(self.cell(tail, self._select(states, parents)))
        return states

    @staticmethod
    def _select(states: list[State], at: Tensor) -> State:
        return tuple(torch.cat(part).index_select(0, at) for part in zip(*states, strict=True))
