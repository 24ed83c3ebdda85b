"""The fits that a study makes on a set of rows, and how their scores become risks."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import optimize, sparse
from scipy.special import expit

from cohora.models.calibration import Calibration
from cohora.numerics.alone import choose_ridge
from cohora.numerics.losses import LOGISTIC, Floats
from cohora.numerics.site_step import Design, SiteProblem
from cohora.studies.multisite.dealing import can_tune

# The scale of a Cauchy prior on a site's log-odds: usually near the others', but maybe far off.
_SITES_APART = 0.5

TESTED, KEPT = 0, 1
"""After the folds come the model that is tested, and the one that is kept for `predict`."""


class Linear(NamedTuple):
    """Calibrated log-odds."""

    weights: Floats
    intercept: float

    def risks(self, X: sparse.csr_array) -> Floats:
        return np.asarray(expit(X @ self.weights + self.intercept))

    def levelled(self, shared: "Linear", X: sparse.csr_array, labels: Floats) -> "Linear":
        """With an intercept for these rows: near the `shared` model's level if they are few."""
        if not len(labels):
            return self
        scores = X @ self.weights
        level = np.mean(X @ shared.weights - scores) + shared.intercept

        def slope(shift: float) -> float:
            pull = 2 * shift / (_SITES_APART**2 + shift**2)
            return float((expit(scores + level + shift) - labels).sum() + pull)

        reach = abs(scores + level).max() + 50
        return Linear(self.weights, level + optimize.brentq(slope, -reach, reach))


@dataclass(frozen=True)
class Fits:
    X: sparse.csr_array
    rows: pl.DataFrame
    """`label` and `fold`, which is -1 for a test patient."""
    folds: int
    refit: bool = False
    """Whether the kept model is fitted on the test patients too."""

    @cached_property
    def tuning(self) -> SiteProblem:
        """The folds, on the training rows alone."""
        training = self.rows["fold"].to_numpy() >= 0
        rows = self.rows.filter(training)
        held = rows["fold"].to_numpy() == np.arange(self.folds)[:, None]
        labels = rows["label"].cast(pl.Float64).to_numpy()
        return SiteProblem(Design(self.X[training]), labels, LOGISTIC, ~held, held)

    @cached_property
    def final(self) -> SiteProblem:
        """The folds, `TESTED` and `KEPT`."""
        rows, design = self.rows.filter(pl.col("fold") >= 0), self.tuning.design
        if self.refit:
            rows, design = self.rows, Design(self.X)
        fold = rows["fold"].to_numpy()
        held = fold == np.arange(self.folds + 2)[:, None]
        fitted = ~held & (fold >= 0)
        fitted[self.folds + KEPT] = True
        return SiteProblem(
            design, rows["label"].cast(pl.Float64).to_numpy(), LOGISTIC, fitted, held
        )

    def calibrated(self, weights: Floats) -> tuple[float, Floats]:
        """The slope and the intercepts that turn the scores of `TESTED` and `KEPT` into log-odds.

        Each training patient is judged by the fold that held them out.
        """
        final = self.final
        labels = np.broadcast_to(final.labels, final.held.shape)[final.held]
        slope = Calibration.fit(final.scores(weights)[final.held], labels).slope
        return slope, final.intercepts(slope * weights)[self.folds :]

    def models(self, weights: Floats) -> list[Linear]:
        slope, intercepts = self.calibrated(weights)
        return list(map(Linear, slope * weights[self.folds :], intercepts))


def alone(X: sparse.csr_array, rows: pl.DataFrame, folds: int, intercept_count: int = 0) -> Linear:
    """The ridge model of the training rows, tuned and calibrated as the joint one is.

    The last `intercept_count` columns of `X` are site indicators.
    """
    if not can_tune(rows):
        # Too few to tune on: all that can be learned is how common the outcome is.
        labels = rows.filter(pl.col("fold") >= 0)["label"].to_numpy()
        odds = (labels.sum() + 0.5) / (len(labels) - labels.sum() + 0.5)
        return Linear(np.zeros(X.shape[1]), float(np.log(odds)))
    fits = Fits(X, rows, folds)
    ridge, weights = choose_ridge(fits.tuning, intercept_count)
    start = np.vstack([weights, weights.mean(axis=0), weights.mean(axis=0)])
    return fits.models(fits.final.ridge(start, ridge, 1e-3))[TESTED]


def predict_pooled(X: sparse.csr_array, rows: pl.DataFrame, folds: int) -> Floats:
    """Return the risks of one ridge model for all `rows`, with an intercept for each `site`."""
    sites = rows["site"].rank("dense").cast(pl.Int32).to_numpy() - 1
    row_index = np.arange(rows.height, dtype=np.int32)
    indicators = sparse.csr_array((np.ones(rows.height, dtype=X.dtype), (row_index, sites)))
    model = alone(sparse.hstack([X, indicators], format="csr"), rows, folds, indicators.shape[1])
    weights, site_effects = np.split(model.weights, [X.shape[1]])
    train_mask, labels = rows["fold"].to_numpy() >= 0, rows["label"].to_numpy()
    shared = Linear(weights, model.intercept + site_effects[sites[train_mask]].mean())
    risks = np.empty(rows.height)
    for site in range(len(site_effects)):
        # The joint model's final intercepts are estimated in the same way.
        at_site = sites == site
        training = at_site & train_mask
        risks[at_site] = shared.levelled(shared, X[training], labels[training]).risks(X[at_site])
    return risks
