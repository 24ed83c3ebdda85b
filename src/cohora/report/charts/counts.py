"""Charts of counts."""

import polars as pl

from cohora.report.blocks import Spec
from cohora.report.charts.parts import chart, rows_of
from cohora.report.svg import BLUE

_AXIS_CHARACTERS = 56


def columns(frame: pl.DataFrame, title: str, axis: str) -> Spec:
    """An upright bar for each row of ``label, count``, in order; a cross for a hidden count."""
    rows = rows_of(frame, "label", "count")
    labels = frame["label"].to_list()
    fitting = _AXIS_CHARACTERS // (max(map(len, labels), default=0) + 2)
    every = max(-(-len(labels) // max(fitting, 1)), 1)
    # The last label is always given, as it may say that its bar takes in all that follow.
    marked = labels[:-every:every] + labels[-1:]
    x = {
        "field": "label",
        "type": "ordinal",
        "title": axis,
        "scale": {"domain": labels, "paddingInner": 0.15},
        "axis": {"labelAngle": 0, "values": marked, "ticks": True},
    }
    y = {
        "field": "count",
        "type": "quantitative",
        "title": None,
        "axis": {"tickCount": 4, "tickMinStep": 1, "format": ",d"},
    }
    bars = {"mark": {"type": "bar", "color": BLUE}, "encoding": {"x": x, "y": y}}
    crosses = {
        "transform": [{"filter": "!isValid(datum.count)"}],
        "mark": {"type": "text", "text": "\N{MULTIPLICATION SIGN}", "baseline": "bottom"},
        "encoding": {"x": x, "y": {"value": "height"}},
    }
    return chart(title, f"Bar chart. {title}; {axis}.", rows, [bars, crosses], height=170)


def columns_caption(counts: pl.Series) -> str:
    return "A cross marks a hidden count." if counts.has_nulls() else ""
