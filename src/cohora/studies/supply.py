"""A cohort's features as the models take them: from memory if they fit there, else from disk."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from cohora.cohorts.splits import Mask
from cohora.errors import CohoraError
from cohora.features.extraction import Extracted, extract, extracted_parts, stacked
from cohora.features.named import Named
from cohora.features.scaling import Scaler
from cohora.features.sequences import VisitRows, joined_ranges
from cohora.features.settings import FeatureSettings, Form
from cohora.nn.sequences import Sequences
from cohora.nn.stored import StoredRows, write_rows
from cohora.progress import stage
from cohora.records import Records
from cohora.records.parts import Positions, by_rows
from cohora.spreading import opener
from cohora.studies.learned import beside_learned, with_learned
from cohora.studies.saved import Learned
from cohora.studies.setup import Setup
from cohora.temporary import TemporaryDirectory

Change = Callable[[Named | VisitRows], Named | VisitRows]

# Fitting a scaler takes several copies of its features.
_SAMPLE_SHARE = 1 / 3
_FIRST_SAMPLE = 1000
_SURELY_OVER = 4


class Scaled(NamedTuple):
    scalers: dict[Form, Scaler]
    inputs: dict[Form, Any]
    """Every row of the cohort, on those scales."""
    rows: Mask
    """The rows that the scalers were fitted on."""


class Supply:
    """Features beyond `features.memory_gb` are never held. The scalers are then fitted on a random
    sample of patients, and each part of the records is extracted, scaled and written in turn."""

    def __init__(
        self,
        setup: Setup,
        index: pl.DataFrame,
        settings: FeatureSettings,
        forms: Collection[Form],
        learned: Sequence[Learned],
        stack: ExitStack,
    ) -> None:
        """The files last until `stack` closes."""
        self._records, self._seed, self._stack = setup.records, setup.study.seed, stack
        self.settings, self._forms, self._room = settings, list(forms), settings.memory_gb * 1e9
        self._index = beside_learned(
            index["patient_id", "subject_id", "time"], learned, setup.records
        )
        self._sample: tuple[Mask, Mask, Extracted] | None = None
        with stage("Computing features"):
            self._held = self._all_that_fits()

    @property
    def streams(self) -> bool:
        return self._held is None

    def sample(self, rows: Mask) -> tuple[Mask, Extracted]:
        """`rows` and their features, or those of as many random patients among them as fit."""
        if self._held is not None:
            return rows, self._held.rows(rows)
        if self._sample is None or not np.array_equal(self._sample[0], rows):
            patient = self._index["patient_id"].rank("dense").to_numpy()
            drawn = np.random.default_rng(self._seed).permutation(np.unique(patient[rows]))
            size = self._extracted(rows & np.isin(patient, drawn[:_FIRST_SAMPLE])).size
            count = _FIRST_SAMPLE * max(1, _SAMPLE_SHARE * self._room / size)
            some = rows & np.isin(patient, drawn[: int(count)])
            self._sample = rows, some, self._extracted(some)
        return self._sample[1:]

    def scaled(
        self, rows: Mask, forms: Collection[Form], change: Change = lambda found: found
    ) -> Scaled:
        """With scalers that are fitted on `rows` alone, after a `change` to the features."""
        settings = self.settings

        def changed(features: Extracted) -> Extracted:
            return replace(features, forms={form: change(features.forms[form]) for form in forms})

        def of_part(part: Records, index: pl.DataFrame) -> dict[Form, Any]:
            return transformed(with_learned(extract(part, index, settings, forms), index))

        def transformed(features: Extracted) -> dict[Form, Any]:
            features = changed(features)
            return {form: scaler.transform(features) for form, scaler in scalers.items()}

        with stage("Scaling features") as show:
            fitted_on, sample = self.sample(rows)
            scalers = {form: _scaler(form, changed(sample), settings) for form in forms}
            del sample
            if self._held is not None:
                return Scaled(scalers, transformed(self._held), fitted_on)
            folder = self._stack.enter_context(TemporaryDirectory())
            files, rows_done = {form: _File(folder / form) for form in forms}, []
            for own, inputs in by_rows(self._records, self._index, of_part):
                for form, X in inputs.items():
                    files[form].add(X)
                rows_done.append(own)
                show(f"{sum(map(len, rows_done)):,} of {len(rows):,} rows")
            order = np.argsort(np.concatenate(rows_done))
            return Scaled(scalers, {form: files[form].whole()[order] for form in forms}, fitted_on)

    def _all_that_fits(self) -> Extracted | None:
        parts: list[tuple[Positions, Extracted]] = []
        for part in extracted_parts(self._records, self._index, self.settings, self._forms):
            parts.append(part)
            size = sum(features.size for _, features in parts)
            expected = size * self._index.height / sum(len(rows) for rows, _ in parts)
            if size > self._room or expected > _SURELY_OVER * self._room:
                return None
        return with_learned(stacked(parts), self._index)

    def _extracted(self, rows: Mask) -> Extracted:
        index = self._index.filter(rows)
        return with_learned(extract(self._records, index, self.settings, self._forms), index)


def _scaler(form: Form, training: Extracted, settings: FeatureSettings) -> Scaler:
    scaler = Scaler.fit(form, training, settings)
    if scaler.columns.is_empty():
        raise CohoraError(
            f"No code or test is known at the index time for {settings.min_patients} or more "
            "training patients, so there is nothing to learn from. Check that the index times "
            "come after the records."
        )
    return scaler


class _File:
    """One form's scaled rows or steps, part after part."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lengths: list[Positions] = []
        self._sequences: list[Sequences] = []

    def add(self, X: Any) -> None:
        rows = X.steps if isinstance(X, Sequences) else X
        with self._path.open("ab") as file:
            self._lengths.append(write_rows(rows, file))
        self._width = rows.shape[1]
        if isinstance(X, Sequences):
            self._sequences.append(replace(X, steps=sparse.csr_array(rows.shape)))

    def whole(self) -> StoredRows | Sequences:
        lengths = np.concatenate(self._lengths)
        rows = StoredRows(opener(self._path), np.cumsum(lengths) - lengths, lengths, self._width)
        return Sequences(rows, *joined_ranges(self._sequences)) if self._sequences else rows
