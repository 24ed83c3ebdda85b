"""Models of a history's last few encounters, padded with zeros and laid end to end."""

import time
from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from safetensors.numpy import load_file, save_file
from scipy import sparse
from scipy.special import logit
from sklearn.ensemble import AdaBoostClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier

from cohora.models import trees
from cohora.models.base import Epoch, Floats, Patience, Validation
from cohora.models.estimator import Count, Rate, with_settings
from cohora.models.sequential import SequentialModel
from cohora.nn.sequences import Sequences
from cohora.nn.stored import held
from cohora.numerics.losses import log_loss

Dense = NDArray[np.float32]
Labelled = tuple[Dense, Dense]


@with_settings
class FlattenedModel(SequentialModel):
    """scikit-learn fits; the result is kept as plain arrays, which any later version can read."""

    inputs = "encounters"

    encounters: Count = 4
    random_state: int = 0

    @abstractmethod
    def _train(self, training: Labelled, note: Callable[[], bool]) -> None:
        """Set `arrays_`. `note` records them as an epoch, and says whether to go on."""

    @abstractmethod
    def _apply(self, rows: Dense) -> Floats: ...

    def _flat(self, X: Sequences) -> Dense:
        """(histories, encounters * features), the latest encounter first."""
        cut = (X.tail >= 0)[:, None]
        rows = X.stop[:, None] - 1 - np.arange(self.encounters) + cut
        rows[:, 0] = np.where(cut[:, 0], X.tail, rows[:, 0])
        real = (rows >= X.first[:, None]) | (cut & (np.arange(self.encounters) == 0))
        flat = np.zeros((*rows.shape, X.shape[1]), dtype=np.float32)
        flat[real] = held(X.steps[rows[real]]).toarray()
        return flat.reshape(len(rows), -1)

    def _fit(
        self, X: Sequences, y: Dense, validation: Validation | None, record: Callable[[Epoch], None]
    ) -> None:
        rows = self._flat(X)
        held_out = validation and (self._flat(validation[0]), validation[1])
        self.arrays_: trees.Arrays = {}
        best = (np.inf, 0, self.arrays_)
        started = time.perf_counter()

        def note() -> bool:
            nonlocal best, started
            number, seconds = len(self.history_) + 1, time.perf_counter() - started
            held = log_loss(held_out[1], self._apply(held_out[0])) if held_out else None
            record(Epoch(number, len(y), seconds, log_loss(y, self._apply(rows)), held))
            if held is None or held < best[0]:
                best = (np.inf if held is None else held, number, self.arrays_)
            started = time.perf_counter()
            return held is None or number - best[1] < self.patience

        self._train((rows, y), note)
        _, self.best_epoch_, self.arrays_ = best

    def _logits(self, X: Sequences) -> Floats:
        return self._apply(self._flat(X))

    def _contributions(self, X: Sequences) -> sparse.csr_array:
        """What the log-odds lose when a feature is zero at every encounter."""
        rows, features = self._flat(X), X.shape[1]
        place = np.arange(rows.shape[1]) % features
        without = [self._apply(rows * (place != feature)) for feature in range(features)]
        return sparse.csr_array(self._apply(rows)[:, None] - np.column_stack(without))

    def _effort(self) -> dict[str, Any]:
        return {}

    def _save(self, folder: Path) -> None:
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays_.items()}
        save_file(
            {**arrays, "best_epoch": np.array([self.best_epoch_])}, folder / "weights.safetensors"
        )

    def _load(self, folder: Path) -> None:
        self.arrays_ = load_file(folder / "weights.safetensors")
        self.best_epoch_ = int(self.arrays_.pop("best_epoch")[0])


@with_settings
class Forest(FlattenedModel):
    """A random forest. More trees never overfit, so it does not stop early."""

    trees: Count = 150
    leaf_rows: Count = 10
    patience: Patience = 0

    def _train(self, training: Labelled, note: Callable[[], bool]) -> None:
        self.arrays_ = trees.grow_forest(*training, self.trees, self.leaf_rows, self.random_state)
        note()

    def _apply(self, rows: Dense) -> Floats:
        return trees.forest_logits(self.arrays_, rows)


@with_settings
class AdaBoost(FlattenedModel):
    """AdaBoost on stumps. An epoch is `STUMPS` of them."""

    STUMPS = 20

    epochs: Count = 10
    learning_rate: Rate = 0.5
    patience: Patience = 3

    def _train(self, training: Labelled, note: Callable[[], bool]) -> None:
        rows, y = training
        # Balanced weights, or the first stumps would all say "no". The base rate is added back.
        boosted = AdaBoostClassifier(
            DecisionTreeClassifier(max_depth=1, max_features=max(1, min(rows.shape[1], 15))),
            n_estimators=self.epochs * self.STUMPS,
            learning_rate=self.learning_rate,
            random_state=self.random_state,
        ).fit(rows, y, sample_weight=np.where(y > 0, 1 - y.mean(), y.mean()))
        stumps = boosted.estimators_
        votes = [
            weight * (2 * stump.tree_.value[:, 0].argmax(axis=1) - 1)
            for stump, weight in zip(stumps, boosted.estimator_weights_, strict=False)
        ]
        votes[0] = votes[0] + logit(y.mean())
        for count in range(self.STUMPS, len(stumps) + self.STUMPS, self.STUMPS):
            self.arrays_ = trees.as_arrays(stumps[:count], votes[:count])
            if not note():
                break

    def _apply(self, rows: Dense) -> Floats:
        return trees.total(self.arrays_, rows)

    def _effort(self) -> dict[str, Any]:
        return {"epochs": self.best_epoch_}


@with_settings
class MLP(FlattenedModel):
    """A perceptron with one hidden layer."""

    hidden: Count = 128
    penalty: Annotated[float, Field(ge=0)] = 0.03
    learning_rate: Rate = 0.002
    epochs: Count = 100
    patience: Patience = 5

    def _train(self, training: Labelled, note: Callable[[], bool]) -> None:
        network = MLPClassifier(
            (self.hidden,),
            alpha=self.penalty,
            batch_size=int(np.clip(len(training[1]) // 16, 1, 256)),
            learning_rate_init=self.learning_rate,
            random_state=np.random.RandomState(self.random_state),
        )
        for _ in range(self.epochs):
            network.partial_fit(*training, classes=[0, 1])
            layers = [*network.coefs_, *network.intercepts_]
            self.arrays_ = {
                name: layer.astype(np.float64)
                for name, layer in zip(("inner", "outer", "bias", "base"), layers, strict=True)
            }
            if not note():
                break

    def _apply(self, rows: Dense) -> Floats:
        a = self.arrays_
        return np.asarray(
            np.maximum(rows @ a["inner"] + a["bias"], 0) @ a["outer"][:, 0] + a["base"]
        )

    def _effort(self) -> dict[str, Any]:
        return {"epochs": self.best_epoch_}
