"""What every study does first: settle its settings, read its records, build its cohort."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from cohora import output
from cohora.cohorts import labels as given_labels
from cohora.cohorts.cohort import Cohort, Rule
from cohora.cohorts.onset import Onset
from cohora.cohorts.task import Task, Wording
from cohora.errors import CohoraError
from cohora.features.baseline import characteristics
from cohora.progress import stage
from cohora.readers.lists import read_labels, read_split
from cohora.readers.map_reuse import read_like_training
from cohora.readers.maps import MapLike, load_map
from cohora.records import Records
from cohora.studies.record_text import drop_rare_descriptions
from cohora.studies.runs import Run
from cohora.studies.settings import PATH_KEYS, TASKS, Overrides, Study, settle

_MEDS_SPLITS = {"train": "train", "tuning": "validation", "held_out": "test"}


@dataclass(frozen=True)
class Opened:
    study: Study
    records: Records
    inputs: dict[str, Any]
    """Each of `PATH_KEYS`, as a path or as an object in memory."""
    split: pl.DataFrame | None
    """`patient_id, split`, if the user or the source has fixed it."""
    reused_map: MapLike = field(default=None, kw_only=True)
    """What was applied of a saved run's map, if the study was given none."""

    def list_in_memory(self) -> list[str]:
        """Return the keys of the inputs that have no path."""
        given = [key for key, value in self.inputs.items() if value is not None]
        return [key for key in given if not getattr(self.study, key)]

    def labels(self) -> pl.DataFrame:
        conventions = load_map(self.inputs["map"] or self.reused_map).conventions
        return read_labels(self.inputs["labels"], self.records, conventions)

    def within_split(self, cohort: Cohort) -> Cohort:
        if self.split is None:
            return cohort
        unlisted = ~pl.col("patient_id").is_in(self.split["patient_id"].implode())
        return cohort.without(Rule("Patient is in no split", unlisted))

    def saved_settings(self, cohort: Cohort | None) -> dict[str, Any]:
        """`study.toml`, with what tells a repeat from another study."""
        provenance: dict[str, Any] = {}
        if cohort is not None:
            rows = cohort.labelled.select("patient_id", "time", "label")
            if self.split is not None:
                rows = rows.join(self.split, on="patient_id", maintain_order="left")
            provenance["cohort"] = hashlib.sha256(rows.write_csv().encode()).hexdigest()[:32]
        if self.split is not None and self.inputs["split"] is None:
            provenance["source_split"] = True
        if in_memory := self.list_in_memory():
            provenance["in_memory"] = in_memory
        return self.study.as_saved(self.records.fingerprint, **provenance)


@dataclass(frozen=True)
class Setup(Opened):
    task: Task | None
    """None if the outcomes came from a labels file."""
    cohort: Cohort
    wording: Wording
    whole_records: bool
    """Whether labels came without times, so that each whole record is a history."""

    @cached_property
    def people(self) -> pl.DataFrame:
        """The characteristics of each labelled row."""
        return characteristics(self.records, self.cohort.labelled)


def open_study(
    given: Mapping[str, Any],
    overrides: Overrides,
    out: str | Path | None,
    overwrite: bool,
    needs_outcome: bool = False,
    get_training_map: Callable[[Any], Mapping[str, Any] | None] = lambda run: None,
) -> Opened:
    """`get_training_map` returns the map of the study's `run`, which is the default map."""
    objects = {
        key: value
        for key in PATH_KEYS
        if (value := given.get(key)) is not None and not isinstance(value, str | Path)
    }
    study = settle({key: given[key] for key in given if key not in objects}, overrides)
    inputs = {key: getattr(study, key) or objects.get(key) for key in PATH_KEYS}
    if out is not None:
        output.check_folder(Path(out), overwrite, inputs.values())
    if needs_outcome or study.task is not None:
        _check_choice(study, inputs["labels"])
    if inputs["data"] is None:
        raise CohoraError("The study names no data. Add --set data=PATH.")
    training_map = get_training_map(inputs["run"])
    records, used_map = read_like_training(inputs["data"], inputs["map"], training_map)
    records.fingerprinting()
    records = drop_rare_descriptions(records, study.report.min_count)
    if isinstance(inputs["run"], Run) and inputs["run"].folder is not None:
        study = study.model_copy(update={"run": str(inputs["run"].folder)})
    if isinstance(inputs["data"], Records):
        study = study.model_copy(update=records.origin)
    split = inputs["split"]
    fixed = None if split is None else read_split(split, records)
    if fixed is None and study.evaluation.hold_out == "random":
        fixed = read_source_split(records)
    reused_map = used_map if inputs["map"] is None else None
    return Opened(study, records, inputs, fixed, reused_map=reused_map)


def set_up(
    given: Mapping[str, Any], overrides: Overrides, out: str | Path | None, overwrite: bool
) -> Setup:
    return with_cohort(open_study(given, overrides, out, overwrite, needs_outcome=True))


def with_cohort(opened: Opened, task: Task | None = None) -> Setup:
    """The cohort of `task`, or else of the study's labels file or its own task."""
    study, records, whole = opened.study, opened.records, False
    with stage("Building the cohort"):
        if task is None and opened.inputs["labels"] is not None:
            rows = opened.labels()
            whole = rows.columns == ["patient_id", "label"]
            cohort = given_labels.given_cohort(records, rows)
            wording = given_labels.wording(timed=not whole)
        else:
            task = task or _task(study, records)
            cohort, wording = task.build(records), task.wording(records)
    if isinstance(task, Onset) and study.task is not None:
        study = study.model_copy(update={"task": f"onset:{','.join(task.codes)}"})
    cohort = opened.within_split(cohort)
    return Setup(
        study,
        records,
        opened.inputs,
        opened.split,
        task,
        cohort,
        wording,
        whole,
        reused_map=opened.reused_map,
    )


def _check_choice(study: Study, labels: object) -> None:
    tasks = "readmission, mortality or onset:CODE,CODE"
    if (study.task is None) == (labels is None):
        raise CohoraError(f"Give either --task ({tasks}) or --labels FILE, and not both.")
    if study.task is not None and (
        study.task_name not in TASKS or (":" in study.task and study.task_name != Onset.name)
    ):
        raise CohoraError(f"{study.task!r} is not a task. Choose {tasks}.")


def _task(study: Study, records: Records) -> Task:
    task: Task = getattr(study, str(study.task_name))
    return task.of(str(study.task).partition(":")[2], records) if isinstance(task, Onset) else task


def read_source_split(records: Records) -> pl.DataFrame | None:
    if records.splits is None or "held_out" not in records.splits["split"]:
        return None
    split = pl.col("split").replace_strict(_MEDS_SPLITS, default=None)
    known = records.splits.join(records.patients, on="subject_id")
    return known.select("patient_id", split).drop_nulls()
