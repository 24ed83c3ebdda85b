"""What every risk model shares: early stopping's held-out rows, saving."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, Field
from scipy import sparse
from scipy.special import expit
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from cohora.checks import checked
from cohora.errors import CohoraError
from cohora.models.estimator import Estimator
from cohora.models.input_validation import (
    check_feature_names,
    check_labels,
    get_feature_names,
    set_feature_names,
)

Patience = Annotated[int, Field(ge=0)]
Floats = NDArray[np.float64]
Validation = tuple[Any, NDArray[np.float32]]


class Epoch(NamedTuple):
    """One pass over the training data, or one stretch of a solver's work."""

    epoch: int
    steps: int
    """Real visits or rows that the pass trained on; never padding."""
    seconds: float
    """Time spent training, without the validation pass."""
    loss: float
    validation_loss: float | None


class RiskModel(ClassifierMixin, Estimator, ABC):
    """A scikit-learn classifier of a yes-or-no outcome that stops early.

    Every model takes `patience` (0 turns early stopping off) and `random_state`.
    """

    inputs: ClassVar[Literal["matrix", "sequences", "encounters"]]
    patience: int
    random_state: int
    history_: list[Epoch]

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        validation: tuple[Any, ArrayLike] | None = None,
        on_epoch: Callable[[Epoch], None] | None = None,
    ) -> Self:
        """Fit, stopping early on `validation`, or else on a random 15% of the rows."""
        self._check_settings()
        check_feature_names(self, X, reset=True)
        X, y = self._input(X), check_labels(y, "y")
        self.classes_ = np.unique(y)
        if len(self.classes_) != 2:
            raise CohoraError(f"y must hold two classes, but holds {len(self.classes_)}.")
        self.n_features_in_, self.requires_gaps_ = X.shape[-1], self._depends_on_gaps(X)
        train = self._labelled(X, y, "y")
        held_out = None
        if validation is not None:
            name = "The validation y"
            labels = check_labels(validation[1], name)
            held_out = self._labelled(self._fitted_input(validation[0]), labels, name)
        elif self.patience:
            train, held_out = self._hold_out(*train)
        self.history_ = []

        def record(epoch: Epoch) -> None:
            self.history_.append(epoch)
            if on_epoch is not None:
                on_epoch(epoch)

        self._fit(*train, held_out if self.patience else None, record)
        return self

    def decision_function(self, X: Any) -> Floats:
        """The log-odds of the outcome, before calibration."""
        X = self._fitted_input(X)
        return self._logits(X) if X.shape[0] else np.empty(0)

    def predict_proba(self, X: Any) -> Floats:
        risk = expit(self.decision_function(X))
        return np.column_stack([1 - risk, risk])

    def predict(self, X: Any) -> NDArray[Any]:
        positive = self.decision_function(X) > 0
        return np.asarray(self.classes_[positive.astype(int)])

    def contributions(self, X: Any) -> sparse.csr_array:
        """How far each feature moves each row's log-odds; shape (rows, features)."""
        return self._contributions(self._fitted_input(X))

    def for_refit(self) -> Self:
        """An unfitted copy that trains as long as early stopping let this one, on all its rows."""
        check_is_fitted(self)
        return type(self)(**{**self.get_params(), **self._effort(), "patience": 0})

    def save(self, folder: str | Path) -> None:
        """Write the fitted model into `folder`, without pickle."""
        check_is_fitted(self)
        Path(folder).mkdir(parents=True, exist_ok=True)
        card = _Card(
            settings=self._check_settings(),
            classes=self.classes_.tolist(),
            features=self.n_features_in_,
            feature_names=get_feature_names(self),
            requires_gaps=self.requires_gaps_,
        )
        Path(folder, "estimator.json").write_text(card.model_dump_json(indent=1), encoding="utf-8")
        self._save(Path(folder))

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Read what `save` wrote."""
        card = _Card.model_validate_json(Path(folder, "estimator.json").read_bytes())
        checked(cls.settings_model(), card.settings, f"{folder}: ")
        model = cls(**card.settings)
        set_feature_names(model, card.feature_names)
        model.classes_, model.n_features_in_ = np.array(card.classes), card.features
        model.requires_gaps_ = card.requires_gaps
        model._load(Path(folder))
        return model

    def _fitted_input(self, X: Any) -> Any:
        check_is_fitted(self)
        check_feature_names(self, X, reset=False)
        X = self._input(X)
        if X.shape[-1] != self.n_features_in_:
            raise CohoraError(
                f"X has {X.shape[-1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return X

    def _depends_on_gaps(self, X: Any) -> bool:
        """Whether a fit to `X` learns from the time between steps."""
        return False

    def _labelled(self, X: Any, labels: NDArray[Any], name: str) -> Validation:
        if labels.shape != (X.shape[0],):
            raise CohoraError(f"X has {X.shape[0]} rows, but {name} has shape {labels.shape}.")
        is_positive = labels == self.classes_[1]
        if len(unknown := labels[~is_positive & (labels != self.classes_[0])]):
            raise CohoraError(
                f"{name} contains the label {unknown[0].item()!r}, but the classes of the training "
                f"data are {self.classes_.tolist()}."
            )
        return X, is_positive.astype(np.float32)

    def _hold_out(self, X: Any, y: NDArray[np.float32]) -> tuple[Validation, Validation | None]:
        rng = np.random.default_rng(self.random_state)
        held = np.zeros(len(y), dtype=bool)
        for label in (0, 1):
            rows = np.flatnonzero(y == label)
            held[rng.choice(rows, round(0.15 * len(rows)), replace=False)] = True
        kept, out = np.flatnonzero(~held), np.flatnonzero(held)
        return (X[kept], y[kept]), ((X[out], y[out]) if len(out) else None)

    @abstractmethod
    def _input(self, X: Any) -> Any:
        """`X`, checked, in the model's own form: it has `shape` and takes an array of rows."""

    @abstractmethod
    def _fit(
        self,
        X: Any,
        y: NDArray[np.float32],
        validation: Validation | None,
        record: Callable[[Epoch], None],
    ) -> None:
        """Train, and keep the state that did best on `validation` if there is one."""

    @abstractmethod
    def _logits(self, X: Any) -> Floats: ...

    @abstractmethod
    def _contributions(self, X: Any) -> sparse.csr_array: ...

    @abstractmethod
    def _effort(self) -> dict[str, Any]:
        """The settings that make training end where early stopping ended it."""

    @abstractmethod
    def _save(self, folder: Path) -> None: ...

    @abstractmethod
    def _load(self, folder: Path) -> None: ...


class _Card(BaseModel, extra="forbid"):
    settings: dict[str, Any]
    classes: list[Any]
    features: int
    feature_names: list[str] | None = None
    requires_gaps: bool = False
