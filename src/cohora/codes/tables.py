"""The shipped tables, each read when first needed. scripts/build_codes.py writes them."""

import tomllib
from functools import cache
from pathlib import Path

import polars as pl

ICD_FILE = Path(__file__).with_name("icd.parquet")
WHO_FILE = Path(__file__).with_name("who.parquet")
GEMS_FILE = Path(__file__).with_name("gems.parquet")
COUNTERPARTS_FILE = Path(__file__).with_name("counterparts.parquet")
MEMBERS_FILE = Path(__file__).with_name("group_members.parquet")
GROUPS_FILE = Path(__file__).with_name("groups.parquet")
LOINC_FILE = Path(__file__).with_name("loinc_names.toml")


@cache
def tree() -> pl.DataFrame:
    """`code, parent, billable` for each listed code; a chapter has no parent."""
    return pl.read_parquet(ICD_FILE, columns=["code", "parent", "billable"])


@cache
def titles() -> pl.DataFrame:
    """`code, name` for each listed code. Apart from the tree, because importing needs no names."""
    return pl.read_parquet(ICD_FILE, columns=["code", "name"])


@cache
def load_who_table() -> pl.DataFrame:
    """`code, name, parent` for WHO's ICD-10; `parent` only for a category that ICD-10-CM lacks."""
    return pl.read_parquet(WHO_FILE)


@cache
def gems() -> pl.DataFrame:
    """`code, equivalent`: a diagnosis, and one that records it in the other revision."""
    return pl.read_parquet(GEMS_FILE)


@cache
def counterparts() -> pl.DataFrame:
    """`code, counterpart`: the one code that stands for a diagnosis in the other revision."""
    return pl.read_parquet(COUNTERPARTS_FILE)


@cache
def members() -> pl.DataFrame:
    """`prefix, group`: the diagnoses that start with `prefix` belong to `group`."""
    return pl.read_parquet(MEMBERS_FILE)


@cache
def group_details() -> pl.DataFrame:
    """`group, name, score, weight, superseded_by`; the last three only for comorbidities."""
    return pl.read_parquet(GROUPS_FILE)


@cache
def other_titles() -> pl.DataFrame:
    """`code, name` for the groups and the common LOINC codes."""
    loinc = tomllib.loads(LOINC_FILE.read_text(encoding="utf-8"))
    tests = pl.DataFrame({"code": [f"LOINC/{code}" for code in loinc], "name": [*loinc.values()]})
    return pl.concat([group_details().select(code="group", name="name"), tests])
