"""The report that compares each site alone, all pooled, and joint learning."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from cohora.evaluation import Evaluation
from cohora.evaluation.within_sites import WITHIN_SITES
from cohora.numerics.search import Search
from cohora.report import Block, Chart, Data, Figure, Figures, Section, Table, Text
from cohora.report.cells import HIDDEN, format_number
from cohora.report.charts.multisite import by_site
from cohora.studies.billing import compute_unbilled_risks
from cohora.studies.cohort import as_run
from cohora.studies.multisite.conclusion import (
    CONTROL,
    RIVALS,
    SiteComparison,
    estimate_control,
    evaluate_models,
    list_estimates,
)
from cohora.studies.multisite.dealing import TEST
from cohora.studies.multisite.fits import KEPT, TESTED
from cohora.studies.multisite.model import MultisiteModel
from cohora.studies.runs import Run
from cohora.studies.sections import performance, population, records
from cohora.studies.sections.billing import BillingComparison
from cohora.studies.sections.tested import ENOUGH_OUTCOMES, Estimate, Tested
from cohora.studies.setup import Setup

TITLES = {"joint": "Joint learning", "alone": "Each site alone", "pooled": "All pooled"}
NO_GUARANTEE = (
    "Only counts, averages and model vectors passed between the sites and the coordinator. That is "
    "no formal privacy guarantee: a vector is computed from patients' records, and may say "
    "something about them."
)
_MOST_CHARTED = 20


def run_of(
    setup: Setup,
    title: str,
    rows: pl.DataFrame,
    models: Sequence[MultisiteModel],
    more: Sequence[Section],
    caveats: Sequence[str],
) -> Run:
    """`rows` are the cohort's, with `site`, `split` and each model's risk under its name.

    `models` are the `TESTED` one and the `KEPT` one.
    """
    test, splits = rows.filter(TEST), rows.select("patient_id", "split").unique(maintain_order=True)
    files, verdicts = {"splits": splits}, ["There are no test patients, so the model is untested."]
    finding: list[Block] = [Text(verdicts[0], lead=True)]
    compared, caveats = [], list(caveats)
    if test.height:
        risks = {name: test[name].to_numpy() for name in TITLES if name in test}
        tested = Tested.of(setup, rows.select(TEST)[:, 0].to_numpy(), risks, "joint", TITLES)
        files["predictions"] = tested.predictions.with_columns(
            site=pl.concat([test["site"]] * len(risks))
        )
        within_sites = evaluate_models(test, setup.study)
        tested = _append_metrics(tested, within_sites)
        estimates = pl.concat(
            [list_estimates(within_sites), estimate_control(test, setup.study.seed)]
        )
        comparison = SiteComparison(estimates, setup.whole_records, tested.test_rate is None)
        verdicts = comparison.describe(setup.wording.outcome)
        titles = {name: TITLES[name] for name in risks} | {CONTROL: CONTROL.capitalize()}
        tiles = [_tile(comparison.get_estimate(name), title) for name, title in titles.items()]
        finding = [Text(verdicts[0], lead=True), *map(Text, verdicts[1:]), Figures(tiles)]
        compared = [
            comparison.build_section(),
            Section("The models compared", _compared(tested, test["site"].n_unique() > 1)),
            performance.section(tested),
            *_describe_billing(tested, test, models[TESTED]),
        ]
        if tested.cases < ENOUGH_OUTCOMES:
            few = f"Fewer than {ENOUGH_OUTCOMES} test patients had the outcome"
            caveats.insert(0, f"{few}, so the figures are rough: go by their intervals.")
    caveats.append(
        "The models are linear, and were tested only at the sites that they were learned at. "
        "Check the shared model before using it at another."
    )
    sections = [
        Section("The finding", finding),
        *more[:-1],
        *compared,
        more[-1],
        *population.sections(setup),
        Section("Caveats", records.caveats(setup, caveats)),
        records.section(setup, setup.cohort),
    ]
    return as_run(setup, title, sections, verdicts, files, models[KEPT])


def _append_metrics(tested: Tested, within_sites: Evaluation) -> Tested:
    overall, is_compared = tested.evaluation, pl.col("model").is_in([*TITLES])
    evaluation = Evaluation(
        pl.concat([overall.metrics, within_sites.metrics.filter(is_compared)]),
        pl.concat([overall.differences, within_sites.differences.filter(is_compared)]),
    )
    return replace(tested, evaluation=evaluation)


def _describe_billing(tested: Tested, test: pl.DataFrame, model: MultisiteModel) -> list[Section]:
    if model.card.billing is None:
        return []
    index = test.select("patient_id", "subject_id", "visit_id", "time")
    risks = compute_unbilled_risks(
        model.risks, tested.setup.records, index, test["joint"].to_numpy()
    )
    comparison = BillingComparison.from_tested(tested, risks)
    return [comparison.build_section()] if comparison else []


def site_by_site(
    sites: pl.DataFrame, estimates: pl.DataFrame, min_count: int, names: dict[str, str]
) -> Section:
    """`sites` has `site, uses, test_patients_at_least`; `estimates` has `site` and `ESTIMATES`.

    `names` are shown in place of some sites' ids.
    """
    models = estimates["model"].unique(maintain_order=True).to_list()
    headings = TITLES | {f"joint minus {name}": f"Gain over {name}" for name in RIVALS}

    def cell(site: str, model: str) -> str:
        found = estimates.filter(site=site, model=model).select("value", "low", "high")
        if found.is_empty():
            return HIDDEN
        estimate = Estimate(*found.row(0))
        return estimate.text().partition(" ")[0] if model in TITLES else estimate.text()

    display = pl.DataFrame(
        {
            "Site": names.get(site, site),
            "Model used": uses,
            "Test patients": f"{patients:,}+" if patients else HIDDEN,
            **{headings[model]: cell(site, model) for model in models},
        }
        for site, uses, patients in sites.iter_rows()
    )
    caption = (
        "AUROC on each site's own test patients, and gains with 95% intervals. Counts are rounded "
        f"down. A site's figures are suppressed unless {min_count} of its test patients had the "
        "outcome, and as many did not."
    )
    frame = sites.join(estimates, on="site", how="left", maintain_order="left_right")
    blocks: list[Block] = [Table("sites", frame, caption, display)]
    charted = estimates["site"].unique(maintain_order=True).head(_MOST_CHARTED).implode()
    drawn = estimates.filter(pl.col("model").is_in([*TITLES]), pl.col("site").is_in(charted))
    if drawn.height:
        spec = by_site(
            drawn.with_columns(pl.col("model").replace(TITLES), pl.col("site").replace(names))
        )
        note = "With 95% intervals. Further right is better; 0.5 is chance."
        blocks.insert(0, Chart("sites", spec, note, wide=True))
    return Section("Site by site", blocks)


def learning(search: Search, features: int, messages: dict[str, int]) -> list[Block]:
    fit = search.fit
    if len(fit.sites) == 1:
        found = "Only one party could learn, so there is one model."
    elif fit.weight == np.inf:
        found = (
            "The validation patients gave no sign that the sites need different weights, so their "
            "models differ only in how common the outcome is and in calibration."
        )
    else:
        found = "Each site's weights may depart from the others', as far as a penalty allows."
    chosen = " and ".join(search.free)
    text = (
        f"The sites agreed on {features:,} features from counts and averages, and then exchanged "
        f"vectors with a coordinator, at most {max(messages.values()):,} messages each. {found} "
        + f"The {chosen} came from cross-validation among each site's training patients. "
        * bool(chosen)
        + f"The penalty is {fit.method.penalty}, with a weight of {format_number(fit.weight)}. "
        * bool(fit.weight < np.inf)
        + f"The ridge is {format_number(fit.ridge)}."
    )
    trials = pl.DataFrame(
        [(one.weight, one.ridge, sum(one.losses.values())) for one in search.trials],
        dict.fromkeys(["weight", "ridge", "validation_loss"], pl.Float64),
        orient="row",
    )
    return [Text(text), Data("tuning", trials)]


def unconverged(search: Search) -> list[str]:
    stopped = "Learning was stopped before it converged, so the models are not the best. "
    return [] if search.fit.converged else [stopped + "Raise multisite.rounds."]


def at_a_site(own: bool, features: int) -> list[Block]:
    how = (
        "This site's model was learned together with the other sites' models, and calibrated on "
        "this site's patients."
        if own
        else "This site took no part in learning: it has too few patients with the outcome, or "
        "without it, to send vectors safely, or it was away. It has the other sites' shared model, "
        "adjusted only for how common the outcome is here."
    )
    rival = "The model that it would have learned alone is a ridge logistic regression"
    return [Text(f"{how} {rival} on the same {features:,} features.")]


def _tile(auroc: Estimate, title: str) -> Figure:
    value = auroc.text().partition(" ")[0]
    return Figure(value, f"{title}: AUROC within sites", auroc.interval())


def _compared(tested: Tested, has_several_sites: bool) -> list[Block]:
    differences = tested.evaluation.differences
    display = pl.DataFrame(
        {
            "Model": TITLES[model],
            "AUROC within sites": tested.difference(WITHIN_SITES, model).text(),
            "AUROC": tested.difference("auroc", model).text(),
            "AUPRC": tested.difference("auprc", model).text(),
            "Brier score": tested.difference("brier", model).text(4),
        }
        for model in differences["model"].unique(maintain_order=True)
    )
    caption = "Each model minus joint learning, on the same patients."
    blocks: list[Block] = [
        performance.metrics(tested),
        Table("differences", differences, caption, display),
    ]
    if has_several_sites:
        scope = (
            "Every model has an intercept for each site. The AUROC within sites is the mean of the "
            "sites' AUROCs, weighted by their cases. The other figures, and the curves below, "
            "compare patients across sites too, so they also reward knowing a site's outcome rate."
        )
        blocks.insert(0, Text(scope))
    return blocks
