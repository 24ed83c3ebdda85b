"""What acting on a model would do: whom a cut-off flags, and its net benefit."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from cohora.errors import CohoraError
from cohora.evaluation.bands import (
    CAPACITIES,
    THRESHOLDS,
    count_above_threshold,
    count_within_capacity,
    find_cut_points,
    find_shared_cut_points,
    make_threshold_grid,
    rank_rows,
)
from cohora.evaluation.curves import wilson
from cohora.evaluation.predictions import Scored, by_model

EVERYONE, NOBODY = "Flag everyone", "Flag nobody"

_RATES = ("sensitivity", "precision", "specificity", "negative_predictive_value")
_CUT_OFFS = {
    "model": pl.String,
    "rule": pl.String,
    "threshold": pl.Float64,
    "share_flagged": pl.Float64,
    **{f"{rate}{end}": pl.Float64 for rate in _RATES for end in ("", "_low", "_high")},
}


def decision_curve(
    predictions: pl.DataFrame, thresholds: ArrayLike | None = None, *, min_count: int = 1
) -> pl.DataFrame:
    """``model, threshold, net_benefit`` (Vickers and Elkin 2006), with the two fixed policies.

    A row is flagged if its risk is at least the threshold. With a ``min_count`` above 1, a model's
    curve has only the thresholds that fall on its cut points. If that leaves under half of the
    default thresholds, a threshold is added for each other cut point.
    """
    models = by_model(predictions)
    first = next(iter(models.values()))
    levels = make_threshold_grid(models.values()) if thresholds is None else np.unique(thresholds)
    if not ((levels >= 0) & (levels < 1)).all():
        raise CohoraError(f"Thresholds must be from 0 to below 1; got {levels.tolist()}.")
    cut_points = {}
    if min_count != 1 and thresholds is None:
        cut_points = find_shared_cut_points(models, min_count)
    curves = {}
    for name, scored in models.items():
        ranked, kept = rank_rows(scored), levels
        if min_count != 1:
            flagged = count_above_threshold(ranked, levels)
            allowed = cut_points.get(name) or find_cut_points(ranked, min_count, flagged.tolist())
            kept = levels[np.isin(flagged, allowed)]
            if thresholds is None and 2 * len(kept) < len(levels):
                added = [
                    _find_threshold(ranked, count)
                    for count in allowed[1:-1]
                    if count not in flagged
                ]
                kept = np.union1d(kept, [level for level in added if level <= levels[-1]])
        flagged = count_above_threshold(ranked, kept)
        found = np.r_[0, np.cumsum(ranked.label)][flagged]
        curves[name] = kept, (found - (flagged - found) * kept / (1 - kept)) / len(ranked.risk)
    levels = np.unique(np.concatenate([levels, *(kept for kept, _ in curves.values())]))
    odds, rate = levels / (1 - levels), first.label.mean()
    curves |= {EVERYONE: (levels, rate - (1 - rate) * odds), NOBODY: (levels, 0 * odds)}
    return pl.concat(
        pl.DataFrame({"threshold": at, "net_benefit": benefit}).select(
            pl.lit(name).alias("model"), pl.all()
        )
        for name, (at, benefit) in curves.items()
    )


def cut_offs(
    predictions: pl.DataFrame,
    capacities: Sequence[float] = CAPACITIES,
    thresholds: Sequence[float] = THRESHOLDS,
    *,
    min_count: int = 1,
) -> pl.DataFrame:
    """A row for each ``rule``, `capacity` or `threshold`: whom it flags, with 95% intervals.

    A capacity flags that share of the rows, or fewer where risks tie. A rule is left out if it, or
    its difference from an earlier one, sets apart too few patients with the outcome or without it.
    """
    rows = []
    for name, scored in by_model(predictions).items():
        ranked, size = rank_rows(scored), len(scored.risk)
        within = count_within_capacity(ranked, capacities)
        above = count_above_threshold(ranked, thresholds)
        rules = [("capacity", count, ranked.risk[count - 1]) for count in dict.fromkeys(within)]
        rules += [("threshold", *pair) for pair in zip(above, thresholds, strict=True)]
        safe = find_cut_points(ranked, min_count, [count for _, count, _ in rules])
        rows += [
            (name, rule, threshold, count / size, *_rates(ranked, count))
            for rule, count, threshold in rules
            if count in safe and 0 < count < size
        ]
    return pl.DataFrame(rows, _CUT_OFFS, orient="row").sort("model", "rule", "share_flagged")


def _find_threshold(ranked: Scored, row_count: int) -> float:
    """Return the threshold with the fewest decimals that flags exactly the top `row_count` rows."""
    lowest_flagged, highest_unflagged = ranked.risk[row_count - 1 : row_count + 1].tolist()
    rounded = (math.floor(lowest_flagged * 10**digits) / 10**digits for digits in range(1, 16))
    return float(
        next((x for x in rounded if highest_unflagged < x <= lowest_flagged), lowest_flagged)
    )


def _rates(ranked: Scored, count: int) -> list[float | None]:
    flagged, had = np.arange(len(ranked.risk)) < count, ranked.label == 1
    right = Scored(ranked.patient, (flagged == had).astype(np.float64), ranked.risk)
    found: list[float | None] = []
    for among in (had, flagged, ~had, ~flagged):
        group = right.take(np.flatnonzero(among))
        found += [float(group.label.mean()), *wilson(group)] if among.any() else [None] * 3
    return found
