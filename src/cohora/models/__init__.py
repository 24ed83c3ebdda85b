"""scikit-learn estimators. Each loads on first use, so only those in use cost start-up time."""

from importlib import import_module
from typing import Any

from cohora.models.catalogue import CATALOGUE

_OTHERS = {
    "ConvexSparsePCA": ".sparse_pca",
    "GraphPropagation": ".propagation",
    "MultiSite": ".multisite",
    "PopulationGP": ".gaussian_process",
    "SequenceAutoEncoder": ".autoencoder",
    "SequenceClassifier": ".arrays",
    "SequenceForecaster": ".arrays",
    "SequenceRegressor": ".arrays",
    "StableClusters": ".clustering",
    "TrajectoryFeatures": ".trajectories",
}


def _modules() -> dict[str, str]:
    listed = {entry.estimator: entry.module for entry in CATALOGUE.values()}
    return listed | _OTHERS


def __getattr__(name: str) -> Any:
    if name not in _modules():
        raise AttributeError(f"module 'cohora.models' has no attribute {name!r}")
    return getattr(import_module(_modules()[name], __name__), name)


def __dir__() -> list[str]:
    return ["CATALOGUE", *_modules()]
