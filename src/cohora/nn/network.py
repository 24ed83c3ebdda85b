"""A whole network: from sparse steps to an output for each history."""

import numpy as np
import torch
from torch import Tensor, nn

from cohora.nn.bag import Bag
from cohora.nn.batches import Batch, Indices
from cohora.nn.encoders import Encoder
from cohora.nn.entries import Entries, Steps
from cohora.nn.gaps import GapInput


class HistoryNetwork(nn.Module):
    """An embedding bag, an encoder, and a linear head on each history's vector.

    The features in `measured` reach the encoder as they are, after the embedding: first their
    values, and then whether each was observed.
    """

    def __init__(
        self,
        features: int,
        embedding: int,
        encoder: Encoder,
        outputs: int = 1,
        dropout: float = 0.0,
        measured: Indices | None = None,
        gap_input: bool = False,
    ) -> None:
        super().__init__()
        self.bag = Bag(features, embedding)
        self.gap_input = GapInput(embedding) if gap_input else None
        self.encoder = encoder
        self.head = nn.Linear(encoder.width, outputs)
        self.dropout = dropout
        self.measured = np.empty(0, dtype=np.int64) if measured is None else measured
        self.bag.scale[self.measured] = 0
        self.takes_grids = encoder.takes_grids
        # Every other feature goes to one last column, which is dropped.
        places = np.full(features, len(self.measured))
        places[self.measured] = np.arange(len(self.measured))
        self.places: Tensor = nn.Buffer(torch.as_tensor(places), persistent=False)

    def forward(self, batch: Batch, generator: torch.Generator | None = None) -> Tensor:
        """(histories, outputs), in the order of ``batch.histories``. `generator` draws dropout."""
        return self.from_embedded(self.embed(batch.steps, generator), batch)

    def embed(self, steps: Steps, generator: torch.Generator | None = None) -> Tensor:
        """(rows, features) to (rows, embedding + 2 * measured)"""
        embedded: Tensor = self.bag(steps)
        dropping = self.training and self.dropout > 0
        if dropping:
            embedded = embedded * self._kept(embedded, generator).div_(1 - self.dropout)
        if not len(self.measured):
            return embedded
        entries = Entries.of(steps, embedded.device)
        chosen = entries._replace(column=self.places[entries.column])
        values, seen = (each[:, :-1] for each in chosen.dense(len(self.measured) + 1, embedded))
        if dropping:
            # A dropped observation is simply missing, so the others need no rescaling.
            kept = self._kept(values, generator)
            values, seen = values * kept, seen * kept
        return torch.cat([embedded, values, seen], dim=1)

    def from_embedded(self, embedded: Tensor, batch: Batch) -> Tensor:
        """The same as `forward`, from what `embed` gave."""
        if self.gap_input is not None:
            embedded = self.gap_input(embedded, batch.gaps)
        outputs: Tensor = self.head(self.encoder(embedded, batch))
        return outputs

    def _kept(self, like: Tensor, generator: torch.Generator | None) -> Tensor:
        # torch.nn.Dropout takes no generator, and batches that run side by side need their own.
        return torch.empty_like(like).uniform_(generator=generator).ge_(self.dropout)
