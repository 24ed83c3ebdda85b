"""What charts are built from. A field named `model` gets the renderer's colours and dashes."""

import textwrap
from collections.abc import Sequence

import polars as pl

from cohora.errors import CohoraError
from cohora.report.blocks import Spec
from cohora.report.disclosure import refuse_identifiers
from cohora.report.svg import GREY

WIDTH = 390
WIDE = 820
"""For a `Chart` that is `wide`."""
_TITLE_CHARACTERS = 40
GUIDE = {"color": GREY, "strokeWidth": 1, "strokeDash": [3, 3]}


def rows_of(frame: pl.DataFrame, *columns: str) -> list[Spec]:
    # Checked here too, as selecting columns would hide a patient-level frame from the renderer.
    refuse_identifiers(frame.columns, "A chart's data")
    for name in columns:
        if name not in frame.columns:
            raise CohoraError(f"The chart's data lack {name!r}. They need {', '.join(columns)}.")
    rows = frame.select(columns).fill_nan(None)
    return rows.with_row_index("position").to_dicts()


def chart(
    title: str,
    description: str,
    rows: list[Spec],
    layers: list[Spec],
    height: int = 280,
    width: int = WIDTH,
) -> Spec:
    return {
        "title": {"text": textwrap.wrap(title, _TITLE_CHARACTERS * width // WIDTH)},
        "description": description,
        "width": width,
        "height": height,
        "autosize": {"type": "fit-x", "contains": "padding"},
        "data": {"values": rows},
        "layer": layers,
    }


def share(field: str, title: str, top: float = 1) -> Spec:
    return {
        "field": field,
        "type": "quantitative",
        "title": title,
        "scale": {"domain": [0, top], "nice": False},
        "axis": {"format": ".2~%", "tickCount": 5},
    }


def ceiling(shares: Sequence[float | None]) -> float:
    """A round end for an axis, so that a rare outcome is not squeezed into a corner."""
    largest = max((one for one in shares if one is not None), default=1)
    ends = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8)
    return next((end for end in ends if end >= largest), 1.0)


def by_model(*channels: str, legend: Spec | None = None) -> Spec:
    return {
        channel: {"field": "model", "type": "nominal", "title": None, "legend": legend}
        for channel in ("color", *channels)
    }


def lines(x: Spec, y: Spec) -> Spec:
    legend = {"symbolType": "stroke", "symbolSize": 500, "symbolStrokeWidth": 2}
    return {
        "mark": {"type": "line", "strokeWidth": 2, "strokeJoin": "round"},
        "encoding": {
            "x": x,
            "y": y,
            "order": {"field": "position", "type": "quantitative"},
            **by_model("strokeDash", legend=legend),
        },
    }


def guide(x: Spec, y: Spec, *points: tuple[float, float]) -> Spec:
    return {
        "data": {"values": [{x["field"]: across, y["field"]: up} for across, up in points]},
        "mark": {"type": "line", **GUIDE},
        "encoding": {"x": x, "y": y},
    }


def axis(field: str, title: str | None, log: bool = False, **scale: object) -> Spec:
    """A numeric axis that fits its data."""
    fitted = {"type": "log"} if log else {"zero": False}
    ticks = {"tickCount": 5} | ({"format": "~g"} if log else {})
    return {
        "field": field,
        "type": "quantitative",
        "title": title,
        "scale": fitted | scale,
        "axis": ticks,
    }


def curves(frame: pl.DataFrame, title: str, x: Spec, y: Spec, height: int = 280) -> Spec:
    """A line for each `model` in `frame`, within a band if it has `low` and `high`."""
    band = [name for name in ("low", "high") if name in frame.columns]
    layers = [lines(x, y)]
    if band:
        ends = {"x": x, "y": y | {"field": "low"}, "y2": {"field": "high"}, **by_model()}
        layers.insert(0, {"mark": {"type": "area", "opacity": 0.15}, "encoding": ends})
    rows = rows_of(frame, "model", x["field"], y["field"], *band)
    description = f"Line chart. {title}: {y['title']} against {x['title']}."
    drawn = chart(title, description, rows, layers, height)
    return (
        drawn | {"resolve": {"legend": {"color": "independent", "strokeDash": "independent"}}}
        if band
        else drawn
    )
