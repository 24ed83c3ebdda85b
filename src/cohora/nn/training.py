"""The one training loop."""

import math
import time
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cohora.nn.batches import Batch, Indices, Passes
from cohora.nn.devices import lanes_for, side_by_side
from cohora.nn.graphs import Graphs, training_on
from cohora.nn.inference import predict
from cohora.nn.optimiser import AdamW

Loss = Callable[[Tensor, Tensor], Tensor]
"""From some histories' outputs and targets, their losses: (histories, outputs)."""

# Small data get smaller batches, so that an epoch still makes about this many updates ...
LEAST_BATCHES = 16
# ... and early stopping waits for this many, since a network often starts on a plateau.
LEAST_UPDATES = 300
# It is on none, but memorising, if its training loss falls to this share of the best epoch's.
MEMORISING = 0.7
# Far above a healthy gradient: it only stops one that has exploded along a long history.
GRADIENT_LIMIT = 5.0


class Examples(NamedTuple):
    passes: Passes
    targets: Tensor
    """(histories, ...)"""

    def to(self, device: torch.device) -> "Examples":
        return self._replace(targets=self.targets.to(device))


class Progress(NamedTuple):
    """One epoch. `steps` are the real steps computed; `seconds` leave out validation."""

    epoch: int
    steps: int
    seconds: float
    loss: float
    validation_loss: float | None


@dataclass(frozen=True)
class Schedule:
    epochs: int
    patience: int
    """Stop after this many epochs without a better validation loss."""
    batch_size: int
    """Passes in a batch, at most."""
    learning_rate: float
    weight_decay: float
    device: torch.device


def train(
    network: nn.Module,
    loss: Loss,
    training: Examples,
    validation: Examples | None,
    schedule: Schedule,
    rng: np.random.Generator,
    on_epoch: Callable[[Progress], None],
) -> int:
    """Train `network`, and return the epoch whose weights it is left with.

    It is called with a `Batch` and, in training, a generator for its random draws. It is left with
    the averaged weights that did best on `validation`, or without it the last.
    Raises FloatingPointError if training diverges.
    """
    with training_on(schedule.device, network):
        trainer = _Trainer(network, loss, training.to(schedule.device), schedule)
        held_out = validation and validation.to(schedule.device)
        best_epoch, best = _best(trainer, held_out, schedule, rng, on_epoch)
        network.load_state_dict(best.state_dict())
    network.eval()
    return best_epoch


def _best(
    trainer: "_Trainer",
    validation: Examples | None,
    schedule: Schedule,
    rng: np.random.Generator,
    on_epoch: Callable[[Progress], None],
) -> tuple[int, nn.Module]:
    steps = trainer.examples.passes.steps
    best_epoch, best_loss, best = 0, math.inf, trainer.average
    memorised = 0.0
    for epoch in range(1, schedule.epochs + 1):
        start = time.perf_counter()
        training_loss = trainer.epoch(rng)
        seconds = time.perf_counter() - start
        validation_loss = None
        if validation is not None:
            outputs = predict(trainer.average, validation.passes, schedule.batch_size)
            losses = trainer.loss(outputs, validation.targets)
            validation_loss = _finite(losses.mean(), "validation loss")
        on_epoch(Progress(epoch, steps, seconds, training_loss, validation_loss))
        if validation_loss is None:
            best_epoch = epoch
        elif validation_loss < best_loss:
            best_epoch, best_loss, best = epoch, validation_loss, deepcopy(trainer.average)
            memorised = MEMORISING * training_loss
        elif epoch - best_epoch >= schedule.patience and (
            trainer.updates >= LEAST_UPDATES or training_loss < memorised
        ):
            break
    return best_epoch, best


class _Gradient(NamedTuple):
    share: Tensor
    """The batch's labels, as a multiple of the mean batch's."""
    loss: Tensor
    values: tuple[Tensor, ...]


class _Trainer:
    """AdamW, with a running average of the weights."""

    def __init__(self, network: nn.Module, loss: Loss, examples: Examples, schedule: Schedule):
        self.network, self.loss, self.examples = network.train(), loss, examples
        self.average = deepcopy(network).requires_grad_(False)
        self.weights = list(network.parameters())
        self.averages = list(self.average.parameters())
        self.updates, self.averaging = 0, self.weights[0].new_ones(())
        self.graphs = Graphs.of(network, examples.passes)
        self.batch_size = min(schedule.batch_size, math.ceil(len(examples.passes) / LEAST_BATCHES))
        self.batches = math.ceil(len(examples.passes) / self.batch_size)
        # Small data have little time to save, and too few batches to even out what saving it costs.
        self.bucket = self.batch_size == schedule.batch_size
        self.lanes = lanes_for(network) if self.bucket else 1
        self.optimiser = AdamW(self.weights, schedule.learning_rate, schedule.weight_decay)

    def epoch(self, rng: np.random.Generator) -> float:
        """Visit each pass once, and return the mean loss."""
        groups = self.examples.passes.deal(self.batch_size, rng, self.bucket)
        seeds = rng.integers(2**32, size=len(groups)).tolist()
        results: list[Tensor] = []
        with side_by_side(self.lanes) as run:
            for start in self.lanes * _spread(math.ceil(len(groups) / self.lanes), rng):
                turn = slice(start, start + self.lanes)
                for result in self._turn(run, groups[turn], seeds[turn]):
                    results.append(result)
                    self._count()
        # Checked once an epoch, because reading a number makes a GPU wait.
        losses, norms = torch.stack(results).T
        mean = _finite(losses.mean(), "training loss")
        _finite(norms.max(), "gradient")
        return mean

    def _turn(
        self, run: Callable[..., Iterator[_Gradient]], groups: list[Indices], seeds: list[int]
    ) -> Iterator[Tensor]:
        """One update for each group."""
        passes, targets = self.examples

        def step(batch: Batch, generator: torch.Generator) -> Tensor:
            return self._update(self._gradient(batch, generator))

        def gradient(members: Indices, seed: int) -> _Gradient:
            generator = torch.Generator(targets.device).manual_seed(seed)
            return self._gradient(passes.batch(members), generator)

        graphs = self.graphs
        replayed = graphs.run(step, passes.layout(groups[0]), seeds[0]) if graphs else None
        if replayed is not None:
            yield replayed
        else:
            # Neighbours take about equally long. All finish before the weights change.
            yield from map(self._update, list(run(gradient, groups, seeds)))

    def _count(self) -> None:
        self.updates += 1
        # Each bucket pulls the weights towards patients of its own length. An average over about
        # an epoch cancels that; at first it is shorter, to forget the untrained weights.
        self.averaging.fill_(max(1 / self.batches, 4 / (self.updates + 4)))

    @torch.enable_grad()
    def _gradient(self, batch: Batch, generator: torch.Generator) -> _Gradient:
        targets = self.examples.targets
        histories = torch.as_tensor(batch.histories, device=targets.device)
        losses = self.loss(self.network(batch, generator), targets[histories])
        # A batch of long passes holds more labels. Weighting its mean by their number gives each
        # label one vote; a plain mean would favour patients with few visits.
        votes = (histories >= 0) * (self.batches / len(targets))
        loss = (losses.mean(dim=1) * votes).sum()
        values = torch.autograd.grad(loss, self.weights, materialize_grads=True)
        return _Gradient(votes.sum(), loss.detach(), values)

    @torch.no_grad()
    def _update(self, gradient: _Gradient) -> Tensor:
        """Take one step, and return the loss and the gradient's norm."""
        norm = nn.utils.get_total_norm(gradient.values)
        # Not `clip_grad_norm_`, which would read its limit on the host.
        clipping = (gradient.share * GRADIENT_LIMIT / (norm + 1e-6)).clamp(max=1)
        self.optimiser.step([value * clipping for value in gradient.values])
        for average, weight in zip(self.averages, self.weights, strict=True):
            average.lerp_(weight, self.averaging)
        return torch.stack([gradient.loss, norm])


def _spread(count: int, rng: np.random.Generator) -> Indices:
    """A random order of ``range(count)`` in which every short stretch samples the whole range.

    Long and short buckets then alternate, and the optimiser's momentum evens out their pulls.
    """
    golden = (math.sqrt(5) - 1) / 2
    return np.argsort(np.argsort((rng.random() + golden * np.arange(count)) % 1))


def _finite(value: Tensor, name: str) -> float:
    if not math.isfinite(number := float(value)):
        raise FloatingPointError(
            f"Training diverged: the {name} is {number}. Scale the inputs, or lower learning_rate."
        )
    return number
