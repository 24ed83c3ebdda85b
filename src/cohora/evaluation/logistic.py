"""Many small logistic regressions at once, for the calibration slope and intercept."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from cohora.evaluation.predictions import Floats

_MAX_STEPS = 500
# Newton's method squares the error, so a step this short leaves about 1e-10.
_TOLERANCE = 1e-5


def fit_logistic(
    design: Floats, offset: Floats, rows: Floats, events: Floats, wanted: NDArray[np.bool_]
) -> Floats:
    """Maximum-likelihood coefficients (fits, terms), NaN where not wanted or not converged.

    ``design`` (points, terms) and ``offset`` (points) are shared. ``rows`` and ``events``
    (points, fits) are each fit's weight at each point, in all and with the outcome.
    """
    terms = design.shape[1]
    products = (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)
    result = np.full((len(wanted), terms), np.nan)
    active = np.flatnonzero(wanted)
    rows, events = rows.T[active], events.T[active]
    coefficients = np.zeros((len(active), terms))
    for _ in range(_MAX_STEPS):
        if not len(active):
            break
        risk = expit(np.einsum("ft,pt->fp", coefficients, design) + offset)
        expected = rows * risk
        gradient = (events - expected) @ design
        curvature = ((expected * (1 - risk)) @ products).reshape(-1, terms, terms)
        solvable = np.linalg.det(curvature) > 0
        curvature[~solvable] = np.eye(terms)
        step = np.linalg.solve(curvature, gradient[:, :, None])[:, :, 0]
        # Shortening a step that moves some logit by d to log(1 + d) always improves a logistic
        # likelihood, which spares a line search.
        reach = np.maximum(np.abs(step @ design.T).max(axis=1), _TOLERANCE**2)
        coefficients += step * (np.log1p(reach) / reach)[:, None]
        done = solvable & (reach < _TOLERANCE)
        result[active[done]] = coefficients[done]
        going = solvable & ~done
        if not going.all():
            active, coefficients = active[going], coefficients[going]
            rows, events = rows[going], events[going]
    return result
