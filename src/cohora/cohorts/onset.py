"""A first diagnosis within a horizon."""

from typing import Annotated, Self

import polars as pl
from pydantic import Field

from cohora.cohorts.cohort import Rule
from cohora.cohorts.conditions import is_covered, named, resolved
from cohora.cohorts.follow_up import FollowUp, find_code_follow_up
from cohora.cohorts.task import Task, Wording, need_gaps, with_death
from cohora.errors import CohoraError
from cohora.records import Info, Records
from cohora.records import events as ev


class Onset(Task):
    name = "onset"
    start = "Visits"

    days: Annotated[int, Field(ge=1, le=36_500)] = 365
    history_days: Annotated[int, Field(ge=0, le=36_500)] = 365
    """The least length of record before an index time."""
    codes: tuple[str, ...] = ()
    """Full codes; each covers its descendants, and their equivalents in the other ICD."""

    def of(self, condition: str, records: Records) -> Self:
        """This task for `condition`: codes or names with commas between them."""
        asked = [text.strip() for text in condition.split(",") if text.strip()]
        if not asked:
            raise CohoraError("The onset task needs codes, as in --task onset:ICD10CM/I50.")
        return self.model_copy(update={"codes": resolved(asked, records)})

    def check(self, records: Records) -> None:
        need_gaps(records.info, self.name)

    def find_follow_up(self, records: Records) -> tuple[FollowUp, int]:
        return find_code_follow_up(records, self.codes), self.days

    def reads(self, info: Info) -> None:
        return None

    def candidates(self, events: pl.DataFrame, records: Records) -> pl.DataFrame:
        info = records.info
        care = events.filter(ev.is_care())
        if info.visits:
            visits = ev.visits(events).select("subject_id", "visit_id", time="end")
        else:
            visits = care.group_by(
                "subject_id", time=pl.col("time").dt.truncate("1d") + ev.END_OF_DAY
            ).agg(pl.col("visit_id").drop_nulls().last())
        is_case = is_covered(self.codes, records)
        record = events.group_by("subject_id").agg(
            first=pl.col("time").filter(ev.is_care() | (pl.col("code") == ev.OBSERVED_FROM)).min(),
            onset=pl.col("time").filter(is_case).min(),
            undated=(is_case & pl.col("time").is_null()).any(),
        )
        visits = with_death(visits.join(record, on="subject_id", maintain_order="left"), events)
        visits = visits.with_columns(repeat=~pl.struct("subject_id", "time").is_last_distinct())
        outcome = (
            pl.when(ev.day("onset") - ev.day("time") <= self.days)
            .then(pl.lit("Diagnosed"))
            .when(ev.day("death") - ev.day("time") <= self.days)
            .then(pl.lit("Died without the diagnosis"))
            .otherwise(pl.lit("Not diagnosed"))
        )
        return visits.with_columns(outcome=outcome, label=(outcome == "Diagnosed").cast(pl.Int8))

    def rules(self, info: Info) -> list[Rule]:
        time = pl.col("time")
        return [
            Rule("No discharge time", time.is_null()),
            Rule("Ends at the same time as another visit", pl.col("repeat")),
            Rule("Died by the end of the visit", ev.day("death") <= ev.day(time)),
            Rule("Already diagnosed", (pl.col("onset") <= time) | pl.col("undated")),
            Rule(
                f"Under {self.history_days} days of history",
                ev.day(time) - ev.day("first") < self.history_days,
            ),
            # That is the diagnosing visit itself, whose own tests would give the outcome away.
            Rule("Diagnosed later that day", ev.day("onset") <= ev.day(time), about_outcome=True),
            Rule(f"Under {self.days} days of follow-up", ~pl.col("followed"), about_outcome=True),
        ]

    def wording(self, records: Records) -> Wording:
        return Wording(
            f"a first diagnosis of {named(self.codes, records)} within {self.days} days",
            "visits",
            "at the end of each visit",
            f"The diagnosis is any code under {', '.join(self.codes)}, or its equivalent in the "
            "other version of the ICD. A death without it counts as no diagnosis. "
            + find_code_follow_up(records, self.codes).describe_end(),
        )
