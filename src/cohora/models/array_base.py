"""What the estimators on plain arrays share: scaling, fitting a chosen network, and saving."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from cohora.checks import checked
from cohora.errors import CohoraError
from cohora.models.base import Epoch, Floats, Validation
from cohora.models.catalogue import CATALOGUE
from cohora.models.estimator import Count
from cohora.models.input_validation import check_feature_names, get_feature_names, set_feature_names
from cohora.models.network import NetworkModel, Seed
from cohora.models.recurrent import DMGRN
from cohora.models.series import Arrays, Scale, Series
from cohora.models.targets import Numbers, Target
from cohora.nn.decoupled import Memories
from cohora.nn.sequences import Sequences

Memory = Literal["short", "long"]


class _Settings(BaseModel):
    random_state: Seed | None
    per_step: bool = False
    horizon: Count | None = None


class _Card(BaseModel):
    """All that is fitted but the network."""

    estimator: str
    settings: dict[str, Any]
    model: str
    model_settings: dict[str, Any]
    mean: list[float]
    sd: list[float]
    flagged: list[int]
    timed: bool
    target: Target
    feature_names: list[str] | None = None


@dataclass(eq=False, repr=False)
class SequenceEstimator(BaseEstimator, ABC):
    """X is a list of (length, features) arrays, and `gaps` a (length,) array for each.

    `model` is a catalogue name such as ``"gru"``, or an unfitted model such as ``GRU(hidden=16)``,
    which gives the architecture and every training setting. `random_state` replaces its seed.
    """

    model: str | NetworkModel = "tlstm"
    _: KW_ONLY
    random_state: int | None = None

    def fit(
        self,
        X: Arrays,
        y: Any = None,
        gaps: Arrays | None = None,
        validation: tuple[Any, ...] | None = None,
    ) -> Self:
        """Fit, stopping early on `validation`, being (X, y) or (X, y, gaps), or else on sequences
        that it holds out. NaN is a missing input or target."""
        settings = self.get_params(deep=False)
        del settings["model"]
        settings = checked(_Settings, settings, f"{type(self).__name__}: ").model_dump(
            exclude_unset=True
        )
        model, series = self._unfitted(), Series.of(X, gaps)
        check_feature_names(self, X, reset=True)
        targets, per_step = self._targets(series, y)
        scale = Scale.fit(series.values)
        card = _Card(
            estimator=type(self).__name__,
            settings=settings,
            model=_name_of(model),
            model_settings=model._check_settings(),
            mean=scale.mean.tolist(),
            sd=scale.sd.tolist(),
            flagged=np.flatnonzero(np.isnan(series.values).any(axis=0)).tolist(),
            timed=bool(series.layout.gaps.any()),
            target=self._target(targets),
            feature_names=get_feature_names(self),
        )
        training, held_out = _examples(card, series, targets, per_step), None
        if validation is not None:
            if len(validation) not in (2, 3) or (len(validation) == 2 and gaps is not None):
                raise CohoraError("validation must be (X, y), or (X, y, gaps) if fit has gaps.")
            other = Series.of(validation[0], (*validation, None)[2])
            check_feature_names(self, validation[0], reset=False)
            examples = _examples(card, other, *self._targets(other, validation[1]))
            held_out = examples if model.patience else None
        elif model.patience:
            training, held_out = model._hold_out_passes(*training, np.zeros(len(training[1])))
        history: list[Epoch] = []
        first_outputs = card.target.first_outputs(training[1])
        model._fit_network(training, held_out, card.target.loss, first_outputs, history.append)
        self.card_, self.model_, self.history_ = card, model, history
        return self

    def memories(self, X: Arrays, gaps: Arrays | None = None) -> list[Memories[Floats]]:
        """For each sequence, DM-GRN's two memories after each step: (length, hidden) each."""
        model, series = self._dmgrn(), Series.of(X, gaps)
        check_feature_names(self, X, reset=False)
        short, long = model.memories(_sequences(self.card_, series, per_step=True))
        return list(map(Memories, series.split(short), series.split(long)))

    def save(self, folder: str | Path) -> None:
        """Write the fitted estimator into `folder`, without pickle."""
        check_is_fitted(self)
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, "estimator.json").write_text(self.card_.model_dump_json(), encoding="utf-8")
        self.model_._save(Path(folder))

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Read what `save` wrote."""
        try:
            card = _Card.model_validate_json(Path(folder, "estimator.json").read_bytes())
        except (OSError, ValueError):
            card = None
        if card is None or card.estimator != cls.__name__:
            raise CohoraError(f"{folder} does not hold a saved {cls.__name__}.")
        estimator = cls(model=_by_name(card.model).set_params(**card.model_settings))
        estimator.set_params(**card.settings)
        estimator.card_, estimator.model_ = card, estimator._unfitted()
        estimator.model_._load(Path(folder))
        set_feature_names(estimator, card.feature_names)
        return estimator

    def _decoded(
        self, X: Arrays, gaps: Arrays | None, memory: Memory | None, per_step: bool
    ) -> tuple[Series, Floats]:
        check_is_fitted(self)
        if gaps is None and self.card_.timed:
            raise CohoraError(f"{type(self).__name__} was fitted with gaps. Give them here too.")
        series = Series.of(X, gaps)
        check_feature_names(self, X, reset=False)
        sequences = _sequences(self.card_, series, per_step)
        if memory is None:
            outputs = self.model_._outputs(sequences)
        elif memory in Memories._fields:
            outputs = getattr(self._dmgrn()._outputs_alone(sequences), memory)
        else:
            raise CohoraError(f"memory is {memory!r}, but must be 'short', 'long' or None.")
        return series, self.card_.target.decode(outputs)

    def _unfitted(self) -> NetworkModel:
        model = self.model
        model = clone(model) if isinstance(model, NetworkModel) else _by_name(model)
        if self.random_state is not None:
            model.set_params(random_state=self.random_state)
        return model

    def _dmgrn(self) -> DMGRN:
        check_is_fitted(self)
        if not isinstance(self.model_, DMGRN):
            raise CohoraError(f"Only dmgrn has two memories, but model is {self.card_.model}.")
        return self.model_

    @abstractmethod
    def _targets(self, series: Series, y: Any) -> tuple[NDArray[Any], bool]:
        """The targets by row, and whether a row is a step rather than a sequence."""

    def _target(self, y: NDArray[Any]) -> Target:
        return Numbers.fit(y)


def _by_name(name: Any) -> NetworkModel:
    if isinstance(name, str) and name in CATALOGUE:
        model = CATALOGUE[name].load()()
        if isinstance(model, NetworkModel):
            return model
    names = (each for each, entry in CATALOGUE.items() if issubclass(entry.load(), NetworkModel))
    raise CohoraError(f"model is {name!r}, but must be one of {', '.join(names)}.")


def _name_of(model: NetworkModel) -> str:
    names = {entry.estimator: name for name, entry in CATALOGUE.items()}
    return names.get(type(model).__name__, type(model).__name__)


def _sequences(card: _Card, series: Series, per_step: bool) -> Sequences:
    if (features := series.values.shape[1]) != len(card.mean):
        raise CohoraError(f"X has {features} features, but had {len(card.mean)} in training.")
    scale = Scale(np.array(card.mean), np.array(card.sd))
    return series.sequences(scale, np.array(card.flagged, dtype=np.int64), per_step)


def _examples(card: _Card, series: Series, y: NDArray[Any], per_step: bool) -> Validation:
    coded = card.target.encode(y)
    known = np.flatnonzero(~np.isnan(coded).all(axis=1))
    if not len(known):
        raise CohoraError("Every target in y is missing.")
    return _sequences(card, series, per_step)[known], coded[known]
