"""Tiny hospitals, typed as text, for tests."""

import textwrap
import warnings
from datetime import datetime

import polars as pl

import cohora

VISITS = "patient_id,visit_id,admit_time,discharge_time,type,disposition"


def write(folder, **tables):
    """Write each text as `<name>.csv`, and return the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in tables.items():
        (folder / f"{name}.csv").write_text(textwrap.dedent(text).strip() + "\n", encoding="utf-8")
    return folder


def read(data, **options):
    """`cohora.read`, without its notes."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cohora.CohoraWarning)
        return cohora.read(data, **options)


def events(records, prefix=""):
    """The stored events whose code starts with `prefix`, under the user's ids."""
    found = records.events().filter(pl.col("code").str.starts_with(prefix)).collect()
    return found.drop("subject_id").sort("patient_id", "time", "code", "numeric_value")


def at(text):
    return datetime.fromisoformat(text)


def assert_valid_store(records):
    """The store passes the `meds` package's validation, and every input row is accounted for."""
    import json

    import meds
    import pyarrow.parquet as pq

    seen = set()
    for path in (records.folder / "data").rglob("*.parquet"):
        table = pq.read_table(path)
        meds.DataSchema.validate(table)
        shard = pl.DataFrame(table)
        assert shard.equals(shard.sort("subject_id", "time", maintain_order=True))
        assert seen.isdisjoint(shard["subject_id"])
        seen |= set(shard["subject_id"])
    assert len(seen) == records.info.patients
    meds.CodeMetadataSchema.validate(pq.read_table(records.folder / meds.code_metadata_filepath))
    about = (records.folder / meds.dataset_metadata_filepath).read_bytes()
    meds.DatasetMetadataSchema.validate(json.loads(about))
    for table in records.info.tables:
        assert table.rows == table.stored + sum(table.excluded.values())


def get_outcomes(records, task):
    """Each candidate visit's label, or else the reason for which it has none."""
    candidates = task.build(records).candidates
    return {
        visit: label if reason is None else reason
        for visit, label, reason in candidates.select("visit_id", "label", "reason").iter_rows()
    }


def count_problem(records, words):
    """How often the problems whose name holds `words` were found."""
    return sum(one.count for one in records.info.problems if words in one.problem)


def parse_suggested_map(error):
    """The map that an error message prints after its first blank line."""
    import tomllib

    return tomllib.loads(str(error.value).partition("\n\n")[2])
