"""PyTorch's fused AdamW without its class, whose first use imports the compiler for a second."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class AdamW:
    def __init__(self, weights: Sequence[Tensor], learning_rate: float, weight_decay: float):
        self._rate = learning_rate
        # Shrinking a bias would pull risks away from the base rate.
        self._decays = [weight_decay * (weight.ndim > 1) for weight in weights]
        self._states = [
            (one, torch.zeros_like(one), torch.zeros_like(one), one.new_zeros(()).float())
            for one in weights
        ]

    def step(self, gradients: Sequence[Tensor]) -> None:
        for decay in set(self._decays):
            # The fused kernel reads memory in order, whatever the strides.
            group = (
                (gradient.contiguous(), *state)
                for gradient, state, own in zip(gradients, self._states, self._decays, strict=True)
                if own == decay
            )
            values, weights, means, squares, counts = map(list, zip(*group, strict=True))
            adamw(
                *(weights, values, means, squares, [], counts),
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self._rate,
                weight_decay=decay,
                eps=1e-8,
                maximize=False,
            )
