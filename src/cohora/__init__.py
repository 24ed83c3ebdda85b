"""Machine learning on longitudinal health records.

Names load on first use, so that ``import cohora`` is instant and ``cohora.nn`` works on a machine
that has only NumPy, SciPy and PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cohora.errors import CohoraError, CohoraWarning
    from cohora.readers import read
    from cohora.readers.fetching import fetch
    from cohora.records import Records
    from cohora.simulation import simulate
    from cohora.studies.cohort import cohort
    from cohora.studies.demo import demo
    from cohora.studies.inspect import inspect
    from cohora.studies.multisite import multisite
    from cohora.studies.phenotypes import phenotypes
    from cohora.studies.predict import predict
    from cohora.studies.rare import rare
    from cohora.studies.repeat import run
    from cohora.studies.runs import Run, load
    from cohora.studies.subtypes import subtypes
    from cohora.studies.train import train
    from cohora.studies.trajectories import trajectories
    from cohora.studies.validate import validate

__version__ = "0.3.0"

__all__ = [
    "CohoraError",
    "CohoraWarning",
    "Records",
    "Run",
    "cohort",
    "demo",
    "fetch",
    "inspect",
    "load",
    "multisite",
    "phenotypes",
    "predict",
    "rare",
    "read",
    "run",
    "simulate",
    "subtypes",
    "train",
    "trajectories",
    "validate",
]

_HOMES = {
    "CohoraError": "errors",
    "CohoraWarning": "errors",
    "Records": "records",
    "Run": "studies.runs",
    "cohort": "studies.cohort",
    "demo": "studies.demo",
    "fetch": "readers.fetching",
    "inspect": "studies.inspect",
    "load": "studies.runs",
    "predict": "studies.predict",
    "read": "readers",
    "run": "studies.repeat",
    "simulate": "simulation",
    "train": "studies.train",
    "multisite": "studies.multisite",
    "phenotypes": "studies.phenotypes",
    "rare": "studies.rare",
    "subtypes": "studies.subtypes",
    "trajectories": "studies.trajectories",
    "validate": "studies.validate",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"cohora.{_HOMES[name]}"), name)
    if name in ("codes", "federation", "models", "nn"):
        return import_module(f"cohora.{name}")
    raise AttributeError(f"module 'cohora' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "codes", "federation", "models", "nn"]
