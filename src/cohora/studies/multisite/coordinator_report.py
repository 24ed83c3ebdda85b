"""The coordinator's own run: what the sites said of their tests, and the shared model."""

from importlib.metadata import version
from typing import TYPE_CHECKING

import polars as pl

from cohora.disclosure import DisclosurePolicy
from cohora.features import agreement
from cohora.report import Bullets, Report, Section, Text, render
from cohora.studies.multisite import sections
from cohora.studies.multisite.conclusion import ESTIMATES, SiteComparison
from cohora.studies.multisite.fits import KEPT, Linear
from cohora.studies.multisite.model import Card, MultisiteModel
from cohora.studies.multisite.settings import travelling
from cohora.studies.runs import Run

if TYPE_CHECKING:
    from cohora.studies.multisite.coordinator import Coordinator


def coordinator_run(coordinator: "Coordinator") -> Run:
    study, search, features = coordinator.study, coordinator.search, coordinator.features
    assert search is not None
    assert features is not None
    tests, about = coordinator.replies["evaluate"], coordinator.replies["introduce"]
    learned = [coordinator.sites[number] for number in search.fit.sites]
    sites = pl.DataFrame(
        [
            (site, "none: it was lost", None)
            if site not in tests
            else (site, "its own" if site in learned else "shared", tests[site].patients or None)
            for site in coordinator.sites
        ],
        {"site": pl.String, "uses": pl.String, "test_patients_at_least": pl.Int64},
        orient="row",
    )
    estimates = pl.DataFrame(
        [{"site": site, **dict(one)} for site in sorted(tests) for one in tests[site].estimates],
        {"site": pl.String, **ESTIMATES},
    )
    combined = _combine_sites(estimates.join(sites, on="site"))
    headline = [f"{len(learned)} of {len(coordinator.sites)} sites learned together."]
    control_sections = []
    if combined.height:
        comparison = SiteComparison(combined, any(one.untimed_labels for one in about.values()))
        headline += comparison.describe("the outcome")
        control_sections.append(comparison.build_section())
    if suppressed_count := sum(not test.estimates for test in tests.values()):
        headline.append(
            f"The test figures of {suppressed_count} of the sites are suppressed to protect small "
            "counts, and are only in those sites' own reports."
        )
    caveats = [*sections.unconverged(search), *coordinator.doubts, sections.NO_GUARANTEE]
    if lost := [site for site in coordinator.sites if site not in tests]:
        headline.append(f"Lost, and so without a model: {', '.join(lost)}.")
        caveats.insert(0, f"{headline[-1]} Resume the study to bring them back.")
    caveats.append("Each site computed its own figures, which the coordinator cannot check.")
    simulated = ["These data are simulated."] * any(one.simulated for one in about.values())
    site_estimates = estimates.filter(
        pl.col("model").is_in(["joint", "alone", "joint minus alone"])
    )
    page = render(
        Report(
            "Learning across sites",
            f"The coordinator's report; {study.task or 'outcomes from labels files'}",
            [
                Section("The finding", [Text(" ".join(headline), lead=True)]),
                sections.site_by_site(sites, site_estimates, study.report.min_count, {}),
                *control_sections,
                Section(
                    "How the models were learned",
                    sections.learning(search, len(features.code), coordinator.messages),
                ),
                Section("Caveats", [Bullets(caveats)]),
            ],
            simulated[0] if simulated else None,
            f"cohora {version('cohora')}, seed {study.seed}. This page holds aggregates only.",
        ),
        DisclosurePolicy(study.report.min_count),
    )
    first, shared = about[learned[0]], coordinator.shared()
    task = getattr(study, study.task_name) if study.task_name else None
    card = Card(
        task=study.task_name,
        task_settings=(task.model_dump() if task else {})
        | ({"codes": first.codes} if first.codes else {}),
        source="several sites",
        dated=first.dated,
        patients=sum(about[site].patients for site in learned),
        features=study.features,
        timed_labels=any(about[site].timed_labels for site in learned),
    )
    kept = Linear(shared.weights[KEPT], shared.intercepts[KEPT])
    model = MultisiteModel(card, agreement.scaler_of(features.frame()), [kept]).require_billing()
    settings = {"command": "multisite", **travelling(study)}
    return Run(settings, [*simulated, *headline], page.html, page.tables, page.figures, {}, model)


def _combine_sites(estimates: pl.DataFrame) -> pl.DataFrame:
    """Return `ESTIMATES`: the mean of the sites' independent ones, weighted by test patients."""
    estimates = estimates.drop_nulls(["value", "test_patients_at_least"])
    weight = pl.col("test_patients_at_least") / pl.col("test_patients_at_least").sum()
    mean = (weight * pl.col("value")).sum()

    def combine_distances(bound: str) -> pl.Expr:
        distance = ((weight * (pl.col(bound) - pl.col("value"))) ** 2).sum().sqrt()
        return pl.when(~pl.col(bound).has_nulls()).then(distance)

    return estimates.group_by("model").agg(
        value=mean, low=mean - combine_distances("low"), high=mean + combine_distances("high")
    )
