"""The result in plain words, and how far to trust it."""

from cohora.report import Block, Bullets, Figure, Figures, Text
from cohora.studies.sections import records as about_records
from cohora.studies.trajectories import about_groups
from cohora.studies.trajectories.comparison import LEARNED, TITLES
from cohora.studies.trajectories.results import Results, Scores

_SUSPICIOUS_AUROC = 0.95
_HONEST = (0.9, 0.985)


def headline(results: Results, scores: Scores | None) -> list[str]:
    patients, left_out = results.features.height, results.population.cohort.reasons()
    lines = [
        f"{results.features.width} features of {results.names} for {patients:,} patients."
        + (f" Left out: {left_out}." if left_out else ""),
        *(
            f"The 95% band of {lab} covers about {coverage:.0%} of hidden readings."
            for lab, coverage in results.check.select("lab", "coverage").iter_rows()
        ),
        about_groups.sentence(results),
    ]
    if scores is None:
        return lines
    if reasons := scores.comparison.setup.cohort.reasons():
        lines.append(f"Rows left out of the comparison: {reasons}.")
    width = max(map(len, TITLES.values()))
    return [
        *lines,
        _verdict(results, scores),
        "On test patients, with 95% intervals:",
        *(
            f"  {title:<{width}}  AUROC {scores.metric(name).text()}  "
            f"AUPRC {scores.metric(name, 'auprc').text()}"
            for name, title in TITLES.items()
        ),
        f"  {'Negative control':<{width}}  AUROC {scores.control_auroc.text()}",
    ]


def blocks(results: Results, scores: Scores | None) -> list[Block]:
    made = (
        f"Each patient's results of {results.names} were turned into a smooth curve, and the "
        f"curve into {results.features.width} numbers that say which shapes it takes, how "
        "strongly, and at what level. No outcome was used to find the shapes."
    )
    tiles = [
        Figure(f"{results.features.height:,}", "Patients", "with two readings or more"),
        Figure(
            f"{results.check['coverage'].to_numpy().mean():.0%}",
            "Of hidden readings",
            "fell inside their 95% band",
        ),
    ]
    groups = about_groups.sentence(results)
    if scores is None:
        return [Text(groups, lead=True), Text(made), Figures(tiles)]
    compared = [
        Figure(
            f"{score.value:.3f}",
            f"AUROC, {TITLES[name].lower()}",
            f"95% interval {score.interval()}",
        )
        for name in (LEARNED, "expert", "mean")
        if (score := scores.metric(name)).value is not None
    ]
    if (control := scores.control_auroc).value is not None:
        note = f"95% interval {control.interval()}"
        compared.insert(1, Figure(f"{control.value:.3f}", "AUROC, negative control", note))
    lead = Text(_verdict(results, scores), lead=True)
    return [lead, Text(f"{made} {groups}"), Figures([*compared, *tiles[:1]])]


def _verdict(results: Results, scores: Scores) -> str:
    outcome, auroc = scores.comparison.setup.wording.outcome, scores.metric(LEARNED)
    subject = f"features learned from the course of {results.names}"
    if not scores.enough:
        return f"There are too few test patients to say whether {subject} point to {outcome}."
    if not scores.exceeds_chance:
        return f"These data do not show that {subject} point to {outcome} better than chance."
    if not scores.exceeds_control:
        return (
            f"These data do not show that {subject} point to {outcome} better than the negative "
            "control, which knows only the number and timing of the measurements."
        )

    def against(rival: str) -> str:
        gap = scores.gap(rival)
        if gap.allows(0):
            return "not clearly different from"
        return "better than" if (gap.value or 0) < 0 else "worse than"

    return (
        f"Of two new patients, one with {outcome} and one without, {subject} pick the right one "
        f"{auroc.value:.0%} of the time. That is better than the negative control, "
        f"{against('expert')} a standard set of expert summaries, and {against('mean')} the "
        "patient's mean result."
    )


def caveats(results: Results, scores: Scores | None) -> list[Block]:
    items = [
        "People are tested when someone is worried about them. A curve shows when and why tests "
        "were ordered, and what treatment did, as well as the illness itself.",
        "Patients with a single reading are left out, and may differ from the rest.",
        *(
            f"The 95% band of {lab} covered {coverage:.0%} of hidden readings, so it is too "
            f"{'narrow' if coverage < _HONEST[0] else 'wide'} for these records."
            for lab, coverage in results.check.select("lab", "coverage").iter_rows()
            if not _HONEST[0] <= coverage <= _HONEST[1] and results.features.height >= 200
        ),
        *(
            f"Some results of {lab} are in another unit, or have none, and were not used."
            for lab in results.unused["name"].unique(maintain_order=True)
        ),
    ]
    if scores is None:
        items.append("Whole records were used, so the features do not foresee anything in them.")
        return [Bullets(items)]
    setup = scores.comparison.setup
    if (scores.metric(LEARNED).value or 0) >= _SUSPICIOUS_AUROC:
        items.append(
            "A result this good is rare. Check whether the test was ordered, or its results "
            "treated, because the outcome was already known."
        )
    if setup.cohort.reasons():
        items.append("Some rows could not be compared; patients/cohort_excluded.csv says why.")
    items.append("The classifiers only compare the features. They are not risk models for use.")
    return about_records.caveats(setup, items)
