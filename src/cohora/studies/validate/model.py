"""A saved model whose risks have been fitted afresh to other records."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import polars as pl

from cohora.cohorts.splits import Mask, folds_of
from cohora.cohorts.task import Task
from cohora.errors import CohoraError
from cohora.models.base import Floats
from cohora.models.calibration import Calibration, to_logits
from cohora.records import Records
from cohora.studies.matching import Mismatch
from cohora.studies.risks import Compared, Scorer, Scores
from cohora.studies.saved import load_model
from cohora.studies.setup import Setup

RECALIBRATED = "recalibrated"
_FOLDS = 10
_LEAST_OF_EACH_CLASS = 10
# Another hospital's rate may be quite another, so the fit is held back far less than in training.
_PRIOR_SD = 1.0


@dataclass(frozen=True)
class Recalibrated(Scorer):
    kind = RECALIBRATED

    original: Scorer
    calibration: Calibration

    @property
    def task(self) -> Task | None:
        return self.original.task

    @property
    def requires_index_times(self) -> bool:
        return self.original.requires_index_times

    def check(self, records: Records) -> list[Mismatch]:
        return self.original.check(records)

    def index(self, records: Records, moments: pl.DataFrame | None) -> pl.DataFrame:
        return self.original.index(records, moments)

    def score(self, records: Records, index: pl.DataFrame) -> Scores:
        risks, mismatches = self.original.score(records, index)
        return Scores(self.calibration.risks(to_logits(risks)), mismatches)

    def risks(self, records: Records, index: pl.DataFrame) -> Floats:
        return self.calibration.risks(to_logits(self.original.risks(records, index)))

    def reasons(self, records: Records, index: pl.DataFrame) -> pl.DataFrame:
        effects = pl.col("^effect_.*$") * self.calibration.slope
        return self.original.reasons(records, index).with_columns(effects.round(3))

    def compared(self, records: Records, index: pl.DataFrame) -> Compared | None:
        return self.original.compared(records, index)

    def _write(self, folder: Path) -> dict[str, Any]:
        self.original.save(folder / "original")
        return self.calibration.model_dump()

    @classmethod
    def _read(cls, folder: Path, card: dict[str, Any]) -> Self:
        return cls(cast(Scorer, load_model(folder / "original")), Calibration.model_validate(card))


def recalibrate(
    model: Scorer, risks: Floats, index: pl.DataFrame, test: Mask, setup: Setup
) -> tuple[Recalibrated, Floats]:
    """The new model, and for each `test` row a new risk that its own patient had no say in."""
    logits, labels = to_logits(risks), index["label"].to_numpy().astype(np.float64)
    fitting = test if setup.split is None else ~test
    fewest = min(index.filter(fitting & (labels == one))["patient_id"].n_unique() for one in (0, 1))
    if fewest < _LEAST_OF_EACH_CLASS:
        raise CohoraError(
            f"Recalibration needs {_LEAST_OF_EACH_CLASS} patients with the outcome and as many "
            f"without it, and one of those groups has {fewest}. Leave out --recalibrate."
        )

    def fitted(rows: Mask) -> Calibration:
        return Calibration.fit(logits[rows], labels[rows], _PRIOR_SD)

    whole = fitted(fitting)
    held_out = whole.risks(logits)
    if setup.split is None:
        for held in folds_of(index, _FOLDS, setup.study.seed):
            held_out[held] = fitted(~held).risks(logits[held])
    return Recalibrated(model, whole), held_out
