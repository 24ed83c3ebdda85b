"""Training steps on a GPU, recorded once for each shape of batch and then replayed.

A step is thousands of operations of a few microseconds each, so that launching them one at a time
from Python takes ten times as long as doing them.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from cohora.nn.batches import Layout, Passes
from cohora.nn.entries import Resident
from cohora.nn.grids import Grid, Shape, packed

Step = Callable[[Grid, torch.Generator], Tensor]

# Padding a few very long histories could take all the memory.
_MOST_ROWS = 100_000


class _Recording(NamedTuple):
    shape: Shape
    numbers: Tensor
    graph: torch.cuda.CUDAGraph
    result: Tensor


class Graphs:
    def __init__(self, passes: Passes, device: torch.device) -> None:
        self._device, self._resident = device, Resident(passes.sequences, device)
        self._generator = torch.Generator(device)
        # No result outlives the next replay, so the graphs can share their memory.
        self._memory = torch.cuda.graph_pool_handle()
        self._recordings: dict[int, _Recording] = {}
        self._warm = False

    @classmethod
    def of(cls, network: nn.Module, passes: Passes) -> Self | None:
        """If `network` is on a GPU and takes a `Grid`, and the steps fit there beside it."""
        device = next(network.parameters()).device
        if device.type != "cuda" or not getattr(network, "takes_grids", False):
            return None
        free, _ = torch.cuda.mem_get_info(device)
        return cls(passes, device) if Resident.size(passes.sequences) < free / 2 else None

    def run(self, step: Step, layout: Layout, seed: int) -> Tensor | None:
        """What `step` gives, or None if it was not taken. It must be the same `step` each time."""
        needed = Shape.of(layout, self._resident)
        # Libraries and the optimiser set themselves up in a first step, which cannot be recorded.
        warm, self._warm = self._warm, True
        if not warm or needed.rows > _MOST_ROWS:
            return None
        recording = self._recordings.get(needed.length)
        if recording is None or not recording.shape.holds(needed):
            shape = needed.roomier(recording.shape if recording else needed)
            recording = self._recordings[needed.length] = self._record(step, layout, shape)
        numbers = torch.from_numpy(packed(layout, recording.shape)).pin_memory()
        recording.numbers.copy_(numbers, non_blocking=True)
        self._generator.manual_seed(seed)
        recording.graph.replay()
        return recording.result.clone()

    def _record(self, step: Step, layout: Layout, shape: Shape) -> _Recording:
        numbers = torch.as_tensor(packed(layout, shape), device=self._device)
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(self._generator)
        # Not `torch.cuda.graph`, which first waits for the GPU and empties PyTorch's cache.
        graph.capture_begin(self._memory, capture_error_mode="thread_local")
        try:
            result = step(Grid.of(numbers, shape, self._resident), self._generator)
        finally:
            graph.capture_end()
        return _Recording(shape, numbers, graph, result)


@contextmanager
def training_on(device: torch.device, network: nn.Module) -> Iterator[None]:
    """Lend `network` to `device`. Back on the CPU, it answers as it will when saved and loaded."""
    if device.type != "cuda":
        yield
        return
    products = torch.backends.cuda.matmul
    precision, products.fp32_precision = products.fp32_precision, "tf32"
    with torch.cuda.device(device), torch.cuda.stream(_stream(device, threading.get_ident())):
        try:
            network.to(device)
            yield
        finally:
            products.fp32_precision = precision
            network.cpu()


@cache
def _stream(device: torch.device, thread: int) -> torch.cuda.Stream:
    """The default stream cannot be recorded, and each new one keeps some memory for good."""
    return torch.cuda.Stream(device)
