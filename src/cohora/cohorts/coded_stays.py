"""Whether each hospital stay carries a condition's code."""

import polars as pl

from cohora.cohorts.cohort import Rule
from cohora.cohorts.conditions import is_covered, named
from cohora.cohorts.task import Task, Wording, need_stays
from cohora.records import Info, Records
from cohora.records import events as ev


class CodedStays(Task):
    name = "uncoded cases"
    start = "Hospital stays"

    codes: tuple[str, ...]

    def check(self, records: Records) -> None:
        need_stays(records, self.name)

    def reads(self, info: Info) -> None:
        return None

    def candidates(self, events: pl.DataFrame, records: Records) -> pl.DataFrame:
        stays = ev.visits(events).filter("stay").with_columns(time="end")
        cases = events.filter(is_covered(self.codes, records))
        during = ev.day("dated").is_between(ev.day("start"), ev.day("end"))
        coded = (
            cases.select("subject_id", own="visit_id", dated="time")
            .join(stays, on="subject_id")
            .filter((pl.col("own") == pl.col("visit_id")).fill_null(during))
            .select("subject_id", "visit_id", label=pl.lit(1, pl.Int8))
            .unique()
        )
        label = pl.col("label").fill_null(0)
        return stays.join(coded, on=["subject_id", "visit_id"], how="left").with_columns(
            label, outcome=label.replace_strict({1: "Coded", 0: "Not coded"})
        )

    def rules(self, info: Info) -> list[Rule]:
        return [Rule("No discharge time", pl.col("time").is_null())]

    def wording(self, records: Records) -> Wording:
        if not self.codes:
            return Wording(
                "the reviewed condition",
                "stays",
                "in hindsight",
                "A case is a stay that the labels file marks as one.",
            )
        return Wording(
            named(self.codes, records),
            "stays",
            "in hindsight",
            f"A known case is a stay with a code under {', '.join(self.codes)}, or its equivalent "
            "in the other version of the ICD.",
        )
