"""Repeats a study from its saved settings."""

import warnings
from importlib import import_module
from pathlib import Path
from typing import get_args

from cohora.errors import CohoraError, CohoraWarning
from cohora.readers.maps import read_toml
from cohora.readers.tables.addresses import is_address
from cohora.spreading import on_cluster
from cohora.studies.runs import Run
from cohora.studies.settings import PATH_KEYS, Overrides, Study, pairs

_COMMANDS = get_args(Study.model_fields["command"].annotation)


def run(
    study: str | Path,
    out: str | Path | None = None,
    *,
    split: str | Path | None = None,
    seed: int | None = None,
    set: Overrides = None,
    cluster: str | None = None,
    shared: str | Path | None = None,
    overwrite: bool = False,
) -> Run:
    """Run the `study.toml` at `study`, or in that folder. Its paths start from its own folder."""
    path = Path(study, "study.toml") if Path(study).is_dir() else Path(study)
    saved = read_toml(path)
    command = saved.setdefault("command", "train")
    if command not in _COMMANDS:
        raise CohoraError(f"{path}: command is {command!r}. Choose from {', '.join(_COMMANDS)}.")
    files = [key for key in PATH_KEYS if key in saved and not is_address(saved[key])]
    saved |= {key: path.parent / str(saved[key]) for key in files}
    saved |= {key: value for key, value in (("split", split), ("seed", seed)) if value is not None}
    before = saved["provenance"] if isinstance(saved.get("provenance"), dict) else {}
    named = [*saved, *dict(pairs(set)), *["data"] * (command == "demo")]
    if lost := [key for key in before.get("in_memory", []) if key not in named]:
        raise CohoraError(
            f"{path} was run with its {lost[0]} in memory, so it cannot name it. Save that to a "
            f"file, and add --set {lost[0]}=PATH."
        )
    with on_cluster(cluster, shared, out):
        repeat: Run = import_module(f"cohora.studies.{command}").study(saved, set, out, overwrite)
    now = repeat.settings["provenance"]
    for key, what in (("fingerprint", "records"), ("cohort", "index times, labels or split")):
        if key in before and before[key] != now.get(key):
            message = f"The {what} are not those that {path} was run on, so the results may differ."
            warnings.warn(message, CohoraWarning, stacklevel=2)
            break
    return repeat
