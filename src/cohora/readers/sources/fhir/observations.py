"""Observation values as plain cells."""

import polars as pl

from cohora.readers.sources.fhir import elements as el
from cohora.readers.sources.fhir.elements import at
from cohora.readers.sources.fhir.parsing import UNREAD_VALUES

RESULT_FIELDS = ("code", "description", "value", "unit", "flag")
_FLAGS = {
    **{flag.lower(): flag for flag in ("H", "HH", "L", "LL")},
    **dict.fromkeys(["hu", "h>", ">", "high", "above high normal"], "H"),
    **dict.fromkeys(["lu", "l<", "<", "low", "below low normal"], "L"),
    "critical high": "HH",
    "critical low": "LL",
    **dict.fromkeys(["a", "abnormal"], "abnormal"),
    **dict.fromkeys(["aa", "critical", "critical abnormal"], "critical"),
    **dict.fromkeys(["pos", "positive", "det", "detected"], "positive"),
    **dict.fromkeys(["neg", "negative", "nd", "not detected"], "negative"),
}
"""The flag for each code and display of HL7's ObservationInterpretation. Normal has no flag."""


def flatten_results(rows: pl.DataFrame) -> pl.DataFrame:
    """Return `RESULT_FIELDS` and `has_unread_value` for Observations, or for their components."""
    ratio, ratio_unit = _format_ratio()
    interpretations = el.extract_strings(pl.col("interpretation"), "code", "display", "text")
    flags = interpretations.list.eval(
        pl.element().str.to_lowercase().replace_strict(_FLAGS, default=None)
    )
    return el.with_coding(rows, pl.col("code")).select(
        el.full_code().alias("code"),
        "description",
        value=pl.coalesce(
            _format_quantity("valueQuantity"),
            "valueInteger",
            "valueString",
            "valueBoolean",
            el.wording(pl.col("valueCodeableConcept")),
            ratio,
            _format_range(),
        ),
        unit=pl.coalesce(
            _get_unit("valueQuantity"),
            ratio_unit,
            _get_unit("valueRange.low"),
            _get_unit("valueRange.high"),
        ),
        flag=flags.list.drop_nulls().list.first(),
        has_unread_value=pl.any_horizontal(pl.col(UNREAD_VALUES).is_not_null()),
    )


def flatten_components(rows: pl.DataFrame) -> pl.Series:
    """Return, for each Observation, the list of its components' results."""
    indexed = rows.select("component").with_row_index("row")
    parts = indexed.filter(pl.col("component").list.len() > 0).explode("component")
    components = (
        flatten_results(parts.unnest("component"))
        .select(components=pl.struct(pl.all()), row=parts["row"])
        .group_by("row")
        .agg("components")
    )
    return indexed.join(components, on="row", how="left", maintain_order="left")["components"]


def _format_quantity(path: str) -> pl.Expr:
    return at(f"{path}.comparator").fill_null("") + at(f"{path}.value")


def _get_unit(path: str) -> pl.Expr:
    return pl.coalesce(at(f"{path}.code"), at(f"{path}.unit"))


def _format_ratio() -> tuple[pl.Expr, pl.Expr]:
    """The value and unit: 30 mg per 2 g is 15 mg/g, and a titer is text such as `1:640`."""
    paths = ("valueRatio.numerator", "valueRatio.denominator")
    numerator, denominator = (at(f"{path}.value").cast(pl.Float64, strict=False) for path in paths)
    top_unit, bottom_unit = (_get_unit(path).replace("1", None) for path in paths)
    is_rate = top_unit.ne_missing(bottom_unit) & bottom_unit.is_not_null() & (denominator != 0)
    rate = at(f"{paths[0]}.comparator").fill_null("") + (numerator / denominator).cast(pl.String)
    titer = _format_quantity(paths[0]) + ":" + at(f"{paths[1]}.value")
    unit = pl.when(is_rate).then(top_unit.fill_null("") + "/" + bottom_unit)
    return pl.when(is_rate).then(rate).otherwise(titer), unit


def _format_range() -> pl.Expr:
    """`5-10`, or a bound with its comparator if the range is open."""
    low, high = at("valueRange.low.value"), at("valueRange.high.value")
    return pl.coalesce(pl.when(low == high).then(low), low + "-" + high, ">=" + low, "<=" + high)
