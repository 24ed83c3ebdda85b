"""The small files beside the records: labels, times at which to predict, and splits."""

from typing import Any

import polars as pl

from cohora.errors import CohoraError
from cohora.readers.cells.column import Conventions
from cohora.readers.cells.words import words, yes_no
from cohora.readers.declared import Field
from cohora.readers.rows import Rows, read_rows
from cohora.readers.spellings import ADVICE, loosely
from cohora.readers.tables import Table, open_table
from cohora.records import Records, time_zones

_MEDS_VALUES = ("boolean_value", "integer_value", "float_value", "categorical_value")
_SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["test", "testing", "heldout"], "test"),
    **dict.fromkeys(["validation", "tuning", "valid", "val"], "validation"),
}


def read_labels(source: Any, records: Records, conventions: Conventions) -> pl.DataFrame:
    """`patient_id, label`, and `time` or `visit_id` if the file has them."""
    table = open_table(source, ["patient_id", "subject_id", "label", *_MEDS_VALUES], "labels")
    values = [name for name in _MEDS_VALUES if name in table]
    if "label" not in table and not values:
        raise CohoraError(
            f"{table.name} has no column label. Its columns are: {', '.join(table.header)}. "
            "A labels file has patient_id, label and, optionally, time."
        )
    label = "label" if "label" in table else pl.coalesce(pl.col(n).cast(pl.String) for n in values)
    rows, moments = _moments(table, records, conventions, label=label)
    labels = moments.with_columns(label=yes_no(rows.column("label")))
    clash = pl.col("label").drop_nulls().n_unique().over(moments.columns) > 1
    rows.column("patient_id").refuse(
        labels.select(clash).to_series(),
        f"is labelled both 0 and 1{' at one time' if moments.width > 1 else ''}. Keep one label"
        f"{'' if moments.width > 1 else ' for each patient, or add a time column'}.",
    )
    return labels


def read_moments(source: Any, records: Records, conventions: Conventions) -> pl.DataFrame:
    """`patient_id`, and `time` or `visit_id` if the file has them."""
    table = open_table(source, ["patient_id", "subject_id", "time"], "at")
    return _moments(table, records, conventions)[1]


def read_split(source: Any, records: Records) -> pl.DataFrame:
    """`patient_id, split`, each patient once."""
    table = open_table(source, ["patient_id", "subject_id", "split"], "split")
    rows = read_rows(table, patient_id=_id_column(table), split="split")
    split = words(rows.column("split"), _SPLITS)["meaning"]
    rows.column("split").refuse(split.is_null(), "is not a split. Write train or test.")
    given = pl.DataFrame({"patient_id": _patients(rows, table, records), "split": split})
    rows.column("patient_id").refuse(
        given.select(pl.col("split").n_unique().over("patient_id") > 1).to_series(),
        "is in two splits. Put each patient in one.",
    )
    return given.unique()


def _moments(
    table: Table, records: Records, conventions: Conventions, **more: Field
) -> tuple[Rows, pl.DataFrame]:
    when: dict[str, Field] = {}
    if time := next((name for name in ("time", "prediction_time") if name in table), None):
        when["time"] = time
    if "visit_id" in table:
        when["visit_id"] = "visit_id"
    # Ignoring a misnamed time would make each whole record, outcome and all, the history.
    lookalikes = [name for name in table.header if "time" in name.lower() or "date" in name.lower()]
    if time is None and lookalikes:
        raise CohoraError(
            f"{table.name} has a column {lookalikes[0]} but none named time. If it is the time to "
            "predict at, rename it to time; if not, remove it."
        )
    rows = read_rows(table, conventions, patient_id=_id_column(table), **when, **more)
    moments = pl.DataFrame({"patient_id": _patients(rows, table, records)})
    times = _to_record_clock(
        rows.parse_timestamps("time", "moment"), moments["patient_id"], records
    )
    if time and (times.count() or "visit_id" not in when):
        rows.column("time").refuse(times.is_null(), "is blank. Give every row its time.")
        return rows, moments.with_columns(time=times)
    if "visit_id" in when:
        visits = rows.id("visit_id")
        rows.column("visit_id").refuse(visits.is_null(), "is blank. Give every row its visit.")
        return rows, moments.with_columns(visit_id=visits)
    return rows, moments


def _to_record_clock(times: pl.DataFrame, patient_ids: pl.Series, records: Records) -> pl.Series:
    """Times with a UTC offset, converted to the zone of each patient's stored times."""
    if not times[time_zones.OFFSET].count():
        return times["time"]
    if records.info.time_zones:
        return time_zones.convert_times(times, records.get_time_zones(patient_ids))
    main_zone = time_zones.infer_zones(time_zones.count_offsets(times))[0]
    return time_zones.convert_times(times, pl.repeat(main_zone, times.height, eager=True))


def _id_column(table: Table) -> str:
    return "subject_id" if "subject_id" in table and "patient_id" not in table else "patient_id"


def _patients(rows: Rows, table: Table, records: Records) -> pl.Series:
    if not rows:
        raise CohoraError(f"{table.name} has no rows under its header.")
    ids = rows.id("patient_id")
    rows.column("patient_id").refuse(ids.is_null(), "is blank. Give every row its patient.")
    known = records.patients
    numbers = known["subject_id"].cast(pl.String)
    if _id_column(table) == "subject_id" and ids.is_in(numbers.implode()).all():
        # A MEDS tool that ran on the store knows its patients by the store's own numbers.
        renamed = ids.replace_strict(numbers, known["patient_id"])
        if "prediction_time" not in table and ids.is_in(known["patient_id"].implode()).any():
            rows.column("patient_id").refuse(
                renamed != ids,
                "could be your own id or the store's number for another patient. If these are "
                "your ids, rename the column to patient_id.",
            )
        ids = renamed
    if not (found := ids.is_in(known["patient_id"].implode())).any():
        raise CohoraError(
            f"No patient in {table.name} is in the records: it has ids like {ids[0]!r}, and the "
            f"records have ids like {known['patient_id'][0]!r}. Write the ids the same way in both."
        )
    unlisted = known.filter(~pl.col("patient_id").is_in(ids.implode()))["patient_id"]
    alike = pl.select(loosely(pl.lit(ids)).is_in(loosely(pl.lit(unlisted)).implode())).to_series()
    rows.column("patient_id").refuse(
        alike & ~found, f"is in the records only in another spelling. {ADVICE}"
    )
    return ids
