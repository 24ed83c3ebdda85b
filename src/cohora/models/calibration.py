"""Turns a model's log-odds into risks that can be taken at face value."""

from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy import optimize
from scipy.special import expit, logit

from cohora.models.base import Floats
from cohora.numerics.losses import log_loss

# The spread of a prior belief that the model needs no correction. Thousands of validation patients
# outweigh it; a dozen cannot turn a model upside down.
_PRIOR_SD = 0.3
_MARGIN = 1e-12


def to_logits(risks: Floats) -> Floats:
    """Return the log-odds of `risks`, which are finite for risks of 0 and 1 too."""
    return np.asarray(logit(np.clip(risks, _MARGIN, 1 - _MARGIN)))


class Calibration(BaseModel):
    """``risk = expit(intercept + slope * log-odds)``, with a positive slope."""

    intercept: float
    slope: float

    @classmethod
    def fit(cls, logits: Floats, labels: NDArray[np.floating], prior_sd: float = _PRIOR_SD) -> Self:
        centre = logits.mean()

        def objective(point: Floats) -> float:
            shift, log_slope = point
            corrected = centre + shift + np.exp(log_slope) * (logits - centre)
            return float(
                log_loss(labels, corrected) + point @ point / (2 * prior_sd**2 * len(labels))
            )

        shift, log_slope = optimize.minimize(objective, np.zeros(2), tol=1e-7).x
        slope = np.exp(log_slope)
        return cls(intercept=centre + shift - slope * centre, slope=slope)

    def risks(self, logits: Floats) -> Floats:
        return np.asarray(expit(self.intercept + self.slope * logits))
