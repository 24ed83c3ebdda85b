"""Death in hospital, predicted early in the stay."""

from datetime import timedelta
from typing import Annotated

import polars as pl
from pydantic import Field

from cohora.cohorts.cohort import Rule
from cohora.cohorts.task import (
    UNKNOWN_DISPOSITION,
    Task,
    Wording,
    need_gaps,
    need_stays,
    with_death,
    with_source_label,
)
from cohora.records import Info, Records
from cohora.records import events as ev


class Mortality(Task):
    name = "mortality"
    start = "Hospital stays"

    hours: Annotated[float, Field(ge=0, le=8760)] = 48

    def check(self, records: Records) -> None:
        need_gaps(records.info, self.name)
        need_stays(records, self.name)

    def candidates(self, events: pl.DataFrame, records: Records) -> pl.DataFrame:
        stays = with_death(ev.visits(events).filter("stay"), events)
        stays = with_source_label(stays, events, ev.DIED_IN_HOSPITAL)
        died = pl.coalesce(pl.col("given") == 1, ev.day("death") <= ev.day("end"), False)
        return stays.with_columns(
            time=pl.col("start") + timedelta(hours=self.hours),
            label=died.cast(pl.Int8),
            outcome=pl.when(died).then(pl.lit("Died in hospital")).otherwise(pl.lit("Left alive")),
        )

    def rules(self, info: Info) -> list[Rule]:
        time, hours = pl.col("time"), f"{self.hours:g} hours"
        records_end = pl.coalesce("given_at", pl.lit(info.end, ev.TIME))
        is_past_end = time > records_end
        if "end" not in info.map:
            is_past_end &= pl.col("end").is_null()
        is_open = pl.col("end").is_null() | (pl.col("disposition") == ev.CONTINUED)
        return [
            Rule(f"Died in the first {hours}", pl.col("death") <= time),
            Rule(f"Discharged in the first {hours}", pl.col("end") <= time),
            Rule(f"The records end in the first {hours}", is_past_end),
            Rule(
                "No discharge is recorded",
                is_open & pl.col("given").is_null(),
                about_outcome=True,
            ),
            UNKNOWN_DISPOSITION,
        ]

    def wording(self, records: Records) -> Wording:
        return Wording(
            "death in hospital",
            "stays",
            f"{self.hours:g} hours after admission",
            "The outcome is a discharge as dead, or a death dated on or before the day of "
            "discharge. The stay's own billing codes are not yet known, and are not used.",
        )
