"""Calibrates the sites' models for index visits that are not yet billed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from cohora.numerics.losses import Floats
from cohora.records import Records
from cohora.studies.billing import BillingCalibration
from cohora.studies.multisite.dealing import TEST
from cohora.studies.multisite.model import MultisiteModel
from cohora.studies.setup import Setup

_SHARED_ROWS = 800


def add_billing_calibrations(
    models: Sequence[MultisiteModel], setup: Setup, rows: pl.DataFrame, parties: Sequence[str] = ()
) -> list[MultisiteModel]:
    """Return `models`, which share their features and sites, each with its billing calibrations.

    Each of `parties` has weights of its own, and is calibrated on its own training `rows`. The
    other sites, and the shared model, are calibrated on all training rows.
    """
    shared = [replace(model, card=model.card.model_copy(update={"sites": {}})) for model in models]

    def compute_risks(records: Records, index: pl.DataFrame) -> Floats:
        extracted = models[0].compared(records, index).extracted
        return np.column_stack(
            [model.predict_extracted(extracted, records, index) for model in (*models, *shared)]
        )

    def fit_rows(subset: pl.DataFrame) -> list[BillingCalibration]:
        index = subset.filter(~TEST).select("patient_id", "subject_id", "visit_id", "time")
        if index.is_empty():
            return []
        return BillingCalibration.fit_jointly(compute_risks, setup.records, index, setup.study.seed)

    # With parties, the overall calibration serves only small and unknown sites.
    overall_rows = (
        rows.sample(min(rows.height, _SHARED_ROWS), seed=setup.study.seed) if parties else rows
    )
    if not (overall := fit_rows(overall_rows)):
        # A site without training rows has the shared weights, and nothing to calibrate them on.
        return [
            model.require_billing() if rows.select(TEST.all()).item() else model for model in models
        ]
    by_site = dict.fromkeys(models[0].card.sites, overall)
    for party in parties:
        party_rows = rows.filter(party=party)
        by_site |= dict.fromkeys(party_rows["site"].unique(), fit_rows(party_rows))
    calibrated = []
    for position, model in enumerate(models):
        fields = {
            "billing": overall[len(models) + position],
            # A site whose training stays were never billed needs no correction.
            "site_billing": {
                site: fits[position] if fits else None for site, fits in by_site.items()
            },
        }
        calibrated.append(replace(model, card=model.card.model_copy(update=fields)))
    return calibrated
