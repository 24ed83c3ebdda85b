"""Phenotypes learned from the course of lab results."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from cohora.cohorts.cohort import Rule
from cohora.cohorts.splits import split_patients
from cohora.errors import CohoraError
from cohora.models.irregular import LEAST_READINGS
from cohora.progress import stage
from cohora.readers.maps import MapLike
from cohora.studies.designs import refuse_hold_out
from cohora.studies.discovery import Population
from cohora.studies.runs import Run
from cohora.studies.settings import Overrides
from cohora.studies.setup import Setup, open_study, with_cohort
from cohora.studies.trajectories import labs as choosing
from cohora.studies.trajectories.comparison import Comparison
from cohora.studies.trajectories.landscape import Landscape
from cohora.studies.trajectories.model import LEAST_PATIENTS, TrajectoryModel
from cohora.studies.trajectories.moments import Moments
from cohora.studies.trajectories.results import Results
from cohora.studies.trajectories.settings import Settings
from cohora.studies.trajectories.writing import as_run


def trajectories(
    data: Any,
    out: str | Path | None = None,
    *,
    lab: str | Sequence[str] | None = None,
    labels: Any = None,
    task: str | None = None,
    map: MapLike = None,
    split: Any = None,
    seed: int | None = None,
    set: Overrides = None,
    overwrite: bool = False,
) -> Run:
    """Learn features from the shape of each patient's results of `lab`, one test or several.

    With `labels` or a `task`, histories end at the index time, only training patients are fitted
    on, and the features are compared on test patients with an expert's and with the mean.
    """
    given = {"data": data, "task": task, "labels": labels, "map": map, "split": split, "seed": seed}
    own = {"lab": [lab] if isinstance(lab, str) else lab}
    return study({"command": "trajectories", "trajectories": own, **given}, set, out, overwrite)


def study(
    given: Mapping[str, Any], overrides: Overrides, out: str | Path | None, overwrite: bool
) -> Run:
    opened = open_study(given, overrides, out, overwrite)
    refuse_hold_out(opened.study)
    records = opened.records
    choosing.need_dates(records)
    has_outcome = opened.study.task is not None or opened.inputs["labels"] is not None
    setup = with_cohort(opened) if has_outcome else None
    population, settings = Population.of(setup or opened), (setup or opened).study
    with stage("Reading the results"):
        index = Moments.candidates(population.index, setup.cohort if setup else None)
        labs = choosing.named(records, index, settings.own(Settings).lab)
        unused = choosing.in_other_units(records, index, labs)
        moments = Moments.of(records, index, labs).usable()
    too_few = f"Fewer than {LEAST_READINGS} readings" + " by the index time" * has_outcome
    population = population.keeping(moments.index["subject_id"], too_few)
    population.need(max(LEAST_PATIENTS, settings.report.min_count))

    held_out = population.index.filter(~pl.col("fitted"))["subject_id"]
    if setup is not None:
        labelled = moments.where(pl.col("label").is_not_null())
        setup = _keeping(setup, labelled.index, too_few)
        split = split_patients(
            labelled.index,
            settings.evaluation,
            settings.seed,
            setup.split,
            settings.report.min_count,
        )
        held_out = pl.concat([held_out, labelled.index["subject_id"].filter(split.test)])
    fitted = ~pl.col("subject_id").is_in(held_out.implode())
    moments = replace(moments, index=moments.index.with_columns(fitted=fitted))
    training = moments.fullest().where(pl.col("fitted"))
    model = TrajectoryModel.fitted(labs, training.series, settings, setup.task if setup else None)

    described = moments.earliest()
    features = model.table(described.series)
    comparison = Comparison.of(setup, model, labelled, split, training) if setup else None
    with stage("Mapping the patients"):
        landscape = Landscape.of(features, described, model, settings)
    with stage("Writing the report"):
        fullest = moments.fullest()
        run = as_run(
            Results(population, model, described, fullest, features, unused, landscape, comparison)
        )
    return run.saved(out, overwrite)


def _keeping(setup: Setup, rows: pl.DataFrame, reason: str) -> Setup:
    """The cohort without its index times before each patient's first in `rows`."""
    first = rows.group_by("subject_id").agg(pl.col("time").min())
    since = pl.col("subject_id").replace_strict(
        *first, default=None, return_dtype=first["time"].dtype
    )
    cohort = setup.cohort.without(Rule(reason, (pl.col("time") < since).fill_null(True)))
    if rows.is_empty():
        raise CohoraError(f"No rows with a known outcome are left to compare ({cohort.reasons()}).")
    return replace(setup, cohort=cohort)
