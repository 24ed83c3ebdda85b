"""The base model, which gives each record its prior: a baseline, or one of the catalogue."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from cohora.errors import CohoraError
from cohora.features.scaling import Scaler
from cohora.features.settings import Form
from cohora.features.stay_matrix import Recipe, StayMatrix
from cohora.models.base import RiskModel
from cohora.models.catalogue import CATALOGUE
from cohora.models.forest import MatrixForest
from cohora.models.logistic import Logistic
from cohora.nn.sequences import Sequences
from cohora.studies.rare.inputs import Inputs, Question
from cohora.studies.rare.settings import BASELINES, Settings
from cohora.studies.settings import Study

_GRAPH = "+graph"


def propagated(base: str) -> str:
    """The name of a base model with propagation."""
    return base + _GRAPH


def title(model: str) -> str:
    base = model.removesuffix(_GRAPH)
    name = BASELINES[base].title if base in BASELINES else CATALOGUE[base].title
    # Two of the catalogue's models have a baseline's title.
    name += " (catalogue)" * (base in ("logistic", "forest"))
    return name + " + graph" * (base != model)


def model_class(base: str) -> type[RiskModel]:
    if base in BASELINES:
        return MatrixForest if BASELINES[base].forest else Logistic
    return CATALOGUE[base].load()


def estimator(base: str, study: Study, seed: int) -> RiskModel:
    kind = model_class(base)
    if kind is MatrixForest:
        return study.own(Settings).estimator(kind, seed)
    settings = study.estimator_settings("logistic" if base in BASELINES else base)
    return kind(**{**settings, "random_state": seed})


def form_of(base: str, question: Question) -> Form | None:
    """Which of `train`'s features the model takes. `--find` gives it none, since their groups and
    tallies are partly made of the condition's own codes."""
    if base in BASELINES or question.find:
        return None
    form = model_class(base).inputs
    return (
        "encounters" if form == "sequences" and question.features.representation == "svd" else form
    )


@dataclass(frozen=True)
class Encoder:
    """From records to what a base model takes."""

    base: str
    fitted: StayMatrix | Scaler

    @classmethod
    def fit(
        cls,
        base: str,
        training: Inputs,
        question: Question,
        own: Settings,
        vectors: pl.DataFrame | None,
    ) -> Self:
        features = question.features
        if (form := form_of(base, question)) and training.extracted:
            scaler = Scaler.fit(form, training.extracted, features)
            if scaler.columns.is_empty():
                raise CohoraError(
                    f"No code or test is known for {features.min_patients} or more training "
                    "patients, so there is nothing to learn from."
                )
            return cls(base, scaler)
        recipe = Recipe(
            own.representation if vectors is None else "embeddings",
            BASELINES[base].reduction if base in BASELINES else "none",
            own.dimensions,
            features.min_patients,
            features.max_features,
            vectors,
        )
        if model_class(base).inputs != "matrix":
            recipe = recipe._replace(reduction="pca")
        return cls(base, StayMatrix.fit(training.stays, recipe))

    def transform(self, inputs: Inputs) -> Any:
        if isinstance(self.fitted, Scaler):
            assert inputs.extracted is not None
            return self.fitted.transform(inputs.extracted)
        X = self.fitted.transform(inputs.stays)
        if model_class(self.base).inputs == "matrix":
            return X
        rows, later = np.arange(X.shape[0]), inputs.stays.previous >= 0
        first = np.maximum.accumulate(np.where(later, 0, rows))
        return Sequences(X, later.astype(np.float32), first, rows + 1, np.full(len(rows), -1))

    @classmethod
    def load(cls, folder: Path, base: str, question: Question) -> Self:
        form = form_of(base, question)
        return cls(base, Scaler.load(folder, form) if form else StayMatrix.load(folder))
