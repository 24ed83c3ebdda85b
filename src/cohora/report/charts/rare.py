"""The charts of a rare condition's study."""

import math

import polars as pl

from cohora.report.blocks import Spec
from cohora.report.charts.parts import axis, chart, curves, guide, lines, rows_of, share


def log_roc(points: pl.DataFrame) -> Spec:
    """From `thresholds`: the end of the curve where few are flagged."""
    return _log_curve(
        "ROC curve: flagging the highest risks",
        points.select("model", x="false_positive_rate", y="true_positive_rate"),
        "Flagged among those without it (FPR)",
        "Flagged among the cases (TPR)",
    )


def log_rule_out(points: pl.DataFrame) -> Spec:
    """From `thresholds`: the end of the curve where few are cleared."""
    missed, cleared = 1 - pl.col("true_positive_rate"), 1 - pl.col("false_positive_rate")
    frame = points.select("model", x=missed, y=cleared).filter(pl.col("x") > 0)
    everyone = points.select(pl.col("model").unique(maintain_order=True), x=1.0, y=1.0)
    return _log_curve(
        "ROC curve: clearing the lowest risks",
        pl.concat([everyone, frame]),
        "Cleared among the cases (FNR)",
        "Cleared among those without it (TNR)",
    )


def number_to_review(points: pl.DataFrame) -> Spec:
    y = axis("number_to_review", "Reviewed for each case found", zero=True)
    x = share("true_positive_rate", "Share of the cases found")
    return curves(points, "Number to review", x, y)


def _log_curve(title: str, frame: pl.DataFrame, across: str, up: str) -> Spec:
    powers = range(math.floor(math.log10(min(*frame["x"], *frame["y"], 0.1))), 1)
    ticks = [10.0**power for power in powers]
    x, y = (
        axis(field, name, log=True, domain=[ticks[0], 1])
        | {"axis": {"format": ".3~%", "values": ticks}}
        for field, name in (("x", across), ("y", up))
    )
    return chart(
        title,
        f"Line chart on log axes. {up} against {across}, for each model.",
        rows_of(frame, "model", "x", "y"),
        [guide(x, y, (ticks[0], ticks[0]), (1, 1)), lines(x, y)],
    )
