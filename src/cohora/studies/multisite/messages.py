"""What the parties say to each other. Each checks what it hears against these."""

from typing import Annotated, Any, Literal, Self, TypeVar

import numpy as np
import polars as pl
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    model_validator,
)

from cohora.errors import CohoraError
from cohora.features.agreement import DESCRIPTION
from cohora.features.named import KEY
from cohora.numerics.losses import Floats

Message = dict[str, Any]
"""JSON values and NumPy arrays, with a `step`."""

M = TypeVar("M", bound=BaseModel)
# Far beyond any honest value, and safe to square.
_HUGE = 1e15


def _numbers(value: Any) -> Floats:
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "fiu":
        raise ValueError("it should be an array of numbers")
    if not (abs(value.astype(np.float64)) < _HUGE).all():
        raise ValueError("it holds values that are not finite")
    return value.astype(np.float64)


Array = Annotated[Floats, PlainValidator(_numbers), PlainSerializer(lambda array: array)]
Number = Annotated[float, Field(gt=-_HUGE, lt=_HUGE)]
Size = Annotated[float, Field(ge=0, lt=_HUGE)]
Count = Annotated[int, Field(ge=0, lt=2**40)]


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    def plain(self) -> Message:
        return self.model_dump()


class Features(Part):
    """`agreement.DESCRIPTION`, column by column."""

    window: list[str]
    statistic: list[str]
    code: list[str]
    detail: list[str]
    patients: Array
    mean: Array
    sd: Array

    @model_validator(mode="after")
    def _sound(self) -> Self:
        if (
            len(
                {
                    np.shape(part) if isinstance(part, np.ndarray) else (len(part),)
                    for _, part in self
                }
            )
            > 1
        ):
            raise ValueError("its columns differ in length")
        if (self.sd < 0).any() or not ((self.patients >= 1) & (self.patients < 2**40)).all():
            raise ValueError("it holds an impossible count or spread")
        keys = zip(self.window, self.statistic, self.code, self.detail, strict=True)
        if len(set(keys)) < len(self.code):
            raise ValueError("it names a feature twice")
        return self

    @classmethod
    def of(cls, frame: pl.DataFrame) -> Self:
        return cls.model_validate(
            {c.name: c.to_list() if c.name in KEY else c.to_numpy() for c in frame}
        )

    def same_as(self, other: Self) -> bool:
        return all(
            one == two if isinstance(one, list) else np.array_equal(one, two)
            for (_, one), (_, two) in zip(self, other, strict=True)
        )

    def frame(self) -> pl.DataFrame:
        return pl.DataFrame(dict(self)).cast(DESCRIPTION)


class Shared(Part):
    """The model for a site that has none of its own: calibrated log-odds, one for each of the
    training patients and all patients."""

    weights: Array
    intercepts: Array


class Request(Part):
    step: Literal["introduce", "describe", "prepare", "learn", "calibrate", "evaluate"]
    number: Count
    """Echoed in the reply, so that a late reply is not taken for that of a later request."""
    settings: dict[str, Any]
    features: Features | None = None
    final: bool = False
    weights: Array | None = None
    target: Array | None = None
    step_size: Annotated[float, Field(gt=0, lt=_HUGE)] = 1.0
    shared: Shared | None = None


class Introduction(Part):
    patients: Count
    """Coarse; 0 from a site that is too small to send anything."""
    icd: Literal["icd9", "icd10", "both"]
    dated: bool
    simulated: bool
    codes: Annotated[list[str], Field(max_length=1000)]
    """The full codes that this site took an onset task to mean."""
    timed_labels: bool = False
    untimed_labels: bool = False
    """Whether a labels file gives the outcomes, with index times or without them."""


class Description(Part):
    features: Features


class Preparation(Part):
    curvature: Size


class Update(Part):
    gradient: Array
    validation_loss: Size


class Recalibration(Part):
    """The line from the shared weights' score to log-odds that fits this site."""

    slope: Size
    intercepts: Array


class Estimate(Part):
    """An AUROC, or a difference of two, with its 95% interval."""

    model: Literal[
        "alone",
        "joint",
        "joint minus alone",
        "permutation control",
        "extent baseline",
        "joint minus extent baseline",
    ]
    value: Number | None
    low: Number | None
    high: Number | None


class Assessment(Part):
    patients: Count
    """Test patients, coarse."""
    estimates: Annotated[list[Estimate], Field(max_length=6)]


REPLIES: dict[str, type[Part]] = {
    "introduce": Introduction,
    "describe": Description,
    "prepare": Preparation,
    "learn": Update,
    "calibrate": Recalibration,
    "evaluate": Assessment,
}


def heard(kind: type[M], message: Any, what: str) -> M:
    try:
        return kind.model_validate(message)
    except ValidationError as error:
        fault = error.errors()[0]
    where = ".".join(map(str, fault["loc"]))[:80] or "the message"
    raise CohoraError(f"{what} is refused: {where}: {fault['msg'].removeprefix('Value error, ')}.")


def shaped(array: Floats | None, shape: tuple[int, ...], what: str) -> Floats:
    if array is None or array.shape != shape:
        found = "missing" if array is None else f"of the shape {array.shape}"
        raise CohoraError(f"{what} is refused: a vector is {found}, and {shape} is needed.")
    return array
