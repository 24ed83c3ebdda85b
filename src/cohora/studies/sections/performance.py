"""How well risks match outcomes: the table of metrics, and the curves."""

import polars as pl

from cohora.evaluation import calibration_curve, precision_recall_curve, roc_curve
from cohora.report import Block, Chart, Section, Table, Text
from cohora.report.charts import risk as charts
from cohora.studies.sections.tested import Tested

_MIN_SMOOTH_POINTS = 10


def section(tested: Tested) -> Section:
    return Section("Discrimination and calibration", _curves(tested))


def metrics(tested: Tested, mark: str = "") -> Table:
    """`mark` follows the name of the model that the report is about."""
    models = tested.evaluation.metrics["model"].unique(maintain_order=True).to_list()
    display = pl.DataFrame(
        {
            "Model": tested.titles[model] + mark * (model == tested.model),
            "AUROC": tested.metric("auroc", model).text(),
            "AUPRC": tested.metric("auprc", model).text(),
            "Brier score": tested.metric("brier", model).text(),
            "Calibration slope": tested.metric("calibration_slope", model).text(2),
            "Calibration intercept": tested.metric("calibration_intercept", model).text(2),
        }
        for model in models
    )
    caption = (
        "With 95% intervals from a bootstrap over patients. AUROC and AUPRC: higher is better. "
        "Brier score: lower is better. A slope of 1 and an intercept of 0 are ideal."
    )
    return Table("metrics", tested.evaluation.metrics, caption, display, models.index(tested.model))


def _curves(tested: Tested) -> list[Block]:
    aurocs = tested.titled(tested.evaluation.metrics.filter(metric="auroc"))
    spread = Chart("auroc", charts.intervals(aurocs, "AUROC"), "With 95% intervals; 0.5 is chance.")
    # The model of the cut-offs comes last, so that others with its ranking take its cut points.
    models = tested.predictions["model"].unique(maintain_order=True)
    last_model = models[-1] if tested.setup.study.recalibrate else tested.model
    ordered = tested.predictions.sort(pl.col("model") == last_model, maintain_order=True)
    position = pl.col("model").cast(pl.Enum(models))
    roc, recall, calibration = (
        tested.titled(
            curve(ordered, min_count=tested.min_count).sort(position, maintain_order=True)
        )
        for curve in (roc_curve, precision_recall_curve, calibration_curve)
    )
    # A curve's steps would give away the number of outcomes, where that is hidden.
    if tested.test_rate is None or roc.is_empty():
        text = (
            "The metrics and curves are suppressed, because they would reveal a small count of "
            "patients with the outcome or without it. The command's own output has the exact "
            "figures, and patients/predictions.csv the risks."
        )
        return [Text(text), spread]
    if roc.height == 2 * roc["model"].n_unique() and tested.own["risk"].n_unique() > 1:
        text = (
            "The ROC, precision-recall and calibration curves are suppressed, because each point "
            f"needs {tested.min_count} patients of each outcome, or none, on both sides of it."
        )
        return [Text(text), spread]
    coarseness = (
        " Its points are exact, but so few that the lines between them understate the area."
        if 2 < roc.filter(model=tested.titles[tested.model]).height < _MIN_SMOOTH_POINTS
        else ""
    )
    return [
        Chart(
            "roc",
            charts.roc(roc),
            f"The nearer the top left, the better. The diagonal is chance.{coarseness}",
        ),
        Chart(
            "precision_recall",
            charts.precision_recall(recall, tested.test_rate),
            "The higher the better. The dashed line is the outcome's overall rate.",
        ),
        Chart(
            "calibration",
            charts.calibration(calibration),
            "On the diagonal, a predicted risk is the rate that was observed.",
        ),
        spread,
    ]
