"""MEDS data sets, with the codes of the MIMIC-IV and OMOP ETLs understood."""

import polars as pl

from cohora.errors import CohoraError
from cohora.readers.cells.column import Conventions
from cohora.readers.declared import Feed, Field, Part, Source, worded
from cohora.readers.maps import Map
from cohora.readers.rows import read_rows
from cohora.readers.tables import Shelf, Table, open_table
from cohora.readers.terminology import lookup_code
from cohora.records import events as ev
from cohora.records.store import CODES, SPLITS

_CODE, _TIME = pl.col("code"), pl.col("time")
_DIAGNOSIS = (
    r"^(?:DIAGNOSIS//ICD//(?<system>\d+)(?:CM)?//|(?<prefix>ICD(?:9|10)(?:CM|GM|CN)?)/+)(?<code>.+)"
)
_PROCEDURE = (
    r"^(?:PROCEDURE//ICD//(?<system>\d+)(?:CM|PCS|Proc)?//|(?<prefix>ICD9Proc|ICD10PCS)/+)"
    r"(?<code>.+)"
)
_SEX = r"^(?i:GENDER|SEX)/+(.+)"
_RACE = r"^RACE//(.+)"
_LAB = r"^LAB//(?:RESULT//)?(\d+)//(.*)"
_OMOP_VISIT = r"^(?:Visit|CMS Place of Service)/"
# The MIMIC-IV ETL writes these at the midnight that starts their day, before they were known.
_DATED_ONLY = r"^(?:Blood Pressure|BMI\b|Weight\b|Height\b|eGFR$|HCPCS//)"
_IS_BIRTH = _CODE.str.starts_with(ev.BIRTH) | (_CODE == "SNOMED/184099003")
_ID_COLUMNS = ("subject_id", "patient_id")
"""MEDS 0.3.0 and earlier use the second."""


def meds(shelf: Shelf, layout: Map) -> Source | None:
    _check_is_whole(shelf)
    folder = shelf.folder
    if folder is None or not any((folder / "data").rglob("*.parquet")):
        return None
    table = open_table(folder / "data", [])
    id_column = _find_id_column(table)
    if id_column is None or "time" not in table or "code" not in table:
        return None
    _check_types(table)
    feed = Feed(table, _build_parts(table, id_column))
    source = Source("MEDS", [feed], conventions=Conventions(decimal="."))
    for path in (folder / SPLITS, folder / "metadata/patient_splits.parquet"):
        if path.exists():
            listing = open_table(path, [])
            rows = read_rows(
                listing, patient_id=_find_id_column(listing) or "subject_id", split="split"
            )
            splits = {"patient_id": rows.id("patient_id"), "split": rows.text("split")}
            source.splits = pl.DataFrame(splits).drop_nulls().unique()
    if (folder / CODES).exists() and "description" in (listed := open_table(folder / CODES, [])):
        described = listed.read(["code", "description"])
        source.descriptions = described.select(_get_stored_code().alias("code"), "description")
    return source


def _find_id_column(table: Table) -> str | None:
    return next((name for name in _ID_COLUMNS if name in table), None)


def _check_is_whole(shelf: Shelf) -> None:
    """Read as plain events, shards would lose their stays, and a store's its patients' ids."""
    if (path := shelf.folder or shelf.file) is None:
        return
    path = path.resolve()
    for above in (path, *path.parents):
        is_shards = path.is_dir() or path.suffix == ".parquet"
        if is_shards and above.name == "data" and (above.parent / CODES).is_file():
            raise CohoraError(f"{path} is part of a MEDS data set. Name all of it: {above.parent}")


def _check_types(table: Table) -> None:
    types = next(table.batches(["time", "code"]), pl.DataFrame()).schema
    for column, dtype, name in (("time", pl.Datetime, "timestamps"), ("code", pl.String, "text")):
        if types.get(column, dtype) != dtype:
            raise CohoraError(
                f"{table.name}, column {column}, holds {types[column]}, and MEDS asks for {name}. "
                "Convert the column."
            )


def _get_stored_code() -> pl.Expr:
    race = _CODE.str.extract(_RACE)
    return (
        pl.when(_IS_BIRTH)
        .then(pl.lit(ev.BIRTH))
        .when(_CODE.str.starts_with(ev.DEATH) | (_CODE == "SNOMED/419620001"))
        .then(pl.lit(ev.DEATH))
        .when(race.is_not_null())
        .then(worded(ev.ETHNICITY, race))
        .otherwise(_CODE.str.replace(_LAB, "LAB/$1"))
    )


def _build_parts(table: Table, id_column: str) -> list[Part]:
    def get_optional(*names: str) -> pl.Expr:
        present = [pl.col(name).cast(pl.String) for name in names if name in table]
        return pl.coalesce(*present, pl.lit(None, pl.String))

    event: dict[str, Field] = {
        "patient_id": id_column,
        "visit_id": get_optional("visit_id", "hadm_id"),
    }
    is_dated = _TIME.is_not_null()
    is_diagnosis = _CODE.str.contains(_DIAGNOSIS) & is_dated
    is_procedure = _CODE.str.contains(_PROCEDURE) & is_dated
    is_sex = _CODE.str.contains(_SEX) & (~is_dated | _CODE.str.starts_with("Gender/"))
    is_admission = _CODE.str.starts_with("HOSPITAL_ADMISSION") & is_dated
    is_discharge = _CODE.str.starts_with("HOSPITAL_DISCHARGE") & is_dated
    is_omop_visit = _CODE.str.contains(_OMOP_VISIT) & is_dated & ("end" in table)
    is_moved = _CODE.str.contains(_DATED_ONLY) & (_TIME.dt.truncate("1d") == _TIME)
    is_standard = ev.is_start() | ev.is_end()
    site = get_optional("site")

    def get_piece(index: int) -> pl.Expr:
        return _CODE.str.split("//").list.get(index, null_on_oob=True).replace("UNK", None)

    def get_icd_fields(pattern: str) -> dict[str, Field]:
        groups = _CODE.str.extract_groups(pattern).struct
        system = pl.coalesce(groups.field("system"), groups.field("prefix"))
        return {**event, "time": _TIME, "code": groups.field("code"), "system": system}

    def build_detail(condition: pl.Expr, prefix: str, index: int) -> Part:
        code = worded(prefix, get_piece(index))
        time = "time" if condition is is_discharge else "exact_time"
        return Part("facts", condition & ~is_standard, **event, **{time: _TIME}, code=code)

    return [
        Part("patients", is_sex, patient_id=id_column, sex=_CODE.str.extract(_SEX)),
        Part("patients", _IS_BIRTH, patient_id=id_column, birth_date=_TIME),
        Part("diagnoses", is_diagnosis, **get_icd_fields(_DIAGNOSIS)),
        Part("procedures", is_procedure, **get_icd_fields(_PROCEDURE)),
        Part(
            "admissions",
            is_admission,
            **event,
            admit_time=_TIME,
            site=site,
            type_meaning=pl.lit("inpatient"),
            priority=get_piece(1),
        ),
        Part(
            "discharges",
            is_discharge,
            **event,
            discharge_time=_TIME,
            site=site,
            disposition=get_piece(1),
            disposition_meaning=lookup_code("disposition", "mimic", get_piece(1)),
        ),
        Part(
            "visits",
            is_omop_visit,
            **event,
            admit_time=_TIME,
            discharge_time=pl.col("end") if "end" in table else _TIME,
            type_code=_CODE,
            type_meaning=lookup_code("visit_type", "omop_code", _CODE),
            disposition=get_optional("discharge_facility"),
            site=get_optional("care_site_id", "site"),
        ),
        Part(
            "facts",
            ~(
                _IS_BIRTH
                | is_sex
                | is_diagnosis
                | is_procedure
                | is_admission
                | is_discharge
                | is_omop_visit
            ),
            **event,
            time=pl.when(is_moved).then(_TIME + ev.END_OF_DAY).otherwise(_TIME),
            undated=pl.lit(True),
            code=_get_stored_code(),
            value=get_optional("numeric_value", "text_value"),
            unit=pl.coalesce(_CODE.str.extract(_LAB, 2).replace("UNK", None), get_optional("unit")),
            site=site,
        ),
        build_detail(is_admission, "ADMISSION_TYPE//", 1),
        build_detail(is_admission, "ADMITTED_FROM//", 2),
        build_detail(is_discharge, "DISCHARGE_LOCATION//", 1),
        Part(
            "facts",
            is_admission,
            **event,
            exact_time=_TIME,
            code=worded(ev.ETHNICITY, get_optional("race")),
        ),
    ]
