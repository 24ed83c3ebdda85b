"""External validation: a saved model on other records, whose outcomes are known."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cohora.errors import CohoraError, CohoraWarning
from cohora.progress import stage
from cohora.readers.maps import MapLike
from cohora.spreading import on_cluster
from cohora.studies.billing import compute_unbilled_risks
from cohora.studies.cohort import as_run
from cohora.studies.designs import refuse_hold_out
from cohora.studies.migration import adapt_records
from cohora.studies.negative_control import make_cross_fit_folds
from cohora.studies.record_text import drop_rare_descriptions
from cohora.studies.risks import Scorer
from cohora.studies.runs import Run
from cohora.studies.sections import finding
from cohora.studies.sections.billing import BillingComparison
from cohora.studies.sections.control import NegativeControl
from cohora.studies.sections.tested import Tested
from cohora.studies.sections.yardstick import LACE, TITLE, yardstick
from cohora.studies.settings import Overrides
from cohora.studies.setup import Opened, Setup, open_study, with_cohort
from cohora.studies.validate.differences import list_shared_names
from cohora.studies.validate.model import RECALIBRATED
from cohora.studies.validate.model import recalibrate as recalibrated
from cohora.studies.validate.original import Original
from cohora.studies.validate.sections import sections


def validate(
    run: Run | str | Path,
    data: Any,
    out: str | Path | None = None,
    *,
    labels: Any = None,
    recalibrate: bool | None = None,
    map: MapLike = None,
    split: Any = None,
    seed: int | None = None,
    set: Overrides = None,
    cluster: str | None = None,
    shared: str | Path | None = None,
    overwrite: bool = False,
) -> Run:
    """Measure a saved risk model on `data`, with the outcome of its own task or of `labels`.

    `recalibrate` also fits its risks to these records; `predict` can use the run that results.
    With `split`, that is fitted on the training patients, and only test patients are measured.
    `map` defaults to the training records' map.
    """
    given = {"run": run, "data": data, "labels": labels, "map": map, "split": split, "seed": seed}
    with on_cluster(cluster, shared, out):
        return study(
            {"command": "validate", "recalibrate": recalibrate, **given}, set, out, overwrite
        )


def study(
    given: Mapping[str, Any], overrides: Overrides, out: str | Path | None, overwrite: bool
) -> Run:
    originals: list[Original] = []

    def get_training_map(run: Run | str | Path | None) -> Mapping[str, Any] | None:
        originals.append(Original.of(run))
        return originals[0].model.input_map

    opened = open_study(given, overrides, out, overwrite, get_training_map=get_training_map)
    refuse_hold_out(opened.study)
    (original,) = originals
    records = adapt_records(opened.records, original.model)
    opened = replace(opened, records=drop_rare_descriptions(records, opened.study.report.min_count))
    unseen = original.without_seen(_with_outcomes(opened, original.model))
    setup = unseen.setup
    index, model = setup.cohort.labelled, original.model
    test = np.ones(index.height, dtype=bool)
    if setup.split is not None:
        test = (
            index["patient_id"]
            .is_in(setup.split.filter(split="test")["patient_id"].implode())
            .to_numpy()
        )
    if (found := index.filter(test)["label"].n_unique()) < 2:
        raise CohoraError(
            f"Validation needs patients with the outcome and without it, and there are "
            f"{'only the one kind' if found else 'none'}. Left out: "
            f"{setup.cohort.reasons() or 'nobody'}."
        )
    with stage("Predicting"):
        record_mismatches = model.check(setup.records)
        scores = model.score(setup.records, index)
    mismatches = [mismatch.message for mismatch in (*record_mismatches, *scores.mismatches)]
    risks = {original.name: scores.risks}
    if setup.study.recalibrate:
        model, risks[RECALIBRATED] = recalibrated(model, risks[original.name], index, test, setup)
    with stage("Evaluating and writing the report"):
        titles = {original.name: original.title, RECALIBRATED: "Recalibrated", LACE: TITLE}
        risks = {name: risk[test] for name, risk in risks.items()}
        tested = Tested.of(setup, test, risks, original.name, titles)
        folds = make_cross_fit_folds(index, setup.study.seed)
        lace, control = yardstick(tested, folds), NegativeControl.from_tested(tested, folds)
        unbilled_risks = (
            compute_unbilled_risks(
                original.model.risks, setup.records, index.filter(test), risks[original.name]
            )
            if original.is_scored_before_billing
            else None
        )
        billing = BillingComparison.from_tested(
            tested, unbilled_risks, original.has_billing_calibration
        )
        notes = [*[_NOT_UNSEEN] * (not unseen.others), *mismatches]
        for note in notes:
            warnings.warn(note, CohoraWarning, stacklevel=3)
        run = as_run(
            setup,
            f"{unseen.title}: risk of {setup.wording.outcome}",
            sections(tested, original, unseen, notes, lace, control, billing),
            [*finding.headline(tested, control, billing), *notes],
            {"predictions": tested.predictions, **lace.patients},
            model,
            list_shared_names(setup.records, original.model, tested.min_count),
        )
    return run.saved(out, overwrite)


_NOT_UNSEEN = (
    "This is no validation: the model was fitted on these very patients, so every figure flatters "
    "it. Give records of other patients."
)


def _with_outcomes(opened: Opened, model: Scorer) -> Setup:
    if opened.study.task is not None:
        raise CohoraError(
            "A model is validated on its own task. For other outcomes, give --labels."
        )
    if opened.inputs["split"] is None:
        opened = replace(opened, split=None)  # Whatever the source says, all of it is new here.
    if opened.inputs["labels"] is not None:
        return with_cohort(opened)
    if model.task is None:
        raise CohoraError(
            "The model was trained on a labels file, so these records need one too. Add --labels "
            "FILE."
        )
    return with_cohort(opened, model.task)
