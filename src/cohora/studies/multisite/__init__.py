"""A model for each site, learned jointly."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cohora.readers.maps import MapLike
from cohora.studies.runs import Run
from cohora.studies.settings import Overrides
from cohora.studies.setup import set_up


def multisite(
    data: Any,
    out: str | Path | None = None,
    *,
    task: str | None = None,
    labels: Any = None,
    map: MapLike = None,
    split: Any = None,
    seed: int | None = None,
    set: Overrides = None,
    overwrite: bool = False,
) -> Run:
    """Learn a model for each site jointly, and compare it with each site alone and all pooled.

    The sites and the coordinator are those of `cohora federation`, here in one process.
    """
    given = {"data": data, "task": task, "labels": labels, "map": map, "split": split, "seed": seed}
    return study({"command": "multisite", **given}, set, out, overwrite)


def study(
    given: Mapping[str, Any], overrides: Overrides, out: str | Path | None, overwrite: bool
) -> Run:
    # Imported here, so that `predict` and a coordinator load only the modules that they need.
    from cohora.studies.multisite.comparison import compared
    from cohora.studies.multisite.one_machine import learn

    return compared(learn(set_up(given, overrides, out, overwrite))).saved(out, overwrite)
