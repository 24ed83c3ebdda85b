"""Settings checked by pydantic, with its complaints turned into one plain message."""

from difflib import get_close_matches
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ValidationError

from cohora.errors import CohoraError

Model = TypeVar("Model", bound=BaseModel)


def _as_written(code: Any) -> Any:
    if isinstance(code, float):
        raise ValueError("Put it in quotes: as a number, 345.10 would be 345.1")
    return str(code) if isinstance(code, int) else code


Code = Annotated[str, BeforeValidator(_as_written)]


def checked(model: type[Model], values: Any, where: str = "") -> Model:
    """`values` as a `model`. An error's message starts with `where`, and then the key's name."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
    path = [part for part in fault["loc"] if isinstance(part, str) and "[" not in part]
    key = where + ".".join(path)
    if fault["type"] == "missing":
        raise CohoraError(f"{key} is missing. Add it.")
    if fault["type"] == "extra_forbidden":
        known = list(_nested(model, path[:-1]).model_fields)
        close = get_close_matches(path[-1], known, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"The keys here are: {', '.join(known)}."
        raise CohoraError(f"{key} is not a setting. {hint}")
    rule = fault["msg"].removeprefix("Value error, ").replace("Input should", "It should")
    raise CohoraError(f"{key} is {fault['input']!r}. {rule}.")


def _nested(model: type[BaseModel], path: list[str]) -> type[BaseModel]:
    for name in path:
        if name in model.model_fields:
            model = next(iter(_models_in(model.model_fields[name].annotation)), model)
    return model


def _models_in(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for inner in get_args(annotation) for model in _models_in(inner)]
