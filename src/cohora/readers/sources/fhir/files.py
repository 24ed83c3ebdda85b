"""The JSON documents in files and archives, in batches of bounded size."""

import gzip
import io
import json
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, cast

import polars as pl

from cohora.errors import CohoraError
from cohora.readers.tables.limits import JSON_BYTES, check_unpacked

_JSON = re.compile(r"\.(?:(ndjson|jsonl)|json)(\.gz)?$", re.I)
_ARCHIVE = re.compile(r"\.(?:tar|tar\.gz|tgz|zip)$", re.I)
_DAMAGE = (OSError, EOFError, zlib.error, tarfile.TarError, zipfile.BadZipFile, RuntimeError)
_BLOCK = 8 << 20
_DOCUMENTS = pl.Schema({"file": pl.String, "line": pl.Int64, "text": pl.String})


def is_json(path: Path) -> bool:
    return bool(_JSON.search(path.name))


def candidates(place: Path) -> list[Path]:
    """The JSON files and archives at or below `place`."""
    found = sorted(place.rglob("*")) if place.is_dir() else [place]
    return [
        path
        for path in found
        if (is_json(path) or _ARCHIVE.search(path.name))
        and not any(part.startswith(".") for part in path.relative_to(place).parts)
        and path.is_file()
    ]


def holds_resources(path: Path) -> bool:
    with _guarded(path):
        samples = (stream.read(1 << 20) for _, stream in islice(_members(path), 20))
        return any(b'"resourceType"' in sample.replace(b"\0", b"") for sample in samples)


def documents(paths: list[Path]) -> Iterator[pl.DataFrame]:
    """`file, line, text`: each line of NDJSON, and each other file whole (with a null line)."""
    held: list[pl.DataFrame] = []
    size = 0
    for path in paths:
        for part in _documents(path):
            held.append(part.filter(pl.col("text").str.contains(r"[^\s\x1a]")))
            size += int(part.estimated_size())
            if size >= _BLOCK:
                yield pl.concat(held)
                held, size = [], 0
    if held:
        yield pl.concat(held)


def _documents(path: Path) -> Iterator[pl.DataFrame]:
    unpacked = 0

    def blocks(name: str, stream: IO[bytes]) -> Iterator[str]:
        nonlocal unpacked
        buffered = io.BufferedReader(cast(io.RawIOBase, stream))
        text = io.TextIOWrapper(buffered, json.detect_encoding(buffered.peek(4)[:4]))
        try:
            while block := text.read(_BLOCK):
                unpacked += len(block)
                check_unpacked(path, unpacked)
                # Files joined end to end have a byte order mark at the start of each.
                yield block.replace("\ufeff", "")
        except UnicodeError:
            raise CohoraError(f"{name} is not UTF-8, as JSON must be. Save it as UTF-8.") from None

    with _guarded(path):
        for name, stream in _members(path):
            yield from _split(name, blocks(name, stream))


def _split(name: str, blocks: Iterator[str]) -> Iterator[pl.DataFrame]:
    def frame(texts: list[str], first: int | None) -> pl.DataFrame:
        line = pl.int_range(pl.len()) + pl.lit(first, pl.Int64)
        found = pl.DataFrame({"text": texts}).with_columns(file=pl.lit(name), line=line)
        return found.select(_DOCUMENTS.names())

    by_line = bool(re.search(r"(?i)\.(?:ndjson|jsonl)", name[-10:]))
    held: list[str] = []
    line = 1
    for number, block in enumerate(blocks):
        # Some servers give their NDJSON the name .json.
        by_line |= number == 0 and bool(re.match(r"\s*\{.*\}[ \t]*\n\s*\{", block))
        first, *others = block.split("\n") if by_line else [block]
        held.append(first)
        if sum(map(len, held)) > JSON_BYTES:
            raise CohoraError(
                f"{name}{f', line {line},' * by_line} is over {JSON_BYTES >> 20} MB, the limit for "
                "one JSON document. Export the records as NDJSON, one resource to a line."
            )
        if others:
            yield frame(["".join(held), *others[:-1]], line)
            held, line = others[-1:], line + len(others)
    yield frame(["".join(held)], line if by_line else None)


def _members(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    for name, stream in _packed(path):
        if (kind := _JSON.search(name)) and not Path(name).name.startswith("."):
            yield name, cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if kind[2] else stream


def _packed(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if is_json(path):
        with path.open("rb") as stream:
            yield str(path), stream
    elif path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            for entry in archive.infolist():
                with archive.open(entry) as member:
                    yield f"{path}/{entry.filename}", member
    else:
        with tarfile.open(path) as tar:
            for info in tar:
                check_unpacked(path, info.offset_data + info.size)
                if info.isfile() and (content := tar.extractfile(info)):
                    yield f"{path}/{info.name}", content


@contextmanager
def _guarded(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise CohoraError(
            f"{path} cannot be read ({cause}). Check that it is whole and not locked."
        ) from None
