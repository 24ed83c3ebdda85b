"""Charts of sparse components."""

import polars as pl

from cohora.report.blocks import Spec
from cohora.report.charts.parts import axis, curves


def convergence(frame: pl.DataFrame) -> Spec:
    """A line for each ``model`` (a solver), of its ``violation`` after so many ``passes``."""
    violation = axis("violation", "Violation of the optimality conditions", log=True)
    violation["axis"]["format"] = ".0e"
    passes = axis("passes", "Passes over the patients", zero=True)
    return curves(frame.filter(pl.col("violation") > 0), "Convergence", passes, violation)
