"""An Encounter's class, priority and disposition, read by code system and over every coding."""

from collections.abc import Mapping

import polars as pl

from cohora.readers.sources.fhir.elements import at, extract_strings
from cohora.readers.terminology import Field, classify_text, fold_value, lookup_code
from cohora.records.events import OTHER_TYPES, STAY_TYPES

TERM_FIELDS = [
    name + suffix
    for name in ("type", "priority", "disposition")
    for suffix in ("", "_code", "_meaning")
]

_SEVERITY = ["died", "hospice", "against advice", "transfer", "still in hospital", "emergency"]
"""Of two codings that disagree, the one whose meaning comes first here decides."""
_AMBIGUOUS_CODE = r"(?i)^(?:.|hosp)$"
"""HL7 codes that another code system is likely to use differently."""
_NULL_FLAVOR = r"(?i)NullFlavor|data-absent-reason|113883\.5\.1008$"


def add_terms(rows: pl.DataFrame, mapped_types: Mapping[str, str]) -> pl.DataFrame:
    """Add `TERM_FIELDS`, `stay`, and `may_be_stay`, which also holds for an unknown class."""
    concepts = rows.select(
        "priority",
        "disposition",
        type=pl.struct(text=pl.lit(None, pl.String), coding=pl.concat_list("class_coding")),
    )
    fields: dict[str, Field] = {
        "type": "visit_type",
        "priority": "priority",
        "disposition": "disposition",
    }
    for name, field in fields.items():
        terms = _select_terms(concepts[name], field)
        rows = rows.with_columns(
            terms["text"].alias(name),
            terms["code"].alias(f"{name}_code"),
            terms["meaning"].alias(f"{name}_meaning"),
        )
    rows = rows.with_columns(type_meaning=_get_type(), priority_meaning=_get_priority())
    overrides = {fold_value(value): meaning for value, meaning in mapped_types.items()}
    values = pl.concat([rows["type"], rows["type_code"]]).drop_nulls().unique()
    mapped = {value: overrides.get(fold_value(value)) for value in values}
    meaning = pl.coalesce(
        pl.col("type", "type_code").replace_strict(mapped, default=None, return_dtype=pl.String),
        "type_meaning",
    )
    return rows.with_columns(
        stay=meaning.is_in([*STAY_TYPES, "newborn"]).fill_null(False),
        may_be_stay=~meaning.is_in(OTHER_TYPES).fill_null(False),
    )


def _get_type() -> pl.Expr:
    """The meaning of `class` by its code or its wording, or else that of `Encounter.type`."""
    wording = pl.coalesce("type", "type_code")
    by_type = extract_strings(pl.col("encounter_types"), "display", "text").list.eval(
        classify_text("visit_type", pl.element()).drop_nulls()
    )
    return pl.coalesce(
        # MIMIC-IV on FHIR classes admissions as ambulatory, emergency, observation or short stay.
        pl.when("mimic_admission").then(pl.lit("inpatient")),
        "type_meaning",
        # As a class, "emergency" is the department and not an admission's priority.
        pl.when(wording.str.to_lowercase() == "emergency").then(pl.lit("emergency room")),
        classify_text("visit_type", wording),
        classify_text("visit_type", pl.col("type_code").str.extract(r"^(\w{2,})$")),
        # "Emergency" in a type such as "Encounter for emergency" does not show an admission.
        by_type.list.filter(~pl.element().is_in(["emergency", "elective"])).list.first(),
    )


def _get_priority() -> pl.Expr:
    is_short_stay = pl.col("mimic_admission") & (pl.col("type_code") == "SS")
    came_from_emergency = at("admit_source.coding").list.eval(pl.element().struct["code"] == "emd")
    worded = classify_text("priority", pl.coalesce("priority", "priority_code"))
    stated = pl.coalesce("priority_meaning", worded)
    return pl.coalesce(
        pl.when(is_short_stay).then(pl.lit("elective")),
        stated.replace("inpatient", None),
        pl.when(came_from_emergency.list.any()).then(pl.lit("emergency")),
        stated,
    )


def _select_terms(concepts: pl.Series, field: Field) -> pl.DataFrame:
    """Return `text`, `code` and `meaning` for each CodeableConcept, as a "visits" part takes them.

    A code of a standard system has priority, then any wording that is understood, and then an HL7
    code under another system or none. `meaning` is null unless a code gave it.
    """
    keys = concepts.struct.json_encode().to_frame("key")
    distinct = keys.with_columns(concept=concepts).unique("key").unnest("concept")
    codings = distinct.explode("coding").unnest("coding")
    candidates = pl.concat([codings, distinct.select("key", display="text")], how="diagonal")
    system, code = pl.col("system"), pl.col("code").str.strip_chars()
    standard, worded, assumed = pl.col("standard"), pl.col("worded"), pl.col("assumed")
    candidates = (
        candidates.filter(~system.str.contains(_NULL_FLAVOR).fill_null(False))
        .with_columns(
            code=code,
            standard=lookup_code(field, system, code),
            worded=classify_text(field, pl.coalesce("display", code)),
            assumed=pl.when(system.is_null() | ~code.str.contains(_AMBIGUOUS_CODE)).then(
                lookup_code(field, "hl7", code)
            ),
        )
        .filter(pl.coalesce("code", "display").is_not_null())
    )
    has_display = pl.col("display").is_not_null()
    is_specific = ~worded.is_in(["other", "unknown"])
    if field == "visit_type":
        assumed = pl.coalesce(
            assumed, pl.when(system.is_null()).then(lookup_code(field, "hl7v2", code))
        )
    if field == "priority":
        # HL7's R, "routine", is the default urgency of any act. It does not mean a planned stay.
        is_default = system.str.contains("ActPriority") & (code == "R")
        assumed = pl.when(is_default).then(pl.lit("inpatient")).otherwise(assumed)
        is_specific &= pl.col("display").str.to_lowercase().ne_missing("routine")
    priority = (
        pl.when(standard.is_not_null() & (pl.col("code") != "oth"))
        .then(0)
        .when(is_specific & (has_display | assumed.is_null()))
        .then(1)
        .when(pl.coalesce(standard, assumed).is_not_null())
        .then(2)
        .when(worded.is_not_null())
        .then(3)
        .otherwise(4)
    )
    meaning = pl.when(pl.col("priority") != 1).then(pl.coalesce(standard, assumed))
    severity = pl.coalesce(meaning, worded).replace_strict(
        _SEVERITY, range(len(_SEVERITY)), default=len(_SEVERITY)
    )
    is_worded_by_code = meaning.is_null() & worded.is_not_null()
    chosen = (
        candidates.with_columns(priority=priority)
        .sort("priority", severity, maintain_order=True)
        .unique("key", keep="first")
        .select(
            "key",
            "code",
            text=pl.coalesce(
                "display",
                pl.when(~is_worded_by_code).then("text"),
                # The shared layer stores which other destination it was only if that has wording.
                pl.when(pl.coalesce(meaning, worded) == "other").then("code"),
            ),
            meaning=meaning,
        )
    )
    return keys.join(chosen, on="key", how="left", maintain_order="left").drop("key")
