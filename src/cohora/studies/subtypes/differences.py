"""The report's sections on how the subtypes differ, and on their courses."""

import polars as pl

from cohora.report import Block, Chart, Data, Section, Table, Text
from cohora.report.cells import HIDDEN, format_number
from cohora.report.charts import subtypes as charts
from cohora.studies.subtypes.description import CHANGE, EVER, MEAN, SAMPLE, TIMING, Description

_RATE = 0.05
_MOST_ROWS = 14
_MOST_CHARTS = 6
_LINE = ("feature", "aspect")
_STANDING_OUT = 0.3
_WORDS = {
    EVER: ("rarer", "commoner"),
    TIMING: ("early", "late"),
    MEAN: ("low", "high"),
    CHANGE: ("falls more, or rises less", "rises more, or falls less"),
}


def _format_p(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def marks(differences: pl.DataFrame) -> dict[int, str]:
    """For each subtype, the two features in which it is furthest from the rest."""
    far = pl.col("standardised").abs()
    top = (
        differences.filter("seen_by_model", pl.col("q") < _RATE, far >= _STANDING_OUT)
        .sort(far, descending=True, maintain_order=True)
        .unique(["subtype", "feature"], keep="first", maintain_order=True)
        .filter(pl.int_range(pl.len()).over("subtype") < 2)
    )
    found: dict[int, list[str]] = {}
    for subtype, feature, aspect, size in top.select("subtype", *_LINE, "standardised").rows():
        words = _WORDS.get(aspect, (f"fewer {aspect}", f"more {aspect}"))
        words = ("less often", "more often") if aspect.startswith("share of") else words
        found.setdefault(subtype, []).append(f"{feature}: {words[size > 0]}")
    return {subtype: "; ".join(phrases) for subtype, phrases in found.items()}


def sections(description: Description, differences: pl.DataFrame) -> list[Section]:
    leading = _leading(differences.filter(pl.col("q") < _RATE))
    blocks: list[Block] = [Data("differences", differences)]
    if description.sampled:
        blocks.append(Text(f"This describes a random sample of {SAMPLE:,} of the patients."))
    if leading.is_empty():
        text = (
            "Some features differ between the groups, but all their means are suppressed."
            if (differences["q"] < _RATE).any()
            else "No feature differs between the groups by more than chance, among those that "
            "enough patients have for them not to be suppressed."
        )
        blocks.append(Text(text))
        return [Section("How the subtypes differ", blocks)]
    labels = [
        HIDDEN if mean is None else format_number(mean, 2 if abs(mean) < 1 else 3)
        for mean in leading["mean"]
    ]
    caption = (
        "Each cell gives the subtype's mean: orange above that of all patients, and blue below. "
        "Ever is the share of patients with a code. Timing is how late in the record it comes, "
        "from 0 to 1. Change is a result's second half less its first."
    )
    blocks.append(
        Chart(
            "heat-map",
            charts.heat_map(leading.with_columns(text=pl.Series(labels))),
            caption,
            wide=True,
        )
    )
    tests = pl.concat([leading, differences.filter(~pl.col("seen_by_model"))])
    blocks.append(_tests(tests.unique(_LINE, keep="first", maintain_order=True)))
    ranked = leading["feature"].unique(maintain_order=True)
    features = [name for name in ranked if name in description.names][:_MOST_CHARTS]
    courses = [_courses(description, features)] if features else []
    return [Section("How the subtypes differ", blocks), *courses]


def _leading(differences: pl.DataFrame) -> pl.DataFrame:
    """Each of the first features in its most telling aspect."""
    shown = differences.filter(pl.col("mean").count().over(_LINE) > 0)
    first = shown.unique("feature", keep="first", maintain_order=True).head(_MOST_ROWS)
    return shown.join(first, _LINE, "semi", maintain_order="left")


def _tests(lines: pl.DataFrame) -> Table:
    frame = lines.drop("subtype", "mean", "standardised")
    display = pl.DataFrame(
        [
            (feature, aspect, "yes" if seen else "no", test, f"{effect:.2f}", _format_p(q))
            for feature, aspect, seen, test, effect, _, q in frame.rows()
        ],
        ["Feature", "Aspect", "Seen by the model", "Test", "Effect", "Adjusted p"],
        orient="row",
    )
    caption = (
        "The subtypes were made from what the model saw, so those p-values only rank the features; "
        "they are no evidence that the subtypes are real. Effects run from 0 to 1. P-values are "
        "adjusted for false discoveries over all the tests, which are in tables/differences.csv."
    )
    return Table("tests", frame, caption, display)


def _courses(description: Description, features: list[str]) -> Section:
    frame = description.course(features)
    blocks: list[Block] = [
        Text(
            "The features that differ most, over time. A point is suppressed if few patients are "
            "behind it, and later points describe only those whose records last that long."
        ),
        Data("courses", frame.rename({"time": description.unit})),
    ]
    for at, name in enumerate(features):
        if (own := frame.filter(feature=name))["mean"].drop_nulls().n_unique() > 1:
            coded = description.coded[description.names.index(name)]
            spec = charts.course(
                own, name, description.unit, f"Share of {description.words}" if coded else "Mean"
            )
            blocks.append(Chart(f"course-{at + 1}", spec, ""))
    return Section("Each subtype's course", blocks)
