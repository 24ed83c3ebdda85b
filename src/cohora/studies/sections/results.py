"""What the report of `train` is written from."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from cohora.cohorts.splits import ASIDE
from cohora.disclosure.splits import hide_split_counts
from cohora.studies.designs import Design
from cohora.studies.fitting import Comparison
from cohora.studies.sections.tested import Tested


@dataclass(frozen=True)
class Results(Tested):
    index: pl.DataFrame
    """The cohort's labelled rows, with their `split`."""
    design: Design
    comparison: Comparison

    @cached_property
    def splits(self) -> pl.DataFrame:
        """`split, patients, rows, with_outcome`, with small counts hidden."""
        names = [
            name for name in ("train", "validation", "test", ASIDE) if name in self.index["split"]
        ]
        # A patient with some rows set aside and others used is counted where they were used.
        used_count = self.index.filter(pl.col("split") != ASIDE)["patient_id"].n_unique()
        patient_counts = [
            self.index["patient_id"].n_unique() - used_count
            if name == ASIDE
            else self.index.filter(split=name)["patient_id"].n_unique()
            for name in names
        ]
        return hide_split_counts(self.index, names, patient_counts, self.min_count)

    @cached_property
    def test_rate(self) -> float | None:
        """Also None if the test set's counts are hidden as cover for the training set's."""
        is_hidden = self.splits.filter(split="test")["with_outcome"].has_nulls()
        return None if is_hidden else super().test_rate
