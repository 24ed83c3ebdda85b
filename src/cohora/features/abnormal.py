"""Abnormal lab results: by the laboratory's own flag, or else by the patients' usual range."""

import polars as pl

from cohora.cohorts.histories import Histories, histories
from cohora.features.named import feature_code
from cohora.records import Records
from cohora.records import events as ev
from cohora.records.concepts import is_domain

RANGES = pl.Schema(
    {"test": pl.String(), "unit": pl.String(), "low": pl.Float64(), "high": pl.Float64()}
)
FLAGS = {
    **dict.fromkeys(["h", "hh", "high"], "high"),
    **dict.fromkeys(["l", "ll", "low"], "low"),
    **dict.fromkeys(["abnormal", "critical", "positive", "pos"], "abnormal"),
}

_TAIL = 0.05
_LEAST_PATIENTS = 20
_VALUE = pl.col("numeric_value")
_IS_LAB = pl.col("code").str.contains(ev.LABS)
_FLAG = pl.col("text_value").str.to_lowercase().replace_strict(FLAGS, default=None)
_BEYOND = r"^(.*): ?([<>])"
"""A result that is part of its code, as in `LAB/HbA1c: >8`."""


def usual_ranges(records: Records, index: pl.DataFrame) -> pl.DataFrame:
    """`RANGES`: the middle 90% of patients' first results, for each test that is never flagged."""
    firsts = [
        _keyed(cut.events)
        .group_by("subject_id", "test", "unit")
        .agg(_VALUE.drop_nulls().first().cast(pl.Float64), flagged=_FLAG.is_not_null().any())
        for cut in histories(records, index, is_domain(records.concepts, "measurement"))
    ]
    if not firsts:
        return pl.DataFrame(schema=RANGES)
    return (
        pl.concat(firsts)
        .filter(~pl.col("flagged").any().over("test"))
        .group_by("test", "unit")
        .agg(_VALUE.count(), low=_VALUE.quantile(_TAIL), high=_VALUE.quantile(1 - _TAIL))
        .filter(_VALUE >= _LEAST_PATIENTS)
        .select(RANGES.names())
        .sort("test", "unit")
    )


def findings(cut: Histories, ranges: pl.DataFrame) -> pl.Series:
    """For each event, a code such as `LOINC/2160-0//high`, or null if it is not abnormal."""
    test = pl.col("test")
    side = pl.coalesce(
        pl.when(_VALUE.gt(pl.col("high"))).then(pl.lit("high")),
        pl.when(_VALUE.lt(pl.col("low"))).then(pl.lit("low")),
        # A test that has a range was never flagged in training.
        pl.when(~test.is_in(ranges["test"].implode())).then(_FLAG),
    )
    in_code = test.str.extract(_BEYOND, 2).replace({">": "high", "<": "low"})
    finding = pl.coalesce(test.str.extract(_BEYOND, 1) + "//" + in_code, test + "//" + side)
    results = _keyed(cut.events).join(ranges, ["test", "unit"], "left", maintain_order="left")
    return results.select(finding).to_series()


def units(records: Records) -> pl.DataFrame:
    """Each `test, unit` that has a number in the records."""
    is_lab = _IS_LAB | is_domain(records.concepts, "measurement")
    shards = records.shards(is_lab & _VALUE.is_not_null())
    return pl.concat(_keyed(one.select("code", "unit").unique()) for one in shards).drop("code")


def _keyed(events: pl.DataFrame) -> pl.DataFrame:
    keys = events.select("code", "unit").unique()
    keys = keys.with_columns(test=feature_code(pl.col("code")), key=ev.unit_key())
    keyed = events.join(keys, ["code", "unit"], "left", nulls_equal=True, maintain_order="left")
    return keyed.drop("unit").rename({"key": "unit"})
