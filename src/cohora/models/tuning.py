"""Hyperparameter candidates: a few presets, and then a random search."""

import math
from collections.abc import Collection, Iterator
from itertools import chain
from typing import Any

from scipy.stats import loguniform
from sklearn.model_selection import ParameterSampler

from cohora.errors import CohoraError
from cohora.models.base import RiskModel

_ALTERNATIVES: list[dict[str, Any]] = [
    {"random_splits": False, "leaves": 15},
    {"leaves": 7, "leaf_rows": 20, "feature_share": 0.1},
    {"leaves": 63, "leaf_rows": 100, "penalty": 50.0},
    {"leaves": 4, "learning_rate": 0.06},
    {"dropout": 0.5, "hidden": 128, "embedding": 64},
    {"dropout": 0.15, "learning_rate": 0.002, "embedding": 64},
    {"dropout": 0.3, "hidden": 32, "weight_decay": 0.5},
    {"leaf_rows": 50, "encounters": 2},
    {"hidden": 32, "encounters": 2},
]
_SEARCH_SPACE: dict[str, Any] = {
    "leaves": range(4, 128),
    "leaf_rows": range(5, 201),
    "feature_share": [0.1, 0.2, 0.3, 0.5, 0.8],
    "row_share": [0.5, 0.8, 1.0],
    "random_splits": [True, False],
    "hidden": [32, 64, 128, 256],
    "embedding": [16, 32, 64, 128],
    "dropout": [0.0, 0.15, 0.3, 0.5],
    "encounters": range(1, 9),
}
# The scale of these differs between models, so each is sampled log-uniformly around its default.
_RELATIVE_RANGES = {"learning_rate": (0.3, 2), "penalty": (0.1, 10), "weight_decay": (0.1, 10)}
_SAMPLES_PER_TRIAL = 10


def candidates(
    estimator: RiskModel, trials: int, fixed: Collection[str] = ()
) -> list[dict[str, Any]]:
    """Return the empty change, and then `trials` distinct changes of hyperparameters.

    A hyperparameter that is `fixed`, or not at its default, never changes. If that leaves too few
    candidates this raises, except for the single trial that every study makes by default.
    """
    defaults = type(estimator)().get_params()
    tunable = {
        name: value
        for name, value in estimator.get_params().items()
        if value == defaults[name] and name not in fixed
    }
    presets = [preset for preset in _ALTERNATIVES if preset.keys() <= defaults.keys()]
    changes: list[dict[str, Any]] = [{}]
    for candidate in chain(presets, _sample_candidates(tunable, _SAMPLES_PER_TRIAL * trials)):
        change = {
            name: value for name, value in candidate.items() if tunable.get(name, value) != value
        }
        if change not in changes:
            changes.append(change)
        if len(changes) > trials:
            return changes[: trials + 1]
    if trials > 1:
        raise CohoraError(
            f"tuning.trials is {trials}, but {type(estimator).__name__} has only "
            f"{len(changes) - 1} hyperparameter candidates that leave its fixed settings "
            "unchanged. Lower tuning.trials, or remove the model from tuning.models."
        )
    return changes


def _sample_candidates(defaults: dict[str, Any], count: int) -> Iterator[dict[str, Any]]:
    """Yield up to `count` points of the search space of the hyperparameters in `defaults`."""
    space = {name: list(values) for name, values in _SEARCH_SPACE.items() if name in defaults}
    continuous = {
        name: loguniform(low * defaults[name], high * defaults[name])
        for name, (low, high) in _RELATIVE_RANGES.items()
        if isinstance(defaults.get(name), float) and defaults[name] > 0
    }
    if not continuous:
        count = min(count, math.prod(map(len, space.values())))
    for point in ParameterSampler(space | continuous, count, random_state=0):
        yield point | {name: float(f"{point[name]:.3g}") for name in continuous}
