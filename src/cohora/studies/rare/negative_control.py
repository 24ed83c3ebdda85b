"""The negative control: the same pipeline, fitted and evaluated on permuted labels."""

from dataclasses import replace

import numpy as np
import polars as pl

from cohora.features.code_enrichment import displace_codes, estimate_enrichment, map_to_codes
from cohora.features.code_graph import code_nodes
from cohora.studies.rare.fitting import dealt
from cohora.studies.rare.folds import Experiment
from cohora.studies.rare.settings import Settings

# Every row is still held out once, so fewer folds than the study's cost no precision.
_FOLD_COUNT = 3


def predict_negative_control(experiment: Experiment) -> pl.DataFrame:
    """Return the control's held-out risks, for the base model and for its propagation."""
    control, study = _permute_labels(experiment), experiment.setup.study
    base = study.own(Settings).base
    if control.test.any():
        validation_masks = [control.test]
    else:
        folds = dealt(control.inputs.stays.patients, control.labels, _FOLD_COUNT, study.seed)
        validation_masks = [folds == fold for fold in range(folds.max() + 1)]
    predictions = []
    for validation_mask in validation_masks:
        (fitted,) = control.fits(base, ~validation_mask, [~validation_mask])
        predictions.append(control.scored(base, fitted, validation_mask))
    return pl.concat(predictions).drop_nulls("label")


def _permute_labels(experiment: Experiment) -> Experiment:
    """Permute the labels, separately for training and test patients.

    Where the condition's codes are removed from the features, each permuted case also loses the
    diagnosis that is most depleted among real cases, which is the gap that a model could exploit.
    """
    rng, labels = np.random.default_rng(experiment.setup.study.seed), experiment.labels.copy()
    for side in (~experiment.test, experiment.test):
        rows = side & ~np.isnan(labels)
        labels[rows] = rng.permutation(labels[rows])
    inputs = experiment.inputs
    if experiment.question.removes_codes:
        stays, nodes = inputs.stays, code_nodes(inputs.stays)
        training_labels = np.where(experiment.test, np.nan, experiment.labels)
        ratios = map_to_codes(stays, nodes, estimate_enrichment(stays, training_labels, nodes))
        ranks = np.where(stays.domains.eq_missing("diagnosis"), ratios, np.inf)
        inputs = replace(inputs, stays=displace_codes(stays, labels == 1, ranks))
    permuted = pl.Series(labels[experiment.index["row"]], nan_to_null=True).cast(pl.Int8)
    index = experiment.index.with_columns(
        label=pl.when(pl.col("label").is_not_null()).then(permuted)
    )
    return replace(experiment, labels=labels, inputs=inputs, index=index)
