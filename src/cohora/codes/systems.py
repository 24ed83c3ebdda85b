"""The four ICD systems, and the ways that people write their names."""

import re
from functools import lru_cache
from typing import Literal

Kind = Literal["diagnosis", "procedure"]
Edition = Literal["us", "german", "nordic", "who"]

SYSTEMS = ("ICD9CM", "ICD9Proc", "ICD10CM", "ICD10PCS")
# For each kind of code: its ninth revision, then its tenth.
REVISIONS: dict[Kind, tuple[str, str]] = {
    "diagnosis": ("ICD9CM", "ICD10CM"),
    "procedure": ("ICD9Proc", "ICD10PCS"),
}

_NAME = re.compile(
    r"(?:icd|i)?v?0?(9|10)(?:cm)?(?:(dx|diag|diagnosis)|(pcs|proc|procedure|px|sg|vol3|volume3))?"
)
# Names of WHO's ICD-10 and its national editions, with any year or version after them.
_EDITIONS: dict[Edition, re.Pattern[str]] = {
    "us": re.compile(r"(?:icd|cie)10(?:cm|es)(?:20\d\d)?"),
    "german": re.compile(r"(?:icd10gm|icdgm|icd10sgbv|icd10bmg)(?:v|version)?\d*"),
    "nordic": re.compile(r"(?:icd10(?:se|dk|da|no|fi|sks)|sks(?:icd10)?|ksh97)(?:v|version)?\d*"),
    "who": re.compile(
        r"(?:(?:who|uk|nhs)icd10|icd10(?:who|uk|nhs|am|ca|cn|tm|nl|fr|kcd|achi)|cim10(?:fr|ca|pmsi)?"
        r"|ci[de]10|mk[bn]10|bno10|kcd)(?:v|version)?\d*(?:(?:st|nd|rd|th)?ed(?:ition)?)?"
        r"|icd10(?:v|version)?(?:19|20)\d\d|icd10\d+(?:st|nd|rd|th)ed(?:ition)?"
    ),
}


@lru_cache(maxsize=1024)
def get_edition(text: str) -> Edition | None:
    """Return the family of ICD-10 editions that the system name `text` states, if any."""
    name = re.sub(r"[\s_./()-]", "", text.lower())
    return next((edition for edition, form in _EDITIONS.items() if form.fullmatch(name)), None)


def system_named(text: str, kind: Kind) -> str | None:
    """The system that `text` names in a table of `kind` codes, or None if it is not ICD."""
    # A column of 9s and 10s that has passed through floating point reads 9.0 and 10.0.
    whole = re.sub(r"[.,]0+$", "", text.strip().lower())
    match = _NAME.fullmatch(re.sub(r"[\s_./()-]", "", whole))
    if match is None:
        return "ICD10CM" if kind == "diagnosis" and get_edition(text) else None
    revision, diagnosis, procedure = match.groups()
    # "CM" settles nothing: ICD-9 procedures are volume 3 of ICD-9-CM.
    if diagnosis or procedure:
        kind = "diagnosis" if diagnosis else "procedure"
    return REVISIONS[kind][revision == "10"]
