"""The one way in which work is shared out: among threads here, or among a cluster's workers."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeVar

from cohora.errors import CohoraError

if TYPE_CHECKING:
    from cohora.spreading.cluster import Cluster

Item = TypeVar("Item")
T = TypeVar("T")

# Each holds a part of the records and its features, and Polars has threads of its own.
_MOST_THREADS = 4
_CLUSTER: ContextVar["Cluster | None"] = ContextVar("cluster", default=None)


@contextmanager
def on_cluster(
    address: str | None, shared: str | Path | None, out: str | Path | None
) -> Iterator[None]:
    """Send the block's work to the Dask scheduler at `address`, if there is one."""
    if address is None:
        if shared is not None:
            raise CohoraError("--shared is only for a cluster. Add --cluster ADDRESS.")
        yield
        return
    if find_spec("distributed") is None:
        raise CohoraError('--cluster needs Dask. In cohora\'s folder: pip install ".[cluster]"')
    from cohora.spreading.cluster import connected

    if shared is None:
        shared = next(folder for folder in Path(out or "out").resolve().parents if folder.exists())
    with connected(address, str(shared)) as cluster:
        token = _CLUSTER.set(cluster)
        try:
            yield
        finally:
            _CLUSTER.reset(token)


def clustered() -> bool:
    return _CLUSTER.get() is not None


def opener(path: Path) -> Callable[[], BinaryIO]:
    """A way to read the file at `path`, wherever the work is done."""
    cluster = _CLUSTER.get()
    return (lambda: path.open("rb")) if cluster is None else cluster.opener(path)


def side_by_side(function: Callable[[Item], T], items: Sequence[Item]) -> Iterator[T]:
    """`map` for work that keeps about one core busy."""
    threads = min(os.cpu_count() or 1, _MOST_THREADS, len(items))
    if clustered() or threads < 2:
        yield from in_turn(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        started = in_order((pool.submit(function, item) for item in items), threads)
        yield from map(Future.result, started)


def in_turn(function: Callable[[Item], T], items: Sequence[Item]) -> Iterator[T]:
    """`map` for work that keeps a whole machine busy."""
    cluster = _CLUSTER.get()
    return map(function, items) if cluster is None else cluster.map(function, items)


def together(function: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
    """`map` for a `function` that runs here and shares out its own work."""
    if not clustered():
        return list(map(function, items))
    pool = ThreadPoolExecutor(max(len(items), 1))
    try:
        started = [pool.submit(copy_context().run, function, item) for item in items]
        return [one.result() for one in started]
    finally:
        # After a failure the others end when the connection closes.
        pool.shutdown(wait=False)


def in_order(started: Iterable[T], ahead: int) -> Iterator[T]:
    """The same futures, with no more than `ahead` started beyond the one in use."""
    waiting: deque[T] = deque()
    for future in started:
        waiting.append(future)
        if len(waiting) > ahead:
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()
