"""A model of one's own: naive Bayes on whether each feature is above its usual level."""

from typing import Annotated

import numpy as np
from pydantic import Field
from safetensors.numpy import load_file, save_file
from scipy import sparse

from cohora.models.estimator import with_settings
from cohora.models.matrix import MatrixModel


@with_settings
class NaiveBayes(MatrixModel):
    # These are the constructor's arguments, and the keys of --set and study.toml.
    smoothing: Annotated[float, Field(gt=0)] = 1.0
    patience: int = 0
    random_state: int = 0

    def _fit(self, X, y, validation, record):
        def share(rows):
            return ((X[rows] > 0).sum(axis=0) + self.smoothing) / (rows.sum() + 2 * self.smoothing)

        cases, others = share(y == 1), share(y == 0)
        absent = np.log((1 - cases) / (1 - others))
        # Features repeat one another, so their evidence is damped; the study calibrates the rest.
        damping = np.sqrt(X.shape[1])
        self.arrays_ = {
            "weights": (np.log(cases / others) - absent) / damping,
            "intercept": np.array([np.log(y.mean() / (1 - y.mean())) + absent.sum() / damping]),
        }

    def _logits(self, X):
        return (X > 0) @ self.arrays_["weights"] + self.arrays_["intercept"]

    def _contributions(self, X):
        """Gives the report its top predictors, and `predict --explain` its reasons."""
        return sparse.csr_array((X > 0) * self.arrays_["weights"])

    def _effort(self):
        return {}  # Nothing stops early, so a refit needs no other settings.

    def _save(self, folder):
        save_file(self.arrays_, folder / "weights.safetensors")

    def _load(self, folder):
        self.arrays_ = load_file(folder / "weights.safetensors")
