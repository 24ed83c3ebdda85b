"""Each cell and encoder against its equations in float64, one sequence and one gate at a time."""

import math
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
from scipy import sparse
from torch import nn, sigmoid, tanh
from torch.nn.functional import gelu, layer_norm
from torch.testing import assert_close

from cohora import nn as ours
from cohora.nn.batches import Passes
from cohora.nn.missing import CarryingStack

DECAYS = {"log": lambda gap: 1 / math.log(math.e + gap), "inverse": lambda gap: 1 / max(gap, 1)}


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def affine(layer, x):
    return layer.weight @ x + (0 if layer.bias is None else layer.bias)


def zeros(size):
    return torch.zeros(size, dtype=torch.float64)


def lstm(cell, steps, gaps, memory=lambda c, gap: c, forget=lambda f, gap: sigmoid(f)):
    w_i, w_f, w_n, w_o = cell.from_input.weight.chunk(4)
    b_i, b_f, b_n, b_o = cell.from_input.bias.chunk(4)
    u_i, u_f, u_n, u_o = cell.from_state.weight.chunk(4)
    h = c = zeros(cell.hidden)
    for x, gap in zip(steps, gaps, strict=True):
        i = sigmoid(w_i @ x + u_i @ h + b_i)
        f = forget(w_f @ x + u_f @ h + b_f, gap)
        o = sigmoid(w_o @ x + u_o @ h + b_o)
        n = tanh(w_n @ x + u_n @ h + b_n)
        c = f * memory(c, gap) + i * n
        h = o * tanh(c)
        yield h


def tlstm(cell, steps, gaps):
    def memory(c, gap):
        s = tanh(affine(cell.short_term, c))
        return c - s + DECAYS[cell.decay](gap) * s

    return lstm(cell, steps, gaps, memory)


def tlstm2(cell, steps, gaps):
    big_s, big_l = cell.from_memory.weight.chunk(2)
    (w_s, w_l), (b_s, b_l) = (cell.from_gap.weight[:, 0] / 60).chunk(2), cell.from_gap.bias.chunk(2)
    w_k, b_k = cell.fading.weight[:, 0] / 60, cell.fading.bias

    def memory(c, gap):
        short = tanh(big_s @ c + w_s * gap + b_s) * tanh(w_k * gap + b_k)
        long = tanh(big_l @ c + w_l * gap + b_l)
        return tanh(cell.short_share * short + cell.long_share * long + cell.offset)

    return lstm(cell, steps, gaps, memory)


def mf1(cell, steps, gaps):
    return lstm(cell, steps, gaps, forget=lambda f, gap: DECAYS[cell.decay](gap) * sigmoid(f))


def mf2(cell, steps, gaps):
    def forget(f, gap):
        q = torch.tensor([gap / 60, (gap / 180) ** 2, (gap / 360) ** 3], dtype=torch.float64)
        return sigmoid(f + cell.from_gap.weight @ q)

    return lstm(cell, steps, gaps, forget=forget)


def gru_step(cell, x, h):
    x_r, x_z, x_n = affine(cell.from_input, x).chunk(3)
    h_r, h_z, h_n = affine(cell.from_state, h).chunk(3)
    r, z = sigmoid(x_r + h_r), sigmoid(x_z + h_z)
    return (1 - z) * tanh(x_n + r * h_n) + z * h


def gru(cell, steps, gaps=None):
    h = zeros(cell.hidden)
    for x in steps:
        yield (h := gru_step(cell, x, h))


def dmgrn(cell, steps, gaps):
    (u_f, u_s), (b_f, b_u) = cell.from_memory.weight.chunk(2), cell.from_memory.bias.chunk(2)
    m, before, past = zeros(cell.hidden), zeros(steps.shape[1]), []
    for x in steps:
        f = sigmoid(cell.change.weight @ (x - before) + u_f @ m + b_f)
        i = sigmoid(affine(cell.input_gate, x))
        short = tanh(affine(cell.short_input, x) + u_s @ m + b_u)
        context = zeros(cell.hidden)
        if recent := past[-5:]:
            query, v = cell.query.weight @ x, cell.score.weight[0]
            a = torch.stack([v @ tanh(query + cell.key.weight @ long) for _, long in recent])
            context = a.softmax(0) @ torch.stack([memory for memory, _ in recent])
        long = tanh(affine(cell.long_input, x) + cell.from_context.weight @ context)
        m, before = f * long + i * short, x
        past.append((m, long))
        yield m


CELLS = {
    "tlstm": (ours.TLSTMCell, tlstm),
    "tlstm inverse": (partial(ours.TLSTMCell, decay="inverse"), tlstm),
    "tlstm2": (ours.TLSTM2Cell, tlstm2),
    "mf1lstm": (ours.MF1LSTMCell, mf1),
    "mf2lstm": (ours.MF2LSTMCell, mf2),
    "lstm": (ours.LSTMCell, lstm),
    "gru": (ours.GRUCell, gru),
    "dmgrn": (ours.DMGRNCell, dmgrn),
}


def shaken(module):
    """With no weight left at a special value, such as 0, that would hide a wrong term."""
    for weight in module.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return module


def assert_same_with_gradients(found, inputs, expected, expected_inputs, tolerance=1e-11):
    probe = torch.randn_like(expected)
    gradients = [
        torch.autograd.grad((values * probe).sum(), wrt, materialize_grads=True)
        for values, wrt in ((found, inputs), (expected, expected_inputs))
    ]
    close = partial(assert_close, atol=tolerance, rtol=tolerance, check_dtype=False)
    close([found, *gradients[0]], [expected, *gradients[1]])


@pytest.mark.parametrize("name", CELLS)
@pytest.mark.parametrize(
    ("dtype", "copies", "hidden", "tolerance"),
    # The float32 case has enough copies of each sequence to run on the quick kernels.
    [(torch.float64, 1, 6, 1e-11), (torch.float32, 64, 128, 2e-4)],
)
def test_a_cell_matches_its_equations(name, dtype, copies, hidden, tolerance):
    make, equations = CELLS[name]
    lengths = torch.tensor([3, 8, 1, 7])
    inputs = torch.randn(4, 8, 16, dtype=torch.float64, requires_grad=True)
    inputs.data[0, 0] = 0
    gaps = torch.rand(4, 8, dtype=torch.float64) ** 4 * 900
    cell = shaken(make(16, hidden))
    reference = deepcopy(cell).double()
    outputs, _ = ours.Recurrent(cell).to(dtype)(
        inputs.to(dtype).repeat(copies, 1, 1), gaps.repeat(copies, 1), lengths.repeat(copies)
    )
    expected = zeros((4, 8, hidden))
    for at, length in enumerate(lengths):
        steps = inputs[at, :length]
        expected[at, :length] = torch.stack(
            [*equations(reference, steps, gaps[at, :length].tolist())]
        )
    assert_same_with_gradients(
        outputs.unflatten(0, (copies, 4)).mean(0),
        [inputs, *cell.parameters()],
        expected,
        [inputs, *reference.parameters()],
        tolerance,
    )


@pytest.mark.parametrize("name", CELLS)
def test_the_longest_gaps_overflow_nothing(name):
    cell = shaken(CELLS[name][0](3, 4))
    outputs, _ = ours.Recurrent(cell)(torch.randn(1, 3, 3), torch.tensor([[0, 4e4, 1e30]]))
    gradients = torch.autograd.grad(outputs.sum(), list(cell.parameters()))
    assert all(each.isfinite().all() for each in (outputs, *gradients))


def stacked(encoder, x, gaps, steps):
    lower, upper = (layer.cell for layer in encoder.layers)
    return [*tlstm(upper, torch.stack([*dmgrn(lower, x, gaps)]), gaps)][-1]


def grud(encoder, x, gaps, steps):
    cell = encoder.layers[0].cell
    h, last, since, seen = zeros(cell.hidden), zeros(2), zeros(2), zeros(2)
    for embedded, gap, step in zip(x, gaps, steps[:, :2], strict=True):
        since = gap + (1 - seen) * since
        seen, values = (~step.isnan()).double(), step.nan_to_num()
        fading = torch.exp(-torch.relu(cell.value_rate * torch.log(1 + since) + cell.value_offset))
        filled = seen * values + (1 - seen) * fading * last
        waits = torch.log(1 + torch.cat([zeros(1) + gap, since])) / 3
        h = h * torch.exp(-torch.relu(affine(cell.state_rate, waits)))
        h = gru_step(cell, torch.cat([embedded, filled, seen]), h)
        last = seen * values + (1 - seen) * last
    return h


def bigru(encoder, x, gaps, steps):
    """PyTorch's own, with our weights."""
    weights = {
        f"{kind}_{source}_l{depth}{suffix}": getattr(linear, kind)
        for suffix, layers in (("", encoder.onwards), ("_reverse", encoder.backwards))
        for depth, layer in enumerate(layers)
        for source, linear in (("ih", layer.cell.from_input), ("hh", layer.cell.from_state))
        for kind in ("weight", "bias")
    }
    stock = nn.GRU(3, 4, num_layers=2, bidirectional=True).double()
    return torch.func.functional_call(stock, weights, x)[1][-2:].flatten()


def retain(encoder, x, gaps, steps):
    v = x.flip(0)
    g = torch.stack([*gru(encoder.for_steps[0].cell, v)])
    alpha = (g @ encoder.step_score.weight[0]).softmax(0)
    beta = [
        tanh(affine(encoder.coordinate_weight, h)) for h in gru(encoder.for_coordinates[0].cell, v)
    ]
    return alpha @ (torch.stack(beta) * v)


def transformer(encoder, x, gaps, steps):
    def norm(layer, z):
        return layer_norm(z, z.shape, layer.weight, layer.bias)

    clock = np.cumsum(gaps)
    when = torch.tensor(np.log(1 + np.column_stack([gaps, range(len(x))])) / 4)
    z = [affine(encoder.from_input, each) for each in torch.cat([x, when], dim=1)]
    for block in encoder.blocks:
        projected = [affine(block.project, norm(block.before_attention, each)) for each in z]
        q, k, v = torch.stack(projected).view(-1, 3, 2, 2).unbind(1)
        for t in range(len(z)):
            scores = [
                (q[t] * k[s]).sum(1) / math.sqrt(2)
                - block.time_rate * math.log(1 + clock[t] - clock[s])
                - block.order_rate * math.log(1 + t - s)
                for s in range(t + 1)
            ]
            mixed = (torch.stack(scores).softmax(0)[..., None] * v[: t + 1]).sum(0)
            y = z[t] + affine(block.merge, mixed.flatten())
            z[t] = y + affine(block.narrow, gelu(affine(block.widen, norm(block.before_layer, y))))
    return norm(encoder.norm, z[-1])


ENCODERS = {
    stacked: lambda: ours.Stack([ours.DMGRNCell(3, 4), ours.TLSTMCell(4, 5)]),
    grud: lambda: CarryingStack([ours.GRUDCell(3, 4, measured=2)], measured=2),
    bigru: lambda: ours.Bidirectional(3, 4, layers=2, window=9),
    retain: lambda: ours.ReverseAttention(3, 4, layers=1, window=9),
    transformer: lambda: ours.TimeAttention(3, 4, layers=2, heads=2, window=9),
}


@pytest.mark.parametrize("equations", ENCODERS)
def test_a_network_matches_its_equations_on_shared_steps_and_tails(equations):
    rng = np.random.default_rng(0)
    steps = np.where(rng.random((12, 5)) < 0.5, rng.normal(size=(12, 5)).astype(np.float32), np.nan)
    steps[2, 0] = 0  # An observation, unlike NaN.
    stored = np.nonzero(~np.isnan(steps))
    gaps = rng.exponential(30, 12).astype(np.float32)
    first, stop, tail = np.array([(0, 8, -1), (0, 3, 11), (0, 2, -1), (8, 10, -1), (8, 8, 10)]).T
    sequences = ours.Sequences(sparse.csr_array((steps[stored], stored)), gaps, first, stop, tail)

    measured = np.arange(2 * (equations is grud))
    network = ours.HistoryNetwork(5, 3, ENCODERS[equations](), measured=measured)
    network = shaken(network).double()
    passes = network.encoder.passes(sequences)
    batch = passes.batch(np.arange(len(passes)))
    expected = []
    for at in batch.histories:
        rows = [*range(first[at], stop[at]), *[tail[at]] * int(tail[at] >= 0)]
        own = torch.tensor(steps[rows], dtype=torch.float64)
        x = own[:, len(measured) :].nan_to_num() @ network.bag.weight[len(measured) :]
        expected.append(network.head(equations(network.encoder, x, gaps[rows].tolist(), own)))
    weights = list(network.parameters())
    assert_same_with_gradients(network(batch), weights, torch.stack(expected), weights)

    if equations in (bigru, retain, transformer):
        with pytest.raises(ValueError, match="`passes`"):
            network(Passes(sequences).batch(np.arange(3)))
