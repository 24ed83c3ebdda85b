"""Which OMOP rows are a suspected, excluded or relative's diagnosis, and not the patient's own."""

import polars as pl

from cohora import codes
from cohora.codes.qualifiers import is_german_certainty
from cohora.readers.maps import Map
from cohora.readers.terminology import classify_value, fold_value
from cohora.records.concepts import Domain

_SUSPECTED, _RULED_OUT, _FAMILY_HISTORY = "suspected", "ruled out", "family history"
_STATUS_CONCEPTS = {
    32892: _SUSPECTED,  # Condition to be diagnosed by procedure
    32899: _SUSPECTED,  # Preliminary diagnosis
    4033240: _SUSPECTED,  # Preliminary diagnosis, in SNOMED
}
# "Family history of clinical finding" and "Family history with explicit context"
_CONTEXT_CONCEPTS = dict.fromkeys([4167217, 4210989], _FAMILY_HISTORY)
_CONTEXT_NAMES = {
    _FAMILY_HISTORY: r"(?i)^(?:no )?(?:family history|FH:)",
    _SUSPECTED: r"(?i)^suspected\b|\bsuspected$",
    _RULED_OUT: r"(?i)\b(?:excluded|ruled out)$",
}
# ICD-10-GM marks a suspected diagnosis with V and an excluded one with A, before any laterality.
_GERMAN_MARKERS = {"V": _SUSPECTED, "A": _RULED_OUT}
_GERMAN_MARKER = r"^[A-Z]\d\d(?:\.\d\d?)?[-*!†+]?{}([VA]) ?[LRB]?$"


def get_status(
    spellings: pl.DataFrame, concepts: pl.DataFrame, domain: Domain, layout: Map
) -> pl.Series:
    """`suspected`, `ruled out` or `family history` for each of a table's `spellings`, else null."""
    names = dict(concepts.select("id", "name").iter_rows())
    overrides = {fold_value(text): meaning for text, meaning in layout.diagnosis_statuses.items()}
    # In ICD-10-GM, G is "confirmed" and A is "ruled out". Elsewhere A is more often "active".
    if is_german_certainty(spellings["status_value"]):
        overrides.setdefault("a", _RULED_OUT)

    def classify(concept: int | None, value: str | None) -> str | None:
        if override := overrides.get(fold_value(value)) or overrides.get(str(concept)):
            return override
        meanings = [
            _STATUS_CONCEPTS.get(concept or 0),
            *(
                classify_value("diagnosis_status", text)
                for text in (names.get(concept), value)
                if text
            ),
        ]
        return next((meaning for meaning in meanings if meaning in _CONTEXT_NAMES), None)

    columns = ["status_concept", "status_value"]
    distinct = spellings.select(columns).unique()
    stated = pl.Series([classify(*row) for row in distinct.iter_rows()], dtype=pl.String)
    rows = spellings.join(
        distinct.with_columns(stated_status=stated),
        on=columns,
        nulls_equal=True,
        maintain_order="left",
    )
    icd = pl.coalesce("ninth", "tenth", "full")
    is_icd = icd.str.contains("^ICD(?:9|10)CM/")
    is_diagnosis = pl.lit(domain == "diagnosis") | is_icd | (pl.col("domain") == "Condition")
    # A code such as Z80.3, a family history of breast cancer, is itself the patient's diagnosis.
    titles = codes.names(rows.select(icd).to_series()).fill_null("")
    states_context = icd.str.contains("^ICD(?:10CM/Z|9CM/V)") | pl.lit(
        titles.str.contains("(?i)suspect|family history")
    )
    context = pl.coalesce(
        pl.col("concept").replace_strict(_CONTEXT_CONCEPTS, default=None),
        *(
            pl.when(pl.col("name").str.contains(pattern)).then(pl.lit(meaning))
            for meaning, pattern in _CONTEXT_NAMES.items()
        ),
    )
    value = pl.col("value")
    marker = pl.coalesce(
        value.str.extract(_GERMAN_MARKER.format(" +")),
        pl.when(pl.col("vocabulary_source") == "ICD10GM").then(
            value.str.extract(_GERMAN_MARKER.format(""))
        ),
    )
    status = pl.coalesce(
        pl.when(~(states_context & (pl.col("stated_status") == _FAMILY_HISTORY))).then(
            "stated_status"
        ),
        pl.when(is_icd & ~states_context).then(context),
        marker.replace_strict(_GERMAN_MARKERS, default=None),
    )
    return rows.select(pl.when(is_diagnosis & status.is_in(list(_CONTEXT_NAMES))).then(status))[
        :, 0
    ]
