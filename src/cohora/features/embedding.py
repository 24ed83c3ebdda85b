"""The encounter embedding of Abdel Hai and others: two rounds of truncated SVD, as one matrix."""

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from cohora.records.events import DIAGNOSES, LABS, PROCEDURES

_PARTS = {"labs": (LABS, 50), "procedures": (PROCEDURES, 45), "diagnoses": (DIAGNOSES, 25)}
_JOINED = 50
_MOST_ROWS = 50_000


def fit_projection(
    steps: sparse.csr_array, codes: pl.Series
) -> tuple[NDArray[np.float32], pl.DataFrame]:
    """The projection, and `part, features, dimensions, variance_kept` for each SVD.

    The projection is (features + 1, dimensions). Its last row is an offset, which centres each
    dimension: the first is otherwise the average encounter, and swamps the rest.
    """
    steps = steps[:: -(-steps.shape[0] // _MOST_ROWS)]
    identity = sparse.eye_array(steps.shape[1], format="csc", dtype=np.float32)
    rest = np.ones(steps.shape[1], dtype=bool)
    blocks, kept = [], []
    for part, (pattern, dimensions) in _PARTS.items():
        inside = codes.str.contains(pattern).to_numpy()
        rest &= ~inside
        if inside.any():
            axes, variance = _axes(steps[:, inside], dimensions)
            blocks.append(sparse.csc_array(identity[:, inside] @ axes))
            kept.append((part, *axes.shape, variance))
    first = sparse.hstack([*blocks, identity[:, rest]], format="csc")
    axes, variance = _axes(steps @ first, _JOINED)
    kept.append(("all, joined", *axes.shape, variance))
    report = pl.DataFrame(kept, ["part", "features", "dimensions", "variance_kept"], orient="row")
    weights = first @ axes
    embedded = steps @ weights
    # The square root keeps the order of the dimensions, without starving the later ones.
    unit = np.sqrt(np.maximum(embedded.std(axis=0), 1e-3))
    return (np.vstack([weights, -embedded.mean(axis=0)]) / unit).astype(np.float32, "C"), report


def _axes(rows: sparse.csr_array, dimensions: int) -> tuple[NDArray[np.float32], float]:
    if min(rows.shape) <= dimensions:
        return np.eye(rows.shape[1], dtype=np.float32), 1.0
    from sklearn.decomposition import TruncatedSVD

    svd = TruncatedSVD(dimensions, random_state=0).fit(rows)
    return svd.components_.T, min(float(svd.explained_variance_ratio_.sum()), 1.0)
