"""A random forest on a feature matrix."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from scipy import sparse

from cohora.models import trees
from cohora.models.base import Epoch, Floats, Patience, Validation
from cohora.models.estimator import Count, with_settings
from cohora.models.matrix import MatrixModel
from cohora.numerics.losses import log_loss

# scikit-learn's sparse splitter is the slower one once a matrix is this full.
_DENSE = 0.2


@with_settings
class MatrixForest(MatrixModel):
    """More trees never overfit, so it does not stop early."""

    trees: Count = 50
    leaf_rows: Count = 10
    patience: Patience = 0
    random_state: int = 0

    def _fit(
        self,
        X: sparse.csr_array,
        y: NDArray[np.float32],
        validation: Validation | None,
        record: Callable[[Epoch], None],
    ) -> None:
        started = time.perf_counter()
        if X.nnz > _DENSE * X.shape[0] * X.shape[1]:
            rows = X.toarray()
        else:
            rows = sparse.csc_array(X)
            rows.indices, rows.indptr = sparse.safely_cast_index_arrays(rows)
        self.arrays_ = trees.grow_forest(rows, y, self.trees, self.leaf_rows, self.random_state)
        seconds = time.perf_counter() - started
        record(Epoch(1, len(y), seconds, log_loss(y, self._logits(X)), None))

    def _logits(self, X: sparse.csr_array) -> Floats:
        return trees.forest_logits(self.arrays_, X)

    def _contributions(self, X: sparse.csr_array) -> sparse.csr_array:
        """What the log-odds lose when a feature is zero."""
        entries = X.tocoo()
        own = sparse.csr_array(
            (entries.data, (np.arange(X.nnz), entries.col)), shape=(X.nnz, X.shape[1])
        )
        lost = self._logits(X)[entries.row] - self._logits(X[entries.row] - own)
        return sparse.csr_array((lost, entries.coords), shape=X.shape)

    def _effort(self) -> dict[str, Any]:
        return {}

    def _save(self, folder: Path) -> None:
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays_.items()}
        save_file(arrays, folder / "weights.safetensors")

    def _load(self, folder: Path) -> None:
        self.arrays_ = load_file(folder / "weights.safetensors")
