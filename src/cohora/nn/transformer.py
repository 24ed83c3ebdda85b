"""A small causal transformer whose attention fades with elapsed time."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, scaled_dot_product_attention

from cohora.nn.batches import Batch, Passes
from cohora.nn.encoders import Encoder
from cohora.nn.kernels import Linear
from cohora.nn.sequences import Sequences


class TimeAttention(Encoder):
    """Blocks of attention over a history's last `window` steps. It gives the last step's vector."""

    def __init__(self, inputs: int, hidden: int, layers: int, heads: int, window: int) -> None:
        super().__init__(hidden)
        if hidden % heads:
            raise ValueError(f"hidden is {hidden}, but must be a multiple of heads, {heads}.")
        self.window = window
        self.from_input = Linear(inputs + 2, hidden)
        self.blocks = nn.ModuleList(_Block(hidden, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(hidden)

    def passes(self, sequences: Sequences, shared: bool = True) -> Passes:
        # A tail branches off its pass, which a grid of passes by time cannot hold.
        return Passes(sequences.recent(self.window), shared & (sequences.tail < 0))

    def forward(self, inputs: Tensor, batch: Batch) -> Tensor:
        if not len(inputs):
            return inputs.new_zeros(len(batch.ends), self.width)
        gaps = np.zeros((batch.slots.max() + 1, batch.times.max() + 1))
        gaps[batch.slots, batch.times] = batch.gaps
        if np.bincount(cells := batch.slots * gaps.shape[1] + batch.times).max() > 1:
            raise ValueError("A history with a tail shares its pass. Use the network's `passes`.")
        clock, order = gaps.cumsum(axis=1), np.arange(gaps.shape[1])
        elapsed, apart = (
            torch.as_tensor(each[..., :, None] - each[..., None, :]).to(inputs)
            for each in (clock, order)
        )
        distances = elapsed.clamp(min=0).log1p()[:, None], apart.clamp(min=0).log1p(), apart < 0

        when = torch.as_tensor(np.log1p(np.column_stack([batch.gaps, batch.times]).astype(float)))
        # Quartered, the log of a year's gap is about as large as an embedding's values.
        x = self.from_input(torch.cat([inputs, when.to(inputs) / 4], dim=1))
        for block in self.blocks:
            x = block(x, torch.as_tensor(cells, device=x.device), *distances)
        outputs = torch.cat([x.new_zeros(1, self.width), self.norm(x)])
        return outputs.index_select(0, torch.as_tensor(batch.ends, device=x.device))


class _Block(nn.Module):
    """Attention and then a hidden layer, each after a layer norm and added to its input."""

    def __init__(self, hidden: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.before_attention, self.before_layer = nn.LayerNorm(hidden), nn.LayerNorm(hidden)
        self.project, self.merge = Linear(hidden, 3 * hidden), Linear(hidden, hidden)
        self.widen, self.narrow = Linear(hidden, 2 * hidden), Linear(2 * hidden, hidden)
        # The heads start with different reaches, from the whole history to the last few steps.
        self.time_rate = nn.Parameter(torch.linspace(0, 0.5, heads))
        self.order_rate = nn.Parameter(torch.linspace(0, 1, heads))

    def forward(
        self, x: Tensor, cells: Tensor, elapsed: Tensor, apart: Tensor, later: Tensor
    ) -> Tensor:
        """`x` is (rows, hidden), and `cells` their places in a flattened grid of passes by time.

        `elapsed` is (passes, 1, time, time); `apart` and `later` are (time, time).
        """
        passes, _, time, _ = elapsed.shape
        grid = x.new_zeros(passes * time, 3 * x.shape[1])
        grid = grid.index_copy(0, cells, self.project(self.before_attention(x)))
        query, key, value = grid.view(passes, time, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        # Padding comes after every real step, so hiding the future hides it too.
        bias = (-self.order_rate[:, None, None] * apart).masked_fill(later, -torch.inf)
        bias = torch.addcmul(bias, self.time_rate[:, None, None], elapsed, value=-1)
        mixed = scaled_dot_product_attention(query, key, value, bias)
        x = x + self.merge(mixed.transpose(1, 2).reshape(passes * time, -1).index_select(0, cells))
        result: Tensor = x + self.narrow(gelu(self.widen(self.before_layer(x))))
        return result
