"""Charts of how subtypes differ."""

import textwrap

import polars as pl

from cohora.report.blocks import Spec
from cohora.report.charts.parts import WIDE, axis, by_model, chart, curves, rows_of
from cohora.report.svg import BLUE, VERMILION

_REACH = 1.5
_NAME_CHARACTERS = 56


def named(frame: pl.DataFrame) -> pl.DataFrame:
    """With `model`, by which the renderer gives a subtype one colour in every chart."""
    return frame.with_columns(model=pl.format("Subtype {}", "subtype"))


def heat_map(frame: pl.DataFrame) -> Spec:
    """From `feature, aspect, subtype, standardised, text`: a row of cells for each aspect."""
    lines = list(dict.fromkeys(frame.select("feature", "aspect").rows()))
    labels = [f"{_shortened(feature)}: {aspect}" for feature, aspect in lines]
    # Shortening can make two names the same.
    labels = [label + " " * labels[:at].count(label) for at, label in enumerate(labels)]
    rows = frame.with_columns(
        label=pl.Series(
            [labels[lines.index(line)] for line in frame.select("feature", "aspect").rows()]
        ),
        column=pl.format("Subtype {}" if frame["subtype"].n_unique() <= 5 else "{}", "subtype"),
    )
    place = {
        "x": {
            "field": "column",
            "type": "ordinal",
            "title": None,
            "sort": None,
            "axis": {"orient": "top", "labelAngle": 0},
        },
        "y": {
            "field": "label",
            "type": "ordinal",
            "title": None,
            "sort": None,
            "axis": {"labelLimit": 480},
        },
    }
    colour = {
        "field": "standardised",
        "type": "quantitative",
        "title": "Standard deviations from the overall mean",
        "scale": {
            "domain": [-_REACH, 0, _REACH],
            "range": [BLUE, "#f7f7f7", VERMILION],
            "clamp": True,
            "interpolate": "rgb",
        },
        "legend": {"gradientLength": 250, "titleLimit": 300, "titleFontWeight": "normal"},
    }
    ink = {"condition": {"test": "abs(datum.standardised) > 1.1", "value": "white"}}
    layers = [
        {"mark": {"type": "rect", "stroke": "white"}, "encoding": place | {"fill": colour}},
        {"mark": {"type": "text"}, "encoding": place | {"text": {"field": "text"}, "color": ink}},
    ]
    title, data = (
        "What sets the subtypes apart",
        rows_of(rows, "label", "column", "standardised", "text"),
    )
    return chart(title, f"Heat map. {title}.", data, layers, 24 * len(lines), WIDE)


def course(frame: pl.DataFrame, title: str, unit: str, measure: str) -> Spec:
    """From `subtype, time, mean`: a line for each subtype."""
    x, y = axis("time", f"{unit.capitalize()} since the start"), axis("mean", measure)
    drawn = curves(named(frame), title, x, y, height=170)
    # Lines break at a hidden point, and a lone point would not be drawn at all.
    dots = {
        "mark": {"type": "circle", "size": 22, "opacity": 1},
        "encoding": {"x": x, "y": y, **by_model()},
    }
    apart = {"legend": {"color": "independent", "strokeDash": "independent"}}
    return drawn | {"layer": [dots, *drawn["layer"]], "resolve": apart}


def survival(frame: pl.DataFrame, title: str, measure: str) -> Spec:
    """From `subtype, days, survival, low, high`: Kaplan-Meier curves."""
    years = frame["days"].gt(1000).any()
    timed = named(frame).with_columns(time=pl.col("days") / (365.25 if years else 1))
    y = axis("survival", measure, domainMax=1) | {"axis": {"format": ".0%", "tickCount": 5}}
    x = axis("time", f"{'Years' if years else 'Days'} since the landmark")
    # The points can be years apart, and steps would show nobody dying between them.
    return curves(timed, title, x, y)


def _shortened(name: str) -> str:
    """The end is kept, since it holds the code."""
    if len(name) <= _NAME_CHARACTERS:
        return name
    start, _, end = name.rpartition(" ")
    start = textwrap.shorten(start, _NAME_CHARACTERS - 10, placeholder="")
    return f"{start}\N{HORIZONTAL ELLIPSIS} {end[-12:]}"
