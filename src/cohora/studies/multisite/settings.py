"""The `[multisite]` table of study.toml, and the part of a study that travels to its sites."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from cohora.checks import Code
from cohora.errors import CohoraError
from cohora.models.multisite import MultiSite
from cohora.studies.settings import PATH_KEYS, TASKS, Evaluation, MethodSettings, Study, settle

_TRAVELLING = {"task", "seed", "features", "evaluation", "report", "multisite", *TASKS}


class Settings(MethodSettings):
    estimators = (MultiSite,)
    withheld = ("loss",)
    shared = ("features", "evaluation")

    graph: list[tuple[Code, Code]] = Field([])
    """The pairs of related sites, for the graph penalty."""
    tolerance: Annotated[float, Field(ge=1e-6, le=0.1)] = 1e-5
    """Features are in single precision, which allows no less than 1e-6."""


def pathless(settings: Mapping[str, Any]) -> Study:
    """The study of `settings`, which come from another party and so may name no file."""
    if paths := [key for key in (*PATH_KEYS, "learned") if settings.get(key)]:
        raise CohoraError(
            f"The study sets {paths[0]}, but each site's operator alone names its files. "
            "Remove that setting."
        )
    if settings.get("command", "multisite") != "multisite":
        raise CohoraError(f"The study's command is {settings['command']!r}. It must be multisite.")
    if other := sorted(settings.keys() - _TRAVELLING - {"command", "provenance", "learned"}):
        raise CohoraError(f"{other[0]} is not a setting of a study across sites. Remove it.")
    study = settle({**settings, "command": "multisite"}, None)
    for key, value in study.evaluation:
        if key not in ("test_share", "resamples") and value != getattr(Evaluation(), key):
            raise CohoraError(
                f"evaluation.{key} does not apply to a study across sites, where each site tests "
                "on its own patients. Use --split, evaluation.test_share or multisite.folds."
            )
    return study


def travelling(study: Study) -> dict[str, Any]:
    """The inverse of `pathless`, as JSON values."""
    return study.model_dump(mode="json", include=_TRAVELLING, exclude_none=True)


def estimator_of(study: Study) -> MultiSite:
    return study.own(Settings).estimator(MultiSite, study.seed)
