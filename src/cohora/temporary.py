"""Owner-only temporary directories that a later process removes if their owner was killed.

The owner holds a file lock for the directory's lifetime. The operating system releases the lock
when the process ends, so a directory whose lock can be acquired has been abandoned.
"""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from filelock import BaseFileLock

STAGING_PREFIX = ".cohora-"
"""Starts the name of each temporary directory that is created beside a user's files."""
_PREFIX = "cohora-"
_LOCK_FILE, _CONTENTS = "owner.lock", "contents"


class TemporaryDirectory:
    """An empty directory `path`, removed by `cleanup()`, on leaving `with`, or when collected.

    It is created below `parent`, by default the system's temporary directory, where the abandoned
    directories of killed processes are removed first.
    """

    def __init__(self, parent: Path | None = None, prefix: str = _PREFIX) -> None:
        if parent is None:
            remove_abandoned_directories()
        root = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).absolute()
        lock = make_file_lock(root / _LOCK_FILE)
        self._finalizer = weakref.finalize(self, _remove_if_owner, root, lock, os.getpid())
        lock.acquire()
        # Created after locking: other processes skip a root that has no contents directory.
        self.path = root / _CONTENTS
        self.path.mkdir(mode=0o700)

    def cleanup(self) -> None:
        self._finalizer()

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *exception_info: object) -> None:
        self.cleanup()


def remove_abandoned_directories(
    parent: Path | None = None,
    prefix: str = _PREFIX,
    recover: Callable[[Path], None] | None = None,
) -> None:
    """Remove the temporary directories in `parent` whose owning process has ended.

    `recover` is first called with each one's `path`. If it raises OSError, the directory is kept.
    """
    for root in (parent or Path(tempfile.gettempdir())).glob(f"{prefix}*"):
        # OSError covers a held lock (filelock.Timeout) and a concurrent removal.
        with suppress(OSError):
            if not _is_own_temporary_directory(root):
                continue
            lock = make_file_lock(root / _LOCK_FILE)
            with lock.acquire(blocking=False):
                if recover is not None:
                    recover(root / _CONTENTS)
                _remove(root, lock)


def make_file_lock(path: Path) -> "BaseFileLock":
    """Return an inter-process lock on `path` that any thread may release."""
    # Deferred, since importing filelock loads asyncio and most commands print help without it.
    from filelock import FileLock

    return FileLock(path, thread_local=False)


def _is_own_temporary_directory(root: Path) -> bool:
    if root.is_symlink() or (os.name == "posix" and root.stat().st_uid != os.geteuid()):
        return False
    return {entry.name for entry in root.iterdir()} == {_LOCK_FILE, _CONTENTS}


def _remove_if_owner(root: Path, lock: "BaseFileLock", owner_pid: int) -> None:
    # A forked child inherits the finalizer, but not the directory.
    if os.getpid() == owner_pid:
        _remove(root, lock)


def _remove(root: Path, lock: "BaseFileLock") -> None:
    # The lock file goes last, so that an interrupted removal is finished by the next process.
    shutil.rmtree(root / _CONTENTS, ignore_errors=True)
    lock.release()
    shutil.rmtree(root, ignore_errors=True)
