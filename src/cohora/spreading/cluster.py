"""Work on Dask's workers. Whatever is large travels through a shared folder, not the scheduler.

A task names only files and its own item, so the scheduler can repeat it when a worker is lost.
"""

import hashlib
import pickle
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import cloudpickle
import fsspec
from distributed import Client, Future, KilledWorker
from fsspec.implementations.local import LocalFileSystem

import cohora
from cohora.errors import CohoraError
from cohora.spreading import in_order
from cohora.temporary import STAGING_PREFIX, TemporaryDirectory, remove_abandoned_directories

Item = TypeVar("Item")
T = TypeVar("T")

_CONNECTING, _WITHOUT_WORKERS, _BETWEEN_LOOKS = 10, 120, 5
"""Seconds."""
# A task uses all of its machine's cores, PyTorch's seed and the warning filters, so a worker's
# threads take turns.
_ONE_TASK = threading.Lock()


@contextmanager
def connected(address: str, shared: str) -> Iterator["Cluster"]:
    try:
        files, root = fsspec.url_to_fs(shared)
    except (ImportError, ValueError) as error:
        raise CohoraError(f"--shared {shared} cannot be used: {error}") from None
    if (local := isinstance(files, LocalFileSystem)) and not files.isdir(root):
        raise CohoraError(f"--shared {shared} is not a folder. Give one that the workers see.")
    try:
        client = Client(address, timeout=_CONNECTING, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise CohoraError(
            f"No Dask scheduler answers at {address} ({error}). Start one, or leave out --cluster."
        ) from None
    with client, _create_shared_directory(files, root, local) as directory:
        try:
            yield Cluster(client, files, directory)
        finally:
            with suppress(OSError):
                client.run(_forget, on_error="ignore")


@contextmanager
def _create_shared_directory(
    files: fsspec.AbstractFileSystem, root: str, is_local: bool
) -> Iterator[str]:
    if is_local:
        prefix = f"{STAGING_PREFIX}shared-"
        remove_abandoned_directories(Path(root), prefix)
        with TemporaryDirectory(Path(root), prefix) as path:
            yield path.as_posix()
        return
    directory = f"{root}/{STAGING_PREFIX}{uuid.uuid4().hex}"
    files.makedirs(directory, exist_ok=True)
    try:
        yield directory
    finally:
        with suppress(FileNotFoundError):
            files.rm(directory, recursive=True)


class Cluster:
    def __init__(self, client: Client, files: fsspec.AbstractFileSystem, folder: str) -> None:
        self._client, self._files, self._folder = client, files, folder
        self._copies: dict[Path, Callable[[], BinaryIO]] = {}

    def opener(self, path: Path) -> Callable[[], BinaryIO]:
        if path not in self._copies:
            self._files.put_file(str(path), copy := self._new_name())
            self._copies[path] = partial(self._files.open, copy, "rb")
        return self._copies[path]

    def map(self, function: Callable[[Item], T], items: Sequence[Item]) -> Iterator[T]:
        content = cloudpickle.dumps(function)
        self._files.pipe_file(name := self._new_name(), content)
        work = _Work(self._files, name, hashlib.sha256(content).hexdigest(), cohora.__version__)
        del content
        submit: Callable[..., Future[Any]] = partial(self._client.submit, work.do, pure=False)
        for future in in_order(map(submit, items), 2 * max(self._workers(), 1)):
            result, said = self._result(future)
            for message in said:
                warnings.warn(message, stacklevel=2)
            yield result
        self._files.rm_file(name)

    def _result(self, future: Future[Any]) -> Any:
        staffed = time.monotonic()
        while True:
            try:
                return future.result(_BETWEEN_LOOKS)
            except TimeoutError:
                staffed = time.monotonic() if self._workers() else staffed
            except KilledWorker:
                raise CohoraError(
                    "Several workers died on the same task. Give them more memory, or lower "
                    "features.memory_gb."
                ) from None
            if time.monotonic() - staffed > _WITHOUT_WORKERS:
                raise CohoraError(
                    f"The scheduler has had no worker for {_WITHOUT_WORKERS} seconds. Start some "
                    "with `dask worker ADDRESS`."
                )

    def _workers(self) -> int:
        return len(self._client.nthreads())  # type: ignore[no-untyped-call]

    def _new_name(self) -> str:
        return f"{self._folder}/{uuid.uuid4().hex}"


@dataclass(frozen=True)
class _Work:
    files: fsspec.AbstractFileSystem
    name: str
    digest: str
    version: str

    def do(self, item: object) -> tuple[Any, list[Any]]:
        """Runs on a worker, and gives the result with its warnings."""
        if self.version != cohora.__version__:
            raise CohoraError(
                f"A worker has cohora {cohora.__version__}, not {self.version}. Install the same."
            )
        with _ONE_TASK, warnings.catch_warnings(record=True) as said:
            return _function(self)(item), [one.message for one in said]


def _forget() -> None:
    _function.cache_clear()


@lru_cache(maxsize=1)
def _function(work: _Work) -> Any:
    try:
        content = work.files.cat_file(work.name)
    except (FileNotFoundError, PermissionError):
        raise CohoraError(
            f"A worker cannot read {work.name}. Give --shared a folder or a URL that every worker "
            "reads under the same name, as the same user."
        ) from None
    # Others may write to a shared folder, and a pickle is code.
    if hashlib.sha256(content).hexdigest() != work.digest:
        raise CohoraError(f"{work.name} was changed after it was written. Choose another --shared.")
    return pickle.loads(content)
