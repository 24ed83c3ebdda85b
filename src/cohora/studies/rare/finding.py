"""The result in plain words, and how far to trust it."""

import polars as pl

from cohora.report import Block, Figure, Figures, Text
from cohora.studies.rare.bases import propagated, title
from cohora.studies.rare.results import Results
from cohora.studies.rare.shares import enough
from cohora.studies.sections import population
from cohora.studies.sections.control import BASELINE
from cohora.studies.sections.control_margin import is_positive
from cohora.studies.sections.finding import GRADES
from cohora.studies.sections.tested import ENOUGH_OUTCOMES

_SUSPICIOUS_AUROC = 0.95
_FOUND = 0.25
_CONTROL = "Permutation control"


def headline(results: Results) -> list[str]:
    listed = [_describe_list(results)] if results.own.find else []
    whom = "held-out" if results.tested is None else "test"
    if not results.measurable:
        return [f"Too few {whom} patients are cases for any figure to mean anything.", *listed]
    unused = [] if results.uses_graph else [propagated(results.own.base)]
    others = results.predictions["model"].unique(maintain_order=True)
    titles = {results.model: f"{title(results.model)} (saved)"}
    titles |= {model: title(model) for model in others if model not in [*titles, *unused]}
    width = max(map(len, [*titles.values(), _CONTROL]))
    return [
        f"On {whom} patients, with 95% intervals:",
        *(
            f"  {name:<{width}}  AUROC {results.metric('auroc', model).text()}  "
            f"AUPRC {results.metric('auprc', model).text()}"
            for model, name in titles.items()
        ),
        f"  {_CONTROL:<{width}}  AUROC {results.control_auroc.text()}",
        f"  {BASELINE.capitalize():<{width}}  AUROC {results.extent_control.auroc.text()}",
        *filter(None, [_describe_objection(results)]),
        *listed,
    ]


def blocks(results: Results) -> list[Block]:
    auroc, tiles, sentences = results.metric("auroc"), population.figures(results.setup), []
    if auroc.value is None:
        lead = (
            f"There are too few cases to say how well the model {_describe_job(results)}. A figure "
            "of accuracy would mean nothing, so none is given. It should not be used for decisions."
        )
    else:
        lead = _describe_objection(results) or ""
        if not lead:
            grade = next(grade for least, grade in GRADES if auroc.value >= least)
            lead = f"In patients it had never seen, the model {_describe_job(results)} {grade}."
            sentences = [
                _describe_auroc(results),
                results.extent_control.describe_margin(),
                _describe_workload(results),
                _describe_gain(results),
            ]
        estimates = {f"AUROC of the saved model: {title(results.model)}": auroc}
        estimates["AUROC of the permutation control"] = results.control_auroc
        tiles = [
            *(
                Figure(f"{estimate.value:.3f}", label, f"95% interval {estimate.interval()}")
                for label, estimate in estimates.items()
                if estimate.value is not None
            ),
            *tiles,
        ]
    return [Text(lead, lead=True), *map(Text, [*sentences, *_proviso(results)]), Figures(tiles)]


def _describe_auroc(results: Results) -> str:
    if results.is_suppressed:
        return "Its figures are suppressed, because they would reveal a small count."
    return (
        f"Of two {results.setup.wording.units}, one a case and one not, it rates the right one "
        f"higher {results.metric('auroc').value:.0%} of the time; a coin would manage 50%."
    )


def _describe_job(results: Results) -> str:
    verb = "recognises known cases of" if results.own.find else "predicts"
    return f"{verb} {results.setup.wording.outcome}"


def _describe_list(results: Results) -> str:
    if results.exceeds_control:
        return "The stays to review are in patients/uncoded.csv, the most like a case first."
    return "The uncoded stays are in patients/uncoded.csv, in an order not shown to beat chance."


def _describe_objection(results: Results) -> str | None:
    """Return the conclusion if a negative control allows no claim, and else None."""
    if results.exceeds_control:
        return results.extent_control.describe_objection()
    return (
        f"These data do not show that the model {_describe_job(results)} better than its negative "
        "control, which was fitted on permuted labels. It should not be used for decisions."
    )


def _describe_workload(results: Results) -> str:
    points = results.thresholds.filter(model=results.model)
    if points.is_empty():
        return "The number to review for each case found is suppressed, to protect small counts."
    point = points.sort((pl.col("true_positive_rate") - _FOUND).abs()).row(0, named=True)
    return (
        f"Reviewing the {point['share_flagged']:.1%} of {results.setup.wording.units} rated "
        f"highest would find {point['true_positive_rate']:.0%} of the "
        f"{'known ' * results.own.find}cases, with {point['number_to_review']:,.1f} to review for "
        f"each one found, against {points['number_to_review'][-1]:,.1f} when picking at random."
    )


def _describe_gain(results: Results) -> str:
    base, gain = f"the base model alone ({title(results.own.base)})", results.gain
    if not results.uses_graph:
        return f"Tuning did not select the graph of codes, so these figures are those of {base}."
    if gain.allows(0):
        return f"These data cannot tell the model with the graph of codes apart from {base}."
    return (
        f"With the graph of codes it does {'better' if is_positive(gain) else 'worse'} than "
        f"{base}: the difference in AUROC is {gain.text()}."
    )


def _proviso(results: Results) -> list[str]:
    if results.own.find:
        return [
            f"{_describe_list(results)} Only a review of the charts can say how many of them are "
            "cases."
        ]
    if results.own.days or not results.own.condition:
        return []
    return [
        "These are risks given another admission: the chance of the condition should the patient "
        "come back. They say nothing of whether the patient will."
    ]


def caveats(results: Results) -> list[str]:
    own, items = results.own, []
    if (results.metric("auroc").value or 0) >= _SUSPICIOUS_AUROC:
        items.append(
            "A result this good is rare in health records. Check the ranking of codes for one that "
            "is written only because of the condition, and add it to the condition's codes."
        )
    if not enough(results.predictions, ENOUGH_OUTCOMES):
        items.append(
            f"Fewer than {ENOUGH_OUTCOMES} held-out patients have the outcome (or lack it), so "
            "every figure is uncertain: go by the intervals."
        )
    if own.find and own.condition:
        items.append(
            "The figures treat a stay without the code as no case, although finding such cases is "
            "the aim. Uncoded cases may differ from coded ones, and may be harder to find. A score "
            "ranks stays by their likeness to known cases. It is not the chance of a missed one."
        )
    elif own.condition:
        items.append(
            "The outcome is a code, and rare conditions often go uncoded. A patient who had the "
            "condition before these records begin counts as new."
        )
    items += [
        "The folds' models share training patients, most of all with the largest share of labels, "
        "so the t-tests are somewhat too ready to find a difference. None is corrected for the "
        "number of tests.",
        "The held-out patients come from the same records as the training patients. Check the "
        "model afresh before using it at another hospital or years later.",
    ]
    return items
