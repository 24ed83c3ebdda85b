"""Overlaps the stages of reading."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import polars as pl

_DEPTH = 2


def ahead(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The same frames, with the next ones made on another thread while each is being used."""
    with ThreadPoolExecutor(1) as pool:
        coming = deque(pool.submit(next, frames, None) for _ in range(_DEPTH))
        while (frame := coming.popleft().result()) is not None:
            coming.append(pool.submit(next, frames, None))
            yield frame
