"""Diabetes 130-US hospitals, 1999-2008 (Clore, Cios, DeShazo and Strack, UCI repository)."""

from datetime import timedelta

import polars as pl

from cohora.readers.cells.numbers import numbers
from cohora.readers.cells.words import words
from cohora.readers.declared import Feed, Field, Lookup, Part, Source, worded
from cohora.readers.maps import Map
from cohora.readers.rows import read_rows
from cohora.readers.tables import Shelf, Table
from cohora.readers.terminology import lookup_code
from cohora.records import events as ev

_HEADER = ["encounter_id", "patient_nbr", "time_in_hospital"]
_COUNTS = {
    "num_lab_procedures": "Lab tests during the stay",
    "num_procedures": "Procedures during the stay",
    "num_medications": "Medicines during the stay",
    "number_diagnoses": "Diagnoses entered for the stay",
    "number_outpatient": "Outpatient visits in the year before",
    "number_emergency": "Emergency visits in the year before",
    "number_inpatient": "Hospital stays in the year before",
}
_CATEGORIES = {
    "weight": "WEIGHT_BAND//",
    "payer_code": "PAYER//",
    "medical_specialty": "ADMITTING_SPECIALTY//",
    "change": "DIABETES_MEDICINE_CHANGED//",
    "diabetesMed": "ON_DIABETES_MEDICINE//",
}
_TESTS = {"max_glu_serum": "Serum glucose", "A1Cresult": "HbA1c"}
_DRUGS = """metformin repaglinide nateglinide chlorpropamide glimepiride acetohexamide glipizide
glyburide tolbutamide pioglitazone rosiglitazone acarbose miglitol troglitazone tolazamide examide
citoglipton insulin glyburide-metformin glipizide-metformin glimepiride-pioglitazone
metformin-rosiglitazone metformin-pioglitazone"""
# What each id stands for, in the order of the ids from 1. A dash is an id with no name.
_NAMES = {
    ("admission_type_id", "ADMISSION_TYPE//", "Admission type"): """emergency; urgent; elective;
        newborn; not available; not recorded; trauma centre; not mapped""",
    ("admission_source_id", "ADMITTED_FROM//", "Admitted from"): """a physician's referral;
        a clinic; an HMO; another hospital; a skilled nursing facility; another facility;
        the emergency room; a court or the police; not available; a critical access hospital;
        -; -; -; -; not available; -; not recorded; -; -; not mapped; unknown""",
    ("discharge_disposition_id", "DISCHARGE_LOCATION//", "Discharged to"): """home;
        another short-term hospital; a skilled nursing facility; an intermediate care facility;
        another inpatient institution; home, with home health care; left against advice;
        home, with infusion care; this hospital, as an inpatient; another hospital, as a newborn;
        died; outpatient follow-up, or still a patient; hospice at home; hospice in a facility;
        a swing bed here; outpatient care elsewhere; outpatient care here; not recorded; died;
        died; died; rehabilitation; a long-term care hospital; a Medicaid nursing facility;
        not mapped; unknown; a federal facility; a psychiatric hospital or unit;
        a critical access hospital; another kind of institution""",
}
_LONGEST_STAY = 365


def uci(shelf: Shelf, layout: Map) -> Source | None:
    names = [name for name in shelf.names if "mapping" not in name.lower()]
    name = "diabetic_data" if "diabetic_data" in shelf else names[0] if len(names) == 1 else None
    if name is None:
        return None
    table = shelf.open(name, [*_HEADER, "patient_id"])
    if not all(column in table for column in _HEADER):
        return None
    feed = Feed(table, _parts(table), [_order(table)], missing=["?"])
    return Source("UCI diabetes", [feed], time="order", descriptions=_descriptions())


def _order(table: Table) -> Lookup:
    """Made-up times that keep the order and the length of each patient's stays, and no more."""
    rows = read_rows(
        table,
        None,
        ["?"],
        patient_id="patient_nbr",
        visit_id="encounter_id",
        days="time_in_hospital",
        label="readmitted" if "readmitted" in table else pl.lit(None, pl.String),
    )
    days = numbers(rows.column("days"))
    rows.column("days").refuse(
        ~days.is_between(0, _LONGEST_STAY).fill_null(False) & rows.id("visit_id").is_not_null(),
        f"is not a length of stay from 0 to {_LONGEST_STAY} days. Correct it.",
    )
    label = words(rows.column("label"), {"<30": "1", ">30": "0", "no": "0"})
    rows.column("label").refuse(
        label["text"].is_not_null() & label["meaning"].is_null(),
        "is not one of <30, >30 and NO. Correct it, or leave it blank.",
    )
    stays = pl.DataFrame(
        {
            "patient": rows.id("patient_id"),
            "encounter_id": rows.text("visit_id"),
            "number": numbers(rows.column("visit_id")),
            "days": days,
            "#label": label["meaning"],
        }
    )
    rows.column("visit_id").refuse(
        stays.select(pl.struct(pl.all()).n_unique().over("encounter_id") > 1).to_series()
        & stays["encounter_id"].is_not_null(),
        "stands for more than one stay. Give each stay its own number.",
    )
    rank = pl.col("number").rank("dense").over("patient").cast(pl.Int64) - 1
    admitted = pl.lit(ev.RELATIVE_ORIGIN + timedelta(hours=12)) + pl.duration(
        days=rank * (_LONGEST_STAY + 1)
    )
    discharged = admitted + pl.duration(hours=(pl.col("days") * 24).cast(pl.Int64))
    times = stays.unique().select(
        "encounter_id", "#label", admitted.alias("#admitted"), discharged.alias("#discharged")
    )
    return Lookup("encounter_id", times)


def _parts(table: Table) -> list[Part]:
    stay: dict[str, Field] = {"patient_id": "patient_nbr", "visit_id": "encounter_id"}
    known: dict[str, Field] = {**stay, "exact_time": "#discharged"}

    def text(column: str) -> pl.Expr:
        # A tool that read the column as numbers may have added ".0"; the data have none.
        return pl.col(column).cast(pl.String).str.strip_suffix(".0")

    def fact(code: pl.Expr, **more: Field) -> Part:
        return Part("facts", None, **known, code=code, **more)

    band_middle = text("age").str.extract(r"(\d+)").cast(pl.Float64) + 5
    sex = text("gender").str.to_lowercase().replace({"f": "female", "m": "male"})
    dose = {drug: text(drug).str.to_lowercase() for drug in _DRUGS.split()}
    return [
        Part(
            "visits",
            **stay,
            admit_time="#admitted",
            discharge_time="#discharged",
            type_meaning=pl.lit("inpatient"),
            priority_code="admission_type_id",
            priority_meaning=lookup_code("priority", "uci", text("admission_type_id")).fill_null(
                "inpatient"
            ),
            disposition_code="discharge_disposition_id",
            disposition_meaning=lookup_code(
                "disposition", "uci", text("discharge_disposition_id")
            ).fill_null("other"),
            age=band_middle,
        ),
        fact(ev.SEX + sex),
        fact(worded(ev.ETHNICITY, "race")),
        *(fact(prefix + text(column)) for column, prefix, _ in _NAMES),
        *(fact(worded(prefix, column)) for column, prefix in _CATEGORIES.items()),
        *(
            fact(pl.lit(column.upper()), value=column)
            for column in _COUNTS
            if column in table or column != "number_diagnoses"
        ),
        # "None" says that the test was not done, and pandas writes it back as a blank.
        *(
            fact(pl.format(f"LAB/{name}: {{}}", text(column).fill_null("None")))
            for column, name in _TESTS.items()
        ),
        *(
            fact(pl.when(change != "no").then(pl.lit(f"DRUG/{drug}")), value=change)
            for drug, change in dose.items()
        ),
        *(
            Part("diagnoses", **stay, code=text(f"diag_{n}"), system=pl.lit("9"), rank=pl.lit(n))
            for n in (1, 2, 3)
            # A stay that is not yet billed has no diagnoses.
            if f"diag_{n}" in table
        ),
        Part(
            "facts",
            **stay,
            time=pl.col("#discharged") + timedelta(seconds=1),
            code=pl.when(pl.col("#label").is_not_null()).then(pl.lit(ev.READMITTED)),
            value="#label",
        ),
    ]


def _descriptions() -> pl.DataFrame:
    named = {column.upper(): name for column, name in _COUNTS.items()}
    named |= {f"LAB/{name}: None": f"{name}: not measured" for name in _TESTS.values()}
    named |= {"DIABETES_MEDICINE_CHANGED//ch": "Diabetes medicine changed: yes"}
    for (_, prefix, title), names in _NAMES.items():
        for number, name in enumerate(map(str.strip, names.split(";")), 1):
            if name != "-":
                named[f"{prefix}{number}"] = f"{title}: {name}"
    return pl.DataFrame({"code": list(named), "description": list(named.values())})
