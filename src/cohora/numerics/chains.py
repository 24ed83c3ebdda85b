"""Harmonic values of new patients' records, with the codes' values held fixed.

What is left of the graph is then a chain of records for each patient, all joined to the patient's
node. Eliminating the records one by one leaves a quadratic in the next record and the patient, so
one pass solves every prefix of every chain exactly.
"""

import numpy as np

from cohora.jit import compile_function
from cohora.numerics.harmonic import LOOSE, Floats
from cohora.numerics.record_graph import Indices, RecordGraph, Weights


def chain_values(
    graph: RecordGraph,
    weights: Weights,
    code_values: Floats,
    priors: Floats,
    anchor: float,
    hindsight: bool,
) -> Floats:
    """Each record's value in the graph of its own past, or with `hindsight`, of its whole chain.

    Values are measured from the target of the patients' nodes.
    """
    pull = weights.code * (graph.codes @ code_values)
    before = graph.previous >= 0
    degrees = weights.code * np.diff(graph.codes.indptr) + weights.patient + weights.next * before

    def equations(followed: Floats | float) -> tuple[Floats, Floats]:
        total = degrees + weights.next * followed
        held = total * anchor + (total == 0)
        return total + held, pull + held * priors

    rows, edges = np.arange(len(priors)), (float(weights.patient), float(weights.next))
    if hindsight:
        following = np.full(len(rows), -1)
        following[graph.previous[before]] = rows[before]
        own = equations((following >= 0).astype(np.float64))
        rest = _eliminated(rows, graph.previous, *own, *edges)
        rest += _eliminated(rows[::-1].copy(), following, *own, *edges)
    else:
        own = equations(0.0)
        rest = _eliminated(rows, graph.previous, *equations(1.0), *edges)
    record, right = own[0] + rest[:, 0], own[1] + rest[:, 3]
    if not weights.patient:
        return np.asarray(right / record)
    link, patient = rest[:, 1] - weights.patient, rest[:, 2] + weights.patient * (1 + LOOSE)
    return np.asarray((right * patient - link * rest[:, 4]) / (record * patient - link**2))


@compile_function(nogil=True)
def _eliminated(
    order: Indices, neighbour: Indices, diagonal: Floats, right: Floats, patient: float, step: float
) -> Floats:
    """(records, 5): what the chain beyond each record's `neighbour` adds to the two equations of
    the record and its patient: three terms of their matrix, and their two right-hand sides."""
    added = np.zeros((len(order), 5))
    for row in order:
        other = neighbour[row]
        if other >= 0:
            pivot, link = diagonal[other] + added[other, 0], added[other, 1] - patient
            value = (right[other] + added[other, 3]) / pivot
            added[row, 0] = -step * step / pivot
            added[row, 1] = step * link / pivot
            added[row, 2] = added[other, 2] + patient * (1 + LOOSE) - link * link / pivot
            added[row, 3] = step * value
            added[row, 4] = added[other, 4] - link * value
    return added
