"""The charts of a risk model."""

import textwrap

import polars as pl

from cohora.errors import CohoraError
from cohora.report.blocks import Spec
from cohora.report.charts.parts import (
    GUIDE,
    axis,
    by_model,
    ceiling,
    chart,
    curves,
    guide,
    lines,
    rows_of,
    share,
)
from cohora.report.svg import BLUE, GREY, VERMILION

DIRECTIONS = {"raises risk": VERMILION, "lowers risk": BLUE, "mixed": GREY}

_LINE_CHARACTERS = 62
_LINE_HEIGHT = 14
_BAR_HEIGHT = 8
_BAR_GAP = 12


def roc(curve: pl.DataFrame) -> Spec:
    """From ``roc_curve``, with the diagonal of a model that guesses."""
    x = share("false_positive_rate", "Flagged among those without the outcome")
    y = share("true_positive_rate", "Flagged among those with the outcome")
    return chart(
        "ROC curve",
        "Line chart of sensitivity against the false-positive rate for each model.",
        rows_of(curve, "model", x["field"], y["field"]),
        [guide(x, y, (0, 0), (1, 1)), lines(x, y)],
    )


def precision_recall(curve: pl.DataFrame, prevalence: float | None) -> Spec:
    """From ``precision_recall_curve``, with the level of a model that guesses, if given."""
    rows = rows_of(curve, "model", "recall", "precision")
    x = share("recall", "Share of outcomes found (recall)")
    top = ceiling([prevalence, *curve["precision"]])
    y = share("precision", "Outcome rate among the flagged (precision)", top)
    guides = [] if prevalence is None else [guide(x, y, (0, prevalence), (1, prevalence))]
    return chart(
        "Precision and recall",
        "Line chart of precision against recall for each model.",
        rows,
        [*guides, lines(x, y)],
    )


def calibration(curve: pl.DataFrame) -> Spec:
    """From ``calibration_curve``, with the diagonal of perfect calibration."""
    rows = rows_of(curve, "model", "predicted", "observed", "low", "high")
    top = ceiling([*curve["predicted"], *curve["observed"], *curve["high"]])
    x, y = share("predicted", "Predicted risk", top), share("observed", "Observed rate", top)
    whiskers = {
        "mark": {"type": "rule", "opacity": 0.45},
        "encoding": {"x": x, "y": y | {"field": "low"}, "y2": {"field": "high"}, **by_model()},
    }
    joins = {
        "mark": {"type": "line", "strokeWidth": 1.25},
        "encoding": {"x": x, "y": y, **by_model()},
    }
    dots = {
        "mark": {"type": "point", "filled": True, "opacity": 1, "size": 40},
        "encoding": {
            "x": x,
            "y": y,
            **by_model("shape", legend={"symbolSize": 70, "rowPadding": 6}),
        },
    }
    return chart(
        "Calibration",
        "Chart of the observed outcome rate against the predicted risk for each model.",
        rows,
        [guide(x, y, (0, 0), (top, top)), whiskers, joins, dots],
    ) | {"resolve": {"legend": {"color": "independent", "shape": "independent"}}}


def intervals(frame: pl.DataFrame, title: str) -> Spec:
    """A dot and whisker for each row of ``model, value, low, high``."""
    rows = rows_of(frame, "model", "value", "low", "high")
    x = {
        "type": "quantitative",
        "title": None,
        "scale": {"zero": False, "padding": 12},
        "axis": {"tickCount": 4},
    }
    order = frame["model"].unique(maintain_order=True).to_list()
    y = {"field": "model", "type": "nominal", "title": None, "scale": {"domain": order}}
    whiskers = {
        "mark": {"type": "rule", "strokeWidth": 2},
        "encoding": {"x": x | {"field": "low"}, "x2": {"field": "high"}, "y": y, **by_model()},
    }
    dots = {
        "mark": {"type": "point", "filled": True, "opacity": 1, "size": 100},
        "encoding": {"x": x | {"field": "value"}, "y": y, **by_model("shape")},
    }
    description = f"{title}: each model's estimate as a dot, and its interval as a line."
    return chart(title, description, rows, [whiskers, dots], height=34 * max(len(order), 1))


def sweep(frame: pl.DataFrame, title: str) -> Spec:
    """Each model's AUROC at each setting, from ``model, setting, value, low, high``."""
    rows = rows_of(frame, "model", "setting", "value", "low", "high")
    order = frame["setting"].unique(maintain_order=True).to_list()
    place = {
        "x": {
            "field": "setting",
            "type": "ordinal",
            "title": title,
            "scale": {"domain": order, "paddingInner": 0.5, "paddingOuter": 0.25},
            "axis": {"labelAngle": 0},
        },
        "xOffset": {"field": "model", "type": "nominal", "sort": None},
    }
    y = {"field": "value", "type": "quantitative", "title": "AUROC", "scale": {"zero": False}}
    ends = {"y": y | {"field": "low"}, "y2": {"field": "high"}}
    layers: list[Spec] = [
        {"mark": {"type": "rule", "opacity": 0.45}, "encoding": place | ends | by_model()},
        {"mark": {"type": "line", "strokeWidth": 1.25}, "encoding": place | {"y": y} | by_model()},
        {
            "mark": {"type": "point", "filled": True, "opacity": 1, "size": 60},
            "encoding": place | {"y": y} | by_model("shape", legend={"symbolSize": 70}),
        },
    ]
    drawn = chart(title, f"Each model's AUROC with its interval, by: {title}.", rows, layers)
    return drawn | {"resolve": {"legend": {"color": "independent", "shape": "independent"}}}


def variance_kept(frame: pl.DataFrame) -> Spec:
    """A bar for each row of ``part, variance_kept``."""
    y = {"field": "part", "type": "nominal", "title": None, "sort": None}
    bars = {
        "mark": {"type": "bar", "color": BLUE},
        "encoding": {"x": share("variance_kept", "Variance kept"), "y": y},
    }
    rows = rows_of(frame, "part", "variance_kept")
    description = "Bar chart of the variance that each SVD keeps."
    return chart("Variance kept", description, rows, [bars], height=30 * len(rows))


def predictors(frame: pl.DataFrame) -> Spec:
    """A bar for each row of ``name, importance, direction``, the longest first.

    A name sits above its bar and wraps, since a code's name is often too long for an axis.
    """
    rows = rows_of(frame, "name", "importance", "direction")
    rows.sort(key=lambda row: -(row["importance"] or 0))
    height = 0
    for row in rows:
        if row["direction"] not in DIRECTIONS:
            raise CohoraError(
                f"direction must be one of {', '.join(DIRECTIONS)}; got {row['direction']!r}."
            )
        # Capitals are about a third wider.
        characters = _LINE_CHARACTERS * 3 // 4 if row["name"].isupper() else _LINE_CHARACTERS
        row["lines"] = textwrap.wrap(row["name"], characters) or [""]
        row["top"] = height
        row["bar_top"] = height + _LINE_HEIGHT * len(row["lines"]) + 2
        row["bar_bottom"] = row["bar_top"] + _BAR_HEIGHT
        height = row["bar_bottom"] + _BAR_GAP

    used = [one for one in DIRECTIONS if one in {row["direction"] for row in rows}]
    pixels = {"type": "quantitative", "scale": None, "axis": None}
    names = {
        "mark": {"type": "text", "align": "left", "baseline": "top", "lineHeight": _LINE_HEIGHT},
        "encoding": {"x": {"value": 0}, "y": pixels | {"field": "top"}, "text": {"field": "lines"}},
    }
    bars = {
        "mark": {"type": "rect", "cornerRadius": 2},
        "encoding": {
            "x": {
                "field": "importance",
                "type": "quantitative",
                "title": "Importance",
                "axis": {"grid": False, "domain": True, "ticks": True, "tickCount": 4},
            },
            "x2": {"datum": 0},
            "y": pixels | {"field": "bar_top"},
            "y2": {"field": "bar_bottom"},
            "color": {
                "field": "direction",
                "type": "nominal",
                "title": None,
                "scale": {"domain": used, "range": [DIRECTIONS[one] for one in used]},
                "legend": {"orient": "top", "columns": len(DIRECTIONS), "offset": 14},
            },
        },
    }
    listed = "; ".join(f"{row['name']} ({row['direction']})" for row in rows)
    description = f"Bar chart of predictors, the strongest first: {listed}."
    return chart("Strongest predictors", description, rows, [names, bars], height=max(height, 1))


def decisions(curve: pl.DataFrame) -> Spec:
    """From ``decision_curve``. Far below zero, a policy is of no interest and leaves the chart."""
    top = max(curve["net_benefit"])
    x = axis("threshold", "Risk threshold", domain=[0, max(curve["threshold"])], nice=False)
    x["axis"] |= {"format": ".2~%"}
    y = axis("net_benefit", "Net benefit", domain=[-0.15 * top, 1.05 * top], nice=False)
    drawn = curves(curve, "Decision curve", x, y)
    drawn["layer"][0]["mark"] |= {"clip": True}
    return drawn


def forest(frame: pl.DataFrame, title: str, reference: float | None = None) -> Spec:
    """A dot and whisker for each row of ``name, value, low, high``, and a line at ``reference``."""
    x = axis("value", None, padding=12)
    y = {
        "field": "name",
        "type": "nominal",
        "title": None,
        "sort": None,
        "axis": {"labelLimit": 190},
    }
    ends = {"x": x | {"field": "low"}, "x2": {"field": "high"}, "y": y}
    layers: list[Spec] = [
        {"mark": {"type": "rule", "color": BLUE, "strokeWidth": 2}, "encoding": ends},
        {
            "mark": {"type": "circle", "color": BLUE, "opacity": 1, "size": 60},
            "encoding": {"x": x, "y": y},
        },
    ]
    if reference is not None:
        line = {"mark": {"type": "rule", **GUIDE}, "encoding": {"x": x}}
        layers.append(line | {"data": {"values": [{"value": reference}]}})
    rows = rows_of(frame, "name", "value", "low", "high")
    description = f"{title}: each estimate as a dot, and its interval as a line."
    return chart(title, description, rows, layers, height=20 * max(len(rows), 2))
