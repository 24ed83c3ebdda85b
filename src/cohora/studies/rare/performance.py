"""The models side by side, by share of labels, and what reviewing their flags would take."""

import numpy as np
import polars as pl

from cohora.report import Block, Chart, Data, Section, Table, Text
from cohora.report.cells import UNDEFINED
from cohora.report.charts import rare as charts
from cohora.studies.rare.bases import title
from cohora.studies.rare.model import RareModel
from cohora.studies.rare.packaging import predict_unbilled
from cohora.studies.rare.results import Results
from cohora.studies.rare.settings import TUNED
from cohora.studies.rare.shares import MEASURES
from cohora.studies.sections.billing import BillingComparison
from cohora.studies.sections.control import BASELINE
from cohora.studies.sections.control_margin import tabulate_estimates
from cohora.studies.sections.tested import Estimate, Tested

_FOUND = (0.1, 0.25, 0.5, 0.75, 1.0)
# Masking copies the history of each row.
_MAX_BILLING_ROWS = 20_000


def comparison(results: Results) -> list[Block]:
    metrics, differences = results.evaluation.metrics, results.evaluation.differences
    if not results.measurable:
        why = "There are too few cases for these figures to mean anything, so they are left out."
        return [Text(_method(results)), Text(why), Data("metrics", metrics)]
    models = metrics["model"].unique(maintain_order=True).to_list()
    display = pl.DataFrame(
        {
            "Model": title(model),
            "AUROC": results.metric("auroc", model).text(),
            "AUPRC": results.metric("auprc", model).text(),
            "Calibration slope": results.metric("calibration_slope", model).text(2),
            "Calibration intercept": results.metric("calibration_intercept", model).text(2),
        }
        for model in models
    )
    caption = (
        f"On {'all folds together' if results.tested is None else 'the test patients'}, with 95% "
        "intervals from a bootstrap over patients. A slope of 1 and an intercept of 0 are ideal."
    )
    return [
        Text(_method(results)),
        Table("metrics", metrics, caption, display, highlight=models.index(results.model)),
        Data("differences", differences),
    ]


def describe_negative_control(results: Results) -> list[Block]:
    if not results.measurable:
        return [Text("There are too few cases to evaluate a model, so no control was fitted.")]
    method = (
        "The saved model's whole pipeline, tuning included, was fitted and evaluated again with "
        "the labels randomly permuted."
    )
    if results.experiment.question.removes_codes:
        method += (
            " Each permuted case also lost one diagnosis, the one most depleted among real cases, "
            "as if the condition's code had taken its position."
        )
    method += (
        " The extent baseline is a model of each record's extent and visit counts alone, fitted "
        "on the same patients."
    )
    value, low, high = Estimate.of(results.extent_control.evaluation.differences, BASELINE, "auroc")
    estimates = {
        "saved model": results.metric("auroc"),
        "permutation control": results.control_auroc,
        "margin": results.control_margin,
        BASELINE: results.extent_control.auroc,
        f"margin over the {BASELINE}": Estimate(value and -value, high and -high, low and -low),
    }
    caption = (
        "The margin is over the control, or over 0.5 if the control is lower. The report claims a "
        "finding only if the 95% intervals of both margins lie above zero."
    )
    return [Text(method), tabulate_estimates(estimates, caption)]


def describe_billing(results: Results, model: RareModel) -> list[Section]:
    """Evaluate the held-out rows again, without the billing codes of their index visits."""
    if model.card.billing is None or not results.measurable:
        return []
    predictions, notes = results.predictions.filter(model=results.model), []
    if (fraction := _MAX_BILLING_ROWS / predictions.height) < 1:
        seed = results.setup.study.seed
        patients = predictions["subject_id"].unique().sort().sample(fraction=fraction, seed=seed)
        predictions = predictions.filter(pl.col("subject_id").is_in(patients.implode()))
        notes.append(Text(f"These figures are for a random {fraction:.0%} of the patients."))
    risks = predict_unbilled(results, model, predictions)
    tested = Tested(
        results.setup,
        np.ones(predictions.height, dtype=bool),
        predictions,
        results.evaluation,
        results.model,
        {results.model: title(results.model)},
    )
    if (comparison := BillingComparison.from_tested(tested, risks)) is None:
        return []
    section = comparison.build_section()
    return [Section(section.title, [*section.blocks, *notes])]


def _method(results: Results) -> str:
    used = results.validated.choices.filter(
        pl.col("share") == pl.col("share").max(), base=results.own.base
    )["used"]
    whom = "training patients" if results.tested is not None else "patients"
    uses = "uses" if results.uses_graph else "does not use"
    joined = (
        "A stay is judged with the same patient's other stays, earlier and later, but without "
        "their labels or the condition's own codes."
        if results.own.find
        else "A forecast is joined to the patient's own past alone, never to a later record."
    )
    if results.experiment.question.removes_codes:
        joined += (
            " Only codes that are enriched among the training cases are used, so that a code "
            "which the condition's code displaced cannot mark a case by its absence."
        )
    return (
        "A base model rates each record. A graph of patients, records and the hierarchy of codes "
        f"then lets a code borrow evidence from its neighbours. {joined} The {whom} were dealt "
        f"into {results.experiment.folds} folds, and each fold was scored by a model fitted and "
        f"tuned without it. Tuning kept the graph in {used.sum() / len(used):.0%} of the folds; it "
        "falls back on the base model where the graph adds nothing. The saved model was fitted on "
        f"all {whom}, and {uses} the graph."
    )


def shares(results: Results) -> list[Block]:
    experiment, table = results.experiment, results.by_share
    choices = results.validated.choices.select("base", "share", "fold", "used", *TUNED)
    blocks: list[Block] = [Data("tuning", choices)]
    blocks += [
        Text(
            f"With {size / experiment.folds:.0%} of the labels there are too few cases to fit a "
            "model, so that share is left out."
        )
        for size, enough in experiment.sizes.items()
        if not enough
    ]
    shown = table.drop_nulls("difference")
    if shown.is_empty():
        why = "These figures are suppressed, because they would reveal a small count."
        if not table["suppressed"].any():
            why = "The folds have too few cases for their figures or tests to mean anything."
        return [*blocks, Text(why), Data("shares", table)]
    display = pl.DataFrame(
        {
            "Labels": f"{row['share']:.0%}",
            **({"Base model": title(row["base"])} if len(results.own.bases) > 1 else {}),
            "Measure": MEASURES[row["metric"]].title,
            "Base": f"{row['base_value']:.3f}",
            "With the graph": f"{row['propagated_value']:.3f}",
            "Difference": Estimate(row["difference"], row["low"], row["high"]).text(),
            "p": _p_value(row["p_value"]),
        }
        for row in shown.iter_rows(named=True)
    )
    intro = (
        "Each model was fitted again with the labels of only a share of the labelled patients; "
        "the others stayed in the graph without theirs. TPR at FPR 0.1 is the share of cases "
        "flagged when 10% of the rest are. TNR at FNR 0.05 is the share of the rest cleared when "
        "5% of the cases are."
    )
    caption = f"Means over {experiment.folds} folds, with paired t-tests and their 95% intervals."
    if table.filter(pl.col("difference").is_null(), ~pl.col("suppressed")).height:
        caption += " Rates whose threshold fewer than 5 rows would set are left out."
    if table["suppressed"].any():
        caption += " Rates that would reveal a small count are suppressed."
    return [Text(intro), *blocks, Table("shares", table, caption, display)]


def _p_value(value: float | None) -> str:
    return UNDEFINED if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"


def review(results: Results) -> list[Block]:
    points = results.thresholds
    if not results.measurable:
        return [Text("There are too few cases for a ROC curve or a number to review.")]
    if results.model not in points["model"]:
        return [
            Text(
                "The ROC curve and the number to review are suppressed: their steps would hold "
                f"fewer than {results.min_count} patients."
            )
        ]
    own = points.filter(model=results.model)
    nearest = sorted(
        {int((own["true_positive_rate"] - one).abs().arg_min() or 0) for one in _FOUND}
    )
    display = pl.DataFrame(
        {
            f"{results.setup.wording.units.capitalize()} reviewed": f"{row['share_flagged']:.1%}",
            "Cases found": f"{row['true_positive_rate']:.0%}",
            "To review for each case found": f"{row['number_to_review']:,.1f}",
        }
        for row in own[nearest].iter_rows(named=True)
    )
    named = points.with_columns(pl.col("model").replace({m: title(m) for m in points["model"]}))
    caption = f"{title(results.model)}, from the highest risks down. The last row is chance."
    chance = "On log axes. The higher the better; the diagonal is chance."
    return [
        Table("review", points, caption, display),
        Chart("roc", charts.log_roc(named), chance),
        Chart("rule_out", charts.log_rule_out(named), chance),
        Chart("number_to_review", charts.number_to_review(named), "The lower the better."),
    ]
