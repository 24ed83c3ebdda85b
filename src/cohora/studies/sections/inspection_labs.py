"""Labs and other measurements: their units and ranges."""

import polars as pl

from cohora.records import Records
from cohora.records import events as ev
from cohora.report import Block, Table, Text
from cohora.report.cells import HIDDEN, format_number
from cohora.studies.sections.inspection_codes import LABS
from cohora.studies.sections.inspection_counts import add_up, out_of, parts

_ON_PAGE = 25
_PERCENTILES = {"p5": 0.05, "p25": 0.25, "median": 0.5, "p75": 0.75, "p95": 0.95}
_RANGES = {"Median": ["median"], "Middle half": ["p25", "p75"], "Middle 90%": ["p5", "p95"]}
_DIGITS = 3
_TEST = ("code", "unit_key")


def lab_ranges(records: Records, counted: pl.DataFrame, min_count: int) -> pl.DataFrame:
    """A row for each test and unit that may be named. `counted` is from `code_counts`."""
    labs = counted.filter(kind=LABS).select("code", "name").with_row_index("rank")
    measured = pl.col("code").is_in(labs["code"].implode()) & pl.col("numeric_value").is_finite()
    spellings = []

    def histogram(shard: pl.DataFrame) -> pl.DataFrame:
        units = shard.select("unit").unique().with_columns(unit_key=ev.unit_key())
        shard = shard.join(units, on="unit", nulls_equal=True)
        spellings.append(shard.select(*_TEST, "unit").unique())
        # Rounded values are few however many patients there are, which bounds the memory.
        value = pl.col("numeric_value").cast(pl.Float64).median().round_sig_figs(_DIGITS + 1)
        return (
            shard.group_by(*_TEST, "subject_id")
            .agg(value=value, count=pl.len().cast(pl.Int64))
            .group_by(*_TEST, "value")
            .agg(pl.sum("count"), patients=pl.len().cast(pl.Int64))
        )

    values = add_up(map(histogram, records.shards(measured)), *_TEST, "value")
    tests = (
        values.group_by(_TEST, maintain_order=True)
        .agg(
            pl.sum("count", "patients"),
            *(_percentile(share, min_count).alias(name) for name, share in _PERCENTILES.items()),
        )
        .with_columns(mixed_units=pl.len().over("code") > 1, results="count")
        .join(pl.concat(spellings).group_by(_TEST).agg(pl.min("unit")), on=_TEST)
        .join(labs, on="code")
    )
    # The problems table totals the results in mixed units, so those cover for one another.
    mixed = tests.filter("mixed_units").sort(_TEST)
    tests = pl.concat(
        [tests.filter(~pl.col("mixed_units")), mixed.with_columns(results=parts(mixed, min_count))]
    )
    named = tests.filter(pl.col("patients") >= min_count).sort(
        "rank", "patients", "unit_key", descending=[False, True, False]
    )
    total = records.info.patients
    named = named.with_columns(
        patients=pl.when(pl.col("results").is_not_null()).then(
            out_of(named["patients"], total, min_count)
        )
    )
    results = pl.when(pl.col("patients").is_not_null() | (pl.col("count") > total)).then("results")
    return named.select("name", "code", "unit", "patients", results, *_PERCENTILES, "mixed_units")


def _percentile(share: float, min_count: int) -> pl.Expr:
    """The mean of the `min_count` patients around a rank, if at least as many lie to each side."""
    patients = pl.col("patients")
    total, reached = patients.sum(), patients.cum_sum()
    low = total * share - min_count / 2
    inside = reached.clip(low, low + min_count) - (reached - patients).clip(low, low + min_count)
    mean = (pl.col("value") * inside).sum() / min_count
    enough = (total * min(share, 1 - share)).round(6) >= min_count
    return pl.when(enough).then(mean.round_sig_figs(_DIGITS))


def labs(ranges: pl.DataFrame, min_count: int) -> list[Block]:
    if ranges.is_empty():
        return [Text(f"No test has numeric results for {min_count} patients or more.")]
    # A test in mixed units is on the page however far down the list it comes.
    common = pl.col("code").is_in(ranges["code"].unique(maintain_order=True)[:_ON_PAGE].implode())
    page = pl.concat([ranges.filter(common), ranges.filter(~common, "mixed_units").head(_ON_PAGE)])

    def span(*columns: str) -> list[str]:
        rows = page.select(columns).iter_rows()
        return [HIDDEN if None in row else " to ".join(map(_number, row)) for row in rows]

    unit = pl.col("unit").fill_null("none")
    display = page.select(
        Test="name",
        Unit=pl.when("mixed_units").then(unit + " (mixed units)").otherwise(unit),
        Patients="patients",
        Results="results",
        **{
            heading: pl.Series(span(*columns))
            for heading, columns in _RANGES.items()
            if page[columns[0]].count()
        },
    )
    note = (
        "Each patient counts once, by the median of their results. A percentile is the mean of the "
        f"{min_count} patients nearest to it, and is hidden unless as many lie beyond it. A test "
        "in mixed units is never averaged across them, and a rare unit is not listed."
    )
    caption = f"The commonest tests. tables/labs.csv has all {ranges['code'].n_unique():,}."
    return [Text(note), Table(LABS, ranges, caption, display)]


def _number(value: float) -> str:
    text = format_number(value, _DIGITS)
    return text.rstrip("0").rstrip(".") if "." in text else text
