"""Work on a store a few shards at a time, here or on a cluster."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cohora.records import store
from cohora.records.store import Records
from cohora.spreading import clustered, opener, side_by_side

T = TypeVar("T")
Positions = NDArray[np.int64]

# Light work reads a few kinds of event. On small parts, most of it would be planning queries.
_LIGHT = 10


class Part(Records):
    """Some of a store's shards, in a form that can be sent to a worker."""

    def __init__(self, whole: Records, shards: list[str]) -> None:
        self.folder, self.origin = whole.folder, {}
        self.respelling = whole.respelling
        self.info = whole.info.model_copy(update={"shards": shards})
        metadata = [store.CODES, *([store.CONCEPTS] if whole.info.has_concepts else [])]
        sent = [*shards, *metadata] if clustered() else []
        self._sent = {name: opener(whole.folder / name) for name in sent}

    def _file(self, name: str) -> Path | bytes:
        if name not in self._sent:
            return super()._file(name)
        with self._sent[name]() as file:
            return file.read()


def parts(records: Records, light: bool = False) -> list[Records]:
    """No patient is in two parts. Those for `light` work are larger."""
    shards, size = records.info.shards, store.EVENTS_AT_ONCE * (_LIGHT if light else 1)
    count = min(len(shards), max(round(records.info.events / size), 1))
    if isinstance(records, Part) or (count == 1 and not clustered()):
        return [records]
    return [Part(records, some.tolist()) for some in np.array_split(np.array(shards), count)]


def by_part(records: Records, function: Callable[[Records], T], light: bool = False) -> Iterator[T]:
    """What `function` gives for each part of the records."""
    return side_by_side(function, parts(records, light))


def by_rows(
    records: Records,
    index: pl.DataFrame,
    function: Callable[[Records, pl.DataFrame], T],
    light: bool = False,
) -> Iterator[tuple[Positions, T]]:
    """For each part that has rows of `index`: their numbers, and what `function` gives for them."""
    found = _with_rows(records, index, parts(records, light))
    items = [(part, index[rows]) for part, rows in found]
    results = side_by_side(lambda item: function(*item), items)
    return zip((rows for _, rows in found), results, strict=True)


def _with_rows(
    records: Records, index: pl.DataFrame, each: list[Records]
) -> list[tuple[Records, Positions]]:
    """Each part that has any of the `subject_id`s of `index`, and the numbers of its rows."""
    if len(each) == 1 or index.is_empty():
        return [(each[0], np.arange(index.height))]
    owners = pl.concat(
        records.subjects[name].to_frame().with_columns(part=pl.lit(number))
        for number, part in enumerate(each)
        for name in part.info.shards
    )
    rows = index.select("subject_id").with_row_index("row").join(owners, on="subject_id")
    groups = rows.group_by("part").agg(pl.col("row").sort().cast(pl.Int64)).sort("part")
    return [(each[number], own.to_numpy()) for number, own in zip(*groups, strict=True)]


def in_asked_order(
    records: Records,
    index: pl.DataFrame,
    function: Callable[[Records, pl.DataFrame], pl.DataFrame],
    light: bool = False,
) -> pl.DataFrame:
    """The row that `function` gives for each row of `index`."""
    rows, tables = zip(*by_rows(records, index, function, light), strict=True)
    table: pl.DataFrame = pl.concat(tables, how="vertical_relaxed")
    return table[np.argsort(np.concatenate(rows))]
