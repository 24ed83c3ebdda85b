"""Plain arrays and their targets, checked, and put in the form that the networks read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from cohora.errors import CohoraError
from cohora.models.base import Floats
from cohora.nn.batches import Indices, ragged
from cohora.nn.sequences import Sequences

Arrays = Sequence[ArrayLike] | NDArray[Any]


def numbers(values: Any, name: str) -> Floats:
    """`values` as floats, in which NaN is missing."""
    try:
        floats = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise CohoraError(f"{name} must hold only numbers, in a regular shape: {error}") from None
    if np.isinf(floats).any():
        raise CohoraError(f"{name} has an infinite value. Use NaN for a missing one.")
    return floats


@dataclass(frozen=True)
class Scale:
    """Each column's mean and standard deviation, over the values that are not missing."""

    mean: Floats
    sd: Floats

    @classmethod
    def fit(cls, values: Floats) -> Self:
        counts = np.maximum(np.count_nonzero(~np.isnan(values), axis=0), 1)
        mean = np.nansum(values, axis=0) / counts
        sd = np.sqrt(np.nansum((values - mean) ** 2, axis=0) / counts)
        # Rounding leaves a constant column a tiny spread, which would blow up any other value.
        return cls(np.asarray(mean), np.where(sd > 1e-12 * np.abs(mean), sd, 1.0))

    def apply(self, values: Floats) -> Floats:
        return (values - self.mean) / self.sd

    def undo(self, values: Floats) -> Floats:
        return values * self.sd + self.mean


@dataclass(frozen=True)
class Series:
    """Sequences of uneven length, laid end to end."""

    values: Floats
    """(steps, features); NaN is missing."""
    layout: Sequences
    """A history for each sequence, with its gaps and no features."""

    @classmethod
    def of(cls, X: Arrays, gaps: Arrays | None) -> Self:
        if not isinstance(X, Sequence | np.ndarray):
            raise CohoraError(f"X must be a list of arrays, but is a {type(X).__name__}.")
        blocks = [numbers(array, f"X[{at}]") for at, array in enumerate(X)]
        for at, block in enumerate(blocks):
            if block.ndim != 2 or not block.size or block.shape[1] != blocks[0].shape[1]:
                raise CohoraError(
                    f"X[{at}] has shape {block.shape}. Each must be (length, features), with the "
                    "same features and at least one step. For one feature, use array[:, None]."
                )
        try:
            listed = None if gaps is None else list(gaps)
            layout = Sequences.from_arrays([block[:, :0] for block in blocks], listed)
            layout.check_values()
        except (TypeError, ValueError) as error:
            raise CohoraError(str(error)) from None
        return cls(np.concatenate(blocks), layout)

    @property
    def lengths(self) -> Indices:
        return self.layout.stop - self.layout.first

    def sequences(self, scale: Scale, flagged: Indices, per_step: bool) -> Sequences:
        """A history for each sequence, or for each step.

        Only observed values are stored. Each feature in `flagged` gains a column that is 1 where
        it is observed, since in an embedding a missing value and the mean look alike.
        """
        flags = np.where(np.isnan(self.values[:, flagged]), np.nan, 1)
        values = np.hstack([scale.apply(self.values), flags]).astype(np.float32)
        rows, columns = np.nonzero(~np.isnan(values))
        steps = sparse.csr_array((values[rows, columns], (rows, columns)), shape=values.shape)
        whole = replace(self.layout, steps=steps)
        if not per_step:
            return whole
        return replace(whole[ragged(self.lengths)[0]], stop=np.arange(len(values)) + 1)

    def targets(self, y: Any, per_step: bool) -> NDArray[Any]:
        """`y` with a row for each sequence, or for each step."""
        if y is None or not hasattr(y, "__len__") or len(y) != len(self.lengths):
            raise CohoraError(f"y must have an item for each of the {len(self.lengths)} sequences.")
        # Looping over a data frame would give its columns.
        y = y.to_numpy() if hasattr(y, "to_numpy") else y
        # As objects, so that NaN among text labels does not become the text "nan".
        parts = [np.asarray(part, None if isinstance(part, np.ndarray) else object) for part in y]
        for at, (part, length) in enumerate(zip(parts, self.lengths.tolist(), strict=True)):
            shape = (length, *parts[0].shape[1:]) if per_step else parts[0].shape
            if part.shape != shape:
                raise CohoraError(
                    f"y[{at}] has shape {part.shape}, but must have shape {shape}. For a target at "
                    "each step, set per_step=True and give a row for each step."
                )
        return np.concatenate(parts) if per_step else np.stack(parts)

    def split(self, rows: NDArray[Any]) -> list[NDArray[Any]]:
        """From a row for each step, an array for each sequence."""
        return np.split(rows, self.layout.stop[:-1])

    def ahead(self, horizon: int) -> Floats:
        """(steps, horizon, features): the values after each step, NaN past its sequence's end."""
        rows = np.arange(len(self.values))[:, None] + np.arange(1, horizon + 1)
        inside = rows < np.repeat(self.layout.stop, self.lengths)[:, None]
        return np.where(inside[..., None], self.values[rows * inside], np.nan)
