"""What a short curve looks like, in a word or two."""

import numpy as np

from cohora.numerics.series import Floats

MIXED, FLAT = "mixed", "flat"
_LIKE = 0.85
"""The least correlation with an ideal shape that earns its name."""
_FAINT = 0.05


def named(curves: Floats) -> list[str]:
    """For each row: a ramp, an edge or a spot, with its direction; a wave; or neither.

    A row is flat if it is faint beside the strongest one.
    """
    names, ideals = zip(*_ideals(curves.shape[1]), strict=True)
    spread = curves.std(axis=1)
    likeness = _unit(curves) @ _unit(np.array(ideals)).T
    return [
        FLAT if size <= _FAINT * spread.max() else names[i] if row[i] >= _LIKE else MIXED
        for size, row, i in zip(spread, likeness, likeness.argmax(axis=1), strict=True)
    ]


def _ideals(width: int) -> list[tuple[str, Floats]]:
    x = np.linspace(0, 1, width)
    edges = [np.tanh((x - at) / size) for at in x[1:-1] for size in (0.03, 0.06, 0.12)]
    sizes = (0.025, 0.04, 0.06, 0.09, 0.13, 0.18, 0.25)
    offsets = [(x - at) / size for at in x for size in sizes if 1.5 * size <= min(at, 1 - at)]
    # A detector's peak is often set between two shallow dips.
    spots = [(1 - dips * far**2) * np.exp(-(far**2) / 2) for far in offsets for dips in (0, 1)]
    # A short edge: a dip straight before a peak, with nothing on either side.
    edges += [far * np.exp(-(far**2) / 2) for far in offsets if far[-1] - far[0] > 10]
    phases = np.arange(12) / 12
    waves = [np.sin(2 * np.pi * (n * x + at)) for n in np.arange(1, 5, 0.25) for at in phases]
    return [
        ("rising ramp", x),
        ("falling ramp", -x),
        *(("rising edge", edge) for edge in edges),
        *(("falling edge", -edge) for edge in edges),
        *(("high spot", spot) for spot in spots),
        *(("low spot", -spot) for spot in spots),
        *(("wave", wave) for wave in waves),
    ]


def _unit(rows: Floats) -> Floats:
    centred = rows - rows.mean(axis=1, keepdims=True)
    return np.asarray(centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-300))
