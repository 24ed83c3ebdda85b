"""The PhysioNet/Computing in Cardiology Challenge 2012: the first 48 hours of ICU stays."""

import re
from datetime import timedelta
from pathlib import Path

import polars as pl

from cohora.errors import CohoraError
from cohora.readers.cells.words import yes_no
from cohora.readers.declared import Feed, Field, Lookup, Offset, Part, Source
from cohora.readers.maps import Map
from cohora.readers.rows import read_rows
from cohora.readers.sources.physionet_files import RecordFiles, holds_readings, is_record
from cohora.readers.tables import Shelf, Table, key, open_table
from cohora.records import events as ev

_VARIABLES = {
    "Albumin": ("Albumin", "g/dL"),
    "ALP": ("Alkaline phosphatase", "IU/L"),
    "ALT": ("Alanine transaminase", "IU/L"),
    "AST": ("Aspartate transaminase", "IU/L"),
    "Bilirubin": ("Bilirubin", "mg/dL"),
    "BUN": ("Blood urea nitrogen", "mg/dL"),
    "Cholesterol": ("Cholesterol", "mg/dL"),
    "Creatinine": ("Creatinine", "mg/dL"),
    "DiasABP": ("Diastolic blood pressure, invasive", "mmHg"),
    "FiO2": ("Fraction of inspired oxygen", None),
    "GCS": ("Glasgow Coma Scale", None),
    "Glucose": ("Glucose", "mg/dL"),
    "HCO3": ("Bicarbonate", "mmol/L"),
    "HCT": ("Haematocrit", "%"),
    "Height": ("Height", "cm"),
    "HR": ("Heart rate", "/min"),
    "K": ("Potassium", "mEq/L"),
    "Lactate": ("Lactate", "mmol/L"),
    "MAP": ("Mean blood pressure, invasive", "mmHg"),
    "MechVent": ("Mechanical ventilation", None),
    "Mg": ("Magnesium", None),
    "Na": ("Sodium", "mEq/L"),
    "NIDiasABP": ("Diastolic blood pressure, by cuff", "mmHg"),
    "NIMAP": ("Mean blood pressure, by cuff", "mmHg"),
    "NISysABP": ("Systolic blood pressure, by cuff", "mmHg"),
    "PaCO2": ("Arterial carbon dioxide pressure", "mmHg"),
    "PaO2": ("Arterial oxygen pressure", "mmHg"),
    "pH": ("Arterial pH", None),
    "Platelets": ("Platelets", "/nL"),
    "RespRate": ("Respiratory rate", "/min"),
    "SaO2": ("Oxygen saturation", "%"),
    "SysABP": ("Systolic blood pressure, invasive", "mmHg"),
    "Temp": ("Temperature", "°C"),
    "TroponinI": ("Troponin I", "ug/L"),
    "TroponinT": ("Troponin T", "ug/L"),
    "Urine": ("Urine output", "mL"),
    "WBC": ("White cell count", "/nL"),
    "Weight": ("Weight", "kg"),
}
_UNITS = {1: "coronary care", 2: "cardiac surgery recovery", 3: "medical", 4: "surgical"}
_DESCRIPTORS = ["RecordID", "Age", "Gender", "ICUType"]
_SET = re.compile(r"set[-_ ](\w+?)(\.tar\.gz|\.tgz|\.tar)?", re.I)
_DEATH = "In-hospital_death"
_ONE_STAY = (
    "The {} task needs records from after a stay, and PhysioNet 2012 has only each stay's first "
    "48 hours. Use --task mortality, or give your own outcomes with --labels."
)


def physionet(shelf: Shelf, layout: Map) -> Source | None:
    given = shelf.folder or shelf.file
    if given is None or not (sets := _sets(given)):
        return None
    tables = [RecordFiles(path, [*_VARIABLES, *_DESCRIPTORS]) for path in sets]
    records = _record_ids(tables)
    missing = pl.col("Value").fill_null(-1) == -1
    skip = {
        "blank": pl.col("Minutes").is_null(),
        "the value is missing (-1)": missing & ~_is("RecordID"),
    }
    feeds = [Feed(table, _readings(), skip=skip) for table in tables]
    outcomes = [open_table(file, ["RecordID", _DEATH]) for file in _outcome_files(given)]
    names = {f"LAB/{code}": name for code, (name, _) in _VARIABLES.items()}
    names |= {f"{ev.SITE}{number}": f"Site: {name} unit" for number, name in _UNITS.items()}
    return Source(
        "PhysioNet 2012",
        [*feeds, *_outcomes(outcomes, records)],
        time="shifted",
        descriptions=pl.DataFrame({"code": list(names), "description": list(names.values())}),
        refusals={task: _ONE_STAY.format(task) for task in ("readmission", "onset")},
    )


def _sets(given: Path) -> list[Path]:
    """The sets in a folder, or `given` if it is one itself."""
    if not given.is_dir():
        return [given] if _SET.fullmatch(given.name) else []
    inside = sorted(given.iterdir(), key=lambda path: (path.is_dir(), path))
    # A folder comes after its archive, and so takes its place.
    found = {
        match[1].lower(): path
        for path in inside
        if (match := _SET.fullmatch(path.name)) and (match[2] or path.is_dir())
    }
    if found:
        return [found[name] for name in sorted(found)]
    first = next((path for path in inside if path.is_file() and holds_readings(path.name)), None)
    return [given] if first and is_record(first) else []


def _outcome_files(given: Path) -> list[Path]:
    """Those in the folder; for a set that was named by itself, its own file beside it."""
    files = [path for path in given.glob("*") if key(path.name).startswith("outcomes")]
    if not files and (match := _SET.fullmatch(given.resolve().name)):
        own = key(f"outcomes-{match[1]}")
        files = [path for path in given.resolve().parent.iterdir() if Shelf.stem(path.name) == own]
    return sorted(path for path in files if path.is_file() and not path.name.startswith((".", "~")))


def _record_ids(tables: list[RecordFiles]) -> list[str]:
    files: dict[str, str] = {}
    for table in tables:
        before = len(files)
        for record, file in table.files_by_id():
            if record in files:
                raise CohoraError(
                    f"{files[record]} and {file} both have RecordID {record}. Keep only one."
                )
            files[record] = file
        if len(files) == before:
            raise CohoraError(f"{table.name} holds no record files, such as 132539.txt. Add them.")
    return list(files)


def _is(*parameters: str) -> pl.Expr:
    return pl.col("Parameter").is_in(parameters)


def _readings() -> list[Part]:
    stay: dict[str, Field] = {"patient_id": "RecordID", "visit_id": "RecordID"}
    read: dict[str, Field] = {**stay, "time": Offset(pl.col("Minutes"), "minutes")}

    def named(prefix: str, names: dict[int, str]) -> pl.Expr:
        by_number = {float(number): name for number, name in names.items()}
        return prefix + pl.col("Value").replace_strict(by_number, default=pl.lit("other"))

    units = {code: unit for code, (_, unit) in _VARIABLES.items()}
    return [
        Part(
            "visits",
            _is("RecordID"),
            **stay,
            admit_time=pl.lit(ev.RELATIVE_ORIGIN),
            site="ICUType",
            type_meaning=pl.lit("inpatient"),
        ),
        Part("facts", _is("Age"), **read, code=pl.lit(ev.AGE), value="Value"),
        Part("facts", _is("Gender"), **read, code=named(ev.SEX, {0: "female", 1: "male"})),
        Part("facts", _is("ICUType"), **read, code=named("ICU_ADMISSION//", _UNITS)),
        Part(
            "labs",
            ~_is(*_DESCRIPTORS),
            **read,
            code="Parameter",
            value="Value",
            unit=pl.col("Parameter").replace_strict(units, default=None),
        ),
    ]


def _outcomes(tables: list[Table], records: list[str]) -> list[Feed]:
    """Only the death is read: the scores, the length of stay and the survival give it away."""
    known = pl.DataFrame(schema={"RecordID": pl.String, "#record": pl.String, "#died": pl.Int8})
    for table in tables:
        rows = read_rows(table, None, ["-1"], id="RecordID", died=_DEATH)
        own = {"RecordID": rows.text("id"), "#record": rows.id("id")}
        known = known.vstack(pl.DataFrame({**own, "#died": yes_no(rows.column("died"))}))
        clash = known.select(pl.col("#died").drop_nulls().n_unique().over("#record") > 1)
        rows.column("id").refuse(
            clash.to_series().tail(len(rows)), "is given as both dead and alive. Keep one row."
        )
    lookup = Lookup(
        "RecordID", known.sort("#died", nulls_last=True).unique("RecordID", keep="first")
    )
    part = Part(
        "facts",
        patient_id="#record",
        visit_id="#record",
        time=pl.lit(ev.RELATIVE_ORIGIN + timedelta(hours=48, seconds=1)),
        code=pl.lit(ev.DIED_IN_HOSPITAL),
        value="#died",
    )
    skip = {
        "its record is in none of the sets": ~pl.col("#record").is_in(records).fill_null(False),
        "the outcome is not given": pl.col("#died").is_null(),
    }
    return [Feed(table, [part], [lookup], skip) for table in tables]
