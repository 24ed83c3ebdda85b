"""The gap before a step, as one more input."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn


class GapInput(nn.Module):
    """Adds a learned vector, times the standardised log of the gap, to a step's embedding.

    A decay can only make a cell forget, and hardly tells one year from two. No gap adds nothing.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(1, width))
        self.scale: Tensor = nn.Buffer(torch.tensor([0.0, 1.0]))

    def standardise(self, gaps: NDArray[np.float32]) -> None:
        """Take the scale from the training steps' `gaps`."""
        if len(logs := np.log1p(np.sort(gaps[gaps > 0]), dtype=np.float64)):
            self.scale[:] = torch.tensor([logs.mean(), max(logs.std(), 0.1)])

    def forward(self, embedded: Tensor, gaps: NDArray[np.float32]) -> Tensor:
        logs = torch.as_tensor(gaps).to(embedded).log1p()[:, None]
        standard = ((logs - self.scale[0]) / self.scale[1]).clamp(-5, 5) * (logs > 0)
        return torch.addcmul(embedded, standard, self.weight)
