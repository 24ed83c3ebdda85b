"""Flat resources on disk, so that JSON is parsed once, in whatever order its types come."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from cohora.progress import stage
from cohora.readers.sources.fhir.files import documents
from cohora.readers.sources.fhir.flattening import (
    DELETIONS,
    FACT_TYPES,
    FLATTEN,
    extract_contained,
    label_resources,
)
from cohora.readers.sources.fhir.manifests import match_manifests
from cohora.readers.sources.fhir.parsing import parse_documents
from cohora.readers.tables.base import Table
from cohora.temporary import TemporaryDirectory

OTHER = "Other resources"
_UNTYPED = "JSON with no resourceType"
_STORED_TYPES = ["Patient", "Encounter", "Medication", DELETIONS, *FACT_TYPES]
_FILES_PER_BATCH = 16


class Spool:
    def __init__(self, paths: list[Path]) -> None:
        self._scratch = TemporaryDirectory()
        self._files: defaultdict[str, list[Path]] = defaultdict(list)
        self.row_counts: Counter[str] = Counter()
        self.unread_counts: Counter[str] = Counter()
        """The number of resources of each type that is not stored."""
        self.resource_count = 0
        """One more than the largest `sequence`."""
        manifests: list[dict[str, Any]] = []
        file_names: set[str] = set()
        with stage("Parsing the FHIR resources") as show:
            for batch in documents(paths):
                if batch.height:
                    resources, batch_manifests = parse_documents(batch)
                    self._add(resources)
                    manifests += batch_manifests.to_dicts()
                    file_names.update(batch["file"].unique())
                show(f"{self.resource_count:,}")
        self._manifests = match_manifests(file_names, manifests)

    def __contains__(self, kind: str) -> bool:
        return kind in self._files

    @property
    def directory(self) -> Path:
        return self._scratch.path

    def iter_batches(
        self, kind: str, columns: Collection[str] | None = None
    ) -> Iterator[pl.DataFrame]:
        """Yield the rows of one type in batches of bounded size, with those `columns` it has."""
        files = self._files.get(kind, [])
        for start in range(0, len(files), _FILES_PER_BATCH):
            rows = self._scan(files[start : start + _FILES_PER_BATCH])
            if columns is not None:
                rows = rows.select(pl.selectors.by_name(columns, require_all=False))
            yield rows.collect()

    def read(self, kind: str) -> pl.DataFrame | None:
        """Return all rows of one type, or None if there are none."""
        return self._scan(self._files[kind]).collect() if kind in self else None

    def read_schema(self, kind: str) -> pl.Schema:
        return self._scan(self._files[kind][:1]).collect_schema()

    def _scan(self, files: list[Path]) -> pl.LazyFrame:
        rows = pl.scan_parquet(files, glob=False)
        if "file" not in rows.collect_schema():
            return rows
        return (
            rows.join(self._manifests.lazy(), on="file", how="left", maintain_order="left")
            .with_columns(
                server=pl.coalesce("server", "manifest_server"),
                exported=pl.coalesce("exported", "manifest_time"),
            )
            .drop("manifest_server", "manifest_time")
        )

    def _add(self, resources: pl.DataFrame) -> None:
        resources = label_resources(resources).with_columns(
            pl.col("sequence") + self.resource_count
        )
        self.resource_count += resources.height
        resource_type, is_contained = pl.col("resourceType"), pl.col("is_contained")
        containers = resources.filter(
            resource_type.is_in(list(FLATTEN)) & (pl.col("contained").list.len() > 0)
        )
        if containers.height:
            resources = pl.concat([resources, extract_contained(containers)])
        resources = resources.with_columns(
            pl.when(is_contained & ~resource_type.is_in(FACT_TYPES))
            .then("contained " + resource_type)
            .otherwise(resource_type)
            .fill_null(_UNTYPED)
            .alias("resourceType")
        )
        for kind, flatten in FLATTEN.items():
            if (rows := resources.filter(resourceType=kind)).height:
                self._write(kind, flatten(rows))
        unread = resources.select("resourceType").filter(~resource_type.is_in(_STORED_TYPES))
        if unread.height:
            self.unread_counts.update(dict(unread["resourceType"].value_counts().rows()))
            self._write(OTHER, unread)

    def _write(self, kind: str, rows: pl.DataFrame) -> None:
        # At once: rows that are held keep the whole parsed batch in memory.
        file = self.directory / f"{kind}-{len(self._files[kind])}.parquet"
        rows.write_parquet(file, compression="lz4")
        self._files[kind].append(file)
        self.row_counts[kind] += rows.height


class SpooledTable(Table):
    """The rows of one type, after `prepare` has resolved each batch's references."""

    def __init__(
        self,
        spool: Spool,
        kind: str,
        prepare: Callable[[pl.DataFrame], pl.DataFrame] = lambda rows: rows,
    ) -> None:
        self.name, self._spool, self._prepare = kind, spool, prepare
        self.header = prepare(spool.read_schema(kind).to_frame()).columns

    def _batches(self, places: list[int]) -> Iterator[pl.DataFrame]:
        names = [self.header[index] for index in places]
        return (self._prepare(rows).select(names) for rows in self._spool.iter_batches(self.name))
