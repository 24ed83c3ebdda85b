"""Messages travel as JSON text, so that a site's log holds the very characters that it sent."""

import json
from typing import Any

import numpy as np

Message = dict[str, Any]

FAILED = "failed"
"""The step of the only thing that a site says about its own error."""

SEAL = "seal"
"""The key that a site adds to each reply. Its value changes if the site's records or cohort do."""

_ARRAY = "__array__"
_KINDS = {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64}


def encode(message: Message) -> str:
    return json.dumps(message, default=_plain, separators=(",", ":"))


def decode(text: object) -> Message:
    """Raises ValueError unless `text` is a message."""
    try:
        message = json.loads(text, object_hook=_array) if isinstance(text, str) else None
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError("not a message") from error
    if not isinstance(message, dict) or not isinstance(message.get("step"), str):
        raise ValueError("not a message")
    return message


def _plain(value: object) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and value.dtype.kind in _KINDS:
        return {_ARRAY: value.dtype.kind, "shape": value.shape, "values": value.ravel().tolist()}
    raise TypeError(f"a message cannot hold {type(value).__name__}")


def _array(value: dict[str, Any]) -> Any:
    if _ARRAY not in value:
        return value
    return np.array(value["values"], dtype=_KINDS[value[_ARRAY]]).reshape(value["shape"])
