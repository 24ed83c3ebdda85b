"""The run of a study on one machine, where the pooled model can be fitted for comparison."""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy import sparse

from cohora.features import agreement
from cohora.features.scaling import Scaler
from cohora.progress import stage
from cohora.records import events as ev
from cohora.report import Section
from cohora.studies.multisite import sections
from cohora.studies.multisite.billing import add_billing_calibrations
from cohora.studies.multisite.conclusion import (
    ESTIMATES,
    add_extent_baseline,
    evaluate_models,
    list_estimates,
)
from cohora.studies.multisite.dealing import TEST, has_both
from cohora.studies.multisite.fits import KEPT, TESTED, Linear, predict_pooled
from cohora.studies.multisite.model import Card, MultisiteModel
from cohora.studies.multisite.one_machine import SMALL, Learned
from cohora.studies.multisite.site_report import counted
from cohora.studies.runs import Run

_OTHERS = "All other small sites"


def compared(learned: Learned) -> Run:
    setup, rows, coordinator = learned.setup, learned.rows, learned.coordinator
    assert coordinator.features is not None
    assert coordinator.search is not None
    agreed = coordinator.features.frame()
    with stage("Fitting each site alone, and all pooled"):
        X = agreement.scaler_of(agreed).transform(learned.extracted)
        assert isinstance(X, sparse.csr_array)
        risks = {name: np.zeros(rows.height) for name in ("joint", "alone")}
        for party, outcome in learned.outcomes.items():
            for name, found in risks.items():
                found[(rows["party"] == party).to_numpy()] = outcome.risks[name]
        pooled = predict_pooled(X, rows, coordinator.estimator.folds)
        rows = rows.with_columns(**risks, pooled=pooled)
    own = [party for party, outcome in learned.outcomes.items() if outcome.own]
    with stage("Calibrating for unbilled visits"):
        # With an infinite penalty weight, all sites have the same weights.
        parties = own if coordinator.search.fit.weight < np.inf and len(own) > 1 else []
        models = _build_models(learned, counted(agreed, X, rows))
        models = add_billing_calibrations(models, setup, rows, parties)
    caveats = [*sections.unconverged(coordinator.search), *coordinator.doubts]
    if small := rows.filter(party=SMALL)["site"].n_unique():
        weights = "learned as one party" if SMALL in own else "have the shared model's weights"
        caveats.append(
            f"{small:,} of the {rows['site'].n_unique():,} sites {weights}, each with an intercept "
            "of its own, because some have too few patients, or too few with the outcome, to "
            "learn as a party of their own. In a federation, such a site sends no vectors and "
            "gets the shared model's weights."
        )
    with stage("Evaluating and writing the report"):
        method = sections.learning(coordinator.search, agreed.height, coordinator.messages)
        more = [_site_by_site(learned, rows, own), Section("How the models were learned", method)]
        title = f"Risk of {setup.wording.outcome}, learned across sites"
        return sections.run_of(
            setup, title, add_extent_baseline(setup, rows), models, more, caveats
        )


def _build_models(learned: Learned, scaler: Scaler) -> list[MultisiteModel]:
    """Return the `TESTED` model and the `KEPT` one."""
    by_site = {
        site: models
        for outcome in learned.outcomes.values()
        for site, models in outcome.models.items()
    }
    positions = {site: position for position, site in enumerate(by_site, 1)}
    setup = replace(learned.setup, study=learned.coordinator.study)
    card, shared = Card.of(setup, learned.rows, sites=positions), learned.coordinator.shared()
    return [
        MultisiteModel(
            card,
            scaler,
            [
                Linear(shared.weights[fit], shared.intercepts[fit]),
                *(models[fit] for models in by_site.values()),
            ],
        )
        for fit in (TESTED, KEPT)
    ]


def _site_by_site(learned: Learned, rows: pl.DataFrame, own: list[str]) -> Section:
    """A site is named if it has a model of its own, or enough test patients to be judged."""
    study = learned.setup.study
    least = study.report.min_count
    named = [
        site
        for (site,), here in rows.group_by("site")
        if site in own or has_both(here.filter(TEST), least)
    ]
    is_named = pl.col("site").is_in(named)
    rows = rows.with_columns(group=pl.when(is_named).then("site").otherwise(pl.lit(_OTHERS)))
    sites, estimates = [], [pl.DataFrame(schema={**ESTIMATES, "site": pl.String})]
    for site in [*sorted(named), *[_OTHERS] * (_OTHERS in rows["group"])]:
        here = rows.filter(group=site)
        test = here.filter(TEST)
        grouped = SMALL in own and SMALL in here["party"]
        uses = "its own" if site in own else "the group's" if grouped else "shared"
        sites.append((site, uses, agreement.coarse(test["patient_id"].n_unique(), least) or None))
        if has_both(test, least):
            aurocs = list_estimates(evaluate_models(test, study))
            estimates.append(aurocs.with_columns(site=pl.lit(site)))
    schema = {"site": pl.String, "uses": pl.String, "test_patients_at_least": pl.Int64}
    table = pl.DataFrame(sites, schema, orient="row")
    described = learned.setup.records.codes.filter(pl.col("code").str.starts_with(ev.SITE))
    names = {
        (site := code.removeprefix(ev.SITE)): f"{site}: {text.removeprefix('Site: ')}"
        for code, text in described.drop_nulls().iter_rows()
    }
    return sections.site_by_site(table, pl.concat(estimates), least, names)
