"""The exact regularisation path of a small l1-penalised quadratic, followed from its sparse end."""

import numpy as np
from numpy.typing import NDArray

from cohora.jit import compile_function

Floats = NDArray[np.float64]

_TIE = 1e-7
"""Knots closer than this share of the first one are the same knot."""


@compile_function()
def follow_path(curvature: Floats, target: Floats, wanted: int) -> tuple[float, Floats]:
    """Gamma and z, halfway along the first stretch of the path that has `wanted` non-zeros.

    The problem is ½ zᵀ curvature z - targetᵀz + gamma ‖z‖₁, and `curvature` is overwritten. Tied
    columns enter together, which may give more non-zeros; the path may also end with fewer.
    """
    size = len(target)
    signs, level, slope = np.zeros(size), np.zeros(size), np.zeros(size)
    gamma = 0.0
    for column in range(size):
        gamma = max(gamma, abs(target[column]))
    tie, active, knot = _TIE * gamma, 0, 0.0
    while True:
        # Between knots, an active z is gamma * slope - level, and an inactive column's pull is
        # target - level + gamma * slope.
        level[:], slope[:] = 0.0, 0.0
        for used in range(size):
            if signs[used]:
                for column in range(size):
                    level[column] += curvature[used, column] * target[used]
                    slope[column] += curvature[used, column] * signs[used]
        knot, changing, new_sign = 0.0, 0, 0.0
        for column in range(size):
            if signs[column]:
                if signs[column] * slope[column] > 0 and level[column] / slope[column] > knot:
                    knot, changing, new_sign = level[column] / slope[column], column, 0.0
                continue
            for sign in (1.0, -1.0):
                room = 1 - sign * slope[column]
                if room > _TIE and sign * (target[column] - level[column]) / room > knot:
                    knot = sign * (target[column] - level[column]) / room
                    changing, new_sign = column, sign
        if knot <= tie or (active >= wanted and knot < gamma - tie):
            break
        _sweep(curvature, changing, 1.0 if new_sign else -1.0)
        signs[changing], gamma = new_sign, min(gamma, knot)
        active += 1 if new_sign else -1
    gamma = (gamma + knot) / 2
    for column in range(size):
        level[column] = gamma * slope[column] - level[column] if signs[column] else 0.0
    return gamma, level


@compile_function()
def _sweep(matrix: Floats, pivot: int, direction: float) -> None:
    """The symmetric sweep operator, or with a `direction` of -1 its inverse."""
    line, corner = matrix[pivot].copy(), matrix[pivot, pivot]
    for row in range(len(line)):
        factor = line[row] / corner
        for column in range(len(line)):
            matrix[row, column] -= factor * line[column]
    for other in range(len(line)):
        matrix[pivot, other] = matrix[other, pivot] = direction * line[other] / corner
    matrix[pivot, pivot] = -1 / corner
