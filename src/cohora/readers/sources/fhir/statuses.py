"""Which resources record something that happened to the patient."""

import polars as pl

from cohora.readers.sources.fhir.elements import at, extract_strings
from cohora.readers.terminology import classify_text

_RETRACTED = ("entered-in-error", "refuted", "cancelled", "not-done", "not-taken")
_PENDING = ("draft", "planned", "intended", "preparation", "registered")
_UNCONFIRMED = ("provisional", "differential", "unconfirmed")
_INTENTS = ("proposal", "plan", "option")
_VERIFICATION_CODES = {
    **{status: status for status in ("entered-in-error", "refuted", *_UNCONFIRMED)},
    # SNOMED CT: known absent, definitely not present, refuted.
    **dict.fromkeys(["410516002", "410594000", "723511001"], "refuted"),
    "723510000": "entered-in-error",
    "47965005": "differential",
    # Preliminary and working diagnosis.
    **dict.fromkeys(["148006", "5558000"], "provisional"),
    # Suspected, known possible, probably present, probably not present, probable, possible.
    **dict.fromkeys(
        ["415684004", "410590009", "410592001", "410593006", "2931005", "60022001"], "unconfirmed"
    ),
}
_SNOMED_CONFIRMED = "410605003"
_FAMILY_HISTORY = "the condition is a relative's"
_WORDED_STATUSES = {
    "suspected": "status is unconfirmed",
    "ruled out": "status is refuted",
    "family history": _FAMILY_HISTORY,
}
_MODIFIED = "a modifierExtension changes its meaning"
# LOINC 10157-6 and SNOMED CT 57177007 and 416471007 mean family history.
_FAMILY_CATEGORY = (
    r'(?i)family[ _-]?(?:member[ _-]?)?(?:history|hx)|"(?:10157-6|57177007|416471007)"'
)
_TEXT_QUALIFIERS = {
    _FAMILY_HISTORY: r"(?i)^\W*(?:family (?:history|hx)|fhx?)\b",
    "status is unconfirmed": r"(?i)^\W*(?:suspected|possible|probable|rule out|r/o|query)\b",
    "status is refuted": r"(?i)^\W*no evidence of\b|\bruled out\W*$",
}
_CODED_QUALIFIER = r"(?i)family|\bfhx?\b|suspect|possible|probable|ruled? out|no evidence"

EXCLUSIONS = (
    *(f"status is {status}" for status in (*_RETRACTED, *_PENDING, *_UNCONFIRMED)),
    *(f"intent is {intent}" for intent in _INTENTS),
    _FAMILY_HISTORY,
    _MODIFIED,
)
"""Every value of `get_exclusion` and `get_condition_exclusion`."""
ENTERED_IN_ERROR = "status is entered-in-error"


def get_status() -> pl.Expr:
    """`status` in lower case. The flags that STU3 uses for negation become `not-done`."""
    is_negated = pl.any_horizontal(
        pl.col("doNotPerform", "notDone", "notGiven") == "true", pl.col("taken") == "n"
    )
    status = pl.col("status").str.strip_chars().str.to_lowercase()
    return pl.when(is_negated).then(pl.lit("not-done")).otherwise(status)


def get_exclusion() -> pl.Expr:
    """Why a resource is not a fact, or null."""
    status, intent = get_status(), pl.col("intent")
    # US Core gives the intent `plan` to a drug that the patient reports taking.
    is_reported = (intent == "plan") & (
        pl.col("reportedBoolean").eq_missing("true") | pl.col("reportedReference").is_not_null()
    )
    return pl.coalesce(
        pl.when(status.is_in([*_RETRACTED, *_PENDING])).then("status is " + status),
        pl.when(intent.is_in(_INTENTS) & ~is_reported).then("intent is " + intent),
    )


def get_condition_exclusion() -> pl.Expr:
    """Why a Condition is not a diagnosis of the patient, or null."""
    codes = pl.concat_list(
        list_status_values("verificationStatus", "code"),
        list_status_values("clinicalStatus", "code"),
    )
    verification = codes.list.eval(
        pl.element().str.to_lowercase().replace_strict(_VERIFICATION_CODES, default=None)
    )
    worded = list_status_values("verificationStatus", "code", "display", "text").list.eval(
        classify_text("diagnosis_status", pl.element()).replace_strict(
            _WORDED_STATUSES, default=None
        )
    )
    codings = at("code.coding")
    # ICD-10-GM marks a code as suspected (V) or excluded (A) in an extension of its Coding.
    certainty = codings.list.eval(
        pl.element().struct["extension"].str.extract(r'(?i)diagnosesicherheit.*?"code": ?"(\w)"')
    )
    modifiers = pl.col("modifierExtension").list.eval(
        pl.element().struct["valueBoolean"].ne_missing("false")
    )
    return pl.coalesce(
        "status is " + verification.list.drop_nulls().list.first(),
        get_exclusion(),
        worded.list.drop_nulls().list.first(),
        pl.when(certainty.list.contains("A")).then(pl.lit("status is refuted")),
        pl.when(certainty.list.contains("V")).then(pl.lit("status is unconfirmed")),
        pl.when(pl.col("category").str.contains(_FAMILY_CATEGORY)).then(pl.lit(_FAMILY_HISTORY)),
        _classify_condition_text(),
        pl.when(modifiers.list.any()).then(pl.lit(_MODIFIED)),
    )


def get_local_verification() -> pl.Expr:
    """A `verificationStatus` that no standard code confirms, for a map to define."""
    values = list_status_values("verificationStatus", "code", "display", "text")
    is_confirmed = values.list.contains("confirmed") | values.list.contains(_SNOMED_CONFIRMED)
    return pl.when(~is_confirmed).then(values.list.first())


def list_status_values(column: str, *keys: str) -> pl.Expr:
    """The values under `keys` of an R4 CodeableConcept, or the one string that STU3 has instead."""
    json = pl.col(column)
    values = pl.when(json.str.starts_with("{")).then(extract_strings(json, *keys))
    return values.otherwise(pl.concat_list(json))


def _classify_condition_text() -> pl.Expr:
    """An exclusion that `code.text` states and the code itself does not.

    Z82.49, "Family history of ischemic heart disease", is a code of its own and is stored.
    """
    coding = pl.element().struct
    is_qualified_code = at("code.coding").list.eval(
        coding["display"].str.contains(_CODED_QUALIFIER).fill_null(False)
        | coding["code"].str.contains(r"^(?:[ZV]\d|O3[56])").fill_null(False)
    )
    return pl.when(~is_qualified_code.list.any()).then(
        pl.coalesce(
            pl.when(at("code.text").str.contains(pattern)).then(pl.lit(reason))
            for reason, pattern in _TEXT_QUALIFIERS.items()
        )
    )


def is_retracted() -> pl.Expr:
    """Whether a flat resource's `exclusion` withdraws what an earlier copy said."""
    return pl.col("exclusion").is_in([f"status is {status}" for status in _RETRACTED])


def rank_status() -> pl.Expr:
    """How late in a resource's life its `status` and `exclusion` come, for copies with no order."""
    status, exclusion = pl.col("status"), pl.col("exclusion")
    return (
        pl.when(is_retracted())
        .then(5)
        .when(exclusion.is_not_null())
        .then(0)
        .when(status.is_in(["amended", "corrected"]))
        .then(4)
        .when(status.is_in(["final", "finished", "completed", "stopped"]))
        .then(3)
        .when(status.is_in(["preliminary", "arrived", "triaged", "in-progress", "onleave"]))
        .then(1)
        .otherwise(2)
    )
