"""The report's comparison of learned features with the expert's and the mean."""

import polars as pl

from cohora.evaluation import roc_curve
from cohora.report import Block, Chart, Data, Section, Table, Text
from cohora.report.cells import UNDEFINED, format_count
from cohora.report.charts import risk as charts
from cohora.studies.sections.tested import Estimate
from cohora.studies.trajectories.comparison import CONTROL, LAYERS, LEARNED, TITLES
from cohora.studies.trajectories.results import Scores

_TITLED = pl.col("model").replace_strict(TITLES)


def section(scores: Scores) -> Section:
    comparison, splits = scores.comparison, scores.splits
    words, evaluation = comparison.setup.wording, comparison.evaluation
    shown = pl.DataFrame(
        {
            "Features": title,
            "AUROC": scores.metric(name).text(),
            "AUPRC": scores.metric(name, "auprc").text(),
            "AUROC against learned": ""
            if name in (LEARNED, comparison.chosen)
            else scores.gap(name).text(),
        }
        for name, title in TITLES.items()
    )
    control = {
        "Features": "Negative control",
        "AUROC": scores.control_auroc.text(),
        "AUPRC": Estimate.of(comparison.control.metrics, CONTROL, "auprc").text(),
        "AUROC against learned": scores.control_gap.text(),
    }
    shown = pl.concat([shown, pl.DataFrame([control])])
    used = pl.DataFrame(
        {
            "Used for": ["training", "testing", "features only: no known outcome"],
            "Patients": splits["patients"],
            "With the outcome": [*map(format_count, splits["cases"][:2]), UNDEFINED],
        }
    ).filter(pl.col("Patients").ne_missing(0))
    validation = pl.DataFrame(
        {"model": name, "auroc": auroc, "chosen": name == comparison.chosen}
        for name, auroc in comparison.validation.items()
    )
    rivals = ~pl.col("model").is_in(LAYERS)
    aurocs = evaluation.metrics.filter(rivals, metric="auroc").with_columns(_TITLED)
    blocks: list[Block] = [
        Text(
            f"Patients are described {words.moment}, from what was known then. {words.definition} "
            "Each set of features went into the same kind of logistic regression. The expert's are "
            "eleven summaries, such as the number of readings, their extremes and the steepest "
            "rise. Nothing was fitted on the test patients, and every figure here is from them. "
            f"The learned features are those of the {TITLES[comparison.chosen].lower()}, which did "
            "better among the training patients. The negative control has each patient's number "
            "and timing of measurements, and the same learned features of randomly resampled "
            "values."
        ),
        Table(
            "metrics",
            evaluation.metrics,
            "With 95% intervals from a bias-corrected bootstrap over patients. Higher is better.",
            shown,
            highlight=0,
        ),
        Table("splits", splits, display=used),
        Data("differences", evaluation.differences),
        Data("validation", validation),
        Data("control_metrics", comparison.control.metrics.filter(model=CONTROL)),
        Data("control_differences", comparison.control.differences),
        Chart("auroc", charts.intervals(aurocs, "AUROC"), "With 95% intervals; 0.5 is chance."),
    ]
    # A curve's steps would give away the number of outcomes, where that is hidden.
    if splits.filter(split="test")["cases"].item() is not None:
        named = comparison.predictions.filter(rivals).with_columns(_TITLED)
        roc = roc_curve(named, min_count=comparison.setup.study.report.min_count)
        caption = "The nearer the top left, the better. The diagonal is chance."
        blocks += [Chart("roc", charts.roc(roc), caption)] if roc.height else []
    if not any(isinstance(block, Chart) and block.name == "roc" for block in blocks):
        blocks.append(Text("The ROC curve is suppressed, as it would disclose a small count."))
    return Section("Learned features against an expert's", blocks)
