import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close

from cohora.nn import LSTMCell, Recurrent, TLSTMCell
from cohora.nn.kernels import Linear, lstm_step, tanh


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(("make", "gap"), [(LSTMCell, 30.0), (TLSTMCell, 0.0)])
def test_equals_pytorchs_lstm(make, gap):
    cell, stock = make(3, 5).double(), nn.LSTM(3, 5).double()
    stock.load_state_dict(
        {
            "weight_ih_l0": cell.from_input.weight,
            "weight_hh_l0": cell.from_state.weight,
            "bias_ih_l0": cell.from_input.bias,
            "bias_hh_l0": torch.zeros(20),
        }
    )
    inputs, lengths = torch.randn(4, 6, 3).double(), torch.tensor([2, 6, 1, 2])
    outputs, state = Recurrent(cell)(inputs, torch.full((4, 6), gap), lengths)
    packed, (h, c) = stock(pack_padded_sequence(inputs, lengths, True, enforce_sorted=False))
    assert_close(outputs, pad_packed_sequence(packed, batch_first=True)[0])
    assert_close(state, (h[0], c[0]))


def test_padding_is_never_read_and_an_empty_sequence_keeps_the_zero_state():
    network, inputs = Recurrent(TLSTMCell(3, 5)), torch.randn(2, 4, 3)
    inputs[0], inputs[1, 2:] = torch.nan, torch.nan
    outputs, (h, c) = network(inputs, lengths=torch.tensor([0, 2]))
    assert_close(outputs[1:, :2], network(inputs[1:, :2])[0])
    assert not any(zero.any() for zero in (outputs[0], outputs[1, 2:], h[0], c[0]))


def test_bad_shapes_are_refused():
    network = Recurrent(LSTMCell(3, 5))
    with pytest.raises(ValueError, match="from 0 to 4"):
        network(torch.zeros(2, 4, 3), lengths=torch.tensor([5, 1]))
    with pytest.raises(ValueError, match="gaps"):
        network(torch.zeros(2, 4, 3), torch.zeros(2, 3))
    with pytest.raises(ValueError, match="log, inverse"):
        TLSTMCell(3, 5, "linear")


@pytest.mark.parametrize("rows", [1, 64, 100, 1031])
def test_quick_kernels_equal_the_usual_ones(rows):
    layer, x = Linear(128, 512), (3 * torch.randn(rows, 128)).requires_grad_()
    ours, usual = tanh(layer(x)), nn.Linear.forward(layer, x).tanh()
    wrt, probe = [x, *layer.parameters()], torch.randn(rows, 512)
    assert_close(ours, usual, atol=2e-5, rtol=0)
    assert_close(
        torch.autograd.grad(ours, wrt, probe),
        torch.autograd.grad(usual, wrt, probe),
        atol=2e-3,
        rtol=1e-4,
    )


def test_the_quick_tanh_is_exact_to_rounding_and_keeps_nan():
    x = torch.cat([torch.linspace(-20, 20, 100_001), torch.tensor([torch.nan, torch.inf, -1e38])])
    assert_close(tanh(x).double(), x.double().tanh(), atol=3e-7, rtol=0, equal_nan=True)
    assert tanh(x).nan_to_num().abs().max() <= 1


@pytest.mark.parametrize(("rows", "states", "hidden"), [(1, 1, 1), (9, 1, 13), (40, 40, 64)])
def test_the_compiled_step_equals_the_equations(rows, states, hidden):
    shapes = (rows, 4 * hidden), (states, 4 * hidden), (states, hidden)
    # Transposed, so that no input is laid out row by row.
    given = [(4 * torch.randn(shape[::-1])).T.requires_grad_() for shape in shapes]
    ours, exact = lstm_step(*given), lstm_step(*(one.double() for one in given))
    probes = list(torch.randn(2, hidden, rows).mT)
    assert_close(ours, [one.float() for one in exact], atol=1e-5, rtol=0)
    found, expected = (torch.autograd.grad(each, given, probes) for each in (ours, exact))
    assert_close(found, expected, atol=1e-5, rtol=1e-5)
    assert lstm_step(given[0] * torch.nan, *given[1:])[0].isnan().all()
    with pytest.raises(RuntimeError, match="size"):
        lstm_step(torch.zeros(5, 4 * hidden), torch.zeros(3, 4 * hidden), torch.zeros(3, hidden))


def test_the_package_needs_only_the_array_libraries():
    script = """
import importlib, pkgutil, sys
sys.modules.update(dict.fromkeys(["polars", "sklearn", "pydantic", "safetensors"]))
import cohora.nn
cohora.nn.Sequences
assert "torch" not in sys.modules
for module in pkgutil.iter_modules(cohora.nn.__path__):
    importlib.import_module(f"cohora.nn.{module.name}")
for name in cohora.nn.__all__:
    getattr(cohora.nn, name)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
