"""The ridge model of one set of rows: what a site learns alone, or all learn pooled."""

import numpy as np

from cohora.numerics.losses import Floats
from cohora.numerics.search import RIDGE_STEP, on_grid
from cohora.numerics.site_step import SiteProblem

_LONGEST = 14
# A standard normal prior on a site's log-odds, which keeps a site with one class finite.
_INTERCEPT_RIDGE = 1.0


def choose_ridge(folds: SiteProblem, intercept_count: int = 0) -> tuple[Floats, Floats]:
    """Return each feature's ridge at the least validation loss, and each fold's weights under it.

    The last `intercept_count` features are site indicators, whose ridge is fixed.
    """
    is_intercept = np.arange(folds.design.features)[::-1] < intercept_count
    ridge = on_grid(10 * folds.curvature(), RIDGE_STEP) or 1.0
    weights, least = np.zeros((len(folds.fitted), folds.design.features)), np.inf
    for _ in range(_LONGEST):
        tried = folds.ridge(weights, np.where(is_intercept, _INTERCEPT_RIDGE, ridge), 3e-3)
        loss = float(np.vdot(folds.held, folds.loss.value(folds.labels, folds.scores(tried))))
        if loss >= least:
            break
        weights, least, ridge = tried, loss, ridge / RIDGE_STEP
    return np.where(is_intercept, _INTERCEPT_RIDGE, ridge * RIDGE_STEP), weights
