"""The `[subtypes]` table."""

from typing import Annotated

from pydantic import Field

from cohora.checks import Code
from cohora.models.autoencoder import SequenceAutoEncoder
from cohora.models.clustering import StableClusters
from cohora.models.estimator import Rate
from cohora.studies.settings import MethodSettings

Days = Annotated[float, Field(gt=0, le=36_500)]


class Settings(MethodSettings):
    estimators = (SequenceAutoEncoder, StableClusters)
    shared = ("features",)

    within: list[Code] = Field(default=[])
    """Only patients with one of these codes, from the first time that they have one."""
    days: Days | None = None
    """The model reads only this much of each course."""
    landmark_days: Days | None = None
    """When the clock of outcomes starts; by default after `days`, or the median course."""
    outcomes: list[Code] = Field(default=[])
    """Codes that are kept from the model and followed as outcomes, beside death."""
    targets: list[Code] = Field(default=[])
    """The decoder rebuilds only these, and the gaps."""
    level_weight: Rate = 0.3
    """Below the estimator's own: everyone has their own level of every test, and at full weight
    those levels drown out progression."""
    min_steps: Annotated[int, Field(ge=2)] = 2
    seeds: Annotated[int, Field(ge=1, le=50)] = 3
    max_features: Annotated[int, Field(ge=1, le=2000)] = 300
    max_patients: Annotated[int, Field(ge=50)] = 5000
    """At most so many are fitted on. All are assigned."""
