"""What using a model would do: whom it flags, and whether that beats the simple policies."""

import polars as pl

from cohora.evaluation import cut_offs, decision_curve
from cohora.evaluation.decisions import EVERYONE, NOBODY
from cohora.report import Block, Chart, Data, Section, Table, Text
from cohora.report.cells import UNDEFINED
from cohora.report.charts import risk as charts
from cohora.studies.sections.tested import Tested

_MIN_RELATIVE_BENEFIT = 0.01
"""The lead in net benefit that counts, as a fraction of the outcome's rate."""


def section(tested: Tested, yardstick: pl.DataFrame | None = None) -> Section:
    """`yardstick` has another model's predictions, for the decision curve."""
    if tested.test_rate is None:
        text = (
            "The cut-offs and the decision curve are suppressed, because they would reveal a small "
            f"count of patients. {_judge_net_benefit(tested, quote_thresholds=False)}"
        )
        return Section("Putting it to use", [Text(text)])
    return Section("Putting it to use", [*_cut_offs(tested), *_decisions(tested, yardstick)])


def _cut_offs(tested: Tested) -> list[Block]:
    table, units = cut_offs(tested.own, min_count=tested.min_count), tested.setup.wording.units
    if table.is_empty():
        return [Text("The cut-offs are suppressed, because each would set apart too few patients.")]
    rows = table.to_dicts()
    display = pl.DataFrame(
        {
            "Flag": f"The top {_percent(row['share_flagged'])}"
            if row["rule"] == "capacity"
            else f"A risk of {row['threshold']:.0%} or more",
            "Risk from": f"{row['threshold']:.1%}",
            "Share flagged": _percent(row["share_flagged"]),
            "Outcomes found": _rate(row, "sensitivity"),
            "Flagged who have it": _rate(row, "precision"),
            "Others left alone": _rate(row, "specificity"),
            "Flags for each found": f"{1 / row['precision']:.1f}"
            if row["precision"]
            else UNDEFINED,
        }
        for row in rows
    )
    capacities = [row for row in rows if row["rule"] == "capacity"] or rows
    example = min(capacities, key=lambda row: abs(row["share_flagged"] - 0.1))
    lead = (
        f"Flag the top {_percent(example['share_flagged'])} of {units} and you find "
        f"{example['sensitivity']:.0%} of the outcomes. Of those flagged, "
        f"{example['precision']:.0%} "
        f"have the outcome, against {tested.test_rate:.0%} overall."
    )
    caption = (
        "By how many can be followed up, and by risk: sensitivity, precision and specificity, with "
        "95% intervals. A cut-off that would set apart too few patients is left out."
    )
    # A capacity's threshold is one patient's risk, so only its first digits are given.
    exported = table.with_columns(pl.col("threshold").round_sig_figs(3))
    return [Text(lead), Table("thresholds", exported, caption, display, rows.index(example))]


def _decisions(tested: Tested, yardstick: pl.DataFrame | None) -> list[Block]:
    # The model comes last, so that a rival with the same ranking takes its cut points.
    compared = tested.own if yardstick is None else pl.concat([yardstick, tested.own])
    curve = decision_curve(compared, min_count=tested.min_count)
    curve = curve.sort(pl.col("model") != tested.model, maintain_order=True)
    explanation = Text(
        "A risk threshold says how many false alarms one true find is worth: at 20%, four. Net "
        "benefit is the finds less the false alarms at that price. "
        + _judge_net_benefit(tested, quote_thresholds=True)
    )
    # Where everyone or nobody is flagged, the model's line only repeats a fixed policy's.
    lowest_risk, highest_risk = tested.own["risk"].min(), tested.own["risk"].max()
    is_informative = pl.col("threshold").is_between(lowest_risk, highest_risk, closed="right")
    steps = curve.filter(is_informative, model=tested.model)["threshold"]
    if steps.is_empty():
        reason = (
            "The decision curve is suppressed, because each threshold would set apart too few "
            "patients."
            if lowest_risk != highest_risk
            else "There is no decision curve, because the model gives everyone the same risk."
        )
        return [explanation, Text(reason), Data("decision_curve", curve)]
    # Past the model's last step, a rival's line would be the highest only for want of its own.
    drawn = curve.filter(pl.col("threshold") <= steps.max())
    return [
        explanation,
        Chart(
            "decision_curve",
            charts.decisions(tested.titled(drawn)),
            "At the threshold that you would act on, the highest line is the best policy. "
            "Thresholds that would set apart too few patients are suppressed: a line runs straight "
            "across them, or ends.",
        ),
        Data("decision_curve", curve),
    ]


def _judge_net_benefit(tested: Tested, quote_thresholds: bool) -> str:
    """State whether the model beats both fixed policies, from the exact decision curve."""
    curve = decision_curve(tested.own)
    wide = curve.pivot("model", index="threshold", values="net_benefit").sort("threshold")
    margin = _MIN_RELATIVE_BENEFIT * float(tested.own["label"].to_numpy().mean())
    is_ahead = pl.col(tested.model) > pl.max_horizontal(EVERYONE, NOBODY) + margin
    intervals = (
        wide.select("threshold", is_ahead=is_ahead)
        .group_by(interval=pl.col("is_ahead").rle_id(), maintain_order=True)
        .agg(pl.first("is_ahead"), pl.len(), low=pl.min("threshold"), high=pl.max("threshold"))
        .filter("is_ahead", pl.col("len") > 1)
    )
    if intervals.is_empty() or not tested.beats_chance:
        return "These data do not show that the model beats flagging everyone or nobody."
    low, high = intervals.sort("len", maintain_order=True).select("low", "high").row(-1)
    where = "Over a range of thresholds"
    if quote_thresholds:
        where = f"From {_percent(low)} to {_percent(high)}"
    return (
        f"{where}, acting on the model did better in these patients than flagging everyone or "
        "nobody."
    )


def _percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.995 else "100%"


def _rate(row: dict[str, float], name: str) -> str:
    return f"{row[name]:.0%} ({100 * row[f'{name}_low']:.0f} to {100 * row[f'{name}_high']:.0f})"
