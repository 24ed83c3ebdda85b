"""On a GPU, each model learns what it learns on a CPU."""

import math
import pickle

import numpy as np
import pytest
import torch
from scipy import sparse

from cohora import CohoraError
from cohora.models import CATALOGUE, TLSTM, PopulationGP, SequenceAutoEncoder, SequenceRegressor
from cohora.models.irregular import as_series
from cohora.models.network import NetworkModel
from cohora.nn import Sequences, graphs
from cohora.nn.batches import Passes
from cohora.numerics import gp_fitting, sparse_autoencoder
from cohora.numerics.gaussian_process import Kernel
from cohora.numerics.gp_batches import Batches
from cohora.numerics.warp import Warp

gpu = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]
on_a_gpu = pytest.mark.parametrize("device", [pytest.param("cuda", marks=gpu)])
on_either = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpu)])
NETWORKS = [name for name, entry in CATALOGUE.items() if issubclass(entry.load(), NetworkModel)]


@pytest.fixture(scope="module")
def visits():
    """A label at each visit; a third of them are cut part-way."""
    rng = np.random.default_rng(0)
    lengths = rng.geometric(0.2, 500)
    rows, first = lengths.sum(), np.cumsum(lengths) - lengths
    steps = (rng.normal(size=(rows, 20)) * (rng.random((rows, 20)) < 0.3)).astype(np.float32)
    at, cut = np.arange(rows), rng.random(rows) < 1 / 3
    gaps = rng.exponential(30, rows).astype(np.float32)
    X = Sequences(
        sparse.csr_array(steps), gaps, np.repeat(first, lengths), at + ~cut, np.where(cut, at, -1)
    )
    return X, steps[:, :3].sum(axis=1) + rng.normal(size=rows) > 0


@pytest.fixture
def replays(monkeypatch):
    made, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: made.append(replay(graph)))
    return made


def irregular(patients):
    rng = np.random.default_rng(0)
    times = [rng.lognormal(0, 1, n).cumsum() for n in rng.integers(2, 70, patients)]
    return [(t, np.sin(t / 3 + rng.uniform(0, 7)) + rng.normal(0, 0.3, len(t))) for t in times]


@on_a_gpu
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_learns_as_on_the_cpu(name, device, visits, replays):
    X, y = visits
    model = CATALOGUE[name].load()
    here, there = (model(dropout=0, epochs=3, device=on).fit(X, y) for on in ("cpu", device))
    assert bool(replays) == there.network_.takes_grids
    np.testing.assert_allclose(there.predict_proba(X), here.predict_proba(X), atol=0.01)
    for ours, theirs in zip(there.history_, here.history_, strict=True):
        assert ours._replace(seconds=0) == pytest.approx(theirs._replace(seconds=0), rel=2e-3)


@on_a_gpu
def test_bucketed_replays_equal_plain_steps(device, visits, replays, monkeypatch):
    X, y = visits
    model = TLSTM(dropout=0, epochs=3, batch_size=16, patience=0, device=device)
    replayed = model.fit(X, y).predict_proba(X)
    assert len(replays) == 3 * math.ceil(len(Passes(X)) / 16) - 1
    for most in (100, 0):
        monkeypatch.setattr(graphs, "_MOST_ROWS", most)
        np.testing.assert_allclose(model.fit(X, y).predict_proba(X), replayed, atol=2e-3)


@on_a_gpu
def test_dropout_follows_the_seed_and_nothing_is_left_behind(device, visits):
    X, y = visits

    def state():
        precision = torch.backends.cuda.matmul.fp32_precision
        return torch.cuda.get_rng_state().tolist(), precision, torch.cuda.current_stream()

    before = state()
    first, again, without = (
        TLSTM(epochs=3, dropout=share, device=device).fit(X, y) for share in (0.3, 0.3, 0)
    )
    np.testing.assert_allclose(again.predict_proba(X), first.predict_proba(X), atol=2e-3)
    assert abs(without.predict_proba(X) - first.predict_proba(X)).max() > 0.01
    assert state() == before
    assert b"cuda:" not in pickle.dumps(first.network_)
    held = torch.cuda.memory_allocated()
    TLSTM(epochs=1, device=device).fit(X, y)
    assert torch.cuda.memory_allocated() <= held


@on_a_gpu
def test_missing_targets_and_the_auto_encoder(device, replays):
    rng = np.random.default_rng(0)
    X = [rng.normal(size=(n, 4)).cumsum(0) for n in rng.integers(2, 20, 300)]
    gaps = [np.append(0, rng.exponential(9, len(x) - 1)) for x in X]
    y = np.where(rng.random((300, 2)) < 0.2, np.nan, [x[-1, :2] for x in X])
    for model, answer in (
        (
            lambda on: SequenceAutoEncoder(masking=0, updates=32, device=on).fit(X, gaps=gaps),
            "transform",
        ),
        (
            lambda on: SequenceRegressor(TLSTM(dropout=0, epochs=2, device=on)).fit(X, y, gaps),
            "predict",
        ),
    ):
        replays.clear()
        here, there = (getattr(model(on), answer)(X, gaps) for on in ("cpu", device))
        assert replays
        np.testing.assert_allclose(there, here, atol=0.05 * here.std())


@on_either
@pytest.mark.parametrize("alpha", [0.7, math.inf])
def test_batched_likelihood_equals_the_compiled_loop(device, alpha):
    series = as_series(irregular(40)).packed()
    given = Kernel(1.3, 2.5, alpha, 0.1), Warp(1.0, 0.5, 0.3), series
    batched = gp_fitting.objective(*given, Batches(series, torch.device(device)))
    looped = gp_fitting.objective(*given)
    np.testing.assert_allclose(np.hstack(batched), np.hstack(looped), 1e-9, atol=1e-12)
    with pytest.raises(FloatingPointError):
        gp_fitting.objective(Kernel(1, 99, alpha, -0.5), *given[1:], Batches(series, device))


@on_a_gpu
def test_the_same_process_is_fitted(device):
    here, there = (PopulationGP(device=on).fit(irregular(200)) for on in ("cpu", device))
    assert there.kernel_ + there.warp_ == pytest.approx(here.kernel_ + here.warp_, rel=1e-3)


@on_either
def test_sparse_auto_encoder_has_one_loss_for_arrays_and_tensors(device):
    rng = np.random.default_rng(0)
    point, arrays = rng.normal(size=38), (rng.normal(size=(30, 5)), rng.random((30, 5)))
    rest = 3, sparse_autoencoder.Penalties(0.01, 0.1, 2.0)
    tensors = (torch.as_tensor(each, device=device) for each in arrays)
    found, expected = (sparse_autoencoder.loss(point, *each, *rest) for each in (tensors, arrays))
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected), 1e-9)


def test_a_missing_gpu_is_named():
    with pytest.raises(CohoraError, match="no such GPU"):
        PopulationGP(device="cuda:99").fit(irregular(5))
