"""Readmission within a number of days of discharge. docs/cohort.md has the rule."""

from typing import Annotated

import polars as pl
from pydantic import Field

from cohora.cohorts.cohort import Rule
from cohora.cohorts.episodes import number_episodes
from cohora.cohorts.follow_up import FollowUp, find_stay_follow_up
from cohora.cohorts.task import (
    UNKNOWN_DISPOSITION,
    Task,
    Wording,
    need_stays,
    with_death,
    with_source_label,
)
from cohora.errors import CohoraError
from cohora.records import Info, Records
from cohora.records import events as ev

_SOURCE_DAYS = 30
_DISPOSITION = pl.col("disposition")


class Readmission(Task):
    name = "readmission"
    start = "Hospital stays"

    days: Annotated[int, Field(ge=1, le=3650)] = 30

    def check(self, records: Records) -> None:
        need_stays(records, self.name)
        if records.info.time == "order" and self.days != _SOURCE_DAYS:
            raise CohoraError(
                f"readmission.days is {self.days}, but these records ({records.info.source}) have "
                f"no dates, only their own {_SOURCE_DAYS}-day label. Leave it at {_SOURCE_DAYS}."
            )

    def find_follow_up(self, records: Records) -> tuple[FollowUp, int] | None:
        return None if records.info.time == "order" else (find_stay_follow_up(records), self.days)

    def candidates(self, events: pl.DataFrame, records: Records) -> pl.DataFrame:
        info = records.info
        stays = ev.visits(events).filter("stay").with_columns(time="end")
        if info.time == "order":
            names = {1: "Readmission", 0: "No readmission"}
            return with_source_label(stays, events, ev.READMITTED).with_columns(
                label="given", outcome=pl.col("given").replace_strict(names, default=None)
            )
        stays = with_death(stays, events).with_columns(
            after_death=(pl.col("start") > pl.col("death")).fill_null(False)
        )
        living = number_episodes(stays.filter(~pl.col("after_death")), "subject_id", by_site=True)
        living = _mark_birth_episodes(living, events)
        following = (
            living.group_by("episode", maintain_order=True)
            .agg(pl.col("subject_id", "start", "type").first())
            .select(
                "episode",
                back=pl.col("start").shift(-1).over("subject_id"),
                planned=pl.col("type").shift(-1).over("subject_id") == "elective",
            )
        )
        living = (
            living.sort("episode", "end", "start", "visit_id", nulls_last=True)
            .with_columns(last=pl.col("episode").is_last_distinct())
            .join(following, on="episode")
        )
        stays = pl.concat([living, stays.filter("after_death")], how="diagonal")
        returned = ev.day("back") - ev.day("time") <= self.days
        readmission = "Unplanned readmission" if _marks_planned_stays(records) else "Readmission"
        outcome = (
            pl.when(returned & ~pl.col("planned"))
            .then(pl.lit(readmission))
            .when(returned)
            .then(pl.lit("Planned readmission"))
            .when(ev.day("death") - ev.day("time") <= self.days)
            .then(pl.lit("Died without readmission"))
            .otherwise(pl.lit("No readmission"))
        )
        return stays.with_columns(outcome=outcome, label=(outcome == readmission).cast(pl.Int8))

    def rules(self, info: Info) -> list[Rule]:
        hospice = Rule("Discharged to hospice", _DISPOSITION == "hospice")
        if info.time == "order":
            return [
                Rule("Died in hospital", _DISPOSITION == "died"),
                hospice,
                Rule("Outcome not given", pl.col("label").is_null(), about_outcome=True),
            ]
        return [
            Rule("Begins after the patient's death", pl.col("after_death")),
            Rule("Merged with a stay that continues it", ~pl.col("last")),
            Rule("No discharge time", pl.col("time").is_null()),
            Rule("Died in hospital", ev.day("death") <= ev.day("time")),
            hospice,
            Rule("Left against advice", _DISPOSITION == "against advice"),
            Rule("Transferred to another hospital", _DISPOSITION == "transfer"),
            Rule("The patient's birth", pl.col("is_birth")),
            UNKNOWN_DISPOSITION,
            Rule(f"Under {self.days} days of follow-up", ~pl.col("followed"), about_outcome=True),
        ]

    def wording(self, records: Records) -> Wording:
        if records.info.time == "order":
            return Wording(
                f"readmission within {self.days} days",
                "discharges",
                "at discharge",
                "The outcome is the source's own label for each stay, which does not tell planned "
                "readmissions from unplanned ones.",
            )
        is_marked = _marks_planned_stays(records)
        outcome = (
            " that was not planned."
            if is_marked
            else ". No stay in these records is marked as planned, so planned ones count too."
        )
        return Wording(
            f"{'unplanned ' if is_marked else ''}readmission within {self.days} days",
            "discharges",
            "at discharge",
            "Stays count as one if they overlap, follow on the same day, or follow by the next day "
            "after a transfer or at another site. The outcome is a next admission within "
            f"{self.days} calendar days of discharge{outcome} A death at home without readmission "
            f"counts as no readmission. {find_stay_follow_up(records).describe_end()}",
        )


def _marks_planned_stays(records: Records) -> bool:
    """Whether some stay is marked as planned, or else every stay as an emergency."""
    codes = records.codes["code"]
    return ev.ADMISSION + "elective" in codes or ev.ADMISSION + "inpatient" not in codes


def _mark_birth_episodes(stays: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """Add `is_birth`: whether the source says so, or the episode begins on the day of birth."""
    births = events.filter(code=ev.BIRTH).group_by("subject_id").agg(birth=pl.min("time"))
    marked = events.filter(code=ev.BIRTH_STAY).select("subject_id", "visit_id", marked=True)
    is_birth = pl.col("marked") | (ev.day("start") == ev.day("birth"))
    return (
        stays.join(births, on="subject_id", how="left", maintain_order="left")
        .join(marked.unique(), on=["subject_id", "visit_id"], how="left", maintain_order="left")
        .with_columns(is_birth=is_birth.any().over("episode"))
    )
