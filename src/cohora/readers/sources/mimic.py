"""MIMIC-IV, and what MIMIC-III shares with it."""

from pathlib import Path

import polars as pl

from cohora.readers.cells.column import Conventions, as_text
from cohora.readers.declared import Feed, Field, Part, Source, worded
from cohora.readers.maps import Map
from cohora.readers.tables import Shelf
from cohora.readers.terminology import classify_text, lookup_code
from cohora.records import events as ev

STAY: dict[str, Field] = {"patient_id": "subject_id", "visit_id": "hadm_id"}
_MODULES = ("core", "hosp", "icu")
"""MIMIC-IV's directories. Releases before 2.0 keep patients and admissions in `core`."""


def describe_stay(admission_type: pl.Expr, location: pl.Expr) -> dict[str, Field]:
    """The fields of a visit. Every MIMIC admission is a stay, those called observation too."""
    return {
        "type_meaning": pl.lit("inpatient"),
        "priority_code": admission_type,
        "priority_meaning": classify_text("priority", admission_type).fill_null("inpatient"),
        "disposition_code": location,
        "disposition_meaning": lookup_code("disposition", "mimic", location).fill_null("other"),
    }


def mimic_iv(shelf: Shelf, layout: Map) -> Source | None:
    if shelf.folder is not None:
        directories = [shelf.folder / module for module in _MODULES]
        if any(directory.is_dir() for directory in directories[:2]):
            for directory in filter(Path.is_dir, directories):
                shelf.add_folder(directory)
    if "admissions" not in shelf or "patients" not in shelf:
        return None
    if "anchor_age" not in shelf.open("patients", ["subject_id", "anchor_age"]):
        return None
    born = pl.col("anchor_year").cast(pl.Float64) - pl.col("anchor_age").cast(pl.Float64)
    coded: dict[str, Field] = {**STAY, "code": "icd_code", "system": "icd_version"}
    tables = {
        "patients": [patient(born)],
        **shared_tables(shelf, pl.coalesce("storetime", "charttime"), "starttime"),
        "diagnoses_icd": [Part("diagnoses", **coded, rank="seq_num")],
        "procedures_icd": [Part("procedures", **coded)],
        "omr": [
            Part(
                "labs",
                patient_id="subject_id",
                time="chartdate",
                code="result_name",
                value="result_value",
            )
        ],
    }
    return mimic_source("MIMIC-IV", shelf, tables)


def mimic_source(title: str, shelf: Shelf, tables: dict[str, list[Part]]) -> Source:
    feeds = [
        Feed(shelf.open(name, ["subject_id"]), parts, missing=["?"] * (name == "admissions"))
        for name, parts in tables.items()
        if name in shelf
    ]
    # MIMIC writes decimal points, but a spreadsheet that saves with semicolons may not.
    resaved = any(feed.table.decimal_comma_likely for feed in feeds)
    return Source(
        title,
        feeds,
        time="shifted",
        conventions=Conventions(decimal=None if resaved else "."),
        descriptions=lab_names(shelf),
    )


def lab_names(shelf: Shelf) -> pl.DataFrame | None:
    if "d_labitems" not in shelf:
        return None
    items = shelf.open("d_labitems", ["itemid"]).read(["itemid", "label", "fluid"])
    return items.select(
        code="LAB/" + pl.lit(as_text(items["itemid"])),
        description=pl.concat_str("label", pl.col("fluid").str.to_lowercase(), separator=", "),
    )


def patient(born: Field) -> Part:
    return Part(
        "patients", patient_id="subject_id", sex="gender", birth_date=born, death_time="dod"
    )


def shared_tables(shelf: Shelf, resulted: Field, prescribed: Field) -> dict[str, list[Part]]:
    """The tables that the two versions lay out alike, but for these columns."""
    admissions = shelf.open("admissions", ["subject_id"])
    # MIMIC-III, and MIMIC-IV before 2.0, call the race column ethnicity.
    race = "ethnicity" if "ethnicity" in admissions else "race"
    care_unit = "careunit"
    if "transfers" in shelf and "curr_careunit" in shelf.open("transfers", ["subject_id"]):
        care_unit = "curr_careunit"
    registered = pl.col("edregtime") if "edregtime" in admissions else pl.lit(None)
    died = pl.col("hospital_expire_flag").cast(pl.Float64, strict=False) == 1
    location = (
        pl.when(died).then(pl.lit("DIED")).otherwise(pl.col("discharge_location").cast(pl.String))
    )
    emergency_arrival = pl.when(registered.is_not_null()).then(pl.lit(ev.EMERGENCY_ARRIVAL))
    result = pl.coalesce(pl.col("valuenum").cast(pl.String), pl.col("value").cast(pl.String))
    return {
        "admissions": [
            Part(
                "visits",
                **STAY,
                admit_time="admittime",
                discharge_time="dischtime",
                **describe_stay(pl.col("admission_type"), location),
            ),
            Part("facts", **STAY, exact_time="admittime", code=emergency_arrival),
            Part("patients", patient_id="subject_id", death_time="deathtime"),
            *(
                Part("facts", **STAY, exact_time="admittime", code=worded(prefix, column))
                for prefix, column in (
                    (ev.ETHNICITY, race),
                    ("ADMISSION_TYPE//", "admission_type"),
                    ("ADMITTED_FROM//", "admission_location"),
                    ("INSURANCE//", "insurance"),
                    ("MARITAL_STATUS//", "marital_status"),
                )
            ),
            Part("facts", **STAY, code=worded("DISCHARGE_LOCATION//", "discharge_location")),
        ],
        "drgcodes": [
            Part(
                "facts",
                **STAY,
                code=pl.format("DRG/{}/{}", "drg_type", "drg_code"),
                description=worded("DRG: ", "description"),
            )
        ],
        "labevents": [
            Part(
                "labs",
                **STAY,
                time=resulted,
                code="itemid",
                value=result,
                unit="valueuom",
                flag="flag",
            )
        ],
        "prescriptions": [Part("medications", **STAY, time=prescribed, code="drug")],
        "transfers": [
            Part(
                "facts",
                **STAY,
                exact_time="intime",
                code=worded("CARE_UNIT//", pl.coalesce(care_unit, "eventtype")),
            )
        ],
        "icustays": [
            Part(
                "facts",
                **STAY,
                exact_time="intime",
                code=worded("ICU_ADMISSION//", "first_careunit"),
            ),
            Part("facts", **STAY, exact_time="outtime", code=pl.lit("ICU_DAYS"), value="los"),
        ],
    }
