"""The embedding of sparse steps."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from cohora.nn.entries import Entries, Steps
from cohora.nn.stored import Matrix, column_totals


class Bag(nn.Module):
    """Sums the vectors of a step's features, each weighted by the feature's value."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        # From zero, so that a feature that training never met adds nothing, rather than noise.
        self.weight = nn.Parameter(torch.zeros(features, width))
        self.scale: Tensor = nn.Buffer(torch.ones(features, 1))

    def damp_rare(self, steps: Matrix, rows: NDArray[np.int64]) -> None:
        """Slow the learning of features that few of the training `rows` of `steps` have.

        Adam moves a code that it met twice as fast as one that it meets in every batch, and so
        memorises the patients with rare codes before it has learned the common ones.
        """
        # Counted through a product, since selecting the rows would copy all the training data.
        uses = np.bincount(rows, minlength=steps.shape[0]).astype(np.float32)
        counts = column_totals(steps, lambda values: values != 0, uses)
        half_speed = math.sqrt(max(len(rows), 1))
        self.scale[:, 0] *= torch.as_tensor(counts / (counts + half_speed))

    def vectors(self) -> Tensor:
        """(features, width)"""
        return self.weight * self.scale

    def forward(self, steps: Steps) -> Tensor:
        """(rows, features) to (rows, width)"""
        if isinstance(steps, Entries):
            terms = self.vectors().index_select(0, steps.column) * steps.value[:, None]
            return terms.new_zeros(steps.rows, terms.shape[1]).index_add_(0, steps.row, terms)
        embedded: Tensor = _SparseProduct.apply(steps, self.vectors())  # type: ignore[no-untyped-call]
        return embedded


class _SparseProduct(torch.autograd.Function):
    """``steps @ weight``, whose gradient is a second bag, over the transposed steps.

    PyTorch's own backward for a weighted bag sorts every index, and is about ten times slower.
    """

    @staticmethod
    def forward(ctx: Any, steps: sparse.csr_array, weight: Tensor) -> Tensor:
        ctx.steps = steps
        return _product(steps, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, _product(ctx.steps.T.tocsr(), gradient)


def _product(left: sparse.csr_array, right: Tensor) -> Tensor:
    return embedding_bag(
        torch.as_tensor(left.indices, device=right.device),
        # Detached, or the bag also prepares for a backward pass of its own.
        right.detach().contiguous(),
        torch.as_tensor(np.asarray(left.indptr, left.indices.dtype), device=right.device),
        mode="sum",
        per_sample_weights=torch.as_tensor(left.data, dtype=right.dtype, device=right.device),
        include_last_offset=True,
    )
