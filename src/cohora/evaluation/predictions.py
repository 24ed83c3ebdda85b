"""A frame of predictions, checked once and turned into arrays."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cohora.errors import CohoraError

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

COLUMNS = ("patient_id", "model", "label", "risk")


@dataclass(frozen=True)
class Scored:
    """One model's rows. Patients are numbered from 0 in id order, whatever the row order."""

    patient: Indices
    label: Floats
    risk: Floats

    @property
    def patients(self) -> int:
        return int(self.patient.max()) + 1

    def take(self, rows: Indices) -> "Scored":
        return Scored(self.patient[rows], self.label[rows], self.risk[rows])


def by_model(predictions: pl.DataFrame) -> dict[str, Scored]:
    """Each model's rows, in the order in which the models first appear."""
    _check(predictions)
    return {
        str(model): Scored(
            patient=rows["patient_id"].cast(pl.String).rank("dense").cast(pl.Int64).to_numpy() - 1,
            label=rows["label"].cast(pl.Float64).to_numpy(),
            risk=rows["risk"].cast(pl.Float64).to_numpy(),
        )
        for (model,), rows in predictions.group_by("model", maintain_order=True)
    }


def _check(predictions: pl.DataFrame) -> None:
    for name in COLUMNS:
        if name not in predictions.columns:
            raise CohoraError(
                f"The predictions have no column {name!r}. They need {', '.join(COLUMNS)}."
            )
        if predictions[name].has_nulls():
            raise CohoraError(
                f"Column {name!r} of the predictions has empty cells. Drop those rows."
            )
    for name, allowed, wanted in (
        ("label", pl.col("label").is_in([0.0, 1.0]), "0 or 1"),
        ("risk", pl.col("risk").is_between(0.0, 1.0), "a number from 0 to 1"),
    ):
        column = predictions[name]
        if column.dtype.is_numeric() or column.dtype == pl.Boolean:
            column = column.cast(pl.Float64).to_frame().filter(~allowed).to_series()
        if len(column):
            raise CohoraError(
                f"Column {name!r} of the predictions holds {column[0]!r}. It must be {wanted}."
            )
