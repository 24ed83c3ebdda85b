"""Estimators whose constructor is the one place for their settings, defaults and ranges."""

import inspect
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, TypeVar, dataclass_transform

from pydantic import BaseModel, ConfigDict, Field, create_model
from sklearn.base import BaseEstimator

from cohora.checks import checked

Count = Annotated[int, Field(ge=1)]
Rate = Annotated[float, Field(gt=0, le=1)]
Device = Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")]
T = TypeVar("T")


@dataclass_transform(kw_only_default=True, eq_default=False)
def with_settings(cls: type[T]) -> type[T]:
    """Make the constructor from the annotated attributes of `cls` and of its bases."""
    return dataclass(kw_only=True, eq=False, repr=False)(cls)


class Estimator(BaseEstimator):
    """The constructor's annotations are what ``--set``, ``study.toml`` and `fit` all check."""

    @classmethod
    @cache
    def settings_model(cls) -> type[BaseModel]:
        """The constructor's arguments, as a pydantic model that checks them."""
        fields: dict[str, Any] = {
            name: (parameter.annotation, parameter.default)
            for name, parameter in inspect.signature(cls).parameters.items()
        }
        config = ConfigDict(extra="forbid", allow_inf_nan=False)
        return create_model(cls.__name__, __config__=config, **fields)

    def _check_settings(self) -> dict[str, Any]:
        where = f"{type(self).__name__}: "
        return checked(self.settings_model(), self.get_params(), where).model_dump()
