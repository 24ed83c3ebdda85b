"""The billing codes of the index visit: whether a history has them, and histories without them.

The index visit is the last visit that ended at the index time or shortly before it. Its billing
codes are its diagnoses, procedures and DRGs, which are usually assigned days after discharge.
"""

from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial

import numpy as np
import polars as pl

from cohora.records import Records
from cohora.records import events as ev
from cohora.records.concepts import is_domain
from cohora.records.memory import InMemoryRecords
from cohora.records.parts import by_rows, in_asked_order
from cohora.records.store import EVENTS_AT_ONCE

BILLING_DELAY = timedelta(days=30)
"""How long after its end a visit may still be unbilled."""
# NUMBER_DIAGNOSES is the UCI diabetes table's count of the stay's diagnosis codes.
_OTHER_BILLING_CODES = r"^(?:(?:MS|APR)?DRG/|NUMBER_DIAGNOSES$)"
EARLIER_BILLED, EARLIER_UNBILLED = "earlier visits billed", "earlier visits unbilled"
FIRST_VISIT = "first visit"

_MAX_OPEN_STAY = timedelta(days=180)
_CODE, _TIME = pl.col("code"), pl.col("time")
_AT_DISCHARGE = _CODE.str.starts_with(ev.DISCHARGE).any().over("subject_id", "time")


def is_billing_code(records: Records) -> pl.Expr:
    """Return whether `code` is a billing code, by its domain in `records` or by its prefix."""
    is_coded = is_domain(records.concepts, "diagnosis", "procedure")
    return is_coded | _CODE.str.contains(_OTHER_BILLING_CODES)


def list_billing_codes(records: Records) -> pl.DataFrame:
    """Return `code, is_diagnosis` for each billing code in `records`."""
    codes = records.codes.filter(is_billing_code(records))
    return codes.select("code", is_diagnosis=is_domain(records.concepts, "diagnosis"))


def get_billing_status(
    records: Records, index: pl.DataFrame, requires_diagnosis: bool = True
) -> pl.DataFrame:
    """Describe the index visit of each `subject_id, time` in `index`.

    Parameters
    ----------
    requires_diagnosis
        If true, a visit is billed only if it has a diagnosis; otherwise any billing code counts.

    Returns
    -------
    One row for each row of `index`. `billed_from` is null where there is no index visit, as during
    a stay. The columns are `is_stay`; `visit_start`; `visit_end`; `billed_from`, the earliest time
    of the visit's billing codes; `is_billed`; `has_codes`, which is true for any billing code; and
    `history`, the billing state of the earlier visits of the same class (stay or other).
    """
    codes = list_billing_codes(records)
    codes = codes.select("code", is_marker=pl.col("is_diagnosis") | (not requires_diagnosis))
    describe = partial(_describe_index_visits, codes=codes)
    return in_asked_order(records, index.select("subject_id", "time"), describe, light=True)


def _describe_index_visits(
    records: Records, index: pl.DataFrame, codes: pl.DataFrame
) -> pl.DataFrame:
    is_required = pl.col("subject_id").is_in(index["subject_id"].unique().implode()) & (
        ev.is_start() | ev.is_end() | _CODE.is_in(codes["code"].implode())
    )
    events = pl.concat(records.shards(is_required)).drop_nulls("time")
    visits = ev.visits(events).rename({"stay": "is_stay"})
    billing = events.select("subject_id", "time", "code", is_stay=_AT_DISCHARGE).join(codes, "code")
    markers, visit_class = billing.filter("is_marker"), ["subject_id", "is_stay"]
    end, billed_from = pl.col("visit_end"), pl.col("billed_from")
    ended = visits.drop_nulls("end").select(
        *visit_class,
        time="end",
        visit_start="start",
        visit_end="end",
        first_end=pl.col("end").min().over(visit_class),
        billed_from=pl.when("is_stay").then("end").otherwise("start"),
    )
    rows = index.with_row_index("row").sort("time")
    for table in (
        ended.sort("is_stay", "billed_from"),
        visits.filter("is_stay").select("subject_id", time="start", admitted="start", left="end"),
        billing.select("subject_id", "time", last_code="time"),
        markers.select("subject_id", "time", last_marker="time"),
    ):
        table = table.sort("time", maintain_order=True)
        rows = rows.join_asof(table, on="time", by="subject_id", check_sortedness=False)
    for keys, name in ((["subject_id"], "first_marker"), (visit_class, "first_class_marker")):
        rows = rows.join(markers.group_by(keys).agg(_TIME.min().alias(name)), on=keys, how="left")
    is_admitted = (pl.col("left") > _TIME).fill_null(_TIME - pl.col("admitted") < _MAX_OPEN_STAY)
    has_index_visit = (end == _TIME) | (
        (_TIME - end <= BILLING_DELAY) & ~is_admitted.fill_null(False)
    )
    return rows.sort("row").select(
        "is_stay",
        "visit_start",
        "visit_end",
        billed_from=pl.when(has_index_visit).then(billed_from),
        is_billed=(pl.col("last_marker") >= billed_from).fill_null(False),
        has_codes=(pl.col("last_code") >= billed_from).fill_null(False),
        history=pl.when(pl.col("first_class_marker") < billed_from)
        .then(pl.lit(EARLIER_BILLED))
        .when(pl.col("first_end") < end)
        .then(pl.lit(EARLIER_UNBILLED))
        .when(pl.col("first_marker") < billed_from)
        .then(pl.lit("first of its class"))
        .otherwise(pl.lit(FIRST_VISIT)),
    )


def map_masked_histories(
    function: Callable[[Records, pl.DataFrame], pl.DataFrame], records: Records, index: pl.DataFrame
) -> pl.DataFrame:
    """Apply `function(records, index)` to the histories of `index` with billing codes masked.

    Each row's history is copied as a subject of its own, so that masking one row's index visit
    leaves that visit's codes in the patient's later rows. `function` returns a row for each row.

    Parameters
    ----------
    index
        At least one row of `subject_id, time, billed_from, is_stay, mask_earlier`. Billing codes
        from `billed_from` on are masked; with `mask_earlier`, so are those of all earlier visits of
        the class `is_stay`. A row whose `billed_from` is null keeps all its codes. An optional
        column `history_from` removes the dated events before it, except the birth.
    """
    codes = list_billing_codes(records)["code"]
    index = index.with_columns(row=pl.int_range(pl.len(), dtype=pl.Int64))
    # Each copy is a record as extracted at its index time, so no index visit is long past.
    info = records.info.model_copy(update={"end": records.info.end and index["time"].min()})
    row_numbers, results = [], []
    for events, rows in _iterate_batches(records, index):
        batch = rows.with_columns(subject_id="row")
        if "patient_id" in batch:
            batch = batch.with_columns(patient_id=pl.col("row").cast(pl.String))
        copies = InMemoryRecords(records, _copy_histories(events, rows, codes), info)
        results.append(function(copies, batch.drop("row")))
        row_numbers.append(rows["row"].to_numpy())
    return pl.concat(results, how="vertical_relaxed")[np.argsort(np.concatenate(row_numbers))]


def _iterate_batches(
    records: Records, index: pl.DataFrame
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Yield events with rows of `index` whose copied histories have a bounded total size."""
    batch_events = 2 * EVENTS_AT_ONCE
    tables, row_tables, event_count = list[pl.DataFrame](), list[pl.DataFrame](), 0
    for positions, events in by_rows(records, index["subject_id", "time"], _read_events):
        sizes = events.group_by("subject_id").len("event_count")
        rows = index[positions].join(sizes, on="subject_id", maintain_order="left")
        number = pl.col("event_count").cast(pl.Int64).cum_sum() // batch_events
        for _, batch in rows.group_by(number.alias("batch"), maintain_order=True):
            if tables and event_count + batch["event_count"].sum() > batch_events:
                yield pl.concat(tables), pl.concat(row_tables)
                tables, row_tables, event_count = [], [], 0
            if not tables or tables[-1] is not events:
                tables.append(events)
            row_tables.append(batch.select(index.columns))
            event_count += int(batch["event_count"].sum())
    yield pl.concat(tables), pl.concat(row_tables)


def _read_events(records: Records, index: pl.DataFrame) -> pl.DataFrame:
    is_required = pl.col("subject_id").is_in(index["subject_id"].unique().implode())
    return pl.concat(records.shards(is_required))


def _copy_histories(events: pl.DataFrame, rows: pl.DataFrame, codes: pl.Series) -> pl.DataFrame:
    events = events.with_columns(is_billing=_CODE.is_in(codes.implode()), of_stay=_AT_DISCHARGE)
    is_masked = pl.col("is_billing") & (
        (pl.col("billed_from") <= _TIME)
        | (pl.col("mask_earlier") & (pl.col("of_stay") == pl.col("is_stay")) & _TIME.is_not_null())
    )
    is_masked |= (pl.col("history_from") > _TIME) & (_CODE != ev.BIRTH)
    history_from = pl.col("history_from") if "history_from" in rows else pl.lit(None, ev.TIME)
    return (
        rows.lazy()
        .select(
            "row",
            "subject_id",
            "billed_from",
            "is_stay",
            "mask_earlier",
            index_time="time",
            history_from=history_from,
        )
        .sort("row")
        .join(events.lazy(), on="subject_id", maintain_order="left_right")
        .filter((pl.col("index_time") >= _TIME).fill_null(True), ~is_masked.fill_null(False))
        .with_columns(subject_id="row")
        .select(ev.SCHEMA.names())
        .collect()
    )
