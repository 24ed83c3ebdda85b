"""Builds the saved model: the final fit, with its training profile and billing calibration."""

from dataclasses import replace

import numpy as np
import polars as pl

from cohora.features.coverage import Coverage
from cohora.features.scaling import Scaler
from cohora.models.base import Floats
from cohora.studies.billing import BillingCalibration, compute_unbilled_risks
from cohora.studies.rare.compatibility import count_patients, measure_reliance
from cohora.studies.rare.fitting import Fitted
from cohora.studies.rare.folds import Experiment
from cohora.studies.rare.model import Card, RareModel, usual_kinds
from cohora.studies.rare.results import Results
from cohora.studies.unbilled import find_unbilled_stays

_MAX_UNBILLED_FRACTION = 0.05


def build_model(experiment: Experiment, final: Fitted) -> RareModel:
    setup, question = experiment.setup, experiment.question
    records, study = setup.records, setup.study
    training = experiment.inputs.rows(~experiment.test)
    index = experiment.index.filter(~pl.col("test"))["subject_id", "time"]
    card = Card(
        question=question,
        source=records.info.source,
        dated=records.info.time != "order",
        patients=len(np.unique(training.stays.patients)),
        usual=usual_kinds(training.stays),
        timed_labels=setup.task is None and not setup.whole_records,
        code_patients={
            code: count
            for code, count in count_patients(training.stays).items()
            if count >= question.features.min_patients
        },
        coverage=Coverage.from_records(records, index, study.report.min_count),
    )
    if not isinstance(final.encoder.fitted, Scaler):
        card.reliance = measure_reliance(final, training, study.seed)
    if question.find:
        unbilled_fraction = find_unbilled_stays(records, index).to_numpy().mean()
        card.requires_billing = bool(unbilled_fraction <= _MAX_UNBILLED_FRACTION)
    else:
        compute_risks = RareModel(card, final).compute_billed_risks
        card.billing = BillingCalibration.fit(compute_risks, records, index, study.seed)
    return RareModel(card, final)


def predict_unbilled(
    results: Results, model: RareModel, predictions: pl.DataFrame
) -> Floats | None:
    """Return the held-out risks of `predictions` without their index visits' billing codes.

    Each fold's fit borrows the saved model's billing calibration, which used no label.
    """
    experiment, records = results.experiment, results.setup.records
    fits = [results.final] if results.tested is not None else results.validated.models
    if not results.uses_graph:
        fits = [replace(fitted, calibration=None) for fitted in fits]
    folds = np.maximum(experiment.fold[predictions["row"]], 0)

    risks, has_codes = predictions["risk"].to_numpy().copy(), False
    for fold, fitted in enumerate(fits):
        rows = folds == fold
        index = predictions.filter(rows)["subject_id", "time"]
        compute_risks = replace(model, fitted=fitted).risks
        unbilled = compute_unbilled_risks(compute_risks, records, index, risks[rows])
        if unbilled is not None:
            risks[rows], has_codes = unbilled, True
    return risks if has_codes else None
