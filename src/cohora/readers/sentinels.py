"""Finds numbers that stand for "no result", such as a creatinine of 9999999."""

import polars as pl

from cohora.records import events as ev

_NINES = [10.0**digits - 1 for digits in range(2, 13)]
_SENTINELS = pl.Series(
    [
        *_NINES,
        *(nines + decimals for nines in _NINES[:4] for decimals in (0.9, 0.99)),
        *(nines - 1 for nines in _NINES[1:5]),
        *(nines / 9 * digit for nines in _NINES[1:7] for digit in (7, 8)),
        *(-nines for nines in (1, 9, *_NINES)),
        *(-nines - 0.9 for nines in _NINES[:3]),
        *(32767, 65535, 2**31 - 1, 2**32 - 1, -32768, -(2**31)),
    ],
    dtype=pl.Float32,
).unique()
_ALWAYS_MISSING = 1e15
_MIN_RESULTS = 20
_STRAY_FRACTION = 0.001
_ISOLATION_RATIO = 64
_VALUE, _COUNT = pl.col("numeric_value"), pl.col("row_count")


def count_magnitudes(events: pl.DataFrame) -> pl.DataFrame:
    """For each `code, unit` and power of two: `row_count, low, high`. Sentinels are kept apart."""
    measured = events.select("code", "unit", "numeric_value").drop_nulls("numeric_value")
    bits = pl.Series(measured["numeric_value"].to_numpy().view("uint32"))
    is_candidate = _VALUE.is_in(_SENTINELS.implode())
    # The top nine bits of a float are its sign and exponent.
    magnitude = pl.when(is_candidate).then(bits).otherwise(bits // 2**23).alias("magnitude")
    return measured.group_by("code", "unit", magnitude).agg(
        row_count=pl.len().cast(pl.Int64), low=_VALUE.min(), high=_VALUE.max()
    )


def find_sentinels(counts: pl.DataFrame) -> pl.DataFrame:
    """The `code, unit, numeric_value` that are no results, given all `count_magnitudes`."""
    counts = counts.group_by("code", "unit", "magnitude").agg(
        _COUNT.sum(), pl.col("low").min(), pl.col("high").max()
    )
    low, high = pl.col("low"), pl.col("high")
    counts = counts.with_columns(is_listed=pl.col("magnitude") >= 2**9)
    # Doses, colony counts and the limits of assays are repeated round numbers.
    is_round = (low % 500 == 0) & (low.abs() < 1e6)
    is_repeated = (low == high) & (_COUNT >= 3) & (low.abs() >= 1000) & ~is_round
    is_repeated &= ~pl.col("code").str.contains(ev.MEDICINES)
    candidates = counts.filter(pl.col("is_listed") | is_repeated | (low.abs() >= _ALWAYS_MISSING))
    others = counts.filter(~pl.col("is_listed"))
    value = pl.col("numeric_value").cast(pl.Float64)
    pairs = candidates.select("code", "unit", "is_listed", numeric_value=low, repeats=_COUNT).join(
        others, on="code", how="left", suffix="_other"
    )
    is_other = low.is_not_null() & (low != _VALUE)
    # A value that is in another unit is far from the rest for a good reason.
    is_other &= pl.col("is_listed") | pl.col("unit").eq_missing(pl.col("unit_other"))

    def count_others(condition: pl.Expr) -> pl.Expr:
        return _COUNT.filter(is_other & condition).sum()

    summary = pairs.group_by("code", "unit", "numeric_value", "is_listed", "repeats").agg(
        total=count_others(pl.lit(True)),
        near=count_others(high >= value / 4),
        far=count_others(pl.max_horizontal(-low, high) >= value.abs() / _ISOLATION_RATIO),
        varied=count_others(low != high),
        negative=count_others(low < 0),
        nonpositive=count_others(low <= 0),
    )
    total, repeats = pl.col("total"), pl.col("repeats")

    def is_empty(name: str) -> pl.Expr:
        return pl.col(name) <= pl.max_horizontal(_STRAY_FRACTION * total, total >= 100)

    has_context = total >= _MIN_RESULTS
    is_sentinel = (
        pl.when(value.abs() >= _ALWAYS_MISSING)
        .then(True)
        .when(~pl.col("is_listed"))
        .then((pl.col("varied") >= _MIN_RESULTS) & is_empty("far") & (repeats < total))
        .when(value.abs() >= 999_999)
        .then(is_empty("near") | (value < 0))
        .when(value <= -99)
        .then(
            is_empty("negative") & ((total > 0) | (value <= -999)) | is_empty("far") & has_context
        )
        .when(value < 0)
        .then(has_context & (repeats >= 3) & is_empty("nonpositive"))
        .otherwise(
            is_empty("near") & has_context & (repeats >= 3)
            | is_empty("far") & (total > 0) & (value >= 999)
        )
    )
    return summary.filter(is_sentinel).select("code", "unit", "numeric_value")
