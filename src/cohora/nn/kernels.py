"""Quicker versions of the operations that take most of an epoch.

PyTorch leaves float32 matrix products and tanh to MKL, which is slow on AMD processors, and takes
a dozen operations for an LSTM's gates. Each stand-in equals the usual operation up to rounding, and
is the usual one wherever it would not pay.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cohora.nn import gates

# The operator is the one that torch.compile emits. It is private, so its absence is allowed for.
_ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512" and hasattr(
    torch.ops.mkldnn, "_linear_pointwise"
)
# Below these sizes a stand-in's call costs more than it saves.
_LEAST_MULTIPLICATIONS = 1_000_000
_LEAST_VALUES = 16_384


class Linear(nn.Linear):
    """`torch.nn.Linear` through oneDNN, which uses AVX-512 wherever there is one."""

    def forward(self, input: Tensor) -> Tensor:
        large = input.ndim == 2 and len(input) * self.weight.numel() >= _LEAST_MULTIPLICATIONS
        if _ONEDNN and large and _is_plain(input):
            return _apply(_Affine, input, self.weight, self.bias)
        return super().forward(input)


def tanh(x: Tensor) -> Tensor:
    """`torch.tanh` as a vectorised loop."""
    return _apply(_Tanh, x) if x.numel() >= _LEAST_VALUES and _is_plain(x) else x.tanh()


def lstm_step(from_input: Tensor, from_state: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    """An LSTM's next output and memory, from its gates' two terms, each (rows, 4 * hidden)."""
    if _is_plain(from_input) and _conform(from_input, from_state, c):
        h, c = _apply(_LSTMStep, from_input, from_state, c)
        return h, c
    if from_input.is_cuda and from_input.dtype == from_state.dtype == c.dtype:
        # The one kernel behind `torch.nn.LSTMCell`. It does not broadcast.
        given = from_state.expand_as(from_input), c.expand(len(from_input), -1)
        h, c, _ = torch.ops.aten._thnn_fused_lstm_cell.default(from_input, *given)
        return h, c
    i, f, n, o = (from_input + from_state).chunk(4, dim=1)
    c = f.sigmoid() * c + i.sigmoid() * n.tanh()
    return o.sigmoid() * c.tanh(), c


def _is_plain(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def _conform(left: Tensor, right: Tensor, c: Tensor) -> bool:
    """Whether the compiled step may run: it checks no index."""
    if not (left.ndim == c.ndim == 2 and left.dtype == right.dtype == c.dtype):
        return False
    (rows, width), (states, hidden) = left.shape, c.shape
    return width == 4 * hidden and right.shape == (states, width) and states in (1, rows)


def _apply(function: Any, *arguments: Tensor | None) -> Tensor:
    result: Tensor = function.apply(*arguments)
    return result


def _arrays(*tensors: Tensor) -> list[gates.Rows]:
    return [tensor.contiguous().numpy() for tensor in tensors]


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y = x.new_empty(x.shape)
        gates.tanh(*_arrays(x.flatten(), y.flatten()))
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return torch.ops.aten.tanh_backward.default(gradient, *ctx.saved_tensors)


class _LSTMStep(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, before: Tensor) -> tuple[Tensor, Tensor]:
        rows, hidden = left.shape[0], before.shape[1]
        h, c = left.new_empty(rows, hidden), left.new_empty(rows, hidden)
        ctx.saved = *_arrays(before), np.empty((rows, 5, hidden), np.float32)
        gates.forward(*ctx.saved, *_arrays(left, right, h, c))
        return h, c

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_h: Tensor, d_c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rows, hidden = d_h.shape
        d_gates, d_before = d_h.new_empty(rows, 4 * hidden), d_h.new_empty(rows, hidden)
        gates.backward(*ctx.saved, *_arrays(d_h, d_c, d_gates, d_before))
        return d_gates, d_gates, d_before


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        rounded = _rounded(rows)
        ctx.save_for_backward(rounded, weight)
        return _product(rounded, weight, bias)[: len(rows)]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        rows, weight = ctx.saved_tensors
        rounded = _rounded(gradient)
        return (
            _product(rounded, weight.T)[: len(gradient)],
            _product(rows.T, rounded.T).T,
            gradient.sum(0) if ctx.needs_input_grad[2] else None,
        )


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """``left @ right.T + bias``"""
    product: Tensor = torch.ops.mkldnn._linear_pointwise.default(left, right, bias, "none", [], "")
    return product


def _rounded(rows: Tensor) -> Tensor:
    """With a few zero rows added: oneDNN compiles each new shape, so there must not be many."""
    extra = -len(rows) % max(16, (1 << len(rows).bit_length()) // 32)
    return torch.cat([rows, rows.new_zeros(extra, rows.shape[1])]) if extra else rows.contiguous()
