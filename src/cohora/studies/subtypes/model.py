"""What assigns a patient to a subtype."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from cohora.errors import CohoraError, CohoraWarning
from cohora.features.courses import Courses, Reading, courses
from cohora.features.scaling import Scaler
from cohora.models.autoencoder import SequenceAutoEncoder
from cohora.models.clustering import StableClusters
from cohora.nn.sequences import Sequences
from cohora.progress import stage
from cohora.records import Records
from cohora.studies.discovery import IDENTIFIED, identified, new_patients
from cohora.studies.matching import (
    Trained,
    find_feature_mismatches,
    find_record_mismatches,
    raise_or_warn,
)
from cohora.studies.saved import SavedModel

_CLUSTERS = "clusters.safetensors"
_CHECKED = 2000
_ASSIGNED = {"row": pl.UInt32, "subtype": pl.Int64, "x": pl.Float64, "y": pl.Float64}


def some_of(index: pl.DataFrame, most: int, seed: int) -> pl.DataFrame:
    return index[np.sort(np.random.default_rng(seed).permutation(index.height)[:most])]


def scaled(scaler: Scaler, found: Courses) -> Sequences:
    sequences = scaler.transform(found.extracted())
    assert isinstance(sequences, Sequences)
    return sequences


@dataclass(frozen=True)
class SubtypeModel(SavedModel):
    kind = "subtypes"

    reading: Reading
    scaler: Scaler
    encoders: list[SequenceAutoEncoder]
    clusters: StableClusters
    min_steps: int
    patients: int
    source: str
    dated: bool

    @property
    def header(self) -> str:
        return f"{IDENTIFIED},subtype"

    def apply(self, records: Records, moments: pl.DataFrame | None) -> pl.DataFrame:
        trained = Trained.of([self.scaler], self.patients, self.source, self.dated)
        raise_or_warn(find_record_mismatches(trained, records))
        index = new_patients(records, moments)
        found = self.assign(records, index)
        short = f"fewer than {self.min_steps} visits" + (
            f" from a first {' or '.join(self.reading.within)} on" if self.reading.within else ""
        )
        if found.is_empty():
            raise CohoraError(f"No patient can be given a subtype: all have {short}.")
        some = Courses.of(records, some_of(found, _CHECKED, 0), self.reading)
        raise_or_warn(find_feature_mismatches(trained, some.extracted(), records))
        if left_out := index.height - found.height:
            message = f"{left_out:,} of {index.height:,} rows are left out: they have {short}."
            warnings.warn(message, CohoraWarning, stacklevel=3)
        return identified(found, records, moments).with_columns(found["subtype"])

    def assign(self, records: Records, index: pl.DataFrame) -> pl.DataFrame:
        """The rows of `index` that have enough steps, with `subtype`, and `x, y` on the map."""
        parts = [pl.DataFrame(schema=_ASSIGNED)]
        with stage("Assigning patients") as detail:
            for found in courses(records, index, self.reading):
                detail(f"{sum(map(len, parts)):,} of {index.height:,}")
                if (enough := found.lengths >= self.min_steps).any():
                    sequences = scaled(self.scaler, found)[enough]
                    views = [encoder.courses(sequences) for encoder in self.encoders]
                    x, y = np.pad(self.clusters.transform(views), ((0, 0), (0, 1))).T[:2]
                    values = [found.rows[enough], self.clusters.predict(views) + 1, x, y]
                    parts.append(pl.DataFrame(values, _ASSIGNED, orient="col"))
        joined = index.with_row_index("row").join(pl.concat(parts), "row", maintain_order="left")
        return joined.drop("row")

    def _write(self, folder: Path) -> dict[str, Any]:
        self.scaler.save(folder)
        self.clusters.save(folder / _CLUSTERS)
        for at, encoder in enumerate(self.encoders):
            encoder.save(folder / f"encoder-{at}")
        facts = {name: getattr(self, name) for name in ("min_steps", "patients", "source", "dated")}
        return {
            "reading": self.reading.model_dump(),
            "encoders": len(self.encoders),
            "facts": facts,
        }

    @classmethod
    def _read(cls, folder: Path, card: dict[str, Any]) -> Self:
        return cls(
            Reading(**card["reading"]),
            Scaler.load(folder, "sequences"),
            [SequenceAutoEncoder.load(folder / f"encoder-{at}") for at in range(card["encoders"])],
            StableClusters.load(folder / _CLUSTERS),
            **card["facts"],
        )
