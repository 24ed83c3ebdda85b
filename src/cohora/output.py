"""Output that appears whole or not at all, and never replaces what cohora did not write."""

import json
import os
import re
import shutil
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from cohora.errors import CohoraError
from cohora.temporary import (
    STAGING_PREFIX,
    TemporaryDirectory,
    make_file_lock,
    remove_abandoned_directories,
)

# Lists the files that cohora wrote into a folder, so that a user's own are never deleted.
MANIFEST = ".cohora.json"
_LONGEST_HEADER = 2**20
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


def check_folder(out: Path, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """Raise unless `out` may be written. Called before long work, and again after it."""
    _recover_abandoned_writes(out.resolve())
    for source in inputs:
        if isinstance(source, str | Path) and Path(source).resolve().is_relative_to(out.resolve()):
            raise CohoraError(f"{out} holds the input {source}. Choose another --out.")
    # While another process is writing to `out`, the check must not see its replacement half done.
    target = out.resolve()
    has_writer = any(target.parent.glob(f"{_get_staging_prefix(target)}*"))
    with _lock_output(target) if has_writer else nullcontext():
        _check_replaceable(out, overwrite)


def _check_replaceable(out: Path, overwrite: bool) -> None:
    if not out.exists():
        return
    if not out.is_dir():
        raise CohoraError(f"{out} is a file, and this output is a folder. Choose another --out.")
    if not any(out.iterdir()):
        return
    try:
        written = set(json.loads((out / MANIFEST).read_text(encoding="utf-8"))["files"])
    except (OSError, ValueError, KeyError, TypeError):
        raise CohoraError(
            f"{out} already exists and cohora did not write it, so it is never replaced. "
            "Choose another --out."
        ) from None
    if not overwrite:
        raise CohoraError(f"{out} already exists. Add --overwrite to replace it.")
    if foreign := sorted(set(_files(out)) - written):
        raise CohoraError(
            f"{out} holds {foreign[0]}, which cohora did not write. Move it out of the folder, or "
            "choose another --out."
        )


@contextmanager
def new_folder(out: Path, overwrite: bool, private: Collection[str] = (".",)) -> Iterator[Path]:
    """Yield an empty directory that becomes `out` if the block ends without an error.

    `private` lists the relative paths that only the owner may access: by default, everything.
    """
    check_folder(out, overwrite)
    with _stage_output(out, lambda: _check_replaceable(out, overwrite)) as draft:
        draft.mkdir()
        yield draft
        (draft / MANIFEST).write_text(json.dumps({"files": _files(draft)}), encoding="utf-8")
        for name in private:
            _restrict_to_owner(draft / name)


def check_file(out: Path, overwrite: bool, header: str) -> None:
    """Raise unless the CSV file `out` may be written; its own have a `header` like this."""
    if not out.exists():
        return
    if out.is_dir():
        raise CohoraError(f"{out} is a folder. Give --out a file name, such as risks.csv.")
    with out.open("rb") as file:
        ours = re.fullmatch(header.encode(), file.readline(_LONGEST_HEADER).rstrip())
    if not ours:
        raise CohoraError(
            f"{out} already exists and cohora did not write it from such a run, so it is never "
            "replaced. Choose another --out."
        )
    if not overwrite:
        raise CohoraError(f"{out} already exists. Add --overwrite to replace it.")


@contextmanager
def new_file(out: Path, overwrite: bool, header: str) -> Iterator[Path]:
    """Yield a path to write, which becomes the owner-only file `out` if the block succeeds."""
    check_file(out, overwrite, header)
    _recover_abandoned_writes(out.resolve())
    with _stage_output(out, lambda: check_file(out, overwrite, header)) as draft:
        yield draft
        _restrict_to_owner(draft)


def _find_existing_parent(path: Path) -> Path:
    """Return the nearest ancestor of `path` that exists."""
    return next(parent for parent in path.resolve().parents if parent.exists())


@contextmanager
def _stage_output(out: Path, check_target: Callable[[], None]) -> Iterator[Path]:
    """Yield a staging path, then call `check_target` and move it to `out`, both under a lock."""
    out = out.resolve()
    # A rename from the nearest existing ancestor is atomic, and a failure leaves no empty parent
    # directories behind.
    with TemporaryDirectory(_find_existing_parent(out), _get_staging_prefix(out)) as staging:
        (staging / "target").write_bytes(os.fsencode(out))
        yield staging / "new"
        out.parent.mkdir(parents=True, exist_ok=True)
        with _lock_output(out):
            check_target()
            _replace_output(out, staging / "new", backup=staging / "old")


def _replace_output(out: Path, staged: Path, backup: Path) -> None:
    if out.is_dir() and not any(out.iterdir()):
        # An empty directory may be a mount point or the working directory: fill it in place.
        for entry in staged.iterdir():
            shutil.move(entry, out)
        return
    try:
        if out.is_dir():
            out.rename(backup)
        staged.replace(out)
    except BaseException:
        if backup.exists() and not out.exists():
            backup.rename(out)
        raise


@contextmanager
def _lock_output(out: Path) -> Iterator[None]:
    """Exclude other processes and threads from checking or replacing the resolved path `out`."""
    lock_path = out.parent / f"{_get_staging_prefix(out)}output.lock"
    with make_file_lock(lock_path):
        try:
            yield
        finally:
            # A waiter detects the unlinked file and retries. Windows removes it on release instead.
            with suppress(OSError):
                lock_path.unlink()


def _get_staging_prefix(out: Path) -> str:
    return f"{STAGING_PREFIX}{zlib.crc32(os.fsencode(out.name)):08x}-"


def _recover_abandoned_writes(out: Path) -> None:
    """Remove what killed processes left in the temporary directory and in `out`'s ancestors."""
    remove_abandoned_directories()
    for parent in out.parents:
        remove_abandoned_directories(parent, STAGING_PREFIX, _restore_backup)


def _restore_backup(staging: Path) -> None:
    """Restore earlier output, if the writer was killed between moving it aside and replacing it."""
    if (staging / "old").exists():
        out = Path(os.fsdecode((staging / "target").read_bytes()))
        with _lock_output(out):
            if not out.exists():
                (staging / "old").rename(out)


def _restrict_to_owner(root: Path) -> None:
    for path in (root, *root.rglob("*")):
        if path.exists() and not path.is_symlink():
            # File systems without permission bits, such as FAT and some SMB mounts, refuse this.
            with suppress(PermissionError):
                path.chmod(path.stat().st_mode & ~0o077)


def _files(folder: Path) -> list[str]:
    return sorted(
        path.relative_to(folder).as_posix()
        for path in folder.rglob("*")
        if not path.is_dir() and path.name not in {MANIFEST, *_LITTER}
    )
