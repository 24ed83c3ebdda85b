"""The cohort study: index times, labels and attrition, with no model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from cohora.readers.maps import MapLike
from cohora.report import Section
from cohora.spreading import on_cluster
from cohora.studies.identity import compute_checksums
from cohora.studies.runs import Run
from cohora.studies.saved import SavedModel
from cohora.studies.sections import population, records
from cohora.studies.settings import Overrides
from cohora.studies.setup import Setup, set_up
from cohora.studies.writing import as_written, written_up


def cohort(
    data: Any,
    out: str | Path | None = None,
    *,
    task: str | None = None,
    labels: Any = None,
    map: MapLike = None,
    split: Any = None,
    seed: int | None = None,
    set: Overrides = None,
    cluster: str | None = None,
    shared: str | Path | None = None,
    overwrite: bool = False,
) -> Run:
    """Build the cohort of `task`, or of the `labels` file, and report who is in it."""
    given = {"data": data, "task": task, "labels": labels, "map": map, "split": split, "seed": seed}
    with on_cluster(cluster, shared, out):
        return study({"command": "cohort", **given}, set, out, overwrite)


def study(
    given: Mapping[str, Any], overrides: Overrides, out: str | Path | None, overwrite: bool
) -> Run:
    setup = set_up(given, overrides, out, overwrite)
    sections = [
        Section("The finding", population.summary(setup)),
        *population.sections(setup),
        Section("Caveats", records.caveats(setup)),
        records.section(setup, setup.cohort),
    ]
    title = f"Cohort for {setup.wording.outcome}"
    return as_run(setup, title, sections, [], {}).saved(out, overwrite)


def as_run(
    setup: Setup,
    title: str,
    sections: list[Section],
    headline: list[str],
    patients: dict[str, pl.DataFrame],
    model: SavedModel | None = None,
    shared_text: Sequence[str] = (),
) -> Run:
    """A study's run, with the cohort's own headline and files before the study's."""
    labelled = setup.cohort.labelled
    excluded = setup.cohort.candidates.drop_nulls("reason")
    size = (
        f"{labelled.height:,} {setup.wording.units} of {labelled['patient_id'].n_unique():,} "
        f"patients; {labelled['label'].sum():,} with {setup.wording.outcome}."
    )
    files = {
        "cohort": as_written(labelled, setup.records, "label", "outcome"),
        "excluded": as_written(excluded, setup.records, "reason"),
    }
    if model is not None:
        files["checksums"] = compute_checksums(setup.records, labelled)
    return written_up(
        setup,
        title,
        sections,
        [size, *headline],
        files | patients,
        setup.cohort,
        model,
        shared_text,
    )
