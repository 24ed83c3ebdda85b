"""A test's readings up to each index time, in one unit."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from cohora.cohorts.histories import histories
from cohora.features.named import feature_code
from cohora.numerics.series import Series
from cohora.records import Records
from cohora.records import events as ev

KEY = feature_code(pl.col("code"))
"""What a test is known by, however its name is capitalised."""

_MICROSECONDS_A_DAY = 86_400e6
_IS_READING = pl.col("time").is_not_null() & pl.col("numeric_value").is_finite()


class Lab(NamedTuple):
    code: str
    unit: str
    """As `KEY` and `events.unit_key` give them."""
    name: str
    written_unit: str


def census(records: Records, index: pl.DataFrame, codes: Iterable[str] | None) -> pl.DataFrame:
    """The readings of these tests, or of all, in each patient's latest history in `index`.

    A row for each `code, unit`, with `written_unit, readings, patients`, and `courses`: the
    patients who have them at two times or more. The most courses come first.
    """
    parts = [
        cut.events.group_by("subject_id", code=KEY, key=ev.unit_key()).agg(
            pl.col("unit").min(), readings=pl.len(), course=pl.col("time").n_unique() > 1
        )
        for cut in histories(records, index, _readings_of(records, codes))
    ]
    schema = {"subject_id": pl.Int64, **dict.fromkeys(["code", "key", "unit"], pl.String)}
    empty = pl.DataFrame(schema=schema | {"readings": pl.UInt32, "course": pl.Boolean})
    return (
        pl.concat([empty, *parts])
        .group_by("code", unit="key")
        .agg(
            written_unit=pl.col("unit").min().fill_null(""),
            readings=pl.col("readings").sum(),
            patients=pl.len(),
            courses=pl.col("course").sum(),
        )
        .sort("courses", "readings", "code", "unit", descending=[True, True, False, False])
    )


def lab_series(records: Records, index: pl.DataFrame, labs: Sequence[Lab]) -> list[Series]:
    """For each lab, a series for each `subject_id, time`, in days since its first reading."""
    rows: list[np.typing.NDArray[np.int64]] = []
    parts: list[list[Series]] = [[] for _ in labs]
    for cut in histories(records, index, _readings_of(records, (lab.code for lab in labs))):
        rows.append(cut.index["row"].to_numpy())
        events = cut.events.with_columns(code=KEY, unit=ev.unit_key()).with_row_index("position")
        for lab, found in zip(labs, parts, strict=True):
            own = events.filter(code=lab.code, unit=lab.unit)
            time = pl.col("time").dt.epoch("us")
            days = own.select((time - time.min().over("subject_id")) / _MICROSECONDS_A_DAY)
            start, stop = np.searchsorted(own["position"].to_numpy(), [cut.first, cut.stop])
            values = own["numeric_value"].cast(pl.Float64).to_numpy()
            owner = own["subject_id"].to_numpy()
            found.append(Series.merged(owner, days.to_series().to_numpy(), values, start, stop))
    # A patient without any of these readings is in no history at all.
    rows.append(np.setdiff1d(np.arange(index.height), np.concatenate([[], *rows])))
    none = Series.of(np.empty(0), np.empty(0), np.zeros(len(rows[-1]), dtype=np.int64))
    asked_order = np.argsort(np.concatenate(rows))
    return [Series.joined([*found, none]).take(asked_order) for found in parts]


def _readings_of(records: Records, codes: Iterable[str] | None) -> pl.Expr:
    if codes is None:
        return _IS_READING
    written = records.codes.filter(KEY.is_in(list(codes)))["code"]
    return _IS_READING & pl.col("code").is_in(written.implode())
