"""A node's outcome rate, from codes that were known before the outcome."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from cohora.cohorts.task import Wording
from cohora.features.presence import Coding, presence
from cohora.records import Records
from cohora.studies.phenotypes.tree import Holders
from cohora.studies.setup import Setup

CASES, SPARED = 0, 1


@dataclass
class Outcomes:
    """Each patient counts once in a node: at the first index time by which they had its codes.

    Their whole record would not do. A readmission, for one, brings codes of its own.
    """

    setup: Setup
    coding: Coding
    index: pl.DataFrame
    """`subject_id, time, label`, each patient's rows together and in order."""
    _holders: Holders | None = field(default=None)

    @property
    def wording(self) -> Wording:
        return self.setup.wording

    def read(self, records: Records, codes: set[str]) -> None:
        """Look up `codes` in every index time's history, unless that has been done."""
        if self._holders is None or not codes <= set(self._holders.presence.codes):
            self._holders = Holders(presence(records, self.index, self.coding, sorted(codes)))

    def counts(self, codes: frozenset[str]) -> tuple[int, int]:
        """How many patients then had the outcome, and how many were spared it."""
        assert self._holders is not None
        rows = np.flatnonzero(self._holders.mask(codes))
        patients = self.index["subject_id"].to_numpy()[rows]
        first = np.ones(len(rows), dtype=bool)
        first[1:] = patients[1:] != patients[:-1]
        cases = int(self.index["label"].to_numpy()[rows[first]].sum())
        return cases, int(first.sum()) - cases
