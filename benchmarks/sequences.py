"""One training epoch of our recurrent models beside a stock PyTorch LSTM.

The workload has 8,000 patients with log-normal visit counts (mean 8, at most 64), 10 of 2,000
codes a visit and a label at each visit. The hidden size is 128 and a batch is 256 patients.
The bidirectional GRU and RETAIN read each visit's history afresh, so they compute many more steps.
"""

import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.utils.rnn import pack_sequence

from cohora.models import CATALOGUE, TLSTM
from cohora.models.network import NetworkModel
from cohora.nn import Sequences

PATIENTS, HIDDEN, BATCH = 8000, 128, 256
CODES, CODES_A_VISIT = 2000, 10
# What the same visits come to once the features add ICD ancestors and demographics.
FEATURES, FEATURES_A_VISIT = 3500, 45
# Signed values for some of the features, or GRU-D would have nothing to carry forward.
MEASURED = 200


class Workload:
    def __init__(self, patients: int) -> None:
        self.rng = np.random.default_rng(0)
        lengths = self.rng.lognormal(np.log(8) - 0.8**2 / 2, 0.8, patients)
        self.lengths = lengths.round().clip(1, 64).astype(np.int64)
        self.first = np.cumsum(self.lengths) - self.lengths
        self.visits = int(self.lengths.sum())
        self.codes = self.rng.integers(CODES, size=(self.visits, CODES_A_VISIT))
        self.features = self.rng.integers(FEATURES, size=(self.visits, FEATURES_A_VISIT))
        self.labels = (self.rng.random(self.visits) < 0.2).astype(np.float32)
        self.gaps = self.rng.exponential(60, self.visits).astype(np.float32)
        self.gaps[self.first] = 0

    def histories(self, columns: np.ndarray, width: int, signed: bool = False) -> Sequences:
        offsets = np.arange(self.visits + 1) * columns.shape[1]
        values = np.ones(columns.size, dtype=np.float32)
        measured = columns.ravel() < (MEASURED if signed else 0)
        values[measured] = self.rng.normal(size=measured.sum())
        return Sequences(
            steps=sparse.csr_array((values, columns.ravel(), offsets), (self.visits, width)),
            gaps=self.gaps,
            first=np.repeat(self.first, self.lengths),
            stop=np.arange(self.visits) + 1,
            tail=np.full(self.visits, -1),
        )

    def ours(self, model: type, *features: object) -> Callable[[], object]:
        """A whole one-epoch `fit`, so that its checks and set-up count against it."""
        histories = self.histories(*features)
        estimator = model(hidden=HIDDEN, batch_size=BATCH, epochs=1, patience=0, device="cpu")
        return lambda: estimator.fit(histories, self.labels)

    def stock(self, embedding: int, device: str = "cpu") -> Callable[[], object]:
        """An embedding bag, shuffled batches, and `nn.LSTM` on a packed sequence."""
        bag = nn.EmbeddingBag(CODES, embedding, mode="sum")
        lstm, head = nn.LSTM(embedding, HIDDEN), nn.Linear(HIDDEN, 1)
        codes, labels = (torch.from_numpy(each).to(device) for each in (self.codes, self.labels))

        def loss(batch: list[torch.Tensor]) -> torch.Tensor:
            # Packing row numbers, not vectors, spares the baseline any work on padding.
            rows = pack_sequence(batch, enforce_sorted=False).to(device)
            outputs, _ = lstm(rows._replace(data=bag(codes[rows.data])))
            return binary_cross_entropy_with_logits(head(outputs.data)[:, 0], labels[rows.data])

        return self.epoch(nn.ModuleList([bag, lstm, head]).to(device), loss)

    def epoch(self, network: nn.Module, loss: Callable) -> Callable[[], object]:
        """Adam on shuffled batches. `loss` is given each patient's row numbers."""
        optimiser = torch.optim.Adam(network.parameters())
        patients = torch.arange(self.visits).split(self.lengths.tolist())

        def epoch() -> float:
            order = self.rng.permutation(len(patients))
            for start in range(0, len(order), BATCH):
                value = loss([patients[at] for at in order[start : start + BATCH]])
                optimiser.zero_grad()
                value.backward()
                optimiser.step()
            # Reading it waits for a GPU to finish.
            return value.item()

        return epoch


def _rates(
    work: str, ways: dict[str, Callable[[], object]], visits: int, repeats: int
) -> list[dict]:
    """Each way's median rate, from epochs taken in turn after one that warms up."""
    seconds: dict[str, list[float]] = {way: [] for way in ways}
    for _ in range(repeats + 1):
        for way, epoch in ways.items():
            start = time.perf_counter()
            epoch()
            seconds[way].append(time.perf_counter() - start)
    rates = {way: visits / statistics.median(times[1:]) for way, times in seconds.items()}
    first = next(iter(rates.values()))
    return [
        {
            "work": work,
            "way": way,
            "value": rate,
            "unit": "visits/s",
            "note": f"{rate / first:.2f}x",
        }
        for way, rate in rates.items()
    ]


def measure() -> list[dict]:
    """The T-LSTM beside the baseline on one thread and on all, and then beside the others."""
    workload, narrow, threads = Workload(PATIENTS), TLSTM().embedding, torch.get_num_threads()
    ours = {"T-LSTM": workload.ours(TLSTM, workload.codes, CODES)}
    against_stock = {
        f"stock nn.LSTM, embedding of {HIDDEN}": workload.stock(HIDDEN),
        f"stock nn.LSTM, embedding of {narrow} like ours": workload.stock(narrow),
        **ours,
        f"T-LSTM, {FEATURES_A_VISIT} features a visit": workload.ours(
            TLSTM, workload.features, FEATURES, True
        ),
    }
    rows = []
    for count in sorted({1, threads}):
        torch.set_num_threads(count)
        rows += _rates(f"Training epoch, threads: {count}", against_stock, workload.visits, 7)
    for name, entry in CATALOGUE.items():
        if name != "tlstm" and issubclass(entry.load(), NetworkModel):
            ours[entry.title] = workload.ours(entry.load(), workload.codes, CODES)
    return rows + _rates("Training epoch, every network", ours, workload.visits, 3)
