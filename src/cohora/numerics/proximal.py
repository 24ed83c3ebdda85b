"""Proximal operators."""

from cohora.jit import compile_ufunc


@compile_ufunc(["float64(float64, float64)"])
def soft_threshold(value: float, threshold: float) -> float:
    """The prox of the l1 norm. It takes arrays, and numbers inside compiled loops."""
    if value > threshold:
        return value - threshold
    return value + threshold if value < -threshold else 0.0
