"""The LSTM's gates and their gradients as compiled loops over float32 rows.

One call does the work of a dozen tensor operations, and reads each number once. An input of a
single row stands for all the rows.
"""

import numpy as np
from numpy.typing import NDArray

from cohora.jit import compile_function

Rows = NDArray[np.float32]

# Nothing here may assume that numbers are finite, or a diverged network would look healthy.
_compiled = compile_function(nogil=True, error_model="numpy", fastmath={"contract"})
_ONE, _HALF, _EIGHTH, _SATURATED = map(np.float32, (1, 1 / 2, 1 / 8, 9))
# Lambert's continued fraction for tanh, cut after five terms, as a ratio of polynomials.
_P1, _P2, _Q1, _Q2 = (np.float32(number / 945) for number in (105, 1, 420, 15))


@_compiled
def _tanh(x: np.float32) -> np.float32:
    """Within 3e-7, by arithmetic alone: a call to the maths library would not be vectorised."""
    x = _EIGHTH * (_SATURATED if x > _SATURATED else -_SATURATED if x < -_SATURATED else x)
    square = x * x
    p, q = x * (_ONE + square * (_P1 + square * _P2)), _ONE + square * (_Q1 + square * _Q2)
    for _ in range(3):
        # tanh(2x) = 2 tanh(x) / (1 + tanh(x)²)
        p, q = (p + p) * q, p * p + q * q
    return p / q


@_compiled
def tanh(x: NDArray[np.float32], y: NDArray[np.float32]) -> None:
    """Of a flat array."""
    for at in range(len(x)):
        y[at] = _tanh(x[at])


@_compiled
def forward(before: Rows, kept: Rows, left: Rows, right: Rows, h: Rows, c: Rows) -> None:
    """Fill `h` and `c`; and `kept`, (rows, 5, hidden), with the four gates and the tanh of `c`."""
    hidden = h.shape[1]
    for row in range(len(h)):
        for gate in range(4):
            one, other = left[row, gate * hidden :], right[row % len(right), gate * hidden :]
            # The sigmoid of x is (1 + tanh(x / 2)) / 2.
            scale, own = _ONE if gate == 2 else _HALF, kept[row, gate]
            for at in range(hidden):
                own[at] = _ONE - scale + scale * _tanh(scale * (one[at] + other[at]))
        i, f, n, o, squashed = kept[row, 0], kept[row, 1], kept[row, 2], kept[row, 3], kept[row, 4]
        old, new, output = before[row % len(before)], c[row], h[row]
        for at in range(hidden):
            new[at] = f[at] * old[at] + i[at] * n[at]
        tanh(new, squashed)
        for at in range(hidden):
            output[at] = o[at] * squashed[at]


@_compiled
def backward(before: Rows, kept: Rows, d_h: Rows, d_c: Rows, d_gates: Rows, d_before: Rows) -> None:
    """Fill `d_gates`, (rows, 4 * hidden), and `d_before`."""
    hidden = d_h.shape[1]
    total = np.empty(hidden, np.float32)
    for row in range(len(d_h)):
        i, f, n, o, squashed = kept[row, 0], kept[row, 1], kept[row, 2], kept[row, 3], kept[row, 4]
        old, own = before[row % len(before)], d_gates[row]
        d_i, d_f, d_n, d_o = own, own[hidden:], own[2 * hidden :], own[3 * hidden :]
        for at in range(hidden):
            through = d_h[row, at] * o[at]
            total[at] = d_c[row, at] + through * (_ONE - squashed[at] * squashed[at])
            d_o[at] = through * squashed[at] * (_ONE - o[at])
        for at in range(hidden):
            d_i[at] = total[at] * i[at] * n[at] * (_ONE - i[at])
            d_n[at] = total[at] * i[at] * (_ONE - n[at] * n[at])
        for at in range(hidden):
            d_before[row, at] = total[at] * f[at]
            d_f[at] = total[at] * f[at] * old[at] * (_ONE - f[at])
