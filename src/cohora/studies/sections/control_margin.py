"""How far an estimate lies above its negative control."""

from collections.abc import Mapping
from math import hypot

import polars as pl

from cohora.report import Table
from cohora.studies.sections.tested import Estimate


def compute_margin(estimate: Estimate, control: Estimate, chance: float) -> Estimate:
    """Return `estimate` minus `control`, or minus `chance` if the control fell below that.

    The two are independent, so the 95% interval combines theirs by the method of variance
    estimates recovery (MOVER). It is undefined if either interval is.
    """
    if estimate.value is None or control.value is None:
        return Estimate(None, None, None)
    margin = estimate.value - max(control.value, chance)
    if estimate.low is None or estimate.high is None or control.low is None or control.high is None:
        return Estimate(margin, None, None)
    return Estimate(
        margin,
        margin - hypot(estimate.value - estimate.low, control.high - control.value),
        margin + hypot(estimate.high - estimate.value, control.value - control.low),
    )


def is_positive(estimate: Estimate) -> bool:
    """Return whether the whole 95% interval lies above zero."""
    return estimate.low is not None and estimate.low > 0


def tabulate_estimates(estimates: Mapping[str, Estimate], caption: str) -> Table:
    """Return `tables/negative_control.csv`, with a row for each of the named AUROC `estimates`."""
    frame = pl.DataFrame(
        [(name, "auroc", *estimate) for name, estimate in estimates.items()],
        {"estimate": pl.String, "metric": pl.String, **dict.fromkeys(Estimate._fields, pl.Float64)},
        orient="row",
    )
    display = pl.DataFrame(
        {"Estimate": name.capitalize(), "AUROC (95% interval)": estimate.text()}
        for name, estimate in estimates.items()
    )
    return Table("negative_control", frame, caption, display)
