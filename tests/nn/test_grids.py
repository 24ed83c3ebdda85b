"""A padded grid gives what the packed batch gives. That needs no GPU to show."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from torch.testing import assert_close

from cohora.models import CATALOGUE, SequenceAutoEncoder
from cohora.models.recurrent import RecurrentModel
from cohora.nn import Sequences
from cohora.nn.batches import Passes
from cohora.nn.entries import Resident
from cohora.nn.grids import Grid, Shape, packed
from cohora.nn.stored import StoredRows, write_rows

FEATURES, PATIENTS, VISITS = 6, 5, 7
ROWS = PATIENTS * VISITS
CELLS = [name for name, entry in CATALOGUE.items() if issubclass(entry.load(), RecurrentModel)]
cuts = st.tuples(
    st.integers(0, PATIENTS - 1), st.integers(0, VISITS), st.just(-1) | st.integers(0, ROWS - 1)
)


def build(triples):
    rng = np.random.default_rng(0)
    steps = rng.random((ROWS, FEATURES)) * (rng.random((ROWS, FEATURES)) < 0.5)
    patient, visits, tail = np.array(triples).T
    gaps, first = rng.exponential(30, ROWS).astype(np.float32), patient * VISITS
    return Sequences(sparse.csr_array(steps, dtype=np.float32), gaps, first, first + visits, tail)


def grid_of(passes):
    layout = passes.layout(np.arange(len(passes)))
    resident = Resident(passes.sequences, torch.device("cpu"))
    shape = Shape.of(layout, resident)
    shape = shape.roomier(shape).roomier(shape)
    return Grid.of(torch.as_tensor(packed(layout, shape)), shape, resident)


def assert_alike(network, passes):
    torch.manual_seed(0)
    weights = list(network.double().eval().parameters())
    for weight in weights:
        torch.nn.init.normal_(weight, std=0.3)
    batch, grid = passes.batch(np.arange(len(passes))), grid_of(passes)
    counted = grid.histories >= 0
    assert grid.histories[counted].tolist() == batch.histories.tolist()
    outputs = network(batch), network(grid)[counted]
    assert_close(*outputs)
    assert_close(
        *(
            torch.autograd.grad(one.square().sum(), weights, materialize_grads=True)
            for one in outputs
        )
    )


@pytest.mark.parametrize("name", CELLS)
@settings(max_examples=12)
@given(st.lists(cuts, min_size=1, max_size=12))
def test_every_cell(name, triples):
    model = CATALOGUE[name].load()(hidden=4, embedding=3, layers=2)
    model.n_features_in_ = FEATURES
    measured = np.array([1, 4] if name == "grud" else [], dtype=np.int64)
    assert_alike(model._network(2, measured), Passes(build(triples)))


@pytest.mark.parametrize("embedding", [3, "last"])
@settings(max_examples=10)
@given(st.lists(st.integers(1, VISITS), min_size=PATIENTS, max_size=PATIENTS))
def test_the_auto_encoder(embedding, lengths):
    sequences = build([(patient, length, -1) for patient, length in enumerate(lengths)])
    model = SequenceAutoEncoder(embedding=embedding, layers=2, level_weight=0.3, device="cpu")
    model._described(sequences, None, None, [0, 3])
    network, passes = model._network(), Passes(sequences, shared=False)
    network.start_from(passes.batch(np.arange(PATIENTS)))
    assert_alike(network, passes)


def test_steps_on_disk_are_resident_alike(tmp_path):
    sequences, order = build([(0, 3, 9), (2, 7, -1)]), np.random.default_rng(0).permutation(ROWS)
    with (tmp_path / "steps").open("wb") as file:
        lengths = write_rows(sequences.steps[order], file)
    starts = np.cumsum(lengths) - lengths
    stored = StoredRows(lambda: (tmp_path / "steps").open("rb"), starts, lengths, FEATURES)
    on_disk = replace(sequences, steps=stored[np.argsort(order)])
    assert_close(grid_of(Passes(on_disk)).steps, grid_of(Passes(sequences)).steps)
