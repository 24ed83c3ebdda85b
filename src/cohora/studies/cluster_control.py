"""A negative control for clusters: every pair of groups must exceed it."""

from abc import ABC, abstractmethod
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cohora.models.clustering import compute_consensus
from cohora.models.partitions import Labels, Partition, Points
from cohora.report import Section, Table, Text

Mask = NDArray[np.bool_]
Grouping = Literal["reported", "rejected", "two-way split"]

_INTRODUCTIONS: dict[Grouping, str] = {
    "reported": "Each row compares two of the reported groups.",
    "rejected": "The rows are for a candidate grouping that did not exceed the control.",
    "two-way split": "As no groups were found, the row is for the best split into two, by k-means. "
    "It can exceed the control and still lack the gap or the stability that groups need.",
}


class PairComparison(NamedTuple):
    observed: float
    control: float
    exceeds_control: bool | None
    """None if the control does not apply to this pair."""


class ControlResult(NamedTuple):
    grouping: Grouping
    pairs: dict[tuple[int, int], PairComparison]
    """By the two groups' numbers, from 1."""

    @property
    def is_exceeded(self) -> bool:
        return all(pair.exceeds_control is not False for pair in self.pairs.values())

    def make_section(self, description: str, statistic: str, note: str = "") -> Section:
        """`description` explains the control, and `statistic` names what was compared with it."""
        schema = {
            **dict.fromkeys(["first_group", "second_group"], pl.Int64),
            **dict.fromkeys(["observed", "control"], pl.Float64),
            "exceeds_control": pl.Boolean,
        }
        rows = [(*groups, *pair) for groups, pair in self.pairs.items()]
        frame = pl.DataFrame(rows, pl.Schema(schema), orient="row").with_columns(
            pl.col("observed", "control").round(2), grouping=pl.lit(self.grouping)
        )
        answers = {True: "yes", False: "no", None: "does not apply"}
        display = pl.DataFrame(
            {
                "Groups": f"{first} and {second}",
                statistic: f"{observed:z.2f}",
                "In the control": f"{control:z.2f}",
                "Exceeds the control": answers[exceeds],
            }
            for first, second, observed, control, exceeds, _ in frame.rows()
        )
        caption = f"{_INTRODUCTIONS[self.grouping]} {note}".strip()
        table = Table("negative_control", frame, caption, display)
        return Section("Negative control", [Text(description), *([table] if rows else [])])


class ClusterControl(ABC):
    """`rules_out` is the `trivial` argument of `StableClusters.fit` on the same `views`."""

    def __init__(self, views: list[Points], seed: int) -> None:
        self.seed = seed
        self._mean, self._directions = compute_consensus(views)
        self.points = self.project(views)
        self._rejected: ControlResult | None = None

    def project(self, views: list[Points]) -> Points:
        return np.asarray((np.hstack(views) - self._mean) @ self._directions)

    def rules_out(self, labels: Labels) -> bool:
        result = self._compare_groups(labels, "rejected")
        if not result.is_exceeded:
            self._rejected = self._rejected or result
        return not result.is_exceeded

    def get_result(self, labels: Labels) -> ControlResult:
        """For the final `labels`; or, if they are one group, for the best rejected grouping."""
        if labels.any():
            return self._compare_groups(labels, "reported")
        if self._rejected is not None:
            return self._rejected
        split = Partition.k_means(self.points, 2, self.seed).assign(self.points)
        return self._compare_groups(split, "two-way split")

    def _compare_groups(self, labels: Labels, grouping: Grouping) -> ControlResult:
        pairs = {
            (first + 1, second + 1): self._compare_pair(labels == first, labels == second)
            for first, second in combinations(np.unique(labels).tolist(), 2)
        }
        return ControlResult(grouping, pairs)

    @abstractmethod
    def _compare_pair(self, first: Mask, second: Mask) -> PairComparison: ...
