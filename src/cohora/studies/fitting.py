"""Compares the models, chooses one on validation patients, and makes it ready for new records."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, zip_longest

import numpy as np
import polars as pl

from cohora.errors import CohoraError
from cohora.features.diagnoses import main_revision
from cohora.features.scaling import Scaler
from cohora.features.settings import FeatureSettings, Form
from cohora.models.base import Floats
from cohora.models.catalogue import STACK
from cohora.progress import stage
from cohora.spreading import together
from cohora.studies.billing import BillingCalibration, compute_unbilled_risks
from cohora.studies.designs import Design
from cohora.studies.importance import top_predictors
from cohora.studies.leaks import giveaways
from cohora.studies.learned import learn
from cohora.studies.predictor import Card, Member, Predictor, combined_logits
from cohora.studies.reliance import list_key_tests, measure_reliance
from cohora.studies.setup import Setup
from cohora.studies.supply import Scaled, Supply
from cohora.studies.sweeps import Sweeps
from cohora.studies.turns import cross_validate_by_site
from cohora.studies.validation import Fitted, Validation


@dataclass(frozen=True)
class Comparison:
    models: list[Fitted]
    chosen: Fitted
    predictors: pl.DataFrame
    """`name, importance, direction` for the chosen model."""
    predictor: Predictor
    unbilled_risks: Floats | None
    """The chosen model's test risks without the index visits' billing codes, if those have any."""
    variance_kept: pl.DataFrame | None
    sweeps: dict[str, pl.DataFrame]
    giveaways: pl.DataFrame
    turns: pl.DataFrame | None
    """`left_out, model, metric, value, low, high`, if sites were left out in turn."""
    streamed: bool
    """Whether the features were too many to hold in memory."""


def compare(setup: Setup, index: pl.DataFrame, design: Design, stack: ExitStack) -> Comparison:
    """Features that do not fit in memory stay on disk until `stack` closes."""
    split = design.split
    validation = Validation(setup.study, index, split)
    forms = {name: validation.form(name) for name in setup.study.models if name != STACK}
    if setup.study.learned and "matrix" not in forms.values():
        raise CohoraError("Learned features are for logistic or lightgbm. Add one to --models.")
    sweeps = Sweeps(setup, validation, forms)
    settings = _settled(setup, index.filter(split.fitting))
    learned = learn(setup.records, index.filter(split.fitting), setup.study)
    used = list(dict.fromkeys(forms.values()))
    supply = Supply(setup, index, settings, used, learned, stack)
    scaled = supply.scaled(split.fitting, used)
    scalers, inputs = scaled.scalers, scaled.inputs
    models = together(lambda name: validation.fit(name, inputs[forms[name]]), list(forms))
    chosen = max(models, key=lambda model: model.validation_auroc)
    if STACK in setup.study.models and len(models) > 1:
        stacked = validation.stack(models, inputs)
        if (
            stacked.validation_auroc > chosen.validation_auroc
            and len({m.model for m in stacked.members}) > 1
        ):
            models, chosen = [*models, stacked], stacked
    if not supply.streams:
        inputs.clear()
    sampled, training = supply.sample(split.fitting)
    chosen_scalers = _select_scalers(chosen.members, scaled)
    importance = top_predictors(chosen.members, scalers, training, setup)
    slope = chosen.calibration.slope
    card = Card.of(
        setup,
        index.filter(scaled.rows),
        features=settings,
        model=chosen.name,
        calibration=chosen.calibration,
        key_tests=list_key_tests(importance, slope, chosen_scalers, setup.records),
        reliance=measure_reliance(
            lambda inputs, row_count: slope * combined_logits(chosen.members, inputs, row_count),
            chosen_scalers,
            training,
            setup.study.seed,
        ),
    )
    used_learned = learned if "matrix" in chosen_scalers else []
    predictors = [Predictor(card, chosen_scalers, chosen.members, used_learned)]
    if setup.split is None:
        members, scaled = _refit(validation, chosen, scaled, supply)
        patients = index.filter(scaled.rows)["patient_id"].n_unique()
        card = card.model_copy(update={"patients": patients})
        predictors.append(Predictor(card, _select_scalers(members, scaled), members, used_learned))
    predictors = _add_billing_calibrations(predictors, setup, index.filter(split.fitting))
    tested, test = predictors[0], index.filter(split.test)
    if billing := tested.card.billing:
        # The test figures are those of `predict`, also for any test rows that are unbilled.
        risks = billing.adjust_risks(
            chosen.test_risks, tested.compute_billed_risks, setup.records, test
        )
        adjusted = replace(chosen, test_risks=risks)
        models, chosen = [adjusted if model is chosen else model for model in models], adjusted
    return Comparison(
        models,
        chosen,
        importance,
        predictors[-1],
        compute_unbilled_risks(tested.risks, setup.records, test, chosen.test_risks),
        scalers["encounters"].variance_kept if "encounters" in scalers else None,
        sweeps.run(supply, index),
        giveaways(scalers, training, validation.labels[sampled], setup),
        cross_validate_by_site(setup, index, design, supply, models, chosen)
        if design.turns
        else None,
        supply.streams,
    )


def _settled(setup: Setup, training: pl.DataFrame) -> FeatureSettings:
    icd = setup.study.features.icd
    return setup.study.settled_features(
        main_revision(setup.records, training) if icd == "auto" else icd
    )


def _refit(
    validation: Validation, chosen: Fitted, scaled: Scaled, supply: Supply
) -> tuple[list[Member], Scaled]:
    """Refit the chosen model and its scalers on all patients."""
    forms = list(dict.fromkeys(member.form for member in chosen.members))
    rows = np.ones_like(scaled.rows)
    # A sample's scales would gain nothing from the test patients.
    scaled = scaled if supply.streams else supply.scaled(rows, forms)
    with stage(f"Refitting {chosen.title} on all patients") as show:

        def refitted(kind: list[Member]) -> list[Member]:
            X = scaled.inputs[kind[0].form]
            again = validation.refit([one.estimator for one in kind], X, rows, show)
            return [one._replace(estimator=new) for one, new in zip(kind, again, strict=True)]

        kinds = [list(kind) for _, kind in groupby(chosen.members, lambda one: one.model)]
        return [one for kind in together(refitted, kinds) for one in kind], scaled


def _add_billing_calibrations(
    predictors: list[Predictor], setup: Setup, training: pl.DataFrame
) -> list[Predictor]:
    """Calibrate each fit separately, because more rows give the billing codes larger weights."""
    compute_risks = partial(predictors[0].compute_joint_risks, predictors)
    with stage("Calibrating for unbilled visits"):
        fits = BillingCalibration.fit_jointly(
            compute_risks, setup.records, training, setup.study.seed
        )
    return [
        replace(predictor, card=predictor.card.model_copy(update={"billing": billing}))
        for predictor, billing in zip_longest(predictors, fits)
    ]


def _select_scalers(members: list[Member], scaled: Scaled) -> dict[Form, Scaler]:
    return {member.form: scaled.scalers[member.form] for member in members}
