"""A sum over a shard's events that does not depend on their order, or on any library's hashes."""

import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from cohora.records.events import SCHEMA

_TEXTS = [name for name, kind in SCHEMA.items() if kind.to_python() is str]


def shard_sum(path: Path) -> int:
    total = 0
    with pq.ParquetFile(path, read_dictionary=_TEXTS) as file:
        for batch in file.iter_batches(1 << 18, columns=SCHEMA.names(), use_threads=False):
            mixed = np.zeros(len(batch), dtype=np.uint64)
            for name in SCHEMA:
                mixed ^= _as_bits(batch[name])
                mixed *= np.uint64(0x9E3779B97F4A7C15)
                mixed ^= mixed >> np.uint64(29)
            total += int(mixed.sum())
    return total


def _as_bits(column: pa.Array) -> NDArray[np.uint64]:
    if pa.types.is_dictionary(column.type):
        texts = column.dictionary.cast(pa.large_binary()).to_pylist()
        bits = np.array([*map(zlib.crc32, texts), -1])[column.indices.fill_null(-1).to_numpy()]
    elif column.type == pa.float32():
        bits = column.fill_null(np.inf).to_numpy().view(np.uint32)
    else:
        bits = column.cast(pa.int64()).fill_null(-1).to_numpy()
    return np.asarray(bits).astype(np.uint64)
