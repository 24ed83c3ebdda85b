"""Which copy of each resource is current, and which resources are deleted."""

import math
import tempfile
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from cohora.errors import CohoraError
from cohora.readers.sources.fhir.flattening import DELETIONS
from cohora.readers.sources.fhir.spool import Spool
from cohora.readers.sources.fhir.statuses import is_retracted, rank_status

SUPERSEDED = "repeats another resource, or is an older version of it"
DELETED = "deleted"
_STATES = pl.Series([None, SUPERSEDED, DELETED])
_PARTITION_ROWS = 250_000
_COPY = pl.Schema(
    {
        "sequence": pl.Int64(),
        "id": pl.String(),
        "urn": pl.String(),
        "server": pl.String(),
        "file": pl.String(),
        "patient": pl.String(),
        "version": pl.Float64(),
        "updated": pl.Datetime("us"),
        "exported": pl.Datetime("us"),
        "in_history": pl.Boolean(),
        "status": pl.String(),
        "exclusion": pl.String(),
        "fingerprint": pl.UInt64(),
        "is_deletion": pl.Boolean(),
    }
)
_IS_DELETION = pl.col("is_deletion")
_TIME = pl.coalesce("updated", "exported")
_PADDED_FILE = (
    pl.col("file").str.replace_all(r"\d+", "00000000$0").str.replace_all(r"0*(\d{8})", "$1")
)
"""A path with its numbers zero-padded, so that export9 sorts before export10."""
_DIRECTORY = _PADDED_FILE.str.replace(r"[^/\\]*$", "")


class VersionIndex:
    """The state of every copy in a spool, at one byte each."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._states = np.zeros(spool.resource_count, dtype=np.uint8)

    def iter_deletions(self, kind: str) -> Iterator[pl.DataFrame]:
        for rows in self._spool.iter_batches(DELETIONS):
            yield rows.filter(deleted_type=kind).with_columns(is_deletion=True)

    def resolve_rows(self, kind: str, rows: pl.DataFrame) -> None:
        """Resolve copies and deletions that are in memory."""
        losers = _find_noncurrent(kind, _select_keys(rows))
        states = np.where(losers["is_deleted"].to_numpy(), 2, 1)
        self._states[losers["sequence"].to_numpy()] = states

    def resolve_spooled(
        self, kind: str, add_patient: Callable[[pl.DataFrame], pl.DataFrame]
    ) -> None:
        """Resolve one type of fact, with about `_PARTITION_ROWS` keys in memory at a time."""
        spool = self._spool
        columns = [*_COPY, "subject", "subject_server", "is_contained"]
        copies = (
            add_patient(rows.filter(~pl.col("is_contained")))
            for rows in spool.iter_batches(kind, columns)
        )
        row_count = spool.row_counts[kind] + spool.row_counts[DELETIONS]
        partition = pl.col("id").hash() % math.ceil(row_count / _PARTITION_ROWS)
        with tempfile.TemporaryDirectory(dir=spool.directory) as scratch:
            for batch_index, rows in enumerate(chain(copies, self.iter_deletions(kind))):
                for (index,), keys in _select_keys(rows).group_by(partition.alias("partition")):
                    (directory := Path(scratch, str(index))).mkdir(exist_ok=True)
                    keys.write_parquet(directory / f"{batch_index}.parquet", compression="lz4")
            for directory in sorted(Path(scratch).iterdir()):
                self.resolve_rows(kind, pl.read_parquet(list(directory.iterdir()), glob=False))

    def add_state(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add `state`: null for a current copy, or else `SUPERSEDED` or `DELETED`."""
        return rows.with_columns(state=_STATES.gather(self._states[rows["sequence"].to_numpy()]))


def _select_keys(rows: pl.DataFrame) -> pl.DataFrame:
    keys = rows.select(
        pl.col(name) if name in rows else pl.lit(None, dtype).alias(name)
        for name, dtype in _COPY.items()
    )
    return keys.drop_nulls("id").with_columns(_IS_DELETION.fill_null(False))


def _count_distinct(column: str | pl.Expr) -> pl.Expr:
    values = pl.col(column) if isinstance(column, str) else column
    return values.drop_nulls().n_unique().over("resource")


def _is_complete(values: pl.Expr) -> pl.Expr:
    return values.is_not_null().all().over("resource")


def _precedes_copy(order: pl.Expr) -> pl.Expr:
    """Whether some copy of the row's resource, other than a deletion, is later by `order`."""
    return (order < pl.when(~_IS_DELETION).then(order).max().over("resource")).fill_null(False)


def _find_noncurrent(kind: str, copies: pl.DataFrame) -> pl.DataFrame:
    """Return the `sequence` and `is_deleted` of the copies that are not current."""
    copies = copies.filter(pl.col("id").is_duplicated())
    if copies.is_empty():
        return copies.select("sequence", is_deleted="is_deletion")
    copies = _identify_resources(kind, copies)
    has_deletion = _IS_DELETION.any().over("resource")
    version = pl.col("version")
    copies = copies.with_columns(
        has_times=_is_complete(_TIME), has_versions=_is_complete(version), has_deletion=has_deletion
    )
    is_final = _IS_DELETION & ~(
        pl.col("has_times")
        | pl.col("has_versions")
        | _precedes_copy(_TIME)
        | _precedes_copy(version)
    )
    copies = copies.with_columns(is_final=is_final)
    if copies["is_final"].any():
        copies = copies.filter(~(pl.col("is_final") & _is_followed_by_recreation()))
    ordered = copies.sort(
        "is_final",
        # A resource that is created again may restart its version numbers.
        pl.when(pl.col("has_versions") & ~(pl.col("has_deletion") & pl.col("has_times"))).then(
            version
        ),
        _TIME,
        _IS_DELETION & ~_precedes_copy(version),
        version,
        # A history bundle lists the newest version first.
        pl.when(pl.col("in_history").all().over("resource")).then(-pl.col("sequence")),
        rank_status(),
        _PADDED_FILE,
        "sequence",
    )
    is_current = pl.col("resource").is_last_distinct()
    return ordered.with_columns(is_deleted=_IS_DELETION.last().over("resource")).filter(
        ~is_current & ~_IS_DELETION
    )


def _identify_resources(kind: str, copies: pl.DataFrame) -> pl.DataFrame:
    """Add `resource`, which differs among copies whose shared `id` is a coincidence."""

    def split(rows: pl.DataFrame, condition: pl.Expr, column: str) -> pl.DataFrame:
        rows = rows.with_columns(is_split=condition)
        ambiguous = rows.filter(pl.col("is_split") & _IS_DELETION & pl.col(column).is_null())
        if ambiguous.height:
            row = ambiguous.row(0, named=True)
            raise CohoraError(
                f"{row['file']} deletes {kind}/{row['id']}, but resources of more than one "
                f"{column} have that id. Import each server's export separately, or give each "
                "export its manifest.json, whose request names the server."
            )
        key = pl.struct("resource", key=pl.when("is_split").then(column))
        return rows.with_columns(resource=key.rank("dense"))

    def separates_patients(column: str) -> pl.Expr:
        """Whether every copy has a value in `column`, and no two patients' copies share one."""
        values = pl.col(column).filter(~_IS_DELETION)
        pairs = pl.struct(column, "patient").filter(~_IS_DELETION)
        return (values.is_not_null().all() & (values.n_unique() == pairs.n_unique())).over(
            "resource"
        )

    copies = copies.with_columns(resource=pl.col("id").rank("dense"))
    # One patient's resource, copied unchanged to a second server, is still one resource.
    is_mirrored = (
        (_count_distinct(pl.when(~_IS_DELETION).then("server")) > 1)
        & (_count_distinct("patient") == 1)
        & (_count_distinct("fingerprint") == 1)
    )
    copies = split(copies, (_count_distinct("server") > 1) & ~is_mirrored, "server")
    # A later version may correct the subject. Otherwise, two patients mean two resources.
    is_reassigned = separates_patients("version") | (
        separates_patients("updated")
        & (_is_complete(pl.col("server")) | (_count_distinct("fingerprint") == 1))
    )
    copies = split(copies, (_count_distinct("patient") > 1) & ~is_reassigned, "patient")
    if kind in ("Patient", "Encounter"):
        return copies
    # Some exporters number facts afresh in each bundle.
    is_retraction = _IS_DELETION | pl.col("in_history") | is_retracted()
    is_reexported = (_count_distinct(_TIME) > 1) | (_count_distinct(_DIRECTORY) > 1)
    is_versioned = (
        (_count_distinct("version") > 1)
        | (is_reexported & (_count_distinct("urn") <= 1))
        | (pl.col("version").is_null().n_unique().over("resource") > 1)
        | (pl.col("updated").is_null().n_unique().over("resource") > 1)
        | is_retraction.any().over("resource")
    )
    return split(copies, ~is_versioned, "fingerprint")


def _is_followed_by_recreation() -> pl.Expr:
    """For a deletion that no version or time orders: whether the resource was created again.

    It was if the deletion lies between two copies in an input whose order is chronological: one
    history bundle, one file of versioned copies, or numbered directories.
    """
    file, sequence = pl.col("file"), pl.col("sequence")

    def is_between(position: pl.Expr) -> pl.Expr:
        positions = position.filter(~_IS_DELETION)
        return (positions.min().over("resource") < position) & (
            position < positions.max().over("resource")
        )

    in_history = pl.col("in_history").all().over("resource")
    is_versioned = (_count_distinct("version") > 1) | (_count_distinct("updated") > 1)
    # A history that starts at the deletion does not reach back to version 1.
    starts_history = (sequence == sequence.max().over("resource")) & (
        pl.col("version").min().over("resource") > 1
    )
    in_one_file = (_count_distinct(file) == 1) & (
        (is_between(sequence) & (in_history | is_versioned)) | (in_history & starts_history)
    )
    is_series = _count_distinct(_DIRECTORY.str.replace_all(r"\d+", "")) == 1
    return (in_one_file | (is_series & is_between(_DIRECTORY))).fill_null(False)
