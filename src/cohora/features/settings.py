"""The settings of features."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Form = Literal["matrix", "sequences", "encounters"]
"""`encounters` are sequences whose steps are embedded by truncated SVD."""


class FeatureSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    windows: list[Annotated[int, Field(ge=1, le=36_500)]] = [30, 365]
    """Days before the index time, beside the latest visit, all before it, and the whole record."""
    step_hours: Annotated[float, Field(ge=0, le=8760)] | Literal["auto"] = "auto"
    """Above 0, a stay's first hours are cut into steps this long, and summarised more finely."""
    icd: Literal["auto", "icd9", "icd10", "both"] = "auto"
    """The revision that diagnoses are translated into; `both` leaves them as written."""
    finest: Literal["code", "category", "section", "chapter"] | Annotated[int, Field(ge=1)] = "code"
    """The level, or the number of characters, that ICD codes are rolled up to."""
    who_hierarchy: bool = True
    """Whether the ICD-10 hierarchy includes the codes that WHO lists and ICD-10-CM lacks."""
    groups: list[Literal["ccs", "ccsr", "charlson", "elixhauser"]] = [
        "ccs",
        "charlson",
        "elixhauser",
    ]
    representation: Literal["codes", "svd"] = "codes"
    """What the recurrent models get for each step."""
    encounter_days: Annotated[int, Field(ge=1, le=36_500)] = 730
    """How far back the encounters of the SVD representation reach."""
    min_patients: Annotated[int, Field(ge=1)] = 5
    """A feature is used only if this many training patients have it."""
    max_features: Annotated[int, Field(ge=1)] = 5000
    memory_gb: Annotated[float, Field(gt=0)] = 1.5
    """Features that take more stay on disk while the models train."""

    @property
    def hours_a_step(self) -> float:
        """0 if steps are whole visits."""
        return 0 if self.step_hours == "auto" else self.step_hours
