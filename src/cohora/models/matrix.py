"""What the models of a feature matrix share."""

from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.utils import Tags, check_array

from cohora.models.base import Floats, RiskModel
from cohora.nn.stored import Matrix, StoredRows, by_block


class MatrixModel(RiskModel):
    inputs = "matrix"
    streams: ClassVar[bool] = False
    """Whether `_fit` takes rows that are on disk. If not, they are read into memory first."""

    def decision_function(self, X: Any) -> Floats:
        score = super().decision_function
        return by_block(score, X) if isinstance(X, StoredRows) else score(X)

    def _input(self, X: Any) -> Matrix:
        if isinstance(X, StoredRows):
            return X if self.streams else X.read()
        checked = check_array(X, accept_sparse="csr", dtype=np.float32, ensure_min_samples=0)
        return sparse.csr_array(checked)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
