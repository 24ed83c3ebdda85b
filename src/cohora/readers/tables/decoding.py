"""From a file's bytes to its text."""

import codecs
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pyarrow as pa

from cohora.errors import CohoraError

_WESTERN = ["cp1252", "latin_1"]
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_SAMPLE_BYTES = 1 << 16
# By content, since browsers and mail gateways unpack a file and keep its name.
_PACKED = {rb"\x1f\x8b": "gzip", rb"BZh\d1AY": "bz2", rb"\x28\xb5\x2f\xfd": "zstd"}
_ARCHIVE = rb"PK\x03\x04|7z\xbc\xaf|\xfd7zXZ|Rar!\x1a"

GARBLED = r"[^\x00-\x7f\xa0]{4}|[\xc2\xc3][\xa1-\xbf]"
"""What another script, or UTF-8, looks like when it is read as Western European text."""


@contextmanager
def unpacked(path: Path) -> Iterator[Any]:
    """A stream of the file's bytes."""
    try:
        with path.open("rb") as file:
            start = file.read(8)
        if re.match(_ARCHIVE, start):
            raise CohoraError(
                f"{path} is an archive, or a workbook under another name. Unpack it and name what "
                "it holds, or give it the ending .xlsx."
            )
        packing = next((name for mark, name in _PACKED.items() if re.match(mark, start)), None)
        with pa.input_stream(path, compression=packing) as stream:
            yield stream
    except OSError as error:
        raise CohoraError(
            f"{path} cannot be read ({error}). Check that it is whole and not locked."
        ) from None


def encoding_of(sample: bytes) -> str:
    """UTF-8 whenever it fits: the library's own ranking takes rare signs in it for noise."""
    options = _WIDE if _is_wide(sample) else ["utf_8", *_WESTERN]
    fits = charset_normalizer.from_bytes(
        sample, cp_isolation=options, threshold=math.inf, preemptive_behaviour=False
    )
    best = min(fits, key=lambda fit: "utf_8" not in fit.could_be_from_charset, default=None)
    return best.encoding if best else "utf_8"


def is_guess(encoding: str) -> bool:
    """Whether any bytes at all would have passed for this encoding."""
    return encoding in _WESTERN


def around_first_accent(block: bytes) -> bytes:
    """Whole characters of `block`, from its first byte past ASCII if it has one."""
    if _is_wide(block):
        return block[:_SAMPLE_BYTES]  # Any multiple of four cuts these cleanly.
    at = int(np.argmax(np.frombuffer(block, np.uint8) > 127))
    end = block.find(b"\n", at + _SAMPLE_BYTES)
    return block[max(0, at - 100) : end if end > 0 else None].lstrip(b"\0")


def _is_wide(start: bytes) -> bool:
    return b"\0" in start[:4] or start[:2] in _WIDE_MARKS
