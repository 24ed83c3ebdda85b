"""Where a network runs: its device, its threads and its random numbers."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import nn

# More would mostly wait for the interpreter lock.
LANES = 2


def choose_device(name: str) -> torch.device:
    """The device called `name`; ``auto`` is a GPU if there is one, and otherwise the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device is {name!r}, but PyTorch finds no such GPU. Use 'auto' or 'cpu'.")
    return device


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed PyTorch on the CPU, where networks are built, and give the caller's state back after."""
    with torch.random.fork_rng(devices=[]):
        # torch.manual_seed would also reseed every GPU.
        torch.default_generator.manual_seed(seed)
        yield


def lanes_for(network: nn.Module) -> int:
    """How many batches to run side by side. It is not the number of cores, as it shapes results."""
    return LANES if next(network.parameters()).is_cpu else 1


@contextmanager
def side_by_side(lanes: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` that runs up to `lanes` calls at once, each on a lane's share of PyTorch's threads.

    A step's operations are too small to split between threads with much gain, and on a busy
    machine threads that meet after each one are many times slower than a single thread.
    """
    threads = torch.get_num_threads()
    if threads == 1:
        yield map
        return
    torch.set_num_threads(threads // LANES)
    try:
        yield _pool(threads, os.getpid()).map if lanes > 1 else map
    finally:
        torch.set_num_threads(threads)


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Kept between epochs, as each thread has its own compiled kernels and memory to warm up."""
    # A new thread takes up PyTorch's number of threads only once it asks for it.
    return ThreadPoolExecutor(LANES, initializer=torch.get_num_threads)
