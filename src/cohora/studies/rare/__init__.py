"""Rare conditions: warn of a first appearance, or find past cases that lack the code."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from cohora.progress import stage
from cohora.readers.maps import MapLike
from cohora.studies.cohort import as_run
from cohora.studies.designs import refuse_hold_out
from cohora.studies.rare import finding, layout
from cohora.studies.rare.folds import Experiment, cross_validate
from cohora.studies.rare.negative_control import predict_negative_control
from cohora.studies.rare.outcomes import set_up
from cohora.studies.rare.packaging import build_model
from cohora.studies.rare.results import Results
from cohora.studies.rare.settings import Settings
from cohora.studies.rare.uncoded import review_list
from cohora.studies.runs import Run
from cohora.studies.settings import Overrides
from cohora.studies.setup import open_study


def rare(
    data: Any,
    out: str | Path | None = None,
    *,
    condition: str | Sequence[str] | None = None,
    find: bool | None = None,
    labels: Any = None,
    map: MapLike = None,
    split: Any = None,
    seed: int | None = None,
    set: Overrides = None,
    overwrite: bool = False,
) -> Run:
    """The risk that `condition` (imv, vte or codes) first appears at the next stay.

    With `find`, past stays that look like cases but lack the code are ranked instead. `labels` may
    cover only some patients; the others are still part of the graph.
    """
    given = {"data": data, "labels": labels, "map": map, "split": split, "seed": seed}
    own = {"condition": condition, "find": find}
    return study({"command": "rare", **given, "rare": own}, set, out, overwrite)


def study(
    given: Mapping[str, Any], overrides: Overrides, out: str | Path | None, overwrite: bool
) -> Run:
    opened = open_study(given, overrides, out, overwrite)
    refuse_hold_out(opened.study)
    setup, condition, reviewed = set_up(opened)
    own = setup.study.own(Settings)
    with stage("Reading each stay's codes"):
        experiment = Experiment.of(setup, condition)
    validated = cross_validate(experiment)
    rows, tested = ~experiment.test, []
    with stage("Fitting on all training patients"):
        (final,) = experiment.fits(own.base, rows, [rows])
        for base in own.bases if setup.split is not None else []:
            (fitted,) = [final] if base == own.base else experiment.fits(base, rows, [rows])
            tested.append(experiment.scored(base, fitted, experiment.test))
    test_predictions = pl.concat(tested) if tested else None
    results = Results(experiment, validated, final, test_predictions)
    if results.measurable:
        with stage("Fitting the negative control"):
            results = replace(results, control_predictions=predict_negative_control(experiment))
    with stage("Calibrating for unbilled visits"):
        model = build_model(experiment, final)
    with stage("Evaluating and writing the report"):
        files = results.files()
        if own.find:
            files["uncoded"] = review_list(experiment, validated.models, final, reviewed)
        run = as_run(
            setup,
            f"{'Uncoded cases' if own.find else 'Risk'} of {setup.wording.outcome}",
            layout.sections(results, model),
            finding.headline(results),
            files,
            model,
        )
    return run.saved(out, overwrite)
