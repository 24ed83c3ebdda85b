"""Leave-one-site-out evaluation of the selected model."""

from contextlib import ExitStack

import numpy as np
import polars as pl

from cohora.cohorts.splits import LEAST_PATIENTS, Split
from cohora.evaluation import evaluate
from cohora.models.base import Floats
from cohora.models.catalogue import STACK
from cohora.studies.designs import Design, sites_in_words
from cohora.studies.learned import learn
from cohora.studies.setup import Setup
from cohora.studies.supply import Supply
from cohora.studies.validation import Fitted, Validation

_SCHEMA = {
    **dict.fromkeys(["model", "metric"], pl.String),
    **dict.fromkeys(["value", "low", "high"], pl.Float64),
    "left_out": pl.String,
}


def cross_validate_by_site(
    setup: Setup,
    index: pl.DataFrame,
    design: Design,
    supply: Supply,
    models: list[Fitted],
    chosen: Fitted,
) -> pl.DataFrame:
    """Return the metrics of `chosen`, one of `models`, at each site after a fit without it."""
    study, tables = setup.study, [pl.DataFrame(schema=_SCHEMA)]
    used = {member.model for member in chosen.members}
    components = [model for model in models if model.name in used]
    for sites, holdout in design.turns:
        test = index.filter(holdout.test)
        if (
            _fewest(test) < study.report.min_count
            or _fewest(index.filter(holdout.training)) < LEAST_PATIENTS
        ):
            continue
        split = holdout.split(index, study.evaluation, study.seed, "Hold out at random.")
        if np.array_equal(split.test, design.split.test):
            risks = chosen.test_risks
        else:
            risks = _predict_left_out(setup, index, split, supply, components, chosen.name == STACK)
        predictions = test.select("patient_id", "label", model=pl.lit(chosen.name), risk=risks)
        metrics = evaluate(
            predictions,
            reference=chosen.name,
            resamples=study.evaluation.resamples,
            seed=study.seed,
        ).metrics
        tables.append(metrics.with_columns(left_out=pl.lit(sites_in_words(sites))))
    return pl.concat(tables).select("left_out", pl.exclude("left_out"))


def _predict_left_out(
    setup: Setup,
    index: pl.DataFrame,
    split: Split,
    supply: Supply,
    components: list[Fitted],
    is_stack: bool,
) -> Floats:
    """Fit `components` with their tuned hyperparameters on `split`, and return the test risks."""
    validation = Validation(setup.study, index, split)
    forms = list(dict.fromkeys(validation.form(model.name) for model in components))
    with ExitStack() as stack:
        if setup.study.learned and "matrix" in forms:
            learned = learn(setup.records, index.filter(split.fitting), setup.study)
            supply = Supply(setup, index, supply.settings, forms, learned, stack)
        inputs = supply.scaled(split.fitting, forms).inputs
        fits = [
            validation.fit(model.name, inputs[validation.form(model.name)], model.hyperparameters)
            for model in components
        ]
        return (validation.stack(fits, inputs) if is_stack else fits[0]).test_risks


def _fewest(rows: pl.DataFrame) -> int:
    """The patients with the outcome or those without it, whichever are fewer."""
    return min(rows.filter(label=label)["patient_id"].n_unique() for label in (0, 1))
