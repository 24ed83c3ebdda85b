"""One layer of a sparse auto-encoder: a sigmoid encoder and a linear decoder, by L-BFGS.

The loss uses only what NumPy and PyTorch spell alike, so it runs on either's arrays.
"""

from importlib import import_module
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize
from scipy.special import logit

from cohora.numerics.series import Floats

if TYPE_CHECKING:
    import torch

Array = NDArray[Any]
"""Of float32 in training, and float64 after it."""
# Keeps the penalty finite for a unit that is never on, or always.
_MARGIN = 1e-6


class Layer(NamedTuple):
    weights: Array
    """(inputs, units)"""
    bias: Array

    def __call__(self, inputs: Array) -> Array:
        # The sigmoid by way of tanh, which NumPy vectorises and which cannot overflow.
        active: Array = inputs @ (self.weights / 2)
        active += self.bias / 2
        _library(active).tanh(active, out=active)
        active += 1
        active /= 2
        return active


class Penalties(NamedTuple):
    decay: float
    activity: float
    """The mean activation that each unit is drawn towards."""
    sparsity: float
    """How strongly."""


def loss(
    point: Floats, inputs: Array, trust: Array | float, units: int, penalties: Penalties
) -> tuple[float, Floats]:
    """Half the squared error times `trust`, with both penalties; and its gradient."""
    xp, (rows, width) = _library(inputs), inputs.shape
    like = {"dtype": inputs.dtype, "device": inputs.device}
    encoder, decoder = _layers(xp.asarray(point, **like), width, units)
    decay, target, sparsity = penalties
    active = encoder(inputs)
    ones = xp.ones(rows, **like)
    activity = xp.clip(ones @ active / rows, _MARGIN, 1 - _MARGIN)
    on, off = target / activity, (1 - target) / (1 - activity)
    error = active @ decoder.weights
    error += decoder.bias
    error -= inputs
    outer = error * (trust / rows)
    value = xp.einsum("ri,ri->r", outer, error).sum(dtype=xp.float64) / 2
    value += decay / 2 * ((encoder.weights**2).sum() + (decoder.weights**2).sum())
    value += sparsity * (target * xp.log(on) + (1 - target) * xp.log(off)).sum(dtype=xp.float64)
    inner = outer @ decoder.weights.T
    inner += sparsity / rows * (off - on)
    by_decoder = active.T @ outer + decay * decoder.weights
    inner *= active
    active -= 1
    inner *= active
    parts = (decay * encoder.weights - inputs.T @ inner, -ones @ inner, by_decoder, ones @ outer)
    gradient = xp.asarray(xp.concat([part.ravel() for part in parts]), device="cpu")
    return float(value), np.asarray(gradient).astype(np.float64)


def train(
    inputs: Array,
    trust: Array | float,
    units: int,
    penalties: Penalties,
    iterations: int,
    rng: np.random.Generator,
    device: "torch.device | None" = None,
) -> tuple[Layer, float]:
    """The encoder, and the share of the inputs' weighted variance that the decoder restores."""
    inputs, width = inputs.astype(np.float32), inputs.shape[1]
    trust = trust if isinstance(trust, float) else trust.astype(np.float32)
    start = rng.uniform(-1, 1, 2 * width * units + units + width) * np.sqrt(6 / (width + units))
    encoder, decoder = _layers(start, width, units)
    encoder.bias[:] = logit(penalties.activity)
    decoder.bias[:] = 0
    given = inputs, trust
    if device is not None:
        given = tuple(import_module("torch").as_tensor(each, device=device) for each in given)
    found = optimize.minimize(
        loss,
        start,
        (*given, units, penalties),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": iterations},
    )
    if not (np.isfinite(found.fun) and np.isfinite(found.x).all()):
        raise FloatingPointError("the auto-encoder's loss is not finite")
    encoder, decoder = _layers(found.x, width, units)
    missed = np.sum(trust * (encoder(inputs) @ decoder.weights + decoder.bias - inputs) ** 2)
    whole = np.sum(trust * (inputs - inputs.mean(axis=0)) ** 2)
    return encoder, float(1 - missed / whole) if whole else 0.0


def _layers(point: Array, width: int, units: int) -> tuple[Layer, Layer]:
    """The encoder's and the decoder's parameters, as views of `point`."""
    edges = np.cumsum([0, width * units, units, width * units, width]).tolist()
    up, up_bias, down, down_bias = (point[low:high] for low, high in pairwise(edges))
    return Layer(up.reshape(width, units), up_bias), Layer(down.reshape(units, width), down_bias)


def _library(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else import_module("torch")
