"""Limits on input, set far above real files."""

from pathlib import Path

from cohora.errors import CohoraError

LINE_BYTES = 4 << 20
JSON_BYTES = 256 << 20
"""One JSON document: a bundle, or a line of NDJSON, which may carry a scanned attachment."""
JSON_DEPTH = 100
"""Real resources nest about 10 deep. The parser recurses, and thousands would crash it."""
UNPACKED_RATIO = 200
"""Real tables shrink 5 to 40 times when compressed."""
UNPACKED_FLOOR = 256 << 20


def check_unpacked(path: Path, unpacked_bytes: int) -> None:
    if unpacked_bytes > UNPACKED_FLOOR and unpacked_bytes > UNPACKED_RATIO * path.stat().st_size:
        raise CohoraError(
            f"{path} unpacks to over {UNPACKED_FLOOR >> 20} MB and over {UNPACKED_RATIO} times its "
            "own size, which is past the limit. If it really holds records, unpack it first."
        )
