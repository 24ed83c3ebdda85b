"""The models side by side, and what the chosen one leans on."""

import polars as pl

from cohora.cohorts.splits import ASIDE
from cohora.models.catalogue import title
from cohora.report import Block, Chart, Data, Table, Text
from cohora.report.charts import risk as charts
from cohora.studies.sections import performance
from cohora.studies.sections.results import Results

_TRAINING = {
    "model": pl.String,
    "epoch": pl.Int64,
    "steps": pl.Int64,
    "seconds": pl.Float64,
    "loss": pl.Float64,
    "validation_loss": pl.Float64,
}
_TUNING = {"model": pl.String, "settings": pl.String, "validation_loss": pl.Float64}


def blocks(results: Results) -> list[Block]:
    models, chosen = results.comparison.models, results.comparison.chosen
    counts = results.splits
    splits = counts.rename(
        {
            "split": "Patients used for",
            "patients": "Patients",
            "rows": results.setup.wording.units.capitalize(),
            "with_outcome": "With the outcome",
        }
    ).with_columns(pl.first().replace({"train": "training", "test": "testing"}))
    validation = pl.DataFrame(
        {"model": model.name, "auroc": model.validation_auroc, "chosen": model is chosen}
        for model in models
    )
    epochs = [(model.name, *epoch) for model in models for epoch in model.history]
    trials = [
        (model.name, ", ".join(f"{k}={v}" for k, v in change.items()) or "as set", loss)
        for model in models
        for change, loss in model.trials
    ]
    found: list[Block] = [
        Text(method(results)),
        Table("splits", counts, display=splits),
        performance.metrics(results, " (chosen)"),
        Data("validation", validation),
        Data("tuning", pl.DataFrame(trials, _TUNING, orient="row")),
        Data("training", pl.DataFrame(epochs, _TRAINING, orient="row")),
    ]
    if others := [model for model in models if model is not chosen]:
        differences = pl.DataFrame(
            {
                "Model": model.title,
                "AUROC": results.difference("auroc", model.name).text(),
                "AUPRC": results.difference("auprc", model.name).text(),
                "Brier score": results.difference("brier", model.name).text(4),
            }
            for model in others
        )
        caption = f"Each model minus {chosen.title}, on the same patients."
        found.append(Table("differences", results.evaluation.differences, caption, differences))
    return found


def method(results: Results) -> str:
    chosen = results.comparison.chosen
    design, fits = results.design, len(results.design.split.validations)
    if fits == 1:
        fitting = (
            "Each model was fitted on the training patients, stopped and calibrated on the "
            "validation patients, and then fitted on both."
        )
    else:
        fitting = (
            f"Each model is the average of {fits} fits, each of which held back other "
            "training patients as validation patients, for stopping and calibration."
        )
    shares = dict.fromkeys((title(member.model) for member in chosen.members), 0.0)
    for member in chosen.members:
        shares[title(member.model)] += member.weight / sum(one.weight for one in chosen.members)
    mix = ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
    return " ".join(
        [
            f"The test patients were {design.tested}.",
            *[f"Set aside were {design.set_aside}."] * (ASIDE in results.index["split"]),
            f"No patient is on both sides. {fitting} The highest AUROC on validation patients "
            f"decided the choice: {chosen.title}{f' ({mix})' * (len(shares) > 1)}.",
            "Every figure is from the test patients.",
            *["For use on new records, it was fitted again on all patients."]
            * (results.setup.split is None),
        ]
    )


def predictors(results: Results) -> list[Block]:
    top = results.comparison.predictors
    if top.is_empty():
        return [Text("Nothing that enough patients share moves the chosen model's risks.")]
    return [
        Text(
            "What moves the chosen model's risks the most. The colour says what having it, or "
            "a higher value of it, does to the risk. These are associations, not causes."
        ),
        Chart(
            "predictors",
            charts.predictors(top),
            "Mean change in log-odds among training patients, over all time windows.",
        ),
        Data("predictors", top),
    ]


def caveats(results: Results) -> list[str]:
    setup, chosen, items = results.setup, results.comparison.chosen, []
    others = [model for model in results.comparison.models if model is not chosen]
    gaps = {model.title: results.difference("auroc", model.name) for model in others}
    if ahead := [name for name, gap in gaps.items() if not gap.allows(0) and (gap.value or 0) > 0]:
        items.append(
            f"{_listed(ahead)} did better on the test patients than the model chosen on validation "
            "patients. The choice stands, since choosing on test patients would flatter the result."
        )
    if level := [name for name, gap in gaps.items() if gap.allows(0)]:
        items.append(f"These data cannot tell the chosen model apart from {_listed(level)}.")
    if setup.records.info.time == "order" and "tlstm" in setup.study.models:
        items.append("Without dates, the T-LSTM treats each patient's stays as evenly spaced.")
    if setup.study.evaluation.hold_out == "random" and setup.split is None:
        items.append(
            "The test patients come from the same sites and years as the training patients. Check "
            "the model afresh before using it at another hospital or years later."
        )
    else:
        items.append("Check the model afresh before using it at another hospital or years later.")
    return items


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
