"""The fitted part of features: which columns to use, and on what scale."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from scipy import sparse

from cohora.features.embedding import fit_projection
from cohora.features.extraction import Extracted
from cohora.features.named import COUNT, EARLIER, EVER, KEY, VISIT, Named
from cohora.features.ranges import STATISTICS
from cohora.features.settings import FeatureSettings, Form
from cohora.nn.sequences import Sequences

# A slipped decimal point must not flatten a whole test's scale.
_TAIL = 0.002
_CHUNK = 100_000
_SCALE = dict.fromkeys(["low", "high", "median", "spread", "mean", "sd"], pl.Float64())
SCHEMA = pl.Schema({**KEY, "patients": pl.Int64(), **_SCALE})


@dataclass(frozen=True)
class Scaler:
    """A count becomes log2(1 + count). A measurement is clipped to its training range, has its
    long tails drawn in by asinh, and is standardised, so that an absent one reads as the mean.

    For encounters, a count becomes 1, a measurement runs from 0 to 1, and then both are embedded.
    """

    form: Form
    columns: pl.DataFrame
    """`SCHEMA`: each feature, the training patients who have it, and a measurement's scale."""
    projection: NDArray[np.float32] | None = None
    variance_kept: pl.DataFrame | None = None

    @classmethod
    def fit(cls, form: Form, training: Extracted, settings: FeatureSettings) -> Self:
        named, values, owners = by_column(training, form)
        columns = named.columns.with_row_index("place").with_columns(
            patients=patients_with(values, owners), signature=_signatures(values)
        )
        # Of columns that are the same in every row, the one with the plainest name is kept.
        plainness = [
            pl.col("window").replace_strict({VISIT: 0, EARLIER: 1, EVER: 2}, default=3),
            pl.col("statistic").replace_strict(STATISTICS, range(len(STATISTICS)), default=-1),
            pl.col("detail").str.len_chars(),
            pl.col("code").str.starts_with("CONCEPT/"),
            pl.col("code").str.contains("^(?:CCSR?|CHARLSON|ELIXHAUSER)/|^ICD.*-"),
            -pl.col("code").str.len_chars().cast(pl.Int32),
        ]
        columns = (
            columns.filter(pl.col("patients") >= settings.min_patients)
            .sort(*plainness, *KEY.names())
            .unique(["signature", pl.col("statistic") == COUNT], keep="first", maintain_order=True)
            .sort("patients", descending=True, maintain_order=True)
            .head(settings.max_features)
            .sort(KEY.names())
        )
        scales = [
            _scale(values.data[values.indptr[place] : values.indptr[place + 1]])
            if statistic != COUNT
            else (0.0, 1.0, 0.0, 1.0, 0.0, 1.0)
            for place, statistic in columns.select("place", "statistic").iter_rows()
        ]
        scaled = pl.DataFrame(scales, schema=_SCALE, orient="row")
        scaler = cls(form, columns.hstack(scaled).filter(pl.col("sd") > 0).select(SCHEMA.names()))
        if form != "encounters" or scaler.columns.is_empty():
            return scaler
        projection, kept = fit_projection(scaler._scaled(named), scaler.columns["code"])
        return replace(scaler, projection=projection, variance_kept=kept)

    def transform(self, extracted: Extracted, embed: bool = True) -> sparse.csr_array | Sequences:
        found = extracted.forms[self.form]
        if isinstance(found, Named):
            return self._scaled(found)
        steps = self._scaled(found.steps)
        steps = self.embedded(steps) if embed else steps
        return Sequences(steps, found.gaps, found.first, found.stop, found.tail)

    def save(self, folder: Path) -> None:
        columns = json.dumps(self.columns.to_dict(as_series=False))
        (folder / f"{self.form}.json").write_text(columns, encoding="utf-8")
        if self.projection is not None:
            save_file({"projection": self.projection}, folder / f"{self.form}.safetensors")

    @classmethod
    def load(cls, folder: Path, form: Form) -> Self:
        columns = pl.DataFrame(json.loads((folder / f"{form}.json").read_bytes()), SCHEMA)
        if form != "encounters":
            return cls(form, columns)
        return cls(form, columns, load_file(folder / f"{form}.safetensors")["projection"])

    def embedded(self, steps: sparse.csr_array) -> sparse.csr_array:
        if self.projection is None:
            return steps
        return sparse.csr_array(steps @ self.projection[:-1] + self.projection[-1])

    def _scaled(self, named: Named) -> sparse.csr_array:
        values = named.aligned(self.columns)
        at = values.indices
        scale = self.columns.select(*_SCALE).cast(pl.Float32).to_numpy().T
        measured = np.flatnonzero((self.columns["statistic"] != COUNT).to_numpy()[at])
        data = (
            np.ones_like(values.data)
            if self.form == "encounters"
            else np.log2(1 + abs(values.data))
        )
        for some in np.array_split(measured, len(measured) // _CHUNK + 1):
            low, high, median, spread, mean, sd = scale[:, at[some]]
            value = np.clip(values.data[some], low, high)
            if self.form == "encounters":
                data[some] = (value - low) / (high - low)
            else:
                data[some] = (np.arcsinh((value - median) / spread) - mean) / sd
        scaled = sparse.csr_array((data, at, values.indptr), shape=values.shape)
        # A fixed order of summing keeps a risk the same whoever else is in the records.
        scaled.sort_indices()
        return scaled


def by_column(features: Extracted, form: Form) -> tuple[Named, sparse.csc_array, NDArray[np.int64]]:
    """The rows or steps in use; their values with each patient's together; and whose those are."""
    found, patients = features.forms[form], features.patients
    if isinstance(found, Named):
        named = found
    else:
        rows, patients = found.used(patients)
        named = found.steps.rows(rows)
    return named, named.values[np.argsort(patients, kind="stable")].tocsc(), np.sort(patients)


def patients_with(values: sparse.csc_array, patient: NDArray[np.int64]) -> NDArray[np.int64]:
    """How many patients have each column. A patient's rows are together."""
    owner = np.cumsum(np.diff(patient, prepend=patient[:1]) != 0, dtype=np.int32)[values.indices]
    new = np.ones(len(owner) + 1, dtype=bool)
    new[1:-1] = owner[1:] != owner[:-1]
    new[values.indptr] = True
    counts = np.add.reduceat(new, values.indptr, dtype=np.int64)[:-1]
    return np.where(np.diff(values.indptr) > 0, counts, 0)


def _signatures(values: sparse.csc_array) -> NDArray[np.float64]:
    """A number that is equal for equal columns and, in practice, for no others."""
    weights = np.random.default_rng(0).random(values.shape[0])
    # The shift tells a measured zero from an absent value.
    shifted = (values.data + np.pi, values.indices, values.indptr)
    return np.asarray(weights @ sparse.csc_array(shifted, shape=values.shape))


def _scale(values: NDArray[np.float32]) -> tuple[float, ...]:
    ordered = np.sort(values).astype(np.float64)
    cut = max(int(_TAIL * len(ordered)), int(len(ordered) >= 20))
    low, high = ordered[cut], ordered[-1 - cut]
    if low == high:
        return low, high, low, 0, 0, 0
    clipped = np.clip(ordered, low, high)
    lower, median, upper = clipped[np.arange(1, 4) * len(clipped) // 4]
    spread = max(upper - lower, clipped.std() / 5)
    evened = np.arcsinh((clipped - median) / spread)
    return low, high, median, spread, evened.mean(), evened.std()
