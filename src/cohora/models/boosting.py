"""Gradient-boosted trees."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import lightgbm
import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy import sparse

from cohora.models.base import Epoch, Floats, Patience, Validation
from cohora.models.estimator import Count, Rate, with_settings
from cohora.models.matrix import MatrixModel
from cohora.nn.stored import Matrix, StoredRows

_TREES_AN_EPOCH = 25
_ENTRIES_FOR_BINS = 30_000_000


@with_settings
class LightGBM(MatrixModel):
    """LightGBM, whose `patience` counts trees.

    A leaf holds at least `leaf_rows` rows, or a twentieth of all rows if that is fewer. With
    `random_splits`, each feature offers one random threshold, which smooths noisy outcomes.
    """

    streams = True

    trees: Count = 3000
    learning_rate: Rate = 0.035
    leaves: Annotated[int, Field(ge=2, le=4096)] = 24
    leaf_rows: Count = 50
    penalty: Annotated[float, Field(ge=0)] = 10.0
    feature_share: Rate = 0.3
    row_share: Rate = 0.8
    random_splits: bool = True
    patience: Patience = 100
    random_state: int = 0

    def _fit(
        self,
        X: Matrix,
        y: NDArray[np.float32],
        validation: Validation | None,
        record: Callable[[Epoch], None],
    ) -> None:
        parameters = {
            "objective": "binary",
            "learning_rate": self.learning_rate,
            "num_leaves": self.leaves,
            "min_data_in_leaf": max(1, min(self.leaf_rows, len(y) // 20)),
            "lambda_l2": self.penalty,
            "feature_fraction": self.feature_share,
            "bagging_fraction": self.row_share,
            "bagging_freq": 1,
            "extra_trees": self.random_splits,
            "max_bin": 63,
            "seed": self.random_state,
            "deterministic": True,
            "force_col_wise": True,
            "verbosity": -1,
        }
        started = time.perf_counter()
        training = _dataset(X, y, parameters)
        booster = lightgbm.Booster(parameters, training)
        if validation:
            booster.add_valid(_dataset(*validation, parameters, training), "validation")
        best_loss, best, held = np.inf, 0, None
        for trees in range(1, self.trees + 1):
            booster.update()
            held = booster.eval_valid()[0][2] if validation else None
            if held is None or held < best_loss:
                best_loss, best = held or 0.0, trees
            done = trees == self.trees or (held is not None and trees - best >= self.patience)
            if done or trees % _TREES_AN_EPOCH == 0:
                now, number = time.perf_counter(), -(-trees // _TREES_AN_EPOCH)
                record(Epoch(number, len(y), now - started, booster.eval_train()[0][2], held))
                started = now
            if done:
                break
        self.booster_ = lightgbm.Booster(model_str=booster.model_to_string(num_iteration=best))

    def _logits(self, X: sparse.csr_array) -> Floats:
        return np.asarray(self.booster_.predict(sparse.csr_matrix(X), raw_score=True))

    def _contributions(self, X: sparse.csr_array) -> sparse.csr_array:
        shapley = self.booster_.predict(sparse.csr_matrix(X), pred_contrib=True)
        return sparse.csr_array(shapley)[:, :-1]

    def _effort(self) -> dict[str, Any]:
        return {"trees": max(1, self.booster_.num_trees())}

    def _save(self, folder: Path) -> None:
        (folder / "trees.txt").write_bytes(self.booster_.model_to_string().encode())

    def _load(self, folder: Path) -> None:
        self.booster_ = lightgbm.Booster(model_str=(folder / "trees.txt").read_bytes().decode())


def _dataset(
    X: Matrix,
    y: NDArray[np.float32],
    parameters: dict[str, Any],
    like: lightgbm.Dataset | None = None,
) -> lightgbm.Dataset:
    """Rows on disk are binned a batch at a time, and only their bins are held."""
    if not isinstance(X, StoredRows):
        return lightgbm.Dataset(sparse.csr_matrix(X), y, like, params=parameters)
    if like is None:
        # LightGBM's own sample of such rows is dense, and alone could fill the memory.
        some = slice(None, None, int(X.lengths.sum()) // _ENTRIES_FOR_BINS + 1)
        like = _dataset(X[some].read(), y[some], parameters)
    return lightgbm.Dataset(_Batches(X), y, like, params=parameters)


class _Batches(lightgbm.Sequence):
    batch_size = 1024

    def __init__(self, X: StoredRows) -> None:
        self._X = X

    def __len__(self) -> int:
        return self._X.shape[0]

    def __getitem__(self, rows: Any) -> NDArray[np.float32]:
        return np.asarray(self._X[rows].read().toarray())
