"""Puts eICU's unit stays on a clock. It has only minutes from each unit admission."""

import polars as pl

from cohora.readers.cells.numbers import numbers
from cohora.readers.cells.words import words
from cohora.readers.rows import read_rows
from cohora.readers.tables import Table
from cohora.readers.terminology import classify_text
from cohora.records import events as ev

SPAN_DAYS = 3654
"""Each hospital stay has ten years to itself, with its admission in the middle."""
REACH_MINUTES = (SPAN_DAYS // 2 - 2) * 1440
UNIT = "patientunitstayid"

# Past this many spans a time would be taken for a placeholder, as 9999-12-31 is.
_MOST_STAYS = 99
_STATUS = {"expired": "died", "alive": "alive"}


def unit_stays(patient: Table) -> pl.DataFrame:
    """A row for each unit stay, with columns whose names start with `#`.

    `#zero` is the time of its unit admission, `#admitted` the minutes from then to the hospital
    admission, `#left` to the unit discharge. `#first` marks a hospital stay's first unit stay, and
    `#outcome` is null where the source does not say whether the patient lived.
    """
    rows = read_rows(
        patient,
        unit=UNIT,
        patient="uniquepid",
        visit="patienthealthsystemstayid",
        admitted="hospitaladmitoffset",
        left="unitdischargeoffset",
        clock="hospitaladmittime24",
        status="hospitaldischargestatus",
        location="hospitaldischargelocation",
        unit_status="unitdischargestatus",
    )
    location = words(rows.column("location"), {})
    location = location.with_columns(meaning=classify_text("disposition", pl.col("text")))
    units = pl.DataFrame(
        {
            UNIT: rows.text("unit"),
            "#patient": rows.id("patient"),
            "#visit": rows.id("visit"),
            "#admitted": numbers(rows.column("admitted")),
            "#left": numbers(rows.column("left")),
            "clock": rows.text("clock"),
            "status": words(rows.column("status"), _STATUS)["meaning"],
            "location": location["meaning"].fill_null(location["text"]),
            "unit_status": words(rows.column("unit_status"), _STATUS)["meaning"],
        }
    )
    rows.column("unit").refuse(
        units.select(pl.struct(pl.all()).n_unique().over(UNIT) > 1).to_series()
        & units[UNIT].is_not_null(),
        "stands for more than one unit stay. Keep one row for each.",
    )
    rows.column("patient").refuse(
        units.select(pl.col("#visit").n_unique().over("#patient") > _MOST_STAYS).to_series()
        & units["#patient"].is_not_null(),
        f"has over {_MOST_STAYS} hospital stays. Check that uniquepid names one patient.",
    )
    placed = units.unique().drop_nulls([UNIT, "#patient", "#visit", "#admitted"])
    return _on_clock(_with_outcome(placed.sort("#admitted", UNIT, descending=[True, False])))


def _with_outcome(units: pl.DataFrame) -> pl.DataFrame:
    def of_stay(value: pl.Expr) -> pl.Expr:
        return value.drop_nulls().first().over("#patient", "#visit")

    location, died_in_unit = of_stay(pl.col("location")), pl.col("unit_status") == "died"
    died = pl.coalesce(
        of_stay(pl.col("status")) == "died",
        of_stay(pl.when(died_in_unit).then(True)),
        location == "died",
    )
    alive_at = pl.when(location.is_in(["home", "transfer"])).then(location)
    outcome = pl.when(died).then(pl.lit("died")).when(~died).then(alive_at.fill_null("other"))
    return units.with_columns(
        outcome.alias("#outcome"),
        (died & died_in_unit).fill_null(False).alias("#died in unit"),
        pl.struct("#patient", "#visit").is_first_distinct().alias("#first"),
        clock=of_stay(pl.col("clock")),
    )


def _on_clock(units: pl.DataFrame) -> pl.DataFrame:
    # Nothing may follow a death. The other stays' order is that of their ids, and means nothing.
    order = pl.struct(died=pl.col("#outcome").eq_missing("died"), visit="#visit")
    span = order.rank("dense").over("#patient").cast(pl.Int64) - 1
    clock = pl.col("clock").str.extract_groups(r"(\d{1,2}):(\d\d)").struct
    of_day = (clock[0].cast(pl.Int64) * 60 + clock[1].cast(pl.Int64)).fill_null(0) % 1440
    admitted = pl.col("#admitted").clip(-2 * REACH_MINUTES, 2 * REACH_MINUTES)
    seconds = ((of_day - admitted) * 60).round().cast(pl.Int64)
    zero = pl.lit(ev.RELATIVE_ORIGIN) + pl.duration(days=span * SPAN_DAYS, seconds=seconds)
    return units.select(UNIT, pl.selectors.starts_with("#"), zero.alias("#zero"))
