"""Losses of a linear score: log-odds for the logistic loss, the outcome itself for the squared."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

Floats = NDArray[np.float64]


class Loss(NamedTuple):
    """A row's loss. Its slope in the score is ``mean(score) - label``."""

    value: Callable[[Floats, Floats], Floats]
    """Of labels and scores."""
    mean: Callable[[Floats], Floats]
    score: Callable[[Floats], Floats]
    """The inverse of `mean`."""
    curvature: Callable[[Floats], Floats]
    """Of the mean."""
    steepest: float
    """The greatest curvature."""
    quadratic: bool


SQUARED = Loss(lambda y, s: (s - y) ** 2 / 2, np.asarray, np.asarray, np.ones_like, 1, True)
LOGISTIC = Loss(
    lambda y, s: np.logaddexp(0, s) - y * s, expit, logit, lambda p: p * (1 - p), 0.25, False
)
LOSSES = {"squared": SQUARED, "logistic": LOGISTIC}


def log_loss(labels: NDArray[np.floating], logits: NDArray[np.floating]) -> float:
    """The mean negative log-likelihood of 0-or-1 `labels`."""
    return float(np.mean(LOGISTIC.value(np.asarray(labels), np.asarray(logits))))
