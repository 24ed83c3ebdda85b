"""Charts of lab curves, and of the shapes learned from them."""

import math

import polars as pl

from cohora.report.blocks import Spec
from cohora.report.charts.parts import WIDE, axis, chart, rows_of
from cohora.report.svg import BLUE, GREY, VERMILION

_FAMILIES = {"Ramp": BLUE, "Edge": "#009e73", "Spot": VERMILION, "Wave": "#cc79a7", "Other": GREY}
_ASPECT, _TALLEST_PANEL = 2.2, 140


def curve(band: pl.DataFrame, readings: pl.DataFrame, title: str, time: str, value: str) -> Spec:
    """From ``time, estimate``, in a band from `low` to `high` and one from `lowest` to `highest`.

    Each ``time, estimate`` of `readings` is a dot.
    """
    x, y = axis("time", time, nice=False, padding=6), axis("estimate", value)
    layers: list[Spec] = [
        *(
            {
                "mark": {"type": "area", "color": BLUE, "opacity": 0.12},
                "encoding": {"x": x, "y": y | {"field": low}, "y2": {"field": high}},
            }
            for low, high in (("lowest", "highest"), ("low", "high"))
        ),
        {"mark": {"type": "line", "color": BLUE}, "encoding": {"x": x, "y": y}},
        {
            "data": {"values": rows_of(readings, "time", "estimate")},
            "mark": {"type": "circle", "color": VERMILION, "opacity": 1, "size": 36},
            "encoding": {"x": x, "y": y},
        },
    ]
    rows = rows_of(band, "time", "estimate", "low", "high", "lowest", "highest")
    return chart(title, f"Line chart. {title}, with a band.", rows, layers, height=200)


def patterns(frame: pl.DataFrame, title: str) -> Spec:
    """A small panel for each `pattern`, from ``shape, along, value, spread``; like ones together.

    `along` runs from 0 to 1, and values with their spreads from -1 to 1.
    """
    family = pl.col("shape").str.split(" ").list.last().str.to_titlecase()
    frame = frame.with_columns(
        family=family.cast(pl.Enum(list(_FAMILIES)), strict=False).fill_null("Other")
    )
    peak = pl.col("value").abs().arg_max().over("pattern")
    frame = frame.sort("family", "shape", peak, "pattern", "along")
    place = pl.col("pattern").rle_id().cast(pl.Int64)
    panels = frame["pattern"].n_unique()
    across = math.ceil(math.sqrt(_ASPECT * panels))
    down = math.ceil(panels / across)
    left, middle = place % across, -(place // across) - 0.6
    value, spread = pl.col("value"), pl.col("spread")
    frame = frame.with_columns(
        x=(left + 0.06 + 0.8 * pl.col("along")).round(3),
        y=(middle + 0.33 * value).round(3),
        low=(middle + 0.33 * (value - spread)).round(3),
        high=(middle + 0.33 * (value + spread)).round(3),
        top=middle + 0.48,
    )
    bare = {"axis": None}
    x = axis("x", None, domain=[0, across], nice=False) | bare
    y = axis("y", None, domain=[-down, 0], nice=False) | bare
    present = frame["family"].unique().sort().to_list()
    each = {
        "x": x,
        "detail": {"field": "pattern", "type": "nominal"},
        "color": {
            "field": "family",
            "type": "nominal",
            "title": None,
            "scale": {"domain": present, "range": [_FAMILIES[name] for name in present]},
            "legend": {"columns": len(present), "symbolType": "stroke", "symbolOpacity": 1},
        },
    }
    layers: list[Spec] = [
        {"mark": {"type": "line", "strokeWidth": 1.5}, "encoding": each | {"y": y}},
        {
            "data": {"values": rows_of(frame.filter(along=0), "pattern", "x", "top")},
            "mark": {"type": "text", "align": "left", "fontSize": 10, "color": GREY},
            "encoding": {"x": x, "y": y | {"field": "top"}, "text": {"field": "pattern"}},
        },
    ]
    if frame["spread"].gt(0).any():
        ends = each | {"y": y | {"field": "low"}, "y2": {"field": "high"}}
        layers.insert(0, {"mark": {"type": "area", "opacity": 0.18}, "encoding": ends})
    rows = rows_of(frame, "pattern", "family", "x", "y", "low", "high")
    description = f"Small line charts. {title}: one for each learned shape."
    return chart(
        title, description, rows, layers, down * min(WIDE // across + 4, _TALLEST_PANEL), WIDE
    )
