"""Soft-label harmonic energy minimisation (Zhu and others 2003; Wang and others 2013).

With edge weights A and degrees D, each node has a target y and an anchor S, and the energy is

    sum over nodes of D S (f - y)²  +  sum over edges of A (f_i - f_j)².
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

Floats = NDArray[np.float64]

LOOSE = 1e-6
"""The anchor of a node that has no target of its own. It keeps the system positive definite."""


def harmonic(
    adjacency: sparse.csr_array,
    anchors: Floats,
    targets: Floats,
    tolerance: float,
    iterations: int,
) -> Floats:
    """The least energy's f = [D(I + S) - A]⁻¹ D S y, by preconditioned conjugate gradients.

    A node without edges keeps its target. Raises ArithmeticError at the cap on iterations.
    """
    degrees = adjacency @ np.ones(len(anchors))
    alone = degrees == 0
    diagonal = np.where(alone, 1, degrees * (1 + anchors))
    # In units of each node's own diagonal, the residual weighs a hub and a leaf alike.
    unit = diagonal**-0.5
    system = LinearOperator(
        adjacency.shape, lambda x: x - unit * (adjacency @ (unit * x)), dtype=np.float64
    )
    # Starting from each node's own pull keeps a firm anchor from loosening the stopping test.
    start = targets * np.where(alone, 1, anchors / (1 + anchors))
    step, failed = cg(system, unit * (adjacency @ start), rtol=tolerance, maxiter=iterations)
    if failed:
        raise ArithmeticError(f"Propagation had not converged after {iterations} iterations.")
    return np.asarray(start + unit * step)
