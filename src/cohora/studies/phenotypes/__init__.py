"""The phenotype tree: which conditions organise a population, and each of its sub-cohorts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cohora.progress import stage
from cohora.readers.maps import MapLike
from cohora.studies.phenotypes.grove import Grove
from cohora.studies.phenotypes.runs import PhenotypeRun
from cohora.studies.settings import Overrides
from cohora.studies.setup import open_study


def phenotypes(
    data: Any,
    out: str | Path | None = None,
    *,
    depth: int | None = None,
    within: str | Sequence[str] | None = None,
    by: str | None = None,
    task: str | None = None,
    labels: Any = None,
    map: MapLike = None,
    split: Any = None,
    seed: int | None = None,
    set: Overrides = None,
    overwrite: bool = False,
) -> PhenotypeRun:
    """Grow the tree of conditions that organise a population, `depth` levels deep.

    `within` keeps only patients who have all of some codes. `by` (`sex`, `age` or `outcome`) adds
    a tree for each group. With `task` or `labels`, each node shows its outcome rate.
    """
    given = {"data": data, "task": task, "labels": labels, "map": map, "split": split, "seed": seed}
    own = {"depth": depth, "within": within, "by": by}
    return study({"command": "phenotypes", "phenotypes": own, **given}, set, out, overwrite)


def study(
    given: Mapping[str, Any], overrides: Overrides, out: str | Path | None, overwrite: bool
) -> PhenotypeRun:
    grove = Grove.of(open_study(given, overrides, out, overwrite))
    with stage("Writing the report"):
        run = PhenotypeRun.written(grove)
    run.saved(out, overwrite)
    return run
