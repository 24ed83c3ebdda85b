from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from torch.testing import assert_close

from cohora.nn import HistoryNetwork, Sequences, Stack, TLSTMCell
from cohora.nn.batches import Passes
from cohora.nn.inference import contributions, predict

FEATURES, PATIENTS, VISITS = 6, 4, 5
ROWS = PATIENTS * VISITS

histories = st.lists(
    st.tuples(
        st.integers(0, PATIENTS - 1),
        st.integers(0, VISITS),
        st.just(-1) | st.integers(0, ROWS - 1),
    ),
    min_size=1,
    max_size=12,
)


def build(cuts):
    """Sequences from (patient, whole visits, tail) triples."""
    rng = np.random.default_rng(0)
    steps = rng.normal(size=(ROWS, FEATURES)) * (rng.random((ROWS, FEATURES)) < 0.5)
    steps[[0, 7]] = 0
    patient, visits, tail = np.array(cuts).T
    gaps = rng.exponential(30, ROWS).astype(np.float32)
    first = patient * VISITS
    return Sequences(sparse.csr_array(steps, dtype=np.float32), gaps, first, first + visits, tail)


def make_network():
    torch.manual_seed(0)
    network = HistoryNetwork(FEATURES, 3, Stack([TLSTMCell(3, 4)])).double()
    torch.nn.init.normal_(network.bag.weight)
    torch.nn.init.uniform_(network.bag.scale)
    return network


def alone(network, sequences, at):
    """One history's output, from dense steps and nothing shared; and those steps."""
    rows = list(range(sequences.first[at], sequences.stop[at]))
    rows += [sequences.tail[at]] * int(sequences.tail[at] >= 0)
    steps = torch.tensor(sequences.steps.toarray()[rows], dtype=torch.float64, requires_grad=True)
    gaps = torch.tensor(sequences.gaps[rows])
    _, (h, _) = network.encoder.layers[0]((steps @ network.bag.vectors())[None], gaps[None])
    return network.head(h[0]), steps


def gradients(output, tensors):
    return torch.autograd.grad(output, tensors, materialize_grads=True)


@settings(max_examples=60)
@given(histories)
def test_shared_passes_equal_cutting_each_history_separately(cuts):
    network, sequences = make_network(), build(cuts)
    passes = Passes(sequences)
    batch = passes.batch(np.arange(len(passes)))
    ours = network(batch)
    expected = torch.stack([alone(network, sequences, at)[0] for at in batch.histories])
    assert sorted(batch.histories) == list(range(len(cuts)))
    assert_close(ours, expected)
    weights, probe = list(network.parameters()), torch.randn_like(ours)
    assert_close(
        gradients((ours * probe).sum(), weights), gradients((expected * probe).sum(), weights)
    )


@settings(max_examples=25)
@given(histories, st.integers(1, 5))
def test_an_output_does_not_depend_on_who_shares_the_batch(cuts, batch_size):
    network, sequences = make_network(), build(cuts)
    expected = torch.stack([alone(network, sequences, at)[0] for at in range(len(cuts))])
    assert_close(predict(network, Passes(sequences), batch_size), expected)


@settings(max_examples=25)
@given(histories)
def test_contributions_are_gradient_times_input(cuts):
    network, sequences = make_network(), build(cuts)
    found = contributions(network, sequences, 5).toarray()
    for at in range(len(cuts)):
        output, steps = alone(network, sequences, at)
        expected = (gradients(output[0], [steps])[0] * steps).sum(0)
        np.testing.assert_allclose(found[at], expected.detach(), atol=1e-12)


def test_later_steps_never_change_an_earlier_history():
    network = make_network()
    sequences = build([(1, 1, -1), (1, 2, -1), (1, 2, 0), (1, 5, -1)])
    steps, gaps = sequences.steps.toarray(), sequences.gaps.copy()
    steps[VISITS + 2 :], gaps[VISITS + 2 :] = 9, 999
    changed = replace(sequences, steps=sparse.csr_array(steps), gaps=gaps)
    before, after = (predict(network, Passes(each), 8) for each in (sequences, changed))
    assert torch.equal(before[:3], after[:3])
    assert before[3] != after[3]


def test_each_visit_and_tail_is_computed_once():
    passes = Passes(build([(0, 1, -1), (0, 4, -1), (0, 2, 19), (0, 3, 18), (2, 2, -1)]))
    assert len(passes) == 2
    assert passes.batch(np.arange(2)).steps.shape[0] == 4 + 2 + 2
    assert sorted(passes.rows()) == [0, 1, 2, 3, 10, 11, 18, 19]


@given(st.lists(st.integers(0, 9), min_size=1, max_size=60), st.integers(1, 20), st.booleans())
def test_an_epoch_holds_each_pass_once(lengths, size, bucket):
    passes = Passes(Sequences.from_arrays([np.ones((length, 1)) for length in lengths]))
    groups = passes.deal(size, np.random.default_rng(0), bucket)
    assert sorted(np.concatenate(groups)) == list(range(len(lengths)))
    assert all(1 <= len(group) <= size for group in groups)


def test_long_passes_are_bucketed_and_every_batch_has_short_ones():
    lengths = np.array([1] * 60 + [2] * 20 + [9] * 20)
    passes = Passes(Sequences.from_arrays([np.ones((length, 1)) for length in lengths]))
    groups = passes.deal(10, np.random.default_rng(0))
    assert {tuple(np.unique(lengths[group])) for group in groups} == {(1, 2), (1, 9)}


def test_selecting_histories_shares_the_steps():
    sequences = build([(0, 1, -1), (1, 2, 3), (2, 0, -1)])
    chosen = sequences[np.array([1, 0])]
    assert chosen.steps is sequences.steps
    assert chosen.shape == (2, FEATURES)
    assert chosen.tail.tolist() == [3, -1]


@pytest.mark.parametrize(
    ("arrays", "gaps", "message"),
    [
        ([], None, "no arrays"),
        ([np.ones((2, 3)), np.ones((2, 4))], None, r"Array 1 has shape \(2, 4\)"),
        ([np.ones((2, 3))], [], "gaps for 0"),
        ([np.ones((2, 3))], [np.ones(3)], "Array 0 has 2 steps"),
    ],
)
def test_mismatched_arrays_are_refused(arrays, gaps, message):
    with pytest.raises(ValueError, match=message):
        Sequences.from_arrays(arrays, gaps)


def test_a_history_outside_the_steps_is_refused():
    with pytest.raises(ValueError, match=r"History 1 .* is not a range"):
        build([(0, 1, -1), (0, 1, ROWS)])
