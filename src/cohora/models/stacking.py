"""Weights that combine several models' log-odds."""

import numpy as np
from numpy.typing import NDArray
from scipy import optimize
from scipy.special import expit

from cohora.models.base import Floats
from cohora.numerics.losses import log_loss

# Models of one outcome agree so much that few patients cannot tell their weights apart. A prior of
# this spread holds the weights near a plain average until they can.
_PRIOR_SD = 0.2
_PARTS = 5


def stack_weights(logits: Floats, labels: NDArray[np.floating]) -> Floats:
    """A weight of 0 or more for each column of `logits`, which is (rows, models)."""
    centred, count = logits - logits.mean(axis=0), logits.shape[1]
    base, strength = logits.mean(), 1 / (_PRIOR_SD**2 * len(labels))

    def objective(point: Floats) -> tuple[float, Floats]:
        combined, pull = base + point[0] + centred @ point[1:], point[1:] - 1 / count
        errors = (expit(combined) - labels) / len(labels)
        value = log_loss(labels, combined) + strength * pull @ pull / 2
        return value, np.concatenate([[errors.sum()], errors @ centred + strength * pull])

    start = np.concatenate([[0], np.full(count, 1 / count)])
    bounds = [(None, None)] + [(0, None)] * count
    return np.asarray(optimize.minimize(objective, start, jac=True, bounds=bounds, tol=1e-10).x[1:])


def held_out_logits(
    logits: Floats, labels: NDArray[np.floating], patients: NDArray[np.int64]
) -> Floats:
    """The stack's log-odds, each row's from weights fitted without its patient.

    Scored on the rows that set its weights, a stack could never lose to one of its own models.
    """
    part = np.unique(patients, return_inverse=True)[1] % _PARTS
    combined, centre = np.empty(len(labels)), logits.mean(axis=0)
    for number in np.unique(part):
        rows = part == number
        weights = stack_weights(logits[~rows], labels[~rows]) if (~rows).any() else 1 / len(centre)
        combined[rows] = centre.mean() + ((logits[rows] - centre) * weights).sum(axis=1)
    return combined
