"""The graph of records, their patients, their codes, and the codes' hierarchy."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Indices = NDArray[np.int64]


class Weights(NamedTuple):
    """The weight of each kind of edge."""

    code: float
    """Record to code."""
    parent: float
    """Code to parent."""
    patient: float
    """Patient to record."""
    next: float
    """Record to next record."""


@dataclass(frozen=True)
class RecordGraph:
    """Its nodes are the records, then the codes, then the patients."""

    codes: sparse.csr_array
    """(records, codes): 1 where a record carries a code."""
    parents: Indices
    """Each code's parent; -1 for none."""
    patients: Indices
    """Each record's patient, numbered from 0."""
    previous: Indices
    """The record before each record, which is in an earlier row; -1 for none."""

    def adjacency(self, weights: Weights) -> sparse.csr_array:
        kinds = self._kinds
        data = np.array([0.0, *weights])[kinds.data]
        return sparse.csr_array((data, kinds.indices, kinds.indptr), shape=kinds.shape)

    @cached_property
    def _kinds(self) -> sparse.csr_array:
        """Each edge's place in `Weights`, from 1, so that one structure serves every weighting."""
        records, codes = self.codes.shape
        children, later = np.flatnonzero(self.parents >= 0), np.flatnonzero(self.previous >= 0)
        carriers = np.repeat(np.arange(records, dtype=np.int32), np.diff(self.codes.indptr))
        edges = [
            (carriers, records + self.codes.indices),
            (records + children, records + self.parents[children]),
            (np.arange(records), records + codes + self.patients),
            (later, self.previous[later]),
        ]
        ends = tuple(np.concatenate(side, dtype=np.int32) for side in zip(*edges, strict=True))
        kinds = np.repeat(np.arange(1, 5, dtype=np.int8), [len(one) for one, _ in edges])
        nodes = records + codes + int(self.patients.max(initial=-1)) + 1
        half = sparse.csr_array((kinds, ends), shape=(nodes, nodes))
        return half + half.T


def previous_rows(patients: Indices) -> Indices:
    """For rows that are in order of time, the same patient's row before each; -1 for none."""
    order = np.argsort(patients, kind="stable")
    same = np.diff(patients[order]) == 0
    previous = np.full(len(patients), -1)
    previous[order[1:][same]] = order[:-1][same]
    return previous
