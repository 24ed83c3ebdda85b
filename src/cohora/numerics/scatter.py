"""The sum of centred rows' outer products."""

from typing import Any

import numpy as np

from cohora.numerics.losses import Floats

_ROWS_AT_ONCE = 2000


def scatter(X: Any, means: Floats) -> Floats:
    """Of an array or a CSR array, of which only a few rows at a time are made dense."""
    total = np.zeros((X.shape[1], X.shape[1]))
    for start in range(0, X.shape[0], _ROWS_AT_ONCE):
        centred = X[start : start + _ROWS_AT_ONCE] - means.astype(X.dtype)
        total += centred.T @ centred
    return total
