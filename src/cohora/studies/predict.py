"""Applies a saved run to new records."""

from pathlib import Path
from typing import Any

import polars as pl

from cohora import output
from cohora.errors import CohoraError
from cohora.readers.lists import read_moments
from cohora.readers.map_reuse import read_like_training
from cohora.readers.maps import MapLike, load_map
from cohora.report.spreadsheet import write_csv
from cohora.spreading import on_cluster
from cohora.studies.migration import adapt_records
from cohora.studies.risks import Scorer
from cohora.studies.runs import CONTENTS, Run, not_a_run
from cohora.studies.saved import SavedModel, load_model


def predict(
    run: Run | str | Path,
    data: Any,
    out: str | Path | None = None,
    *,
    at: Any = None,
    explain: bool = False,
    map: MapLike = None,
    cluster: str | None = None,
    shared: str | Path | None = None,
    overwrite: bool = False,
) -> pl.DataFrame:
    """Apply a saved run to `data`, which needs no outcomes.

    A risk model gives `patient_id, visit_id, time, risk` at each index time of its task; if it was
    trained on labels without times, at the end of each record. Any other run gives the columns of
    its own file of patients. `at` (`patient_id`, and `time` or `visit_id`) gives the index times
    instead; a model of timed labels requires it. `map` defaults to the training records' map.
    `explain` adds the codes and tests that move each risk most, with their effects in log-odds.
    """
    model = run.model if isinstance(run, Run) else saved_model(Path(run))
    if explain and not isinstance(model, Scorer):
        raise CohoraError(f"--explain is for risks, and this is a {model.kind} run. Leave it out.")
    if out is not None:
        output.check_file(Path(out), overwrite, model.header)
    with on_cluster(cluster, shared, out):
        records, map = read_like_training(data, map, model.input_map)
        records = adapt_records(records, model)
        moments = None if at is None else read_moments(at, records, load_map(map).conventions)
        if isinstance(model, Scorer):
            found = model.apply(records, moments, explain)
        else:
            found = model.apply(records, moments)
    if out is not None:
        with output.new_file(Path(out), overwrite, model.header) as draft:
            write_csv(found, draft)
    return found


def saved_model(folder: Path) -> SavedModel:
    if (folder / "model").is_dir():
        return load_model(folder / "model")
    if (folder / CONTENTS).exists():
        raise CohoraError(f"{folder} holds no model. Make one with `cohora train`.")
    raise not_a_run(folder)
