"""The likelihood of `gaussian_process`, for a GPU: series of like length factorised at once."""

import math

import numpy as np
import torch
from torch import Tensor

from cohora.numerics.gaussian_process import FARTHEST, Kernel
from cohora.numerics.series import Floats, Series

_CELLS_AT_ONCE = 2**24


class Batches:
    """Packed series, padded to powers of two and kept on a device."""

    def __init__(self, series: Series, device: torch.device) -> None:
        self._device, self._batches = device, []
        values = torch.as_tensor(series.values, device=device)
        sizes = np.maximum(2 ** np.ceil(np.log2(np.maximum(series.lengths, 1))), 16).astype(int)
        for size in np.unique(sizes).tolist():
            own, step = np.flatnonzero(sizes == size), max(_CELLS_AT_ONCE // size**2, 1)
            for some in map(series.take, np.split(own, range(step, len(own), step))):
                places = some.start[:, None] + np.arange(some.lengths.max())
                real = torch.as_tensor(places < some.stop[:, None], device=device)
                at = torch.as_tensor(places, device=device) * real
                self._batches.append((at, real, values[at] * real))

    @torch.enable_grad()
    def likelihood(self, kernel: Kernel, gaps: Floats) -> tuple[float, Floats, Floats]:
        """The summed log likelihood, and its gradients by the log kernel and by each gap."""
        given = [
            torch.tensor(each, dtype=torch.float64, device=self._device, requires_grad=True)
            for each in (kernel, gaps)
        ]
        fields, warped = given
        total = fields.new_zeros(())
        for at, real, values in self._batches:
            covariance = _covariances(fields, kernel.alpha, (warped[at] * real).cumsum(1), real)
            with torch.no_grad():
                factor, failed = torch.linalg.cholesky_ex(covariance)
                unit = torch.eye(at.shape[1], dtype=factor.dtype, device=self._device)
                root = torch.linalg.solve_triangular(factor, unit, upper=False)
                white = root @ values[..., None]
                weights, pivots = root.mT @ white, factor.diagonal(dim1=1, dim2=2)
                spread = real.sum(dtype=total.dtype) * math.log(2 * math.pi) + white.square().sum()
                total -= (spread / 2 + pivots.log().sum()).masked_fill(failed.any(), math.nan)
            covariance.backward((weights * weights.mT - root.mT @ root) / 2)
        by_field, slopes = (
            (torch.zeros_like(each) if each.grad is None else each.grad).numpy(force=True)
            for each in given
        )
        return float(total), by_field * np.nan_to_num(kernel, posinf=0), slopes


def _covariances(fields: Tensor, alpha: float, times: Tensor, real: Tensor) -> Tensor:
    """(series, readings, readings). Padding is independent and of variance 1, so adds nothing."""
    variance, length, tail, noise = fields
    square = (times[:, :, None] - times[:, None]).square() / (2 * length**2)
    exponent = square if alpha == math.inf else tail * (square / tail).log1p()
    between = variance * (-exponent.clamp(max=FARTHEST)).exp() * (real[:, :, None] & real[:, None])
    return torch.where(real, noise, 1).diag_embed().add(between)
