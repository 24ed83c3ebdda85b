"""A condition's first appearance at the next hospital stay."""

import polars as pl

from cohora.cohorts.cohort import Rule
from cohora.cohorts.conditions import is_covered, named
from cohora.cohorts.episodes import number_episodes
from cohora.cohorts.task import Task, Wording, need_stays, with_death
from cohora.errors import CohoraError
from cohora.records import Info, Records
from cohora.records import events as ev

_TIME = pl.col("time")


class NextStay(Task):
    name = "next stay"
    start = "Hospital stays"

    codes: tuple[str, ...]

    def check(self, records: Records) -> None:
        try:
            need_stays(records, self.name)
        except CohoraError as error:
            raise CohoraError(f"{error} A horizon needs none: --set rare.days=365.") from None
        if records.info.separate_days:
            raise CohoraError(
                f"These records ({records.info.source}) do not give the order of a patient's "
                "stays, so no stay is known to be the next. --find needs no order."
            )

    def reads(self, info: Info) -> None:
        return None

    def candidates(self, events: pl.DataFrame, records: Records) -> pl.DataFrame:
        visits = ev.visits(events)
        record = (
            events.filter(is_covered(self.codes, records))
            .join(visits, on=["subject_id", "visit_id"], how="left")
            .group_by("subject_id")
            .agg(
                known=_TIME.min(),
                # A code may be dated after the stay that it was written for.
                onset=pl.min_horizontal(_TIME, "end").min(),
                undated=_TIME.is_null().any(),
            )
        )
        stays = with_death(visits.filter("stay").with_columns(time="end"), events).with_columns(
            after_death=(pl.col("start") > pl.col("death")).fill_null(False)
        )
        living = number_episodes(stays.filter(~pl.col("after_death")), "subject_id", by_site=True)
        following = (
            living.group_by("episode", maintain_order=True)
            .agg(
                pl.col("subject_id", "start").first(),
                end=pl.when(~pl.col("end").has_nulls()).then(pl.col("end").max()),
            )
            .select(
                "episode",
                back=pl.col("start").shift(-1).over("subject_id"),
                left=pl.col("end").shift(-1).over("subject_id"),
            )
        )
        living = (
            living.sort("episode", "end", "start", "visit_id", nulls_last=True)
            .with_columns(last=pl.col("episode").is_last_distinct())
            .join(following, on="episode")
        )
        outcome = (
            pl.when(ev.day("onset") < ev.day("back"))
            .then(pl.lit("Recorded before the next stay"))
            .when(ev.day("onset") <= ev.day("left"))
            .then(pl.lit("Recorded at the next stay"))
            .otherwise(pl.lit("Not recorded by the next stay"))
        )
        return (
            pl.concat([living, stays.filter("after_death")], how="diagonal")
            .join(record, on="subject_id", how="left")
            .with_columns(outcome=outcome, label=outcome.str.starts_with("Recorded").cast(pl.Int8))
        )

    def rules(self, info: Info) -> list[Rule]:
        def unknown(reason: str, removes: pl.Expr) -> Rule:
            return Rule(reason, removes, about_outcome=True)

        return [
            Rule("Begins after the patient's death", pl.col("after_death")),
            Rule("No discharge time", _TIME.is_null()),
            Rule("Died in hospital", ev.day("death") <= ev.day(_TIME)),
            Rule("Already has the condition", (pl.col("known") <= _TIME) | pl.col("undated")),
            unknown("Continued by another stay", ~pl.col("last")),
            unknown("Coded later for this stay, or that day", ev.day("onset") <= ev.day(_TIME)),
            unknown("No next stay", pl.col("back").is_null()),
            unknown("The next stay has not ended", pl.col("left").is_null()),
        ]

    def wording(self, records: Records) -> Wording:
        return Wording(
            f"new {named(self.codes, records)} at the next stay",
            "discharges",
            "at discharge",
            f"The condition is any code under {', '.join(self.codes)}, or its equivalent in the "
            "other version of the ICD. A stay that overlaps another, or follows it on the same "
            "day, or by the next day after a transfer or at another site, continues it and is not "
            "the next stay. A first code "
            "between the two stays also counts.",
        )
