"""Writes a store."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import meds
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import cohora
from cohora import codes
from cohora.records import store
from cohora.records.buckets import Buckets
from cohora.records.events import SCHEMA

_ARROW = pa.schema(
    [*meds.DataSchema.schema(), *((name, pa.string()) for name in ("unit", "visit_id", "site"))]
)


class StoreWriter:
    """Takes events under the user's `patient_id`, and writes a store into `folder`."""

    def __init__(self, folder: Path, scratch: Path) -> None:
        self._folder = folder
        self._buckets = Buckets(scratch)
        self.add = self._buckets.add
        self.decode_columns = self._buckets.decode_columns

    @cached_property
    def patients(self) -> pl.DataFrame:
        """`subject_id, patient_id`, once all events are added."""
        return self._numbered.sort("subject_id")

    @cached_property
    def _texts(self) -> dict[str, pl.Series]:
        return self._buckets.texts()

    @cached_property
    def _numbered(self) -> pl.DataFrame:
        return _number(self._texts.get("patient_id", pl.Series(dtype=pl.String)))

    def visit_ids(self, numbers: pl.Series) -> pl.Series:
        """The ids that `settle` sees as numbers."""
        return self._texts["visit_id"].extend_constant(None, 1).gather(numbers)

    def write_shards(self, settle: Callable[[pl.DataFrame], pl.DataFrame]) -> list[str]:
        """Write the events. `settle` sorts whole patients, who come as `Buckets.groups` has it."""
        if not (texts := self._texts):
            return []
        numbered = self._numbered
        words = {
            name: texts[name].to_arrow().cast(_ARROW.field(name).type)
            for name in texts
            if name in SCHEMA
        }
        (self._folder / meds.data_subdirectory).mkdir()

        written: list[pl.Series] = []

        def write(number: int, group: Callable[[], pl.DataFrame]) -> str:
            events = group()
            subjects = numbered["subject_id"].gather(events["patient_id"])
            shard = settle(events.with_columns(subjects).drop("patient_id"))
            columns = [
                words[name].take(shard[name].to_physical().to_arrow())
                if name in words
                else shard[name].to_arrow()
                for name in _ARROW.names
            ]
            written.append(shard["subject_id"].unique().shrink_to_fit())
            name = f"{meds.data_subdirectory}/{number}.parquet"
            pq.write_table(
                pa.table(columns, schema=_ARROW),
                self._folder / name,
                compression="zstd",
                write_statistics=["subject_id", "time"],
            )
            return name

        groups = self._buckets.groups(texts)
        with ThreadPoolExecutor(2) as pool:
            names = list(pool.map(write, range(len(groups)), groups))
        # `settle` may leave out all of a patient's events.
        self.patients = self.patients.filter(
            pl.col("subject_id").is_in(pl.concat(written).implode())
        )
        return names

    def write_concepts(self, concepts: pl.DataFrame) -> None:
        concepts.unique().sort(pl.all()).write_parquet(self._folder / store.CONCEPTS)

    def write_time_zones(self, zones: pl.DataFrame) -> None:
        zones.sort("subject_id").write_parquet(self._folder / store.TIME_ZONES)

    def write_metadata(
        self, info: store.Info, descriptions: pl.DataFrame, splits: pl.DataFrame | None
    ) -> None:
        """`descriptions` has a row for each code; `splits` has `patient_id, split`."""
        (self._folder / "metadata").mkdir()
        (self._folder / store.INFO).write_text(info.model_dump_json(indent=1), encoding="utf-8")
        self.patients.write_parquet(self._folder / store.PATIENT_IDS)
        parents = (
            codes.ancestors(descriptions["code"])
            .group_by("code")
            .agg(parent_codes=pl.col("ancestor").head(1))
        )
        listed = descriptions.join(parents, on="code", how="left").sort("code")
        pq.write_table(meds.CodeMetadataSchema.align(listed.to_arrow()), self._folder / store.CODES)
        if splits is not None:
            known = self.patients.join(splits, on="patient_id", maintain_order="left")
            table = meds.SubjectSplitSchema.align(known.select("subject_id", "split").to_arrow())
            pq.write_table(table, self._folder / store.SPLITS)
        about = {
            "dataset_name": info.source,
            "etl_name": "cohora",
            "etl_version": cohora.__version__,
            "meds_version": meds.__version__,
            "raw_source_id_columns": ["visit_id"],
            "code_modifier_columns": ["unit"],
            "site_id_columns": ["site"],
        }
        path = self._folder / meds.dataset_metadata_filepath
        path.write_text(json.dumps(about, indent=1), encoding="utf-8")


def _number(ids: pl.Series) -> pl.DataFrame:
    """MEDS needs 64-bit subject ids: the user's own if all are such numbers, or else their rank."""
    numbers = ids.cast(pl.Int64, strict=False)
    if not numbers.cast(pl.String).equals(ids):
        numbers = pl.int_range(len(ids), dtype=pl.Int64, eager=True)
    return pl.DataFrame({"subject_id": numbers, "patient_id": ids})
