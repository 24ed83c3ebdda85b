"""A state of JSON values and arrays, as one safetensors file."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from cohora.errors import CohoraError
from cohora.studies.saved import check_version

FORMAT_VERSION = 1
FILE = "checkpoint.safetensors"
_ARRAY = "array in this file"


def write(state: dict[str, Any], folder: Path) -> None:
    arrays: dict[str, Any] = {}

    def set_aside(array: Any) -> dict[str, str]:
        arrays[name := str(len(arrays))] = np.ascontiguousarray(array)
        return {_ARRAY: name}

    text = json.dumps(state, default=set_aside)
    folder.mkdir(parents=True, exist_ok=True)
    with (draft := folder / f".{FILE}").open("wb") as file:
        file.write(save(arrays, {"format_version": str(FORMAT_VERSION), "state": text}))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(folder / FILE)


def read(folder: Path) -> dict[str, Any]:
    try:
        with safe_open(folder / FILE, "numpy") as file:
            notes = file.metadata()
            check_version(folder / FILE, int(notes["format_version"]), FORMAT_VERSION)
            state: dict[str, Any] = json.loads(
                notes["state"],
                object_hook=lambda one: file.get_tensor(one[_ARRAY]) if _ARRAY in one else one,
            )
    except CohoraError:
        raise
    except (OSError, SafetensorError, ValueError, KeyError, TypeError):
        raise CohoraError(
            f"{folder / FILE} is missing or damaged, so the study cannot resume. Start it again."
        ) from None
    return state
