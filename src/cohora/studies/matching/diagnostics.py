"""The inputs and the results of the checks."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import polars as pl

from cohora.errors import CohoraError, CohoraWarning
from cohora.features.coverage import Coverage
from cohora.features.named import KEY
from cohora.features.scaling import Scaler
from cohora.features.settings import Form

MIN_PATIENTS = 20
"""Among this many patients, the absence of something prevalent is not chance."""
PREVALENT_FRACTION = 0.5
# In log-odds. A smaller effect moves a risk of 10% by under 0.2 percentage points.
_MIN_RELIANCE = 0.02


class Mismatch(NamedTuple):
    """One way in which new records differ from a model's training records."""

    message: str
    is_fatal: bool = False
    """Whether `predict` stops; otherwise it warns."""


class Trained(NamedTuple):
    """What a model's training records were like."""

    columns: pl.DataFrame
    """Its features, the commonest first; `usual` marks those that most patients had."""
    source: str
    dated: bool
    patients: int
    forms: Sequence[Form] = ()
    coverage: Coverage | None = None
    reliance: dict[str, float] | None = None
    """By family, how far its removal moves the log-odds; None if not measured."""
    key_tests: Sequence[str] = ()
    """The codes of the tests whose loss alone would move the risks far."""
    allows_unbilled: bool = False
    """Whether the model is calibrated for index visits without billing codes."""

    @classmethod
    def of(
        cls, scalers: Iterable[Scaler], patients: int, source: str, dated: bool, **fields: Any
    ) -> Self:
        tables = {scaler.form: scaler.columns for scaler in scalers}
        columns = pl.concat(tables.values())
        columns = columns.with_columns(usual=pl.col("patients") >= PREVALENT_FRACTION * patients)
        columns = columns.sort("patients", descending=True, maintain_order=True)
        columns = columns.unique(KEY.names(), keep="first", maintain_order=True)
        return cls(columns, source, dated, patients, list(tables), **fields)

    def relies_on(self, family: str) -> bool:
        return self.reliance is None or self.reliance.get(family, _MIN_RELIANCE) >= _MIN_RELIANCE


def raise_or_warn(mismatches: Sequence[Mismatch]) -> None:
    """Raise `CohoraError` for the first fatal mismatch, or else warn of each."""
    if fatal := next((mismatch for mismatch in mismatches if mismatch.is_fatal), None):
        raise CohoraError(fatal.message)
    for mismatch in mismatches:
        warnings.warn(mismatch.message, CohoraWarning, stacklevel=3)
