"""The kinds of planted structure that `simulate` can draw."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from cohora.errors import CohoraError

# Each names a function of a random generator and the number of sites, which gives a `Scenario`.
_SCENARIOS = {
    "hospital": "batch.hospital",
    "different-sites": "batch.different_sites",
    "hierarchy": "hierarchy.scenario",
    "order": "courses.order",
    "pace": "courses.pace",
    "one-course": "courses.single",
    "uric-acid": "uric_acid.scenario",
}


class Scenario(NamedTuple):
    planted: dict[str, Any]
    """What goes into `planted.json`."""
    draw: Callable[[np.random.Generator, int, int, int], dict[str, pl.DataFrame]]
    """Tables by name, given a generator, the number of patients, and the first patient's and first
    visit's numbers. The names of those that hold the truth start with `truth/`."""


def scenario_of(name: str, rng: np.random.Generator, sites: int) -> Scenario:
    if name not in _SCENARIOS:
        raise CohoraError(f"{name!r} is not a scenario. Choose from {', '.join(_SCENARIOS)}.")
    module, function = _SCENARIOS[name].split(".")
    found: Scenario = getattr(import_module(f"cohora.simulation.{module}"), function)(rng, sites)
    return found
