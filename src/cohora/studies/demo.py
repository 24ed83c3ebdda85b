"""The main job on simulated patients."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cohora import output
from cohora.progress import stage
from cohora.readers import read
from cohora.simulation import simulate
from cohora.studies import train
from cohora.studies.runs import Run
from cohora.studies.settings import Overrides, settle

_PATIENTS = 4000


def demo(
    out: str | Path | None = None,
    *,
    patients: int | None = None,
    models: str | Sequence[str] | None = None,
    split: Any = None,
    seed: int | None = None,
    set: Overrides = None,
    overwrite: bool = False,
) -> Run:
    """Simulate `patients` patients, and train readmission models on their records."""
    given = {"patients": patients, "models": models, "split": split, "seed": seed}
    given = {key: value for key, value in given.items() if value is not None}
    return study({"command": "demo", **given}, set, out, overwrite)


def study(
    given: Mapping[str, Any], overrides: Overrides, out: str | Path | None, overwrite: bool
) -> Run:
    if out is not None:
        output.check_folder(Path(out), overwrite)
    given = {"patients": _PATIENTS, "task": "readmission", **given}
    settings = settle({**given, "split": None}, overrides)
    with stage("Simulating patients"):
        simulated = simulate(settings.patients or _PATIENTS, seed=settings.seed)
    return train.study({**given, "data": read(simulated)}, overrides, out, overwrite)
