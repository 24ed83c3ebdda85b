"""The penalties that tie sites' models together, and their proximal operators.

Models are arrays (fits, sites, features): several fits, such as folds, are carried side by side.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from cohora.numerics.losses import Floats

Norm = Literal["trace", "l21", "graph"]


@dataclass(frozen=True)
class Coupling:
    """``weight * norm(W) + ridge / 2 * |W|²``.

    If `shared`, the norm is of each site's departure from the sites' mean. The graph's is half the
    squared distance between linked sites, and the shared model is then linked to every site.
    """

    norm: Norm
    shared: bool
    links: Floats
    """(sites, sites), symmetric: the strength of each link in the graph."""

    def prox(self, points: Floats, step: float, weight: float, ridge: float) -> Floats:
        points, threshold = points / (1 + step * ridge), step * weight / (1 + step * ridge)
        centre = self._centre(points)
        if threshold == np.inf:
            return np.broadcast_to(centre, points.shape).copy()
        if threshold == 0:
            return points
        if self.norm == "graph":
            stiffness = np.eye(len(self.links)) + threshold * self._laplacian()
            return np.asarray(centre + np.linalg.inv(stiffness) @ (points - centre))
        shrink = shrink_singular_values if self.norm == "trace" else shrink_columns
        return centre + shrink(points - centre, threshold)

    def value(self, model: Floats, weight: float, ridge: float) -> float:
        """The penalty of one fit, (sites, features)."""
        rest = model - self._centre(model)
        if self.norm == "graph":
            size = np.vdot(rest, self._laplacian() @ rest) / 2
        elif self.norm == "trace":
            size = np.linalg.svd(rest, compute_uv=False).sum()
        else:
            size = np.linalg.norm(rest, axis=0).sum()
        return float((weight * size if weight < np.inf else 0) + ridge / 2 * np.vdot(model, model))

    def strongest(self, gradients: Floats, curvature: float) -> float:
        """The weight above which no site departs, given the gradients where none does.

        A graph has no such weight, so it gets one that outweighs a site's `curvature`.
        """
        rest = gradients - self._centre(gradients)
        if self.norm == "graph":
            return float(30 * curvature / max(np.diag(self._laplacian()).mean(), 1e-12))
        if self.norm == "trace":
            return float(np.linalg.norm(rest, ord=2, axis=(1, 2)).max())
        return float(np.linalg.norm(rest, axis=1).max())

    def _centre(self, models: Floats) -> Floats:
        return np.asarray(models.mean(axis=-2, keepdims=True) * self.shared)

    def _laplacian(self) -> Floats:
        return np.asarray(np.diag(self.links.sum(axis=1) + self.shared) - self.links)


def shrink_singular_values(matrices: Floats, threshold: float) -> Floats:
    """The prox of the trace norm. The shorter side's Gram matrix spares a full SVD."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return shrink_singular_values(matrices.mT, threshold).mT
    squares, vectors = np.linalg.eigh(matrices @ matrices.mT)
    kept = 1 - threshold / np.sqrt(np.maximum(squares, threshold**2))
    return np.asarray((vectors * kept[..., None, :]) @ vectors.mT @ matrices)


def shrink_columns(matrices: Floats, threshold: float) -> Floats:
    """The prox of the l2,1 norm: the sum of the columns' lengths."""
    lengths = np.linalg.norm(matrices, axis=-2, keepdims=True)
    return np.asarray(matrices * (1 - threshold / np.maximum(lengths, threshold)))
