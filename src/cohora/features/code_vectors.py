"""Embeddings of codes: learned from which codes share a stay, or read from the user's file."""

import re
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from cohora import codes
from cohora.errors import CohoraError
from cohora.readers.cells.numbers import results
from cohora.readers.rows import read_rows
from cohora.readers.tables import open_table

# What pandas and R write above their row numbers is no dimension's name.
_NO_DIMENSION = re.compile(r"code|unnamed: \d+|", re.IGNORECASE)
_TOO_MANY_FOR_CHANCE = 10


def learned_vectors(carried: sparse.csr_array, dimensions: int) -> NDArray[np.float32]:
    """(codes, dimensions), from (records, codes).

    The SVD of the codes' positive pointwise mutual information, which is what word2vec factorises
    (Levy and Goldberg 2014), without its sampling noise.
    """
    from sklearn.utils.extmath import randomized_svd

    together = sparse.coo_array(carried.T @ carried, dtype=np.float64)
    together.data[together.row == together.col] = 0
    totals = np.maximum(together.sum(axis=1), 1)
    lift = together.data * totals.sum() / (totals[together.row] * totals[together.col])
    together.data = np.log(np.maximum(lift, 1))
    axes, sizes, _ = randomized_svd(together.tocsr(), min(dimensions, len(totals)), random_state=0)
    return np.asarray(axes * np.sqrt(sizes), dtype=np.float32)


def read_vectors(path: Path) -> pl.DataFrame:
    """`code`, and a column of numbers for each dimension."""
    table = open_table(path, ["code"], "embeddings")
    names = [name for name in table.header if not _NO_DIMENSION.fullmatch(name)]
    if "code" not in table or not names:
        raise CohoraError(f"{table.name} needs a column code, and one more for each dimension.")
    dimensions = {f"d{n}": name for n, name in enumerate(names)}
    rows = read_rows(table, code="code", **dimensions)
    if not rows:
        raise CohoraError(f"{table.name} has no rows under its header.")
    written = rows.text("code")
    vectors = pl.DataFrame({"code": written})
    for system in codes.SYSTEMS:
        full = codes.normalise(written.str.extract(f"(?i)^{system}/(.*)"), system)
        vectors = vectors.with_columns(code=pl.coalesce(full, "code"))
    rows.column("code").refuse(
        ~written.str.contains("/").fill_null(False) | vectors["code"].is_duplicated(),
        "is not a full code, or is there twice. Give each once, written like ICD9CM/428.0.",
    )
    for key, name in dimensions.items():
        values = results(rows.column(key))["number"]
        rows.column(key).refuse(values.is_null(), "is not a number. Correct it.")
        if (values % 1 == 0).all() and values.n_unique() == len(values) >= _TOO_MANY_FOR_CHANCE:
            raise CohoraError(
                f"{table.name}, column {name}, gives each code a whole number of its own, like an "
                "id. Remove it: every column but code is taken for a dimension."
            )
        vectors = vectors.with_columns(values.cast(pl.Float32).alias(key))
    return vectors
