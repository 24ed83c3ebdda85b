"""The eICU Collaborative Research Database."""

import polars as pl

from cohora.readers.declared import Feed, Field, Kind, Lookup, Offset, Part, Source, worded
from cohora.readers.maps import Map
from cohora.readers.sources.eicu_stays import REACH_MINUTES, SPAN_DAYS, UNIT, unit_stays
from cohora.readers.tables import Shelf, Table
from cohora.records import Problem
from cohora.records import events as ev

_APACHE = {
    "intubated": "intubated",
    "vent": "ventilated",
    "dialysis": "on dialysis",
    "eyes": "Glasgow eye score",
    "motor": "Glasgow motor score",
    "verbal": "Glasgow verbal score",
    "meds": "too sedated to score",
    "urine": "urine output",
    "wbc": "white cell count",
    "temperature": "temperature",
    "respiratoryrate": "respiratory rate",
    "sodium": "sodium",
    "heartrate": "heart rate",
    "meanbp": "mean blood pressure",
    "ph": "pH",
    "hematocrit": "haematocrit",
    "creatinine": "creatinine",
    "albumin": "albumin",
    "pao2": "PaO2",
    "pco2": "PaCO2",
    "bun": "urea nitrogen",
    "glucose": "glucose",
    "bilirubin": "bilirubin",
    "fio2": "FiO2",
}
_NOT_MEASURED = r"^(?:-1(?:[.,]0*)?|NA|NULL)$"
_NO_ORDER = (
    "The {} task needs the order of a patient's hospital stays, which eICU does not give. Use "
    "--task mortality, or give your own outcomes with --labels."
)
_ADMITTED, _FIRST, _OUTCOME = pl.col("#admitted"), pl.col("#first"), pl.col("#outcome")
# APACHE's diagnosis and worst values are settled when the unit stay's first day is over.
_FIRST_DAY = pl.min_horizontal(pl.col("#left").clip(0), 1440)


def eicu(shelf: Shelf, layout: Map) -> Source | None:
    if "patient" not in shelf:
        return None
    patient = shelf.open("patient", [UNIT, "uniquepid"])
    if UNIT not in patient:
        return None
    units = unit_stays(patient)
    feeds = [
        _feed(shelf.open(name, [UNIT]), units, known, parts)
        for name, (known, parts) in _tables().items()
        if name in shelf
    ]
    return Source(
        "eICU",
        feeds,
        time="shifted",
        refusals={task: _NO_ORDER.format(task) for task in ("readmission", "onset")},
        separate_days=SPAN_DAYS,
        problems=_problems(units, [n for n in shelf.unopened if shelf.stem(n) != "hospital"]),
    )


def _feed(table: Table, units: pl.DataFrame, known: list[pl.Expr], parts: list[Part]) -> Feed:
    """`known` holds the offsets at which the table's facts may lie."""
    far = pl.any_horizontal((_number(at) - _ADMITTED).abs() > REACH_MINUTES for at in known)
    skip = {
        "its unit stay is not in the patient table, or lacks an id or hospitaladmitoffset": (
            pl.col("#zero").is_null()
        ),
        "over five years from the hospital admission": far,
    }
    return Feed(table, parts, [Lookup(UNIT, units)], skip)


def _tables() -> dict[str, tuple[list[pl.Expr], list[Part]]]:
    """`activeupondischarge` is never read: it was written at discharge, whatever the row's time."""
    diagnosed, treated = pl.col("diagnosisoffset"), pl.col("treatmentoffset")
    resulted = _later("labresultoffset", "labresultrevisedoffset")
    entered = _later("pasthistoryoffset", "pasthistoryenteredoffset")
    left = [pl.lit(0), pl.col("#left"), pl.col("hospitaldischargeoffset")]
    path = _text("pasthistorypath").str.replace(r"^.*?/Past History/(?:Organ Systems/)?", "")
    return {
        "patient": (left, [*_hospital_stay(), *_unit_stay()]),
        "diagnosis": ([diagnosed], _diagnoses(diagnosed)),
        "lab": (
            [resulted],
            [
                _at(
                    resulted,
                    "labs",
                    code="labname",
                    value=pl.coalesce(_text("labresult"), _text("labresulttext")),
                    unit="labmeasurenamesystem",
                )
            ],
        ),
        "treatment": ([treated], [_at(treated, code=_path("TREATMENT//", "treatmentstring"))]),
        "pastHistory": (
            [entered],
            [
                _at(
                    entered,
                    code=worded("PAST_HISTORY//", path),
                    description="Past history: " + path.str.replace_all(r"(?: ?\(R\))?/", ", "),
                )
            ],
        ),
        "apacheApsVar": (
            [_FIRST_DAY],
            [
                _at(
                    _FIRST_DAY,
                    "labs",
                    code=pl.when(~_text(column).str.contains(_NOT_MEASURED)).then(
                        pl.lit(f"APACHE {name}")
                    ),
                    value=column,
                )
                for column, name in _APACHE.items()
            ],
        ),
    }


def _hospital_stay() -> list[Part]:
    # A stay of unknown outcome stays open: any discharge would count as leaving alive.
    discharged = pl.when(_OUTCOME.is_not_null()).then("hospitaldischargeoffset")
    sex = _text("gender").str.to_lowercase().replace({"f": "female", "m": "male"})
    return [
        Part(
            "visits",
            _FIRST,
            patient_id="#patient",
            visit_id="#visit",
            admit_time=_time(_ADMITTED),
            discharge_time=_time(discharged),
            type_meaning=pl.lit("inpatient"),
            disposition_code="hospitaldischargelocation",
            disposition_meaning=_OUTCOME,
            site="hospitalid",
            age=_text("age").str.replace(r"^>\s*89$", "90"),
        ),
        _at(_ADMITTED, code=pl.when(_FIRST).then(ev.SEX + sex)),
        _at(_ADMITTED, code=pl.when(_FIRST).then(worded(ev.ETHNICITY, "ethnicity"))),
        _at(
            discharged,
            code=pl.when(_FIRST).then(worded("DISCHARGE_LOCATION//", "hospitaldischargelocation")),
        ),
    ]


def _unit_stay() -> list[Part]:
    arrived, left = pl.lit(0), pl.col("#left")
    went_to = worded("ICU_DISCHARGE//", "unitdischargelocation")
    return [
        *(
            _at(arrived, code=worded(prefix, column))
            for prefix, column in (
                ("ICU_ADMISSION//", "unittype"),
                ("ICU_ADMITTED_FROM//", "unitadmitsource"),
                # It often names a ward of this hospital, so it is the unit's later account.
                ("ADMITTED_FROM//", "hospitaladmitsource"),
            )
        ),
        *(
            _at(
                at,
                "labs",
                code=pl.when(pl.col(column).is_not_null()).then(pl.lit(name)),
                value=column,
                unit=pl.lit(unit),
            )
            for at, column, name, unit in (
                (arrived, "admissionheight", "Height", "cm"),
                (arrived, "admissionweight", "Weight", "kg"),
                (left, "dischargeweight", "Weight", "kg"),
            )
        ),
        _at(_FIRST_DAY, code=worded("APACHE_DIAGNOSIS//", "apacheadmissiondx")),
        _at(left, code=pl.when(~went_to.str.ends_with("//death")).then(went_to)),
        # The hospital discharge of a patient who died in the unit may be entered hours later.
        _at(left, code=pl.when("#died in unit").then(pl.lit(ev.DEATH))),
    ]


def _diagnoses(diagnosed: pl.Expr) -> list[Part]:
    """The unit's running problem list. It is known at once, and does not wait for the bill."""
    primary = _text("diagnosispriority").str.to_lowercase() == "primary"
    # A few cells hold a procedure: 31.1 is a tracheostomy, and not the infection 031.1.
    uncoded = _text("icd9code").str.contains(r"^\d\d\.\d+$").fill_null(True)
    return [
        Part(
            "diagnoses",
            patient_id="#patient",
            visit_id="#visit",
            billed=pl.lit(False),
            time=_time(diagnosed),
            code=pl.when(~uncoded).then("icd9code"),
            rank=pl.when(primary).then(1),
        ),
        _at(diagnosed, code=pl.when(uncoded).then(_path("PROBLEM//", "diagnosisstring"))),
    ]


def _problems(units: pl.DataFrame, unread: list[str]) -> list[Problem]:
    stays = units.filter(_FIRST)
    deaths = stays.filter(_OUTCOME == "died")["#patient"]
    found = (
        (
            "Hospital stays that do not say whether the patient lived",
            stays["#outcome"].null_count(),
            "kept without a discharge, so their outcome is unknown",
        ),
        (
            "Further deaths of a patient who died in another stay",
            len(deaths) - deaths.n_unique(),
            "kept, but never an index time",
        ),
        (f"Tables that cohora does not use ({', '.join(unread)})", len(unread), "not read"),
    )
    return [Problem(problem=what, count=n, action=action) for what, n, action in found if n]


def _at(minutes: pl.Expr, kind: Kind = "facts", **fields: Field) -> Part:
    return Part(kind, patient_id="#patient", visit_id="#visit", time=_time(minutes), **fields)


def _time(minutes: pl.Expr) -> Offset:
    return Offset(minutes, "minutes", pl.col("#zero"))


def _later(first: str, second: str) -> pl.Expr:
    """The later of two offsets, as written, so that one that is no number is still refused."""
    a, b = _text(first), _text(second)
    unread = a.is_not_null() & _number(a).is_null()
    return pl.when(unread | (_number(a) > _number(b))).then(a).otherwise(pl.coalesce(b, a))


def _path(prefix: str, column: str) -> pl.Expr:
    return worded(prefix, _text(column).str.replace_all("|", ", ", literal=True))


def _text(column: str) -> pl.Expr:
    return pl.col(column).cast(pl.String)


def _number(cell: pl.Expr) -> pl.Expr:
    return cell.cast(pl.Float64, strict=False)
