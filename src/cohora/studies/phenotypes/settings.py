"""The `[phenotypes]` table."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from cohora.checks import Code
from cohora.features.presence import Kind
from cohora.studies.settings import MethodSettings

DEEPEST = 8
MOST_NODES = 12_000


class Settings(MethodSettings):
    depth: Annotated[int, Field(ge=1, le=DEEPEST)] = 3
    branching: Annotated[int, Field(ge=1, le=100)] = 10
    """The most children that a node has."""
    min_patients: Annotated[int, Field(ge=2)] = 20
    """The least size of a node. It is never taken as under `report.min_count`."""
    within: list[Code] = Field(default=[])
    by: Literal["sex", "age", "outcome"] | None = None
    include: Annotated[list[Kind], Field(min_length=1)] = Field(default=["diagnoses"])
    level: Literal["code", "category", "section", "chapter"] = "category"
    icd: Literal["auto", "icd9", "icd10"] = "auto"
    """The revision that diagnoses are translated into."""
    age_bands: Annotated[list[Annotated[int, Field(ge=1, le=120)]], Field(min_length=1)] = Field(
        default=[45, 65, 80]
    )
    """The ages at which a new band begins."""
    resamples: Annotated[int, Field(ge=0, le=1000)] = 50
    features: Annotated[int, Field(ge=1)] = 100
    """How many of the largest nodes `train` gets as features."""
    edits: list[Annotated[str, Field(pattern="^(expand|prune)( |$)")]] = Field(default=[])
    """Each is `expand PATH` or `prune PATH`, and they are made in order."""

    @field_validator("age_bands")
    @classmethod
    def _rising(cls, starts: list[int]) -> list[int]:
        return sorted(set(starts))
