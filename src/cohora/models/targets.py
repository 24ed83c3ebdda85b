"""The kinds of target: how each is coded for a network, its loss, and the way back."""

from abc import ABC, abstractmethod
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from scipy.special import expit, logit, softmax
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss

from cohora.errors import CohoraError
from cohora.models.base import Floats
from cohora.models.series import Scale, numbers


class _Target(BaseModel, ABC):
    shape: tuple[int, ...]
    """Of one row's target."""

    def encode(self, y: NDArray[Any]) -> NDArray[np.float32]:
        """(rows, outputs), NaN where a target is missing."""
        if y.shape[1:] != self.shape:
            raise CohoraError(f"A target has shape {y.shape[1:]}, but in training {self.shape}.")
        return self._encode(y).reshape(len(y), -1).astype(np.float32)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self._losses(outputs, targets.nan_to_num()) * ~targets.isnan()

    @abstractmethod
    def _encode(self, y: NDArray[Any]) -> Floats: ...

    @abstractmethod
    def _losses(self, outputs: Tensor, targets: Tensor) -> Tensor: ...

    @abstractmethod
    def first_outputs(self, coded: NDArray[np.float32]) -> Floats:
        """(outputs,) the best answer that ignores the inputs."""

    @abstractmethod
    def decode(self, outputs: Floats) -> Floats:
        """From a network's outputs to probabilities, or to the targets' own units."""


class Numbers(_Target):
    """Regression, on standardised targets."""

    kind: Literal["numbers"] = "numbers"
    mean: list[float]
    sd: list[float]

    @classmethod
    def fit(cls, y: NDArray[Any]) -> Self:
        scale = Scale.fit(numbers(y, "y").reshape(len(y), -1))
        return cls(shape=y.shape[1:], mean=scale.mean.tolist(), sd=scale.sd.tolist())

    def _scale(self) -> Scale:
        return Scale(np.reshape(self.mean, self.shape), np.reshape(self.sd, self.shape))

    def _encode(self, y: NDArray[Any]) -> Floats:
        return self._scale().apply(numbers(y, "y"))

    def _losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return mse_loss(outputs, targets, reduction="none")

    def first_outputs(self, coded: NDArray[np.float32]) -> Floats:
        return np.zeros(coded.shape[1])

    def decode(self, outputs: Floats) -> Floats:
        return self._scale().undo(outputs.reshape(-1, *self.shape))


class Classes(_Target):
    """One of two or more classes."""

    kind: Literal["classes"] = "classes"
    classes: list[bool] | list[int] | list[float] | list[str]

    @classmethod
    def fit(cls, y: NDArray[Any]) -> Self:
        known = {_plain(label) for label in y[is_known(y)].tolist()}
        if len({isinstance(label, str) for label in known}) > 1:
            raise CohoraError("y mixes text and numbers. Use NaN or None for a missing label.")
        if any(isinstance(label, float) and not label.is_integer() for label in known):
            raise CohoraError("y holds fractions, not classes. Use SequenceRegressor.")
        if len(known) < 2:
            raise CohoraError(f"y must hold two or more classes, but holds {len(known)}.")
        return cls(shape=(), classes=sorted(known))

    def _encode(self, y: NDArray[Any]) -> Floats:
        places = {label: at for at, label in enumerate(self.classes)}
        coded, known = np.full(len(y), -1), is_known(y)
        try:
            coded[known] = [places[label] for label in y[known].tolist()]
        except KeyError as error:
            label = _plain(error.args[0])
            raise CohoraError(f"The label {label!r} is not a class of the training data.") from None
        return np.where(coded[:, None] < 0, np.nan, coded[:, None] == np.arange(len(places)))

    def _losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return -len(self.classes) * targets * torch.log_softmax(outputs, dim=1)

    def first_outputs(self, coded: NDArray[np.float32]) -> Floats:
        return np.log(_rates(coded))

    def decode(self, outputs: Floats) -> Floats:
        return np.asarray(softmax(outputs, axis=1))


class Flags(_Target):
    """A vector of yes-or-no labels."""

    kind: Literal["flags"] = "flags"

    def _encode(self, y: NDArray[Any]) -> Floats:
        flags = numbers(y, "y")
        if not np.isin(flags[~np.isnan(flags)], (0, 1)).all():
            raise CohoraError(
                "A vector of labels must hold only 0, 1 and NaN. For a class at each step, set "
                "per_step=True."
            )
        return flags

    def _losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(outputs, targets, reduction="none")

    def first_outputs(self, coded: NDArray[np.float32]) -> Floats:
        return np.asarray(logit(_rates(coded)))

    def decode(self, outputs: Floats) -> Floats:
        return np.asarray(expit(outputs)).reshape(-1, *self.shape)


Target = Annotated[Numbers | Classes | Flags, Field(discriminator="kind")]


def _rates(coded: NDArray[np.float32]) -> Floats:
    return np.asarray((np.nansum(coded, axis=0) + 0.5) / ((~np.isnan(coded)).sum(axis=0) + 1))


def is_known(labels: NDArray[Any]) -> NDArray[np.bool_]:
    """Where a label is neither None nor NaN, the one value that differs from itself."""
    return np.asarray((labels == labels) & (labels.astype(object) != np.array(None)))


def _plain(label: Any) -> Any:
    return label.item() if isinstance(label, np.generic) else label
