"""Gathers events that come in any order into groups of whole patients, in bounded memory."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow as pa

from cohora.records.events import SPECIAL_CODES

_BUCKETS = 64
_ENUMS = ("code", "unit")
_HELD_EVENTS = 1_000_000
_SHARD_EVENTS = 150_000


class Buckets:
    """Text is held, and spilled to `scratch`, as numbers: that is several times quicker."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._held: list[pl.DataFrame] = []
        self._spilled: defaultdict[int, list[tuple[Path, int]]] = defaultdict(list)
        # Polars forgets a column's numbering once no series has it, so one is kept of each.
        self._numberings: dict[str, pl.Series] = {}

    def add(self, events: pl.DataFrame) -> pl.DataFrame:
        """Add `events`, and return them with their text encoded as numbers.

        Every call gives the same columns, with `patient_id` and `code` among them, and some rows.
        """
        self._numberings = self._numberings or {
            name: pl.Series(
                # An Enum cannot even be compared with a text that it does not have.
                SPECIAL_CODES if name == "code" else [],
                dtype=pl.Categorical(pl.Categories.random()),
            )
            for name in events.select(pl.col(pl.String)).columns
        }
        numbered = (
            pl.col(name).cast(kept.dtype).to_physical() for name, kept in self._numberings.items()
        )
        encoded = events.with_columns(numbered)
        self._held.append(encoded)
        if sum(part.height for part in self._held) > _HELD_EVENTS:
            self._spill()
        return encoded

    def decode_columns(self, encoded: pl.DataFrame, *names: str) -> pl.DataFrame:
        """`encoded`, with the text again in the columns `names`."""
        return encoded.with_columns(
            self._numbered(name).extend_constant(None, 1).gather(encoded[name]) for name in names
        )

    def texts(self) -> dict[str, pl.Series]:
        """For each column of text, its distinct values in order."""
        return {name: self._numbered(name).sort() for name in self._numberings}

    def groups(self, texts: dict[str, pl.Series]) -> list[Callable[[], pl.DataFrame]]:
        """For each group, a function that loads its events.

        Text comes as its place in `texts`. Only codes and units are Enums: Polars' work on an Enum
        grows with its values, and ids have millions.
        """
        places = {}
        for name in texts:
            numbered = self._numbered(name)
            place = (
                numbered.cast(pl.Enum(texts[name]))
                if name in _ENUMS
                else numbered.rank("ordinal") - 1
            )
            places[name] = place.extend_constant(None, 1)

        def load(files: list[Path]) -> pl.DataFrame:
            parts = [
                pl.DataFrame(pa.ipc.open_file(file).read_all()) for file in files
            ] or self._held
            events = pl.concat(parts, rechunk=True)
            return events.with_columns(places[name].gather(events[name]) for name in places)

        if not self._spilled:
            return [partial(load, [])] if self._held else []
        if self._held:
            self._spill()
        groups: list[list[Path]] = [[]]
        size = 0
        for _, parts in sorted(self._spilled.items()):
            if size >= _SHARD_EVENTS:
                groups.append([])
                size = 0
            groups[-1] += [file for file, _ in parts]
            size += sum(height for _, height in parts)
        return [partial(load, files) for files in groups]

    def _numbered(self, name: str) -> pl.Series:
        """A column's texts, each at its number."""
        dtype = self._numberings[name].dtype
        assert isinstance(dtype, pl.Categorical)
        return dtype.categories.to_series().rename(name)

    def _spill(self) -> None:
        events = pl.concat(self._held, rechunk=True)
        self._held = []
        bucket = (pl.col("patient_id") % _BUCKETS).cast(pl.UInt8)
        parts = events.with_columns(bucket=bucket).partition_by(
            "bucket", as_dict=True, include_key=False
        )
        for (number,), part in parts.items():
            file = self._scratch / f"{number}-{len(self._spilled[number])}.arrow"
            part.write_ipc(file, compression="uncompressed")
            self._spilled[number].append((file, part.height))
