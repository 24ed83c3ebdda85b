"""What a study gave one site: its model, its test, and its own report."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy import sparse

from cohora.features import agreement
from cohora.features.scaling import Scaler
from cohora.numerics.losses import Floats
from cohora.numerics.site_step import Mask
from cohora.report import Section
from cohora.studies.multisite import messages as say
from cohora.studies.multisite import sections
from cohora.studies.multisite.billing import add_billing_calibrations
from cohora.studies.multisite.conclusion import (
    add_extent_baseline,
    estimate_control,
    evaluate_models,
    list_estimates,
)
from cohora.studies.multisite.dealing import TEST, has_both
from cohora.studies.multisite.fits import TESTED, Linear, alone
from cohora.studies.multisite.model import Card, MultisiteModel
from cohora.studies.multisite.settings import estimator_of
from cohora.studies.runs import Run
from cohora.studies.setup import Setup

_SENT_DECIMALS = 3


@dataclass(frozen=True)
class Outcome:
    name: str
    setup: Setup
    rows: pl.DataFrame
    agreed: pl.DataFrame
    X: sparse.csr_array
    learned: list[Linear]
    """`TESTED` and `KEPT`, as they came from joint learning."""
    shared: list[Linear]
    own: bool
    """False if the site took no part in learning, and so has the shared model."""

    @cached_property
    def models(self) -> dict[str, list[Linear]]:
        """Each site's. Sites that share their weights still get an intercept each."""
        training, labels = self.rows["fold"].to_numpy() >= 0, self.rows["label"].to_numpy()
        fitted = training, training | (self.setup.split is None)
        return {
            site: [
                model.levelled(shared, self.X[rows], labels[rows])
                for model, shared, rows in zip(
                    self.learned, self.shared, self._at(site) & fitted, strict=True
                )
            ]
            for site in self.rows["site"].unique().sort()
        }

    @cached_property
    def risks(self) -> dict[str, Floats]:
        """Of the rows of each site that has test patients."""
        risks = {name: np.zeros(self.rows.height) for name in ("joint", "alone")}
        folds = estimator_of(self.setup.study).folds
        for site in self.rows.filter(TEST)["site"].unique():
            X, here = self.X[self._at(site)], self._at(site)
            risks["joint"][here] = self.models[site][TESTED].risks(X)
            risks["alone"][here] = alone(X, self.rows.filter(here), folds).risks(X)
        return risks

    def _at(self, site: str) -> Mask:
        return np.asarray((self.rows["site"] == site).to_numpy())

    @cached_property
    def scored_rows(self) -> pl.DataFrame:
        """`rows`, with the risks of each model and of the extent baseline."""
        return add_extent_baseline(self.setup, self.rows.with_columns(**self.risks))

    @cached_property
    def run(self) -> Run:
        card, scaler = Card.of(self.setup, self.rows), counted(self.agreed, self.X, self.rows)
        models = [MultisiteModel(card, scaler, [model]) for model in self.models[self.name]]
        return sections.run_of(
            self.setup,
            f"Risk of {self.setup.wording.outcome} at {self.name}",
            self.scored_rows,
            add_billing_calibrations(models, self.setup, self.rows),
            [
                Section(
                    "How the model was learned", sections.at_a_site(self.own, self.agreed.height)
                )
            ],
            [sections.NO_GUARANTEE],
        )


def counted(agreed: pl.DataFrame, X: sparse.csr_array, rows: pl.DataFrame) -> Scaler:
    """The agreed scaler with these rows' counts, by which `predict` tells records like them."""
    last = rows["patient_id"].is_last_distinct().to_numpy()
    patients = np.bincount(X[last].indices, minlength=X.shape[1])
    return Scaler("matrix", agreement.scaler_of(agreed).columns.with_columns(patients=patients))


def assessment(outcome: Outcome) -> say.Assessment:
    """What the site may tell the coordinator of its test."""
    study, test = outcome.setup.study, outcome.scored_rows.filter(TEST)
    if not has_both(test, study.report.min_count):
        return say.Assessment(patients=0, estimates=[])
    estimates = pl.concat(
        [list_estimates(evaluate_models(test, study)), estimate_control(test, study.seed)]
    )
    # At full precision, an AUROC would reveal the exact counts that `patients` rounds.
    estimates = estimates.with_columns(pl.col(pl.Float64).round(_SENT_DECIMALS))
    return say.Assessment(
        patients=agreement.coarse(test["patient_id"].n_unique(), study.report.min_count),
        estimates=[say.Estimate(**row) for row in estimates.to_dicts()],
    )
