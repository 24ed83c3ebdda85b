"""The one event table: its columns, and the codes that have a meaning of their own."""

from datetime import datetime, timedelta

import polars as pl

from cohora.codes import qualifiers
from cohora.records.units import canonicalize_units

TIME = pl.Datetime("us")

SCHEMA = pl.Schema(
    {
        "subject_id": pl.Int64(),
        "time": TIME,
        "code": pl.String(),
        "numeric_value": pl.Float32(),
        "text_value": pl.String(),
        "unit": pl.String(),
        "visit_id": pl.String(),
        "site": pl.String(),
    }
)
"""A shard is sorted by these columns in this order, with the undated facts of a patient first."""

END_OF_DAY = timedelta(hours=23, minutes=59, seconds=59)
"""When a fact that is dated without a time becomes known."""

FIRST_SHIFTED_YEAR = 2050
"""Dates from this year on have been shifted. No result depends on the day on which it is made."""

RELATIVE_ORIGIN = datetime(2000, 1, 1)
"""Where the store puts time zero of records that have only relative times."""

BIRTH = "MEDS_BIRTH"
DEATH = "MEDS_DEATH"
AGE = "AGE"
"""Age in years, for sources that give no birth date."""
SEX = "SEX//"
ETHNICITY = "ETHNICITY//"
SITE = "SITE//"
PRINCIPAL = "principal"
"""The text value of a visit's principal diagnosis."""

# A visit is two events, so that its start says nothing of how or when it ends.
ADMISSION = "HOSPITAL_ADMISSION//"
DISCHARGE = "HOSPITAL_DISCHARGE//"
VISIT_START = "VISIT_START//"
VISIT_END = "VISIT_END//"
STAY_TYPES = ("inpatient", "elective", "emergency")
OTHER_TYPES = ("outpatient", "observation", "emergency room")
DISPOSITIONS = ("home", "died", "hospice", "against advice", "transfer")
OTHER_DISPOSITION = "other"
UNKNOWN_DISPOSITION = "unknown"
"""The source gives a disposition that may mean death or transfer."""
CONTINUED = "still in hospital"
"""The disposition of a stay that another stay continues, as with an interim bill."""
DISCHARGED_TO = "DISCHARGED_TO//"
"""Holds a disposition as it was written, unless that is a standard term or code."""
STILL_IN_HOSPITAL = "STILL_IN_HOSPITAL"
"""The last time at which a stay without a discharge is known to be under way."""
EMERGENCY_ARRIVAL = "ARRIVED_BY_EMERGENCY_DEPARTMENT"
"""Marks an admission for which the source records an emergency department attendance."""
BIRTH_STAY = "BIRTH_STAY"
"""Marks the admission of a stay that the source says is the patient's birth."""
UNKNOWN_TIME = "time unknown"
"""The text value of a diagnosis that has lost its date. No history holds it."""
STATUS_PREFIXES = {
    "suspected": qualifiers.SUSPECTED,
    "ruled out": qualifiers.RULED_OUT,
    "family history": qualifiers.FAMILY_HISTORY,
}
"""What stands before the code of a condition that is not the patient's diagnosis."""

STARTS = [*(ADMISSION + kind for kind in STAY_TYPES), *(VISIT_START + kind for kind in OTHER_TYPES)]
ENDS = [
    *(DISCHARGE + where for where in (*DISPOSITIONS, OTHER_DISPOSITION)),
    *(DISCHARGE + where for where in (UNKNOWN_DISPOSITION, CONTINUED)),
    *(VISIT_END + kind for kind in OTHER_TYPES),
]

# The codes of each kind of record, as patterns.
DIAGNOSES = r"^(?:ICD(?:9|10)CM|DIAGNOSIS)/"
PROCEDURES = r"^(?:ICD9Proc|ICD10PCS|PROCEDURE|CPT4?|HCPCS)/"
LABS = r"^(?:LAB|LOINC)/"
MEDICINES = r"^(?:DRUG|MEDICATION|(?i:RXNORM)|NDC|ATC)/"

READMITTED = "OUTCOME//readmitted"
"""A source's own 30-day label for a stay, 0 or 1."""
DIED_IN_HOSPITAL = "OUTCOME//died in hospital"
"""A source's own label for a stay whose end it does not give, 0 or 1."""
OBSERVED_FROM = "OBSERVATION_PERIOD//start"
OBSERVED_UNTIL = "OBSERVATION_PERIOD//end"

OUTCOMES = [DEATH, READMITTED, DIED_IN_HOSPITAL, OBSERVED_FROM, OBSERVED_UNTIL]
"""Codes that decide labels and follow-up. No history holds them."""

SPECIAL_CODES = [BIRTH, BIRTH_STAY, STILL_IN_HOSPITAL, *STARTS, *ENDS, *OUTCOMES]


def is_start() -> pl.Expr:
    return pl.col("code").is_in(STARTS)


def is_end() -> pl.Expr:
    return pl.col("code").is_in(ENDS)


def is_care() -> pl.Expr:
    """Whether an event is something recorded about a living patient at a known time."""
    return pl.col("time").is_not_null() & ~pl.col("code").is_in([BIRTH, *OUTCOMES])


def is_repeat() -> pl.Expr:
    """Whether an event of a sorted shard says the same as the one before it."""
    fact = ["subject_id", "time", "code", "numeric_value", "text_value", "unit"]
    same = pl.all_horizontal(pl.col(name).eq_missing(pl.col(name).shift()) for name in fact)
    other_visit = (is_start() | is_end()) & pl.col("visit_id").ne_missing(
        pl.col("visit_id").shift()
    )
    return same & ~other_visit


def unit_key() -> pl.Expr:
    """Return the key that all spellings of the event's unit share; empty for no unit."""
    return canonicalize_units(pl.col("unit"))


def day(time: pl.Expr | str) -> pl.Expr:
    """A time's calendar day as a whole number, for counting days."""
    return (pl.col(time) if isinstance(time, str) else time).dt.date().cast(pl.Int32)


def days_between(early: pl.Expr, late: pl.Expr) -> pl.Expr:
    return (late - early).dt.total_seconds() / 86_400


def visits(events: pl.DataFrame) -> pl.DataFrame:
    """One row for each visit, in order: its start and end events joined.

    Columns: subject_id, visit_id, start, end (null while it lasts), type, disposition, site, and
    stay (whether it is a hospital stay).
    """
    detail = pl.col("code").str.split("//").list.last()
    marks = events.filter(is_start() | is_end())
    starts = marks.filter(is_start()).select(
        "subject_id", "visit_id", "site", start="time", type=detail, stay=detail.is_in(STAY_TYPES)
    )
    ends = marks.filter(is_end()).select(
        "subject_id",
        "visit_id",
        end="time",
        disposition=pl.when(pl.col("code").str.starts_with(DISCHARGE)).then(detail),
    )
    joined = starts.join(ends, on=["subject_id", "visit_id"], how="left")
    return joined.sort("subject_id", "start", "end", "visit_id", nulls_last=True)
