"""What a trained network says about histories, and why."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from cohora.nn.batches import Batch, Indices, Passes
from cohora.nn.devices import lanes_for, side_by_side
from cohora.nn.encoders import Stack, at_ends
from cohora.nn.network import HistoryNetwork
from cohora.nn.sequences import Sequences

T = TypeVar("T")


def predict(network: nn.Module, passes: Passes, batch_size: int) -> Tensor:
    """The network's outputs, (histories, outputs), in the histories' own order."""
    return by_history(network, passes, batch_size, network)


def last_states(
    network: HistoryNetwork, sequences: Sequences, parts: Sequence[int], batch_size: int
) -> Tensor:
    """Some `parts` of the last state of a `Stack` in each history: (histories, parts, hidden)."""
    stack = network.encoder
    assert isinstance(stack, Stack)

    def read(batch: Batch) -> Tensor:
        states = stack.states(network.embed(batch.steps), batch)
        return torch.stack([at_ends(states, batch, part) for part in parts], dim=1)

    return by_history(network, stack.passes(sequences), batch_size, read)


def by_history(
    network: nn.Module, passes: Passes, batch_size: int, read: Callable[[Batch], Tensor]
) -> Tensor:
    """What `read` gives for each batch's histories, in the histories' own order."""

    @torch.no_grad()
    def answer(batch: Batch) -> tuple[Tensor, Indices]:
        return read(batch), batch.histories

    outputs, histories = zip(*_each_batch(network, passes, batch_size, answer), strict=True)
    return torch.cat(outputs)[np.argsort(np.concatenate(histories))]


def contributions(
    network: HistoryNetwork, sequences: Sequences, batch_size: int
) -> sparse.csr_array:
    """Gradient times input of the first output, summed over steps: (histories, features)."""
    # A shared pass would add up the gradients of the histories that share it.
    passes = network.encoder.passes(sequences, shared=False)
    explain = partial(_batch_contributions, network, shape=sequences.shape)
    return sum(_each_batch(network, passes, batch_size, explain), sparse.csr_array(sequences.shape))


def _each_batch(
    network: nn.Module, passes: Passes, batch_size: int, work: Callable[[Batch], T]
) -> list[T]:
    network.eval()
    buckets = passes.buckets(batch_size)
    with side_by_side(min(lanes_for(network), len(buckets))) as run:
        return list(run(lambda members: work(passes.batch(members)), buckets))


def _batch_contributions(
    network: HistoryNetwork, batch: Batch, shape: tuple[int, int]
) -> sparse.coo_array:
    if not batch.steps.nnz:
        return sparse.coo_array(shape)
    with torch.enable_grad():
        embedded = network.embed(batch.steps).detach().requires_grad_()
        output = network.from_embedded(embedded, batch)[:, 0].sum()
        (gradient,) = torch.autograd.grad(output, embedded)
    # Summing over steps first keeps one vector for each history and feature, not for each value.
    steps = batch.steps.tocoo()
    cells = np.ravel_multi_index((batch.passes[steps.row], steps.col), shape)
    cells, cell = np.unique(cells, return_inverse=True)
    values = sparse.csr_array((steps.data, (cell, steps.row)), shape=(len(cells), steps.shape[0]))
    history, feature = np.unravel_index(cells, shape)
    # A measured feature is embedded too: as a unit vector, in the columns after the bag's.
    measured = np.arange(shape[1])[:, None] == network.measured
    vectors = np.hstack([network.bag.vectors().numpy(force=True), measured])
    summed = values @ gradient[:, : vectors.shape[1]].numpy(force=True)
    effect = np.einsum("ij,ij->i", summed, vectors[feature])
    return sparse.coo_array((effect, (history, feature)), shape=shape)
