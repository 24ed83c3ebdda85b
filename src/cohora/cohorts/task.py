"""What the built-in tasks share: deaths, a source's own labels, and the walk over a store."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

import polars as pl
from pydantic import BaseModel, ConfigDict

from cohora.cohorts.cohort import COLUMNS, Cohort, Rule, in_order, reason
from cohora.cohorts.follow_up import FollowUp
from cohora.errors import CohoraError
from cohora.records import Info, Records
from cohora.records import events as ev
from cohora.records.parts import by_part


class Wording(NamedTuple):
    """How a report speaks of a task."""

    outcome: str
    """A noun phrase: "unplanned readmission within 30 days"."""
    units: str
    """What an index time is, in the plural: "discharges"."""
    moment: str
    """When the prediction is made: "at discharge"."""
    definition: str


class Task(BaseModel):
    """A definition of index times and labels. Its fields are its settings."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    name: ClassVar[str]
    start: ClassVar[str]

    def build(self, records: Records) -> Cohort:
        info = records.info
        if self.name in info.refusals:
            raise CohoraError(info.refusals[self.name])
        self.check(records)
        rules, reads = self.rules(info), self.reads(info)
        follow_up = self.find_follow_up(records)

        def of_part(part: Records) -> pl.DataFrame:
            return pl.concat(
                self._list_candidates(shard, part, follow_up).select(*COLUMNS, reason=reason(rules))
                for shard in part.shards(reads)
            )

        found = pl.concat(by_part(records, of_part, light=reads is not None))
        candidates = found.join(records.patients, on="subject_id")
        return Cohort(in_order(candidates), self.start, rules)

    def find_follow_up(self, records: Records) -> tuple[FollowUp, int] | None:
        """The records' follow-up for this outcome, and the days of it that a label needs."""
        return None

    def _list_candidates(
        self, events: pl.DataFrame, records: Records, follow_up: tuple[FollowUp, int] | None
    ) -> pl.DataFrame:
        candidates = self.candidates(events, records)
        if follow_up is None:
            return candidates
        return follow_up[0].add_followed(candidates, events, follow_up[1])

    def reads(self, info: Info) -> pl.Expr | None:
        """The events that the task needs; None for all of them."""
        return pl.col("code").is_in(ev.SPECIAL_CODES)

    @abstractmethod
    def check(self, records: Records) -> None:
        """Raise if these records cannot support the task."""

    @abstractmethod
    def candidates(self, events: pl.DataFrame, records: Records) -> pl.DataFrame:
        """One shard's possible index times: `COLUMNS`, and whatever the rules look at."""

    @abstractmethod
    def rules(self, info: Info) -> list[Rule]: ...

    @abstractmethod
    def wording(self, records: Records) -> Wording: ...


def need_stays(records: Records, task: str) -> None:
    if not records.codes["code"].str.starts_with(ev.ADMISSION).any():
        raise CohoraError(
            f"The {task} task needs hospital stays, and these records have none. Add a visits "
            "table with admit_time and discharge_time, or give your own outcomes with --labels."
        )


def need_gaps(info: Info, task: str) -> None:
    if info.time == "order":
        raise CohoraError(
            f"The {task} task needs real times, and these records ({info.source}) give only the "
            "order of visits. Give your own outcomes with --labels."
        )


def with_source_label(stays: pl.DataFrame, events: pl.DataFrame, code: str) -> pl.DataFrame:
    """Add `given`, the source's own label for a stay, and `given_at`, when the source stops."""
    labels = events.filter(pl.col("code") == code).select(
        "subject_id", "visit_id", given=pl.col("numeric_value").cast(pl.Int8), given_at="time"
    )
    return stays.join(labels.unique(), on=["subject_id", "visit_id"], how="left")


UNKNOWN_DISPOSITION = Rule(
    "The disposition is not understood",
    pl.col("disposition") == ev.UNKNOWN_DISPOSITION,
    about_outcome=True,
)


def with_death(rows: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """Add `death`: the earliest that the records give, be it only a discharge as dead."""
    deaths = (
        events.filter(pl.col("code").is_in([ev.DEATH, ev.DISCHARGE + "died"]))
        .group_by("subject_id")
        .agg(death=pl.col("time").min())
    )
    return rows.join(deaths, on="subject_id", how="left", maintain_order="left")
