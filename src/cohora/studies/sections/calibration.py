"""The conclusion on calibration, from the exact calibration curve."""

import polars as pl

from cohora.evaluation import calibration_curve
from cohora.studies.sections.tested import ENOUGH_OUTCOMES, Tested

# Ten groups are compared, so a gap is beyond chance at this multiple of a 95% half-width.
_BEYOND_CHANCE = 1.43
_MIN_RELATIVE_GAP, _MIN_PARAMETER_GAP = 0.1, 0.1
_PREDICTED, _OBSERVED = pl.col("predicted"), pl.col("observed")


def describe_calibration(tested: Tested) -> str:
    """Say whether the risks hold at face value. Suppression affects only the figures quoted."""
    faults = _list_parameter_faults(tested)
    curve = _add_gaps(calibration_curve(tested.own, min_count=1))
    outside = curve.filter(pl.col("gap") > 1)
    material = outside.filter("is_material")
    advice = "use them to rank patients, not at face value."
    if material.is_empty() and faults:
        return f"Its risks {' and '.join(faults)}: {advice}"
    if material.height:
        worst = material.sort("gap").row(-1, named=True)
        sentence = _describe_group(tested, worst["predicted"], worst["is_underestimated"], curve)
        if faults or worst["gap"] > _BEYOND_CHANCE:
            return f"{sentence} Its risks {' and '.join(faults) or 'are miscalibrated'}: {advice}"
        return (
            f"{sentence} With several groups compared, that may be chance: check the calibration "
            "before taking its risks at face value."
        )
    if tested.cases < ENOUGH_OUTCOMES:
        return "There are too few test patients to say whether its risks hold at face value."
    if outside.height:
        return "Its calibration curve departs from the diagonal, but by under a tenth of the risk."
    return (
        "Its risks agree with the observed rates along the whole calibration curve, as far as the "
        "test patients can show."
    )


def _list_parameter_faults(tested: Tested) -> list[str]:
    slope, intercept = tested.metric("calibration_slope"), tested.metric("calibration_intercept")
    faults = []
    if (
        (value := intercept.value or 0)
        and not intercept.allows(0)
        and abs(value) > _MIN_PARAMETER_GAP
    ):
        faults.append(f"run too {'low' if value > 0 else 'high'} on average")
    if (value := slope.value or 0) and not slope.allows(1) and abs(value - 1) > _MIN_PARAMETER_GAP:
        direction = "too moderate (slope above 1)" if value > 1 else "too extreme (slope below 1)"
        faults.append(f"are {direction}")
    return faults


def _add_gaps(curve: pl.DataFrame) -> pl.DataFrame:
    """Add `gap`: the predicted risk's distance from the observed rate, in interval half-widths."""
    is_underestimated, distance = _PREDICTED < _OBSERVED, (_PREDICTED - _OBSERVED).abs()
    bound = pl.when(is_underestimated).then("low").otherwise("high")
    return curve.with_columns(
        is_underestimated=is_underestimated,
        gap=(distance / (bound - _OBSERVED).abs()).fill_nan(0),
        is_material=distance > _MIN_RELATIVE_GAP * pl.min_horizontal(_PREDICTED, 1 - _PREDICTED),
    )


def _describe_group(
    tested: Tested, predicted: float, is_underestimated: bool, exact: pl.DataFrame
) -> str:
    position = float((exact["predicted"] < predicted).sum()) / max(exact.height - 1, 1)
    level = "high" if position > 2 / 3 else "low" if position < 1 / 3 else "middling"
    direction = "underestimated" if is_underestimated else "overestimated"
    claim = f"On the calibration curve, {level} risks are {direction}"
    published = _add_gaps(calibration_curve(tested.own, min_count=tested.min_count))
    nearest = published.sort((_PREDICTED - predicted).abs()).head(1)
    nearest = nearest.filter(pl.col("gap") > 1, is_underestimated=is_underestimated)
    if tested.test_rate is None or nearest.is_empty():
        return f"{claim}; the figures of that group are suppressed, as they rest on few patients."
    group = nearest.row(0, named=True)
    digits = 0 if group["predicted"] >= 0.05 else 1
    return (
        f"{claim}: a group is predicted at {group['predicted']:.{digits}%} and observed at "
        f"{group['observed']:.{digits}%} ({100 * group['low']:.{digits}f} to "
        f"{100 * group['high']:.{digits}f})."
    )
