"""MIMIC-III."""

from dataclasses import replace

import polars as pl

from cohora.readers.declared import Field, Lookup, Part, Source
from cohora.readers.maps import Map
from cohora.readers.rows import read_rows
from cohora.readers.sources.mimic import STAY, mimic_source, patient, shared_tables
from cohora.readers.tables import Shelf, Table
from cohora.records import Problem

# The age that MIMIC-IV gives everyone over 89, so that a model can move between the two.
_OVER_89 = 91
_NO_REAL_AGE = 150


def mimic_iii(shelf: Shelf, layout: Map) -> Source | None:
    if "admissions" not in shelf or "patients" not in shelf:
        return None
    patients = shelf.open("patients", ["subject_id", "dob"])
    admissions = shelf.open("admissions", ["subject_id", "hadm_id"])
    if "dob" not in patients or "hadm_id" not in admissions:
        return None
    coded: dict[str, Field] = {**STAY, "code": "icd9_code", "system": pl.lit("9")}
    tables = {
        "patients": [patient("#born")],
        **shared_tables(shelf, "charttime", "startdate"),
        "diagnoses_icd": [Part("diagnoses", **coded, rank="seq_num")],
        "procedures_icd": [Part("procedures", **coded)],
    }
    source = mimic_source("MIMIC-III", shelf, tables)
    births = _births(patients, admissions)
    source.feeds[0] = replace(source.feeds[0], lookups=[Lookup("subject_id", births)])
    if hidden := int(births["#hidden"].sum()):
        action = f"read as {_OVER_89} at the first admission"
        source.problems = [
            Problem(problem="Ages over 89, written as about 300", count=hidden, action=action)
        ]
    return source


def _births(patients: Table, admissions: Table) -> pl.DataFrame:
    """Each patient's birth. MIMIC-III hides great ages 300 years before the first admission."""
    people = read_rows(patients, id="subject_id", time="dob")
    stays = read_rows(admissions, id="subject_id", time="admittime")
    first = (
        pl.DataFrame({"id": stays.id("id"), "first": stays.time("time", "start")})
        .group_by("id")
        .agg(pl.col("first").min().dt.truncate("1d"))
    )
    # The earliest of these births read as placeholder dates.
    age = pl.col("first").dt.year() - pl.col("dob").dt.year()
    hidden = (age > _NO_REAL_AGE).fill_null(pl.col("has_dob") & pl.col("first").is_not_null())
    born = pl.when(hidden).then(pl.col("first").dt.offset_by(f"-{_OVER_89}y")).otherwise("dob")
    return (
        pl.DataFrame({"subject_id": people.text("id"), "dob": people.time("time", "birth")})
        .with_columns(
            id=people.id("id"), has_dob=people.text("time").str.starts_with("18").fill_null(False)
        )
        .unique("subject_id", keep="first")
        .join(first, on="id", how="left")
        .select("subject_id", born.alias("#born"), hidden.alias("#hidden"))
    )
