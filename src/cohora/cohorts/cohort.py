"""A cohort: candidate index times, and the rule that removed each one that is not in it."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import polars as pl

COLUMNS = ["subject_id", "visit_id", "time", "label", "outcome"]


class Rule(NamedTuple):
    reason: str
    removes: pl.Expr
    about_outcome: bool = False
    """Whether the rule only says that the outcome is unknown: a risk can still be predicted."""


@dataclass(frozen=True)
class Cohort:
    candidates: pl.DataFrame
    """`patient_id`, `COLUMNS` and `reason`, which is null for the cohort's own rows."""
    start: str
    """What the candidates are, in the reader's words."""
    rules: list[Rule]

    @property
    def labelled(self) -> pl.DataFrame:
        """The index times with a known outcome."""
        return self.candidates.filter(pl.col("reason").is_null()).drop("reason")

    @property
    def predictable(self) -> pl.DataFrame:
        """Every index time, its outcome known or not."""
        unknown = [rule.reason for rule in self.rules if rule.about_outcome]
        keep = pl.col("reason").is_null() | pl.col("reason").is_in(unknown)
        return self.candidates.filter(keep).drop("reason")

    def unpredictable(self) -> dict[str, int]:
        """How many candidates each rule keeps from having a risk at all."""
        counts = dict(self.candidates["reason"].value_counts().iter_rows())
        blocking = [rule.reason for rule in self.rules if not rule.about_outcome]
        return {reason: counts[reason] for reason in blocking if reason in counts}

    def reasons(self) -> str:
        """For a message: how many candidates each rule removed."""
        steps = self.attrition().filter(pl.col("removed") > 0)
        return "; ".join(f"{step.lower()}: {n:,}" for step, n in steps[:, :2].iter_rows())

    def without(self, rule: Rule) -> Self:
        candidates = self.candidates.with_columns(reason=pl.coalesce("reason", reason([rule])))
        return replace(self, candidates=candidates, rules=[*self.rules, rule])

    def attrition(self) -> pl.DataFrame:
        """`step, removed, remaining`, exact, and the patients behind the first and the last."""
        steps = pl.DataFrame({"step": [self.start, *(rule.reason for rule in self.rules)]})
        removed = self.candidates.group_by(step="reason").agg(
            removed=pl.len().cast(pl.Int64),
            removed_patients=pl.col("patient_id").n_unique().cast(pl.Int64),
        )
        return (
            steps.join(removed, on="step", how="left", maintain_order="left")
            .fill_null(0)
            .select(
                "step",
                "removed",
                (self.candidates.height - pl.col("removed").cum_sum()).alias("remaining"),
                "removed_patients",
                remaining_patients=self.labelled["patient_id"].n_unique(),
            )
        )


def reason(rules: list[Rule]) -> pl.Expr:
    """The first of the rules that removes a row."""
    return pl.coalesce(pl.when(rule.removes).then(pl.lit(rule.reason)) for rule in rules)


def in_order(candidates: pl.DataFrame) -> pl.DataFrame:
    """Rows in an order that the order of the input has no say in."""
    columns = ["patient_id", *COLUMNS, "reason"]
    return candidates.select(columns).sort("patient_id", "time", "visit_id", "reason")
