"""The report's account of the curves: made-up examples, the check on them, and what was fitted."""

import math

import numpy as np
import polars as pl

from cohora.features.lab_series import Lab
from cohora.models.gaussian_process import PopulationGP
from cohora.numerics.gaussian_process import Kernel
from cohora.numerics.series import Series
from cohora.report import Block, Chart, Data, Section, Table, Text
from cohora.report.cells import format_number
from cohora.report.charts import trajectories as charts
from cohora.report.disclosure import hide_counts
from cohora.studies.trajectories.results import Results

_DAYS = {"years": 365.25, "months": 30.4375, "days": 1, "hours": 1 / 24, "minutes": 1 / 1440}
_EXAMPLES = {"few": 5, "many": 16}


def in_units(days: float) -> tuple[float, str]:
    """A duration in the longest unit of which it holds two."""
    unit = next((name for name, size in _DAYS.items() if days >= 2 * size), "minutes")
    return days / _DAYS[unit], unit


def duration(days: float) -> str:
    amount, unit = in_units(days)
    return f"{float(f'{amount:.2g}'):g} {unit}"


def section(results: Results) -> Section:
    check, rng = results.check, np.random.default_rng(results.seed)
    shown = pl.DataFrame(
        {
            "Test": [_with_unit(lab) for lab in results.model.labs],
            "Inside its 95% band": [f"{share:.0%}" for share in check["coverage"]],
            "Error of the curve": check["curve"],
            "Of a straight line": check["straight_line"],
            "Of the last value": check["last_value"],
        }
    )
    blocks: list[Block] = [
        Text(
            "One Gaussian process, fitted to all patients together, joins each patient's readings "
            "with a curve. The darker band is where the underlying level probably lies, and the "
            "lighter one is where a further reading would fall, each with 95% probability. If the "
            "fit finds little noise in the readings, the two are one. The examples are made up "
            "from the fitted process; real patients' curves are in patients/curves.csv."
        )
    ]
    pairs = zip(results.model.followed, results.fullest.series, strict=True)
    for number, ((lab, estimator, _), series) in enumerate(pairs, 1):
        for name, readings in _EXAMPLES.items():
            curve, points, unit = _example(estimator.gp_, series, readings, rng)
            title = f"{lab.name}, {name} readings"
            spec = charts.curve(curve, points, title, unit.capitalize(), _with_unit(lab))
            blocks.append(Chart(f"example-{number}-{name}", spec, "A made-up patient."))
    whose = "each test patient" if check["unseen"].all() else "each patient"
    caption = (
        f"One reading of {whose} was hidden, and estimated from their others. "
        "Errors are root mean squares, in the test's own unit."
    )
    blocks += [Table("curve_check", check, caption, shown), *_fitted(results)]
    return Section("From readings to curves", blocks)


def _with_unit(lab: Lab) -> str:
    return f"{lab.name} ({lab.written_unit})" if lab.written_unit else lab.name


def _example(
    gp: PopulationGP, series: Series, readings: int, rng: np.random.Generator
) -> tuple[pl.DataFrame, pl.DataFrame, str]:
    """A draw from the process, at gaps about as long as the population's."""
    gaps = series.take(series.lengths > 1).latest(gp.window).packed().gaps
    typical = float(f"{np.exp(np.log(gaps[gaps > 0]).mean()):.1g}")
    times = np.cumsum([0, *(typical * rng.lognormal(0, 0.9, readings - 1))])
    values = gp.draw(times, rng)
    grid = np.union1d(np.linspace(0, times[-1], 120), times)
    (band,), (wider,) = (gp.predict([(times, values)], [grid], noise) for noise in (False, True))
    amount, unit = in_units(times[-1])
    curve = pl.DataFrame({"time": grid * amount / times[-1], **band._asdict()})
    curve = curve.with_columns(lowest=wider.low, highest=wider.high)
    return curve, pl.DataFrame({"time": times * amount / times[-1], "estimate": values}), unit


def _kernel_name(kernel: Kernel) -> str:
    return "squared exponential" if kernel.alpha == math.inf else "rational quadratic"


def _fitted(results: Results) -> list[Block]:
    rows, candidates = [], []
    for (lab, estimator, _), series in zip(
        results.model.followed, results.fullest.series, strict=True
    ):
        gp, own = estimator.gp_, series.take(series.lengths > 1).packed()
        slips = gp.scale_.slips(own)
        odd = [own.owner[which] for which in (slips, gp.scale_.beyond(own.values) & ~slips)]
        dropped, drawn_in = (
            hide_counts([len(owners)], results.min_count, [len(set(owners))])[0] for owners in odd
        )
        rows.append(
            {
                "lab": lab.name,
                "unit": lab.written_unit,
                "scale": "logarithmic" if gp.scale_.knee else "linear",
                "kernel": _kernel_name(gp.kernel_),
                **{
                    key: value if value < math.inf else None
                    for key, value in gp.kernel_._asdict().items()
                },
                "typical_gap_days": float(f"{gp.warp_.unit:.2g}"),
                "warp_power": gp.warp_.power,
                "warp_offset": gp.warp_.offset,
                "patch_days": float(f"{estimator.patch_:.2g}"),
                "records_dropped": dropped,
                "records_drawn_in": drawn_in,
            }
        )
        best = max(fit.log_likelihood for fit in gp.candidates_)
        candidates += [
            {
                "lab": lab.name,
                "kernel": _kernel_name(fit.kernel),
                "warped": fit.parameters > 4,
                "log_likelihood_less_best": round(fit.log_likelihood - best, 1),
                "chosen": fit.kernel is gp.kernel_,
            }
            for fit in gp.candidates_
        ]
    counts = dict.fromkeys(["records_dropped", "records_drawn_in"], pl.Int64)
    frame = pl.DataFrame(rows, schema_overrides={"alpha": pl.Float64, **counts})
    shown = pl.DataFrame(
        {
            "Test": frame["lab"],
            "Scale": frame["scale"],
            "Kernel": frame["kernel"],
            "Typical gap": [duration(days) for days in frame["typical_gap_days"]],
            "Warp's power": [format_number(power, 2) for power in frame["warp_power"]],
            "Slips left out": frame["records_dropped"],
            "Extremes drawn in": frame["records_drawn_in"],
        }
    )
    caption = (
        "What was fitted. A power under 1 says that results move faster when tests are close "
        "together. A slip is a lone, far-out reading at least five times its neighbours, or a "
        "fifth of them, as from a misplaced decimal point."
    )
    return [Table("labs", frame, caption, shown), Data("kernels", pl.DataFrame(candidates))]
