"""The parties of a study in one process, with each site's share of one set of records."""

from dataclasses import dataclass, replace

import polars as pl

from cohora.cohorts.cohort import Rule
from cohora.cohorts.sites import sites_of
from cohora.errors import CohoraError
from cohora.features.extraction import Extracted
from cohora.numerics import scheduler
from cohora.progress import stage
from cohora.studies.multisite.coordinator import Coordinator
from cohora.studies.multisite.dealing import TEST, can_learn, dealt
from cohora.studies.multisite.local import Local, extractor
from cohora.studies.multisite.messages import Assessment, Features
from cohora.studies.multisite.settings import travelling
from cohora.studies.multisite.site import Site
from cohora.studies.multisite.site_report import Outcome
from cohora.studies.settings import Study
from cohora.studies.setup import Setup
from cohora.studies.train import labelled

SMALL = "Small sites together"
_WORTH_JOINING = 0.2


class _Share(Site):
    def __init__(self, name: str, local: Local) -> None:
        super().__init__(name, None, min_count=local.min_count)
        self._share = local

    def cohort(self, study: Study) -> Local:
        return self._share

    def _adapt(self, local: Local, features: Features) -> Local:
        """On one machine, the features come from these very records."""
        return local

    def _assess(self, outcome: Outcome) -> Assessment:
        """On one machine, the report evaluates all sites together from their risks."""
        return Assessment(patients=0, estimates=[])


@dataclass(frozen=True)
class Learned:
    setup: Setup
    rows: pl.DataFrame
    """The cohort's labelled rows, with `site`, `split`, `fold` and the `party` that held them."""
    extracted: Extracted
    coordinator: Coordinator
    outcomes: dict[str, Outcome]


def learn(setup: Setup) -> Learned:
    setup, rows = _located(setup)
    rows = _with_parties(setup, dealt(setup, rows))
    extracted = extractor(setup.records, rows)

    def share(party: str) -> _Share:
        here = (rows["party"] == party).to_numpy()
        local = Local(setup, rows.filter(here), lambda features: extracted(features).rows(here))
        return _Share(party, local)

    sites = {party: share(party) for party in rows["party"].unique().sort()}
    coordinator = Coordinator(travelling(setup.study), list(sites))
    with stage("Learning across sites") as show:
        for now, _ in scheduler.run(
            coordinator,
            list(sites),
            lambda site, asked: sites[site].answer(asked),
            scheduler.Network(),
        ):
            show(f"{coordinator.step}, round {now:.0f}")
    outcomes = {party: site.outcome for party, site in sites.items() if site.outcome}
    return Learned(setup, rows, extracted(coordinator.study.features), coordinator, outcomes)


def _located(setup: Setup) -> tuple[Setup, pl.DataFrame]:
    """The cohort without the rows that have no site, and its rows with their `site`."""
    rows = labelled(setup)
    rows = rows.with_columns(site=sites_of(setup.records, rows))
    if (found := rows["site"].drop_nulls().n_unique()) < 2:
        raise CohoraError(
            f"The cohort has {'only one site' if found else 'no sites'}, and learning across sites "
            "needs two or more. Give the visits table a site column, or use `cohora train`."
        )
    moment = pl.struct("subject_id", "time", pl.col("visit_id").fill_null(""))
    nowhere = rows.filter(pl.col("site").is_null()).select(moment).to_series()
    cohort = setup.cohort.without(Rule("No site is recorded", moment.is_in(nowhere.implode())))
    return replace(setup, cohort=cohort), rows.drop_nulls("site")


def _with_parties(setup: Setup, rows: pl.DataFrame) -> pl.DataFrame:
    """Sites too small to send vectors form one party, which their being on one machine allows."""
    least, parties = setup.study.report.min_count, {}
    if SMALL in rows["site"]:
        raise CohoraError(f"A site is named {SMALL!r}, which this study needs. Rename it.")
    for (site,), own in rows.group_by("site"):
        # A site that the split keeps for testing is to be treated as never seen.
        unseen = setup.split is not None and own.filter(~TEST).is_empty()
        parties[site] = site if unseen or can_learn(own, least) else SMALL
    rows = rows.with_columns(party=pl.col("site").replace_strict(parties))
    training = rows.filter(~TEST)
    small, others = training.filter(party=SMALL), training.filter(pl.col("party") != SMALL)
    # If even together they cannot learn, the next smallest joins them, or their records are lost.
    if others.height and not can_learn(small, least):
        nearest, size = others["party"].value_counts().sort("count", "party").row(0)
        if small.height >= _WORTH_JOINING * size:
            rows = rows.with_columns(pl.col("party").replace(nearest, SMALL))
    if not any(can_learn(own, least) for _, own in rows.group_by("party")):
        raise CohoraError(
            f"There are too few patients: a site, or the small sites together, must have {least} "
            f"training patients with the outcome, {least} without it, and {least} in each fold. "
            "Add records, or choose a commoner outcome."
        )
    if rows.filter(TEST)["label"].n_unique() < 2:
        raise CohoraError(
            "The test patients do not hold both outcomes, so no model can be judged. "
            + ("Add records." if setup.split is None else "Change the split.")
        )
    return rows
