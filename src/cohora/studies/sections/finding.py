"""The risk study's result in plain words, and how far to trust it."""

from cohora.evaluation import risk_groups
from cohora.report import Block, Figure, Figures, Text
from cohora.report.cells import format_number
from cohora.studies.sections import population
from cohora.studies.sections.billing import BillingComparison
from cohora.studies.sections.calibration import describe_calibration
from cohora.studies.sections.control import NegativeControl
from cohora.studies.sections.tested import ENOUGH_OUTCOMES, SUPPRESSED_FIGURES, Tested

GRADES = (
    (0.9, "very well"),
    (0.8, "well"),
    (0.7, "fairly well"),
    (0.6, "modestly"),
    (0, "poorly"),
)
_SUSPICIOUS_AUROC = 0.95


def headline(
    tested: Tested, control: NegativeControl, billing: BillingComparison | None
) -> list[str]:
    models = tested.evaluation.metrics["model"].unique(maintain_order=True)
    width = max(len(tested.titles[model]) for model in models)
    conclusion = _describe_objection(tested, control, "the model") or control.describe_margin()
    return [
        "On test patients, with 95% intervals:",
        *(
            f"  {tested.titles[model]:<{width}}  AUROC {tested.metric('auroc', model).text()}  "
            f"AUPRC {tested.metric('auprc', model).text()}"
            for model in models
        ),
        conclusion,
        *([billing.summarize()] if billing and tested.beats_chance else []),
    ]


def _describe_objection(tested: Tested, control: NegativeControl, model: str) -> str | None:
    """Return the conclusion if the results allow no claim for `model`, and else None."""
    if tested.beats_chance:
        return control.describe_objection()
    return (
        f"These data do not show that {model} predicts {tested.setup.wording.outcome} better than "
        "chance, at the 1% significance level. It should not be used for decisions."
    )


def blocks(
    tested: Tested,
    control: NegativeControl,
    billing: BillingComparison | None,
    model: str,
    where: str,
) -> list[Block]:
    """`model` names it, to start a sentence; `where` says in whom it was tested."""
    auroc, words = tested.metric("auroc"), tested.setup.wording
    value, sentences = auroc.value or 0.5, list[str | None]()
    is_published = tested.test_rate is not None
    grade = next(grade for least, grade in GRADES if value >= least)
    lead = _describe_objection(tested, control, model[0].lower() + model[1:])
    # At a task's index times the visit counts are known, so what they predict is no artefact.
    is_prospective = tested.setup.task is not None and control.is_informative
    if lead and is_prospective and tested.beats_chance and not control.explains_result:
        lead = f"{model} predicts {words.outcome} {grade} {where}. {control.describe_margin()}"
    elif lead is None:
        lead = f"{model} predicts {words.outcome} {grade} {where}."
        if is_published:
            lead += (
                f" Of two {words.units}, one with the outcome and one without, it gives the "
                f"higher risk to the right one {value:.0%} of the time; a coin would manage 50%."
            )
        sentences.append(control.describe_margin())
    if tested.beats_chance and not (control.explains_result and control.has_untimed_labels):
        before_billing = billing.summarize() if billing and is_published else None
        sentences += [before_billing, _groups(tested), describe_calibration(tested)]
    if not is_published:
        sentences.append(f"{SUPPRESSED_FIGURES} The conclusions come from the exact data.")
    tiles = [
        Figure(f"{value:.3f}", "AUROC", f"95% interval {auroc.interval()}"),
        Figure(
            format_number(tested.metric("calibration_slope").value),
            "Calibration slope",
            "1 is ideal",
        ),
    ]
    tiles = [*(tiles if is_published else []), *population.figures(tested.setup)]
    return [Text(lead, lead=True), *(Text(text) for text in sentences if text), Figures(tiles)]


def _groups(tested: Tested) -> str | None:
    groups = risk_groups(tested.own, min_count=tested.min_count)
    if groups is None or tested.test_rate is None:
        return None
    high, low = groups.highest, groups.lowest
    return (
        f"Among the {high.share:.0%} of {tested.setup.wording.units} rated highest, "
        f"{high.rate:.0%} had the outcome, against {tested.test_rate:.0%} overall and "
        f"{low.rate:.0%} in the lowest-risk {low.share:.0%}. Flagging that highest group would "
        f"find {high.share_of_outcomes:.0%} of all outcomes."
    )


def caveats(tested: Tested) -> list[str]:
    items = []
    if (tested.metric("auroc").value or 0) >= _SUSPICIOUS_AUROC:
        items.append(
            "A result this good is rare in health records. Check the top predictors for something "
            "that was recorded only because the outcome had already happened."
        )
    if tested.cases < ENOUGH_OUTCOMES:
        items.append(
            f"Fewer than {ENOUGH_OUTCOMES} test patients had the outcome, so every figure is "
            "uncertain: go by the intervals."
        )
    return items
