"""An embedding of each sequence, learned by rebuilding it."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from safetensors.torch import load_file, save_file
from sklearn.utils.extmath import randomized_svd
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from cohora.checks import checked
from cohora.errors import CohoraError
from cohora.models.base import Epoch, Floats
from cohora.models.catalogue import CATALOGUE
from cohora.models.estimator import Count, Device, Estimator, Rate, with_settings
from cohora.models.input_validation import check_feature_names, get_feature_names, set_feature_names
from cohora.models.network import WEIGHTS, Penalty, Seed
from cohora.models.series import Arrays, Scale, Series
from cohora.nn.autoencoder import AutoEncoder, Columns
from cohora.nn.batches import Batch, Passes
from cohora.nn.devices import choose_device, seeded
from cohora.nn.inference import by_history
from cohora.nn.pooling import shortened
from cohora.nn.sequences import Sequences
from cohora.nn.stored import held
from cohora.nn.training import LEAST_BATCHES, Examples, Schedule, train

CellName = Literal["tlstm", "tlstm2", "mf1lstm", "mf2lstm", "grud", "lstm", "gru", "dmgrn"]
_UNTIMED = ("lstm", "gru", "dmgrn")
_CARD = "estimator.json"
_COURSE_DIRECTIONS = 12
_JUDGED = 1500
_LEAST_AGREEMENT = 0.35
_AT_ONCE = 512


@with_settings
class SequenceAutoEncoder(Estimator):
    """X is a list of (length, features) arrays, in which NaN is missing, and `gaps` has a
    (length,) array for each. X may also be `Sequences` whose numbers are already standardised.

    `transform` gives the embedding. `courses` gives what the decoder makes of it, in which
    distances mean more, and which is therefore the better thing to cluster.
    """

    cell: CellName = "tlstm"
    layers: Annotated[int, Field(ge=1, le=2)] = 1
    hidden: Annotated[int, Field(ge=1, le=1024)] = 24
    embedding: Annotated[int, Field(ge=1, le=1024)] | Literal["last"] = 8
    masking: Annotated[float, Field(ge=0, le=0.5)] = 0.35
    level_weight: Rate = 1.0
    max_steps: Annotated[int, Field(ge=2)] = 24
    updates: Count = 200
    batch_size: Count = 64
    learning_rate: Rate = 0.015
    weight_decay: Penalty = 0.1
    device: Device = "cpu"
    random_state: Seed = 0

    def fit(
        self,
        X: Arrays | Sequences,
        y: Arrays | Sequence[int] | None = None,
        gaps: Arrays | None = None,
        codes: Sequence[int] = (),
    ) -> Self:
        """Learn to rebuild X, or else `y`: a (length, targets) array of numbers for each sequence,
        or the positions of some features of X. `codes` are the positions of features that are
        1 where present and 0 where not; all others are numbers."""
        self._check_settings()
        check_feature_names(self, X, reset=True)
        whole = self._described(X, y, gaps, codes)
        sequences = shortened(whole, self.columns_.coded, self.max_steps)
        passes = Passes(sequences, shared=False)
        batches = math.ceil(
            len(passes) / min(self.batch_size, math.ceil(len(passes) / LEAST_BATCHES))
        )
        epochs = math.ceil(self.updates / batches)
        self.history_: list[Epoch] = []
        try:
            network, device = self._network(), choose_device(self.device)
            network.start_from(passes.batch(np.arange(len(passes))))
            train(
                network,
                lambda losses, _: losses,
                Examples(passes, network.rates.new_zeros(len(passes))),
                None,
                Schedule(epochs, 0, self.batch_size, self.learning_rate, self.weight_decay, device),
                np.random.default_rng(self.random_state),
                lambda progress: self.history_.append(Epoch(*progress)),
            )
        except (ValueError, FloatingPointError) as error:
            raise CohoraError(f"{type(self).__name__}: {error}") from None
        self.network_ = network
        self._find_directions(sequences[:_JUDGED])
        return self

    def transform(self, X: Arrays | Sequences, gaps: Arrays | None = None) -> Floats:
        """(sequences, embedding)"""
        return self._each(self._given(X, gaps), lambda batch: self.network_.encode(batch).embedding)

    def courses(self, X: Arrays | Sequences, gaps: Arrays | None = None) -> Floats:
        """Principal components of each sequence as rebuilt at one usual length."""
        return self._compute_courses(self._given(X, gaps), None)

    def compute_half_courses(self, X: Arrays | Sequences, gaps: Arrays | None = None) -> Floats:
        """(2, sequences, components): `courses` from each of two disjoint halves of the steps.

        Each half has one of every two consecutive steps, at the same indices in every sequence.
        """
        sequences = self._given(X, gaps)
        halves = np.stack([self._compute_courses(sequences, half) for half in (0, 1)])
        # The network exchanges the two halves in every second sequence.
        halves[:, 1::2] = halves[::-1, 1::2].copy()
        return halves

    def _compute_courses(self, sequences: Sequences, half: int | None) -> Floats:
        network = self.network_
        centre, directions = map(network.rates.new_tensor, (self.centre_, self.directions_))
        return self._each(
            sequences,
            lambda batch: (network.course(network.encode(batch, half)) - centre) @ directions,
        )

    def save(self, folder: str | Path) -> None:
        """Write the fitted estimator into `folder`, without pickle."""
        check_is_fitted(self)
        Path(folder).mkdir(parents=True, exist_ok=True)
        card = {
            "settings": self._check_settings(),
            "timed": self.timed_,
            "persistent": self.persistent_,
            "feature_names": get_feature_names(self),
        }
        Path(folder, _CARD).write_text(json.dumps(card), encoding="utf-8")
        facts = self.columns_._asdict() | vars(self.scale_)
        facts |= {"centre": self.centre_, "directions": self.directions_}
        tensors = {f"_{name}": torch.tensor(each).contiguous() for name, each in facts.items()}
        save_file(self.network_.state_dict() | tensors, Path(folder, WEIGHTS))

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Read what `save` wrote."""
        try:
            card, weights = (
                json.loads(Path(folder, _CARD).read_bytes()),
                load_file(Path(folder, WEIGHTS)),
            )
            checked(cls.settings_model(), card["settings"], f"{folder}: ")
            loaded = cls(**card["settings"])
            facts = {
                name[1:]: weights.pop(name).numpy() for name in list(weights) if name[0] == "_"
            }
            loaded.columns_ = Columns(*(facts[name] for name in Columns._fields))
        except CohoraError:
            raise
        except (OSError, ValueError, KeyError, TypeError):
            raise CohoraError(f"{folder} does not hold a saved {cls.__name__}.") from None
        loaded.timed_, loaded.scale_ = card["timed"], Scale(facts["mean"], facts["sd"])
        loaded.centre_, loaded.directions_ = facts["centre"], facts["directions"]
        loaded.persistent_, loaded.network_ = card["persistent"], loaded._network()
        loaded.network_.eval().load_state_dict(weights)
        set_feature_names(loaded, card.get("feature_names"))
        return loaded

    def _find_directions(self, sequences: Sequences) -> None:
        """Those in which two halves of a sequence's steps give like courses. In any other, the
        embedding only recalls chance events, and a few codes in short records look like groups."""
        network = self.network_

        def courses(half: int | None, project: Callable[[Tensor], Tensor]) -> Floats:
            return self._each(
                sequences, lambda batch: project(network.course(network.encode(batch, half)))
            )

        whole = courses(None, lambda course: course)
        self.centre_ = whole.mean(axis=0)
        count = min(_COURSE_DIRECTIONS, *whole.shape)
        main = randomized_svd(whole - self.centre_, count, random_state=0)[2].T
        halves = [courses(half, lambda course: course @ course.new_tensor(main)) for half in (0, 1)]
        first, second = (half - half.mean(axis=0) for half in halves)
        shared, turned = np.linalg.eigh(first.T @ second + second.T @ first)
        spread = ((first @ turned) ** 2 + (second @ turned) ** 2).sum(axis=0)
        kept = shared > max(_LEAST_AGREEMENT, 4 / math.sqrt(len(whole))) * spread
        self.persistent_ = bool(kept.any())
        self.directions_ = (main @ turned[:, kept])[:, ::-1].copy() if kept.any() else main

    def _described(
        self, X: Arrays | Sequences, y: Any, gaps: Arrays | None, codes: Any
    ) -> Sequences:
        """Settle what each column is. Targets that are not features become further columns."""
        series = None if isinstance(X, Sequences) else Series.of(X, gaps)
        features = X.shape[1] if isinstance(X, Sequences) else np.shape(X[0])[1]
        read = rebuilt = np.ones(features, dtype=bool)
        coded = _flags(codes, features, "codes")
        if y is not None and (series is None or not len(y) or np.ndim(y[0]) == 0):
            rebuilt = _flags(y, features, "y")
        elif y is not None and series is not None:
            targets = Series.of(y, None)
            if not np.array_equal(targets.lengths, series.lengths):
                raise CohoraError("y must have a row for each step of each sequence of X.")
            series = replace(series, values=np.hstack([series.values, targets.values]))
            read = np.arange(series.values.shape[1]) < features
            coded, rebuilt = np.pad(coded, (0, len(read) - features)), ~read
        if not rebuilt.any():
            raise CohoraError("There is nothing to rebuild: give at least one feature or target.")
        self.columns_ = Columns(coded, read, rebuilt)
        scale = Scale.fit(np.zeros((1, features)) if series is None else series.values)
        self.scale_ = Scale(np.where(coded, 0, scale.mean), np.where(coded, 1, scale.sd))
        sequences = self._scaled(X if isinstance(X, Sequences) else series)
        self.timed_ = bool(sequences.gaps.any()) and self.cell not in _UNTIMED
        return sequences

    def _given(self, X: Arrays | Sequences, gaps: Arrays | None) -> Sequences:
        check_is_fitted(self)
        check_feature_names(self, X, reset=False)
        given = X if isinstance(X, Sequences) else Series.of(X, gaps)
        features = given.shape[1] if isinstance(given, Sequences) else given.values.shape[1]
        if features != (read := self.columns_.read).sum():
            raise CohoraError(f"X has {features} features, but had {read.sum()} in training.")
        if isinstance(given, Series):
            if gaps is None and self.timed_:
                raise CohoraError(
                    f"{type(self).__name__} was fitted with gaps. Give them here too."
                )
            targets = np.full((len(given.values), len(read) - features), np.nan)
            given = replace(given, values=np.hstack([given.values, targets]))
        return shortened(self._scaled(given), self.columns_.coded, self.max_steps)

    def _scaled(self, given: Any) -> Sequences:
        found: Sequences = given
        if isinstance(given, Series):
            found = given.sequences(self.scale_, np.empty(0, dtype=np.int64), per_step=False)
        steps = held(found.steps)
        present = steps.data[self.columns_.coded[steps.indices]]
        if np.any((present < 0) | (present > 1)):
            raise CohoraError("A feature in codes has a value outside 0 to 1. Make it a number.")
        if not len(found) or np.any((found.stop == found.first) | (found.tail >= 0)):
            raise CohoraError("X needs histories, each with at least one step and with no tail.")
        return found

    def _network(self) -> AutoEncoder:
        recurrent: Any = CATALOGUE[self.cell].load()
        size = None if self.embedding == "last" else self.embedding
        with seeded(self.random_state):
            cell = recurrent(hidden=self.hidden)._cell
            return AutoEncoder(
                self.columns_, cell, self.layers, size, self.timed_, self.masking, self.level_weight
            )

    def _each(self, sequences: Sequences, read: Callable[[Batch], Tensor]) -> Floats:
        found = by_history(self.network_, Passes(sequences, shared=False), _AT_ONCE, read)
        return found.numpy(force=True).astype(np.float64)


def _flags(positions: Any, features: int, name: str) -> NDArray[np.bool_]:
    listed = np.asarray(positions)
    if listed.size and (
        listed.dtype.kind not in "iu" or not np.isin(listed, range(features)).all()
    ):
        raise CohoraError(f"{name} must hold positions of features, from 0 to {features - 1}.")
    return np.isin(np.arange(features), listed)
