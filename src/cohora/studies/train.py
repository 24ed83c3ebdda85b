"""The main job: fit risk models, compare them on held-out patients, and keep the best."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import polars as pl

from cohora.errors import CohoraError, CohoraWarning
from cohora.models.catalogue import title
from cohora.progress import stage
from cohora.readers.maps import MapLike
from cohora.spreading import on_cluster
from cohora.studies.cohort import as_run
from cohora.studies.designs import design
from cohora.studies.fitting import compare
from cohora.studies.runs import Run
from cohora.studies.sections import development, finding
from cohora.studies.sections.billing import BillingComparison
from cohora.studies.sections.control import NegativeControl
from cohora.studies.sections.results import Results
from cohora.studies.sections.tested import Tested
from cohora.studies.sections.yardstick import LACE, TITLE, yardstick
from cohora.studies.settings import Overrides
from cohora.studies.setup import Setup, set_up


def train(
    data: Any,
    out: str | Path | None = None,
    *,
    task: str | None = None,
    labels: Any = None,
    models: str | Sequence[str] | None = None,
    learned: str | Path | Sequence[str | Path] | None = None,
    hold_out: str | None = None,
    map: MapLike = None,
    split: Any = None,
    seed: int | None = None,
    set: Overrides = None,
    cluster: str | None = None,
    shared: str | Path | None = None,
    overwrite: bool = False,
) -> Run:
    """Fit, compare and validate `models` for `task`, or for the outcomes in `labels`.

    The model is chosen on validation patients, reported on test patients, and then refitted on all
    patients for `predict`. With `split`, its test patients are never fitted on. `hold_out`,
    "time" or "site", tests on later patients or at other sites. `learned` adds "phenotypes" or
    "trajectories" as features; a saved run of either stands for its settings.
    """
    given = {"data": data, "task": task, "labels": labels, "map": map, "split": split, "seed": seed}
    choices = {"models": models, "learned": learned, "evaluation": {"hold_out": hold_out}}
    with on_cluster(cluster, shared, out):
        return study({"command": "train", **choices, **given}, set, out, overwrite)


def study(
    given: Mapping[str, Any], overrides: Overrides, out: str | Path | None, overwrite: bool
) -> Run:
    setup = set_up(given, overrides, out, overwrite)
    settings = setup.study
    index = labelled(setup)
    plan = design(setup, index)
    index = index.with_columns(plan.split.parts)
    with ExitStack() as stack:
        comparison = compare(setup, index, plan, stack)
    chosen, test = comparison.chosen, plan.split.test
    with stage("Evaluating and writing the report"):
        risks = {model.name: model.test_risks for model in comparison.models}
        titles = {name: title(name) for name in settings.models} | {LACE: TITLE}
        tested = Tested.of(setup, test, risks, chosen.name, titles)
        results = Results(**vars(tested), index=index, design=plan, comparison=comparison)
        folds = [(plan.split.fitting, test)]
        lace, control = yardstick(results, folds), NegativeControl.from_tested(results, folds)
        billing = BillingComparison.from_tested(results, comparison.unbilled_risks)
        headline = [
            *finding.headline(results, control, billing),
            f"Chosen on validation patients: {chosen.title}.",
        ]
        if leak := development.leak_warning(results):
            warnings.warn(leak, CohoraWarning, stacklevel=3)
        splits = index.filter(test | plan.split.fitting).select("patient_id", "split")
        run = as_run(
            setup,
            f"Risk of {setup.wording.outcome}",
            development.sections(results, lace, control, billing),
            [*headline, *filter(None, [leak])],
            {
                "predictions": results.predictions,
                "splits": splits.unique(maintain_order=True),
                **lace.patients,
            },
            comparison.predictor,
        )
    return run.saved(out, overwrite)


def labelled(setup: Setup) -> pl.DataFrame:
    if (index := setup.cohort.labelled).is_empty():
        reasons = setup.cohort.reasons()
        raise CohoraError(f"No rows with a known outcome are left to train on ({reasons}).")
    return index
