"""What all the sequence models share: their settings, and how their network is trained and kept."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from safetensors.torch import load_file, save_file
from scipy import sparse
from scipy.special import logit
from torch.nn.functional import binary_cross_entropy_with_logits

from cohora.errors import CohoraError
from cohora.models.base import Epoch, Floats, Patience, Validation
from cohora.models.estimator import Count, Device, Rate, with_settings
from cohora.models.sequential import SequentialModel
from cohora.nn.batches import Indices, Passes
from cohora.nn.devices import choose_device, seeded
from cohora.nn.encoders import Encoder
from cohora.nn.inference import contributions, predict
from cohora.nn.network import HistoryNetwork
from cohora.nn.sequences import Sequences
from cohora.nn.stored import Matrix
from cohora.nn.training import Examples, Loss, Schedule, train

Dropout = Annotated[float, Field(ge=0, lt=1)]
Penalty = Annotated[float, Field(ge=0)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]

WEIGHTS = "weights.safetensors"


@with_settings
class NetworkModel(SequentialModel):
    """A network as a classifier. X is a `Sequences` or a list of (length, features) arrays.

    A subclass names its encoder, and may add settings under `with_settings`.
    """

    hidden: Count = 64
    layers: Count = 1
    embedding: Count = 32
    dropout: Dropout = 0.3
    weight_decay: Penalty = 0.1
    learning_rate: Rate = 0.005
    batch_size: Count = 256
    epochs: Count = 60
    patience: Patience = 3
    device: Device = "cpu"
    random_state: Seed = 0

    @abstractmethod
    def _encoder(self, measured: int) -> Encoder:
        """A new encoder, for inputs of ``embedding + 2 * measured`` columns."""

    def _measured(self, steps: Matrix, rows: Indices) -> Indices:
        """The features that bypass the embedding, chosen from the training `rows`."""
        return np.empty(0, dtype=np.int64)

    def _reads_gaps(self) -> bool:
        """Whether each step's gap is added to its embedding."""
        return False

    def _fit_network(
        self,
        training: Validation,
        validation: Validation | None,
        loss: Loss,
        first_outputs: Floats,
        record: Callable[[Epoch], None],
    ) -> None:
        """Train on any targets, starting from the best outputs that ignore the history."""
        X = training[0]
        self.n_features_in_ = X.shape[1]
        rows = Passes(X).rows()
        with self._own_errors():
            device = choose_device(self.device)
        network = self._network(len(first_outputs), self._measured(X.steps, rows))
        network.bag.damp_rare(X.steps, rows)
        if network.gap_input is not None:
            network.gap_input.standardise(X.gaps[rows])
        network.head.bias.data[:] = torch.as_tensor(first_outputs)

        def examples(sequences: Sequences, targets: NDArray[np.float32]) -> Examples:
            passes = network.encoder.passes(sequences)
            return Examples(passes, torch.as_tensor(targets))

        schedule = Schedule(
            self.epochs,
            self.patience,
            self.batch_size,
            self.learning_rate,
            self.weight_decay,
            device,
        )
        with self._own_errors(FloatingPointError):
            self.best_epoch_ = train(
                network,
                loss,
                examples(*training),
                examples(*validation) if validation and len(validation[1]) else None,
                schedule,
                np.random.default_rng(self.random_state),
                lambda progress: record(Epoch(*progress)),
            )
        self.network_ = network

    def _outputs(self, X: Sequences) -> Floats:
        """(histories, outputs)"""
        outputs = predict(self.network_, self.network_.encoder.passes(X), self.batch_size)
        return outputs.numpy(force=True).astype(np.float64)

    def _network(self, outputs: int, measured: Indices) -> HistoryNetwork:
        with seeded(self.random_state), self._own_errors():
            encoder = self._encoder(len(measured))
            return HistoryNetwork(
                self.n_features_in_,
                self.embedding,
                encoder,
                outputs,
                self.dropout,
                measured,
                self._reads_gaps(),
            )

    @contextmanager
    def _own_errors(self, kind: type[Exception] = ValueError) -> Iterator[None]:
        try:
            yield
        except kind as error:
            raise CohoraError(f"{type(self).__name__}: {error}") from None

    def _hold_out(
        self, X: Sequences, y: NDArray[np.float32]
    ) -> tuple[Validation, Validation | None]:
        return self._hold_out_passes(X, y, y)

    def _hold_out_passes(
        self, X: Sequences, y: NDArray[np.float32], positive: NDArray[np.floating]
    ) -> tuple[Validation, Validation | None]:
        # Whole passes are held out: a history's longer twin in training would hide overfitting.
        passes = Passes(X)
        any_positive = (np.bincount(passes.of_history, weights=positive) > 0).astype(np.float32)
        (kept, _), held = super()._hold_out(np.arange(len(passes)), any_positive)
        rows = np.isin(passes.of_history, kept)
        return (X[rows], y[rows]), held and (X[~rows], y[~rows])

    def _fit(
        self,
        X: Sequences,
        y: NDArray[np.float32],
        validation: Validation | None,
        record: Callable[[Epoch], None],
    ) -> None:
        self._fit_network(
            (X, y[:, None]),
            validation and (validation[0], validation[1][:, None]),
            partial(binary_cross_entropy_with_logits, reduction="none"),
            logit([(y.sum() + 0.5) / (len(y) + 1)]),
            record,
        )

    def _logits(self, X: Sequences) -> Floats:
        return self._outputs(X)[:, 0]

    def _contributions(self, X: Sequences) -> sparse.csr_array:
        return contributions(self.network_, X, self.batch_size)

    def _effort(self) -> dict[str, Any]:
        return {"epochs": self.best_epoch_}

    def _save(self, folder: Path) -> None:
        facts = {"best_epoch": self.best_epoch_, "measured": self.network_.measured}
        tensors = {name: torch.tensor(fact) for name, fact in facts.items()}
        save_file(self.network_.state_dict() | tensors, folder / WEIGHTS)

    def _load(self, folder: Path) -> None:
        weights = load_file(folder / WEIGHTS)
        self.best_epoch_ = int(weights.pop("best_epoch"))
        self.n_features_in_ = len(weights["bag.weight"])
        self.network_ = self._network(len(weights["head.bias"]), weights.pop("measured").numpy())
        self.network_.eval().load_state_dict(weights)
