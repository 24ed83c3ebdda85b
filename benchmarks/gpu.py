"""Training on a GPU: the workload of `sequences`, the auto-encoders and the Gaussian process."""

import math
import statistics
import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from sequences import BATCH, CODES, HIDDEN, PATIENTS, Workload
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.utils.rnn import pad_sequence

from cohora.models import CATALOGUE, TLSTM, PopulationGP, SequenceAutoEncoder, TrajectoryFeatures
from cohora.models.network import NetworkModel

EPOCHS = 10


def eager(workload: Workload) -> Callable[[], object]:
    """A T-LSTM as a plain loop over padded steps, with its input projection outside the loop."""
    bag, head = nn.EmbeddingBag(CODES, HIDDEN, mode="sum"), nn.Linear(HIDDEN, 1)
    from_input, from_state = nn.Linear(HIDDEN, 4 * HIDDEN), nn.Linear(HIDDEN, 4 * HIDDEN)
    short_term = nn.Linear(HIDDEN, HIDDEN)
    codes, gaps, labels = (
        torch.from_numpy(each).cuda() for each in (workload.codes, workload.gaps, workload.labels)
    )

    def loss(batch: list[torch.Tensor]) -> torch.Tensor:
        rows = pad_sequence(batch, padding_value=-1).cuda()
        inputs = from_input(bag(codes[rows.flatten()])).view(*rows.shape, -1)
        fading = 1 / torch.log(math.e + gaps[rows, None]) - 1
        h = c = inputs.new_zeros(len(batch), HIDDEN)
        outputs = []
        for step, fade in zip(inputs, fading, strict=True):
            c = c + fade * short_term(c).tanh()
            i, f, n, o = (step + from_state(h)).chunk(4, dim=1)
            c = f.sigmoid() * c + i.sigmoid() * n.tanh()
            h = o.sigmoid() * c.tanh()
            outputs.append(h)
        logits = head(torch.stack(outputs))[..., 0]
        return binary_cross_entropy_with_logits(logits, labels[rows], (rows >= 0).float())

    return workload.epoch(
        nn.ModuleList([bag, head, from_input, from_state, short_term]).cuda(), loss
    )


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _epochs(model: type, workload: Workload, device: str, epochs: int) -> tuple[list[float], float]:
    """Each epoch's seconds, and those of the whole fit."""
    histories = workload.histories(workload.codes, CODES)
    estimator = model(hidden=HIDDEN, batch_size=BATCH, epochs=epochs, patience=0, device=device)
    whole = _seconds(lambda: estimator.fit(histories, workload.labels))
    return [epoch.seconds for epoch in estimator.history_], whole


def _against_peers(patients: int, repeats: int) -> Iterator[dict]:
    workload = Workload(patients)
    peers = {
        "stock nn.LSTM on cuDNN": workload.stock(HIDDEN, "cuda"),
        "eager T-LSTM": eager(workload),
    }
    rounds = []
    for _ in range(repeats + 1):
        epochs, whole = _epochs(TLSTM, workload, "cuda", EPOCHS)
        ours = {
            "T-LSTM, after the first epoch": statistics.mean(epochs[1:]),
            "T-LSTM, the first epoch": epochs[0],
            f"T-LSTM, a whole fit of {EPOCHS} epochs": whole / EPOCHS,
        }
        rounds.append({way: _seconds(epoch) for way, epoch in peers.items()} | ours)
    seconds = {way: statistics.median(one[way] for one in rounds[1:]) for way in rounds[0]}
    for way, own in seconds.items():
        yield {
            "work": f"Training epoch of {patients:,} patients, {torch.cuda.get_device_name()}",
            "way": way,
            "value": workload.visits / own,
            "unit": "visits/s",
            "note": ", ".join(f"{seconds[peer] / own:.1f}x" for peer in peers),
        }


def _against_cpu() -> Iterator[dict]:
    workload, rng = Workload(PATIENTS), np.random.default_rng(0)
    steps = [rng.normal(size=(length, 50)).cumsum(0) for length in rng.integers(4, 25, 2000)]
    times = [rng.exponential(1, length).cumsum() for length in rng.integers(20, 90, 2000)]
    series = [(t, np.sin(t / 3 + rng.uniform(0, 7)) + rng.normal(0, 0.3, len(t))) for t in times]
    ways = {
        f"{entry.title}, an epoch": lambda on, entry=entry: _epochs(entry.load(), workload, on, 3)[
            0
        ][-1]
        for entry in CATALOGUE.values()
        if issubclass(entry.load(), NetworkModel)
    }
    for model, X in (
        (SequenceAutoEncoder, steps),
        (PopulationGP, series),
        (TrajectoryFeatures, series),
    ):
        ways[f"{model.__name__}, a fit"] = lambda on, model=model, X=X: min(
            _seconds(lambda: model(device=on).fit(X)) for _ in range(2)
        )
    for way, seconds in ways.items():
        gpu, cpu = seconds("cuda"), seconds("cpu")
        note = f"{cpu / gpu:.1f}x this machine's CPU on two threads"
        yield {"work": "On the GPU", "way": way, "value": gpu, "unit": "s", "note": note}


def measure() -> Iterator[dict]:
    if not torch.cuda.is_available():
        print("\nSkipped gpu: PyTorch finds none.")
        return
    torch.set_num_threads(2)
    yield from _against_peers(PATIENTS, 5)
    yield from _against_peers(10 * PATIENTS, 1)
    yield from _against_cpu()
