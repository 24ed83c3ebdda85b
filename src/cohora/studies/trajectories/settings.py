"""The `[trajectories]` table of study.toml."""

from typing import Annotated

from pydantic import Field

from cohora.checks import Code
from cohora.models.elastic_net import ElasticLogistic
from cohora.models.trajectories import TrajectoryFeatures
from cohora.studies.settings import MethodSettings


class Settings(MethodSettings):
    estimators = (TrajectoryFeatures, ElasticLogistic)
    withheld = ("least_averaged",)
    shared = ("evaluation",)

    lab: list[Code] = Field(default=[])
    """The tests. For `train`, none means those measured in the most patients."""
    mapped: Annotated[int, Field(ge=20, le=20_000)] = 1000
    """How many patients t-SNE lays out. Each other one is put where their nearest is."""
