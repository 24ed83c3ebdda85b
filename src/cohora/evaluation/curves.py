"""Curves and risk groups, over bands of risk wide enough that no patient can be picked out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import ndtri

from cohora.errors import CohoraError
from cohora.evaluation.bands import find_shared_cut_points, rank_rows
from cohora.evaluation.predictions import Floats, Scored, by_model

_CURVE_BANDS = 50
_CALIBRATION_BANDS = 10
_GROUP_BANDS = 5
_Z = float(ndtri(0.975))


@dataclass(frozen=True)
class RiskGroup:
    share: float
    """Of all rows: a fifth, unless ties or the least number of patients widened the group."""
    rate: float
    """How often the outcome followed in the group."""
    share_of_outcomes: float


@dataclass(frozen=True)
class RiskGroups:
    highest: RiskGroup
    lowest: RiskGroup


def roc_curve(predictions: pl.DataFrame, *, min_count: int) -> pl.DataFrame:
    """``model, false_positive_rate, true_positive_rate``, from (0, 0) to (1, 1)."""

    def points(bands: list[Scored]) -> list[Floats]:
        found, flagged = _cumulative(bands)
        return [np.r_[0.0, tally / tally[-1]] for tally in (flagged - found, found)]

    columns = ("false_positive_rate", "true_positive_rate")
    return _curve(predictions, min_count, _CURVE_BANDS, columns, points)


def precision_recall_curve(predictions: pl.DataFrame, *, min_count: int) -> pl.DataFrame:
    """``model, recall, precision``, from the highest risks down."""

    def points(bands: list[Scored]) -> list[Floats]:
        found, flagged = _cumulative(bands)
        return [found / found[-1], found / flagged]

    return _curve(predictions, min_count, _CURVE_BANDS, ("recall", "precision"), points)


def calibration_curve(predictions: pl.DataFrame, *, min_count: int) -> pl.DataFrame:
    """``model, predicted, observed, low, high`` by rising risk; 95% intervals of ``observed``."""

    def points(bands: list[Scored]) -> list[Floats]:
        rows = [(band.risk.mean(), band.label.mean(), *wilson(band)) for band in bands[::-1]]
        return list(np.array(rows).T)

    columns = ("predicted", "observed", "low", "high")
    return _curve(predictions, min_count, _CALIBRATION_BANDS, columns, points)


def risk_groups(predictions: pl.DataFrame, *, min_count: int) -> RiskGroups | None:
    """One model's highest-risk and lowest-risk fifths, or None if they cannot be told apart."""
    models = by_model(predictions)
    if len(models) > 1:
        raise CohoraError(f"Risk groups are for one model; got {', '.join(models)}. Keep one.")
    bands = [band for own in _cut_bands(models, min_count, _GROUP_BANDS).values() for band in own]
    if len(bands) < 3:
        return None
    found, flagged = _cumulative(bands)
    highest, lowest = (
        RiskGroup(
            share=float(len(band.label) / flagged[-1]),
            rate=float(band.label.mean()),
            share_of_outcomes=float(band.label.sum() / found[-1]),
        )
        for band in (bands[0], bands[-1])
    )
    return RiskGroups(highest, lowest)


def _curve(
    predictions: pl.DataFrame,
    min_count: int,
    most: int,
    columns: Sequence[str],
    points: Callable[[list[Scored]], list[Floats]],
) -> pl.DataFrame:
    schema = {"model": pl.String, **dict.fromkeys(columns, pl.Float64)}
    rows = [
        (model, *point)
        for model, bands in _cut_bands(by_model(predictions), min_count, most).items()
        for point in np.column_stack(points(bands)).tolist()
    ]
    return pl.DataFrame(rows, schema, orient="row")


def _cut_bands(
    models: dict[str, Scored], min_count: int, max_bands: int
) -> dict[str, list[Scored]]:
    """Cut each model's rows, highest risk first, into bands of nearly equal size.

    Tied risks stay together. A model is left out unless ``min_count`` patients had the outcome and
    as many did not. Above 1, the bands end at the shared cut points nearest to equal sizes.
    """
    models = {
        name: scored
        for name, scored in models.items()
        if all(len(np.unique(scored.patient[scored.label == y])) >= min_count for y in (0, 1))
    }
    cut_points = {} if min_count == 1 else find_shared_cut_points(models, min_count)
    bands = {}
    for name, scored in models.items():
        ranked, row_count = rank_rows(scored), len(scored.risk)
        if min_count == 1:
            ends = _find_equal_band_ends(ranked, max_bands)
        else:
            allowed = np.array(cut_points[name][1:-1], dtype=np.int64)
            targets = [n * row_count / max_bands for n in range(1, max_bands) if len(allowed)]
            ends = sorted({int(allowed[np.abs(allowed - target).argmin()]) for target in targets})
        bands[name] = [ranked.take(rows) for rows in np.split(np.arange(row_count), ends)]
    return bands


def _find_equal_band_ends(ranked: Scored, max_bands: int) -> list[int]:
    """Return the end of each band but the last."""
    falling, ends, start = -ranked.risk, list[int](), 0
    while start < len(falling):
        size = max(1, (len(falling) - start) // (max_bands - len(ends)))
        start = int(np.searchsorted(falling, falling[start + size - 1], "right"))
        ends.append(start)
    return ends[:-1]


def _cumulative(bands: list[Scored]) -> tuple[Floats, Floats]:
    """Outcomes and rows down to each band."""
    totals = np.cumsum([(band.label.sum(), len(band.label)) for band in bands], axis=0)
    return totals[:, 0], totals[:, 1]


def wilson(band: Scored) -> tuple[float, float]:
    """Wilson's interval for the rate, with the rows discounted for sharing patients."""
    rate, rows = band.label.mean(), len(band.label)
    _, patient = np.unique(band.patient, return_inverse=True)
    residuals = np.bincount(patient, band.label - rate)
    variance = np.sum(residuals**2) / rows**2
    size = min(rows, rate * (1 - rate) / variance) if variance > 0 else len(residuals)
    centre = (rate * size + _Z**2 / 2) / (size + _Z**2)
    half = _Z * np.sqrt(size * rate * (1 - rate) + _Z**2 / 4) / (size + _Z**2)
    return float(np.clip(centre - half, 0, rate)), float(np.clip(centre + half, rate, 1))
