"""A sparse matrix whose columns say what they are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

KEY = pl.Schema(dict.fromkeys(["window", "statistic", "code", "detail"], pl.String))
"""A column is a `statistic` of a `code` in a `window`; `detail` is a unit or a text result."""

COUNT, VALUE = "count", "value"
UNDATED, VISIT, EARLIER, EVER = "undated", "latest visit", "earlier", "ever"

Rows = NDArray[np.integer] | NDArray[np.bool_]


def feature_code(code: pl.Expr) -> pl.Expr:
    """Names of tests and drugs lose their case. Other vocabularies may depend on it."""
    is_name = code.str.starts_with("LAB/") | code.str.starts_with("DRUG/")
    split = code.str.splitn("/", 2).struct
    return pl.when(is_name).then(split[0] + "/" + split[1].str.to_lowercase()).otherwise(code)


@dataclass(frozen=True)
class Named:
    """An entry that is not stored is absent; a stored zero is a measured zero."""

    values: sparse.csr_array
    columns: pl.DataFrame

    def rows(self, which: Rows) -> Self:
        return replace(self, values=self.values[which])

    def within(self, window: str) -> Self:
        return replace(self, columns=self.columns.with_columns(window=pl.lit(window)))

    def aligned(self, columns: pl.DataFrame) -> sparse.csr_array:
        """The values under `columns`, in that order; its other columns are dropped."""
        places = self.columns.join(
            columns.select(KEY.names()).with_row_index("place"),
            on=KEY.names(),
            how="left",
            maintain_order="left",
        )["place"]
        indices = places.cast(pl.Int32).fill_null(-1).to_numpy()[self.values.indices]
        data, pointers = self.values.data, self.values.indptr
        if places.has_nulls():
            kept = indices >= 0
            pointers = np.concatenate([[0], np.cumsum(kept)])[pointers].astype(pointers.dtype)
            data, indices = data[kept], indices[kept]
        return sparse.csr_array(
            (data, indices, pointers), shape=(len(pointers) - 1, columns.height)
        )

    def only(self, which: pl.Expr) -> Self:
        columns = self.columns.filter(which)
        return replace(self, values=self.aligned(columns), columns=columns)

    @classmethod
    def of_table(cls, table: pl.DataFrame, statistic: str) -> Self:
        """The columns of `table`, under their names as codes. A null is absent."""
        dense = table.cast(pl.Float32).to_numpy()
        rows, places = np.nonzero(~np.isnan(dense))
        at = rows.astype(np.int32), places.astype(np.int32)
        columns = pl.DataFrame({"code": table.columns}).with_columns(
            window=pl.lit(""), statistic=pl.lit(statistic), detail=pl.lit("")
        )
        return cls(
            sparse.csr_array((dense[at], at), shape=dense.shape), columns.select(KEY.names())
        )

    @classmethod
    def beside(cls, blocks: Sequence[Self]) -> Self:
        values = sparse.hstack([block.values for block in blocks], format="csr")
        return cls(values, pl.concat([block.columns for block in blocks]))

    @classmethod
    def stacked(cls, blocks: Sequence[Self]) -> Self:
        """The blocks' rows one under another, with all their columns in a fixed order."""
        columns = pl.concat([block.columns for block in blocks]).unique().sort(KEY.names())
        return cls(
            sparse.vstack([block.aligned(columns) for block in blocks], format="csr"), columns
        )
