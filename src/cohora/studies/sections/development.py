"""The report of `train`: its sections in order, and what it says of how the model was made."""

import polars as pl

from cohora.report import Block, Chart, Section, Table, Text
from cohora.report.charts import risk as charts
from cohora.studies.leaks import SUSPICIOUS_AUROC
from cohora.studies.sections import (
    checklist,
    comparison,
    finding,
    inputs,
    performance,
    population,
    records,
    subgroups,
    use,
)
from cohora.studies.sections.billing import BillingComparison
from cohora.studies.sections.control import NegativeControl
from cohora.studies.sections.results import Results
from cohora.studies.sections.tested import Estimate
from cohora.studies.sections.yardstick import Yardstick

_STREAMED = (
    "The features were too many for memory, and were kept on disk. A random sample of training "
    "patients decided which features to use and on what scale; the models learned from all of them."
)


def sections(
    results: Results, lace: Yardstick, control: NegativeControl, billing: BillingComparison | None
) -> list[Section]:
    setup, warning = results.setup, leak_warning(results)
    lead = f"The chosen model ({results.titles[results.model]})"
    found = finding.blocks(results, control, billing, lead, "in patients it had never seen")
    if warning:
        found = [Text(warning, lead=True), _giveaways(results), *found]
    report = [
        Section("The finding", found),
        *population.sections(setup),
        Section(
            "Model comparison",
            [*comparison.blocks(results), *[Text(_STREAMED)] * results.comparison.streamed],
        ),
        performance.section(results),
        control.build_section(results.titles[results.model]),
        *([billing.build_section()] if billing else []),
        *_sites_in_turn(results),
        *lace.sections,
        use.section(results, lace.predictions),
        subgroups.section(results),
        Section("Top predictors", comparison.predictors(results)),
        *inputs.sections(results),
        Section(
            "Caveats",
            records.caveats(setup, [*finding.caveats(results), *comparison.caveats(results)]),
        ),
        records.section(setup, setup.cohort),
    ]
    model = results.comparison.predictor
    return [*report, checklist.section(results, _checklist(results), model, model.trained, report)]


def leak_warning(results: Results) -> str | None:
    if (found := results.comparison.giveaways).is_empty():
        return None
    return (
        f"Possible leak: {found['name'][0]} predicts the outcome suspiciously well by itself. If "
        "it "
        "is recorded only because of the outcome, the model's figures will not hold in use."
    )


def _giveaways(results: Results) -> Table:
    table = results.comparison.giveaways
    caption = (
        f"Among training patients, each of these alone reaches an AUROC of {SUSPICIOUS_AUROC}, or "
        "is "
        "almost never seen without the outcome. Check when each is really recorded."
    )
    return Table("leaks", table, caption, table.rename({"name": "Feature", "auroc": "AUROC alone"}))


def _sites_in_turn(results: Results) -> list[Section]:
    if (turns := results.comparison.turns) is None:
        return []
    learned = " and its learned features" if results.comparison.predictor.learned else ""
    text = (
        f"Each row below fits the chosen model ({results.titles[results.model]}){learned} without "
        "the patients of those sites, with the selected hyperparameters, and tests it there. This "
        "had no say in the choice of model. Sites with too few outcomes are suppressed."
    )
    blocks: list[Block] = [Text(text)]
    if turns.height:
        display = pl.DataFrame(
            {
                "Site left out": name,
                "AUROC": Estimate.of(own, own["model"][0], "auroc").text(),
                "Calibration intercept": Estimate.of(
                    own, own["model"][0], "calibration_intercept"
                ).text(2),
                "Calibration slope": Estimate.of(own, own["model"][0], "calibration_slope").text(2),
            }
            for (name,), own in turns.group_by("left_out", maintain_order=True)
        )
        aurocs = turns.filter(metric="auroc").rename({"left_out": "name"})
        blocks += [
            Table("sites_left_out", turns, "With 95% intervals.", display),
            Chart(
                "sites_left_out",
                charts.forest(aurocs, "AUROC at a site never seen"),
                "With 95% intervals.",
            ),
        ]
    return [Section("Each site left out in turn", blocks)]


def _checklist(results: Results) -> dict[str, str]:
    words = results.setup.wording
    return {
        "Title": f"Development and evaluation of a model of the risk of {words.outcome}.",
        "Objectives": (
            f"To develop a model that predicts it {words.moment}, and to evaluate it on held-out "
            "patients."
        ),
        "Analytical methods": (
            f"Compared: {', '.join(model.title for model in results.comparison.models)}. "
            f"{comparison.method(results)}"
        ),
        "Training versus evaluation": (
            f"The same source, rules and features. The test patients were {results.design.tested}."
        ),
        "Class imbalance": "No resampling or class weights, so that risks keep their meaning.",
        "Model development": (
            "Model comparison gives the numbers used for training and for testing."
        ),
        "Model updating": (
            "None. cohora validate --recalibrate updates the model for other records."
        ),
    }
