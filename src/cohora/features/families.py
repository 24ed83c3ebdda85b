"""Feature families: the groups of codes that one table, column or vocabulary supplies."""

import polars as pl

from cohora.features.named import COUNT, VALUE
from cohora.records import events as ev
from cohora.records.concepts import CODING, CONCEPT

DIAGNOSES, PROCEDURES, LABS, MEDICINES = "diagnoses", "procedures", "lab results", "medicines"
AGES, DOSES, CONCEPTS = "ages", "medicine doses", "vocabulary concepts"
TEXT_RESULTS, PRINCIPAL_FLAGS = "text results", "principal diagnoses"

_CODE = pl.col("code")
_PATTERNS = {
    DIAGNOSES: f"{ev.DIAGNOSES}|^SNOMED/",
    PROCEDURES: ev.PROCEDURES,
    LABS: ev.LABS,
    MEDICINES: ev.MEDICINES,
    AGES: f"^(?:{ev.AGE}|{ev.BIRTH})$",
    "sexes": f"^{ev.SEX}",
    "ethnicities": f"^{ev.ETHNICITY}",
    "admission types": f"^{ev.ADMISSION}",
    "discharge dispositions": f"^{ev.DISCHARGE}",
    "visits other than stays": f"^(?:{ev.VISIT_START}|{ev.VISIT_END})",
}
_DIAGNOSIS_GROUPS = "^(?:CCSR?/|CHARLSON[/_]|ELIXHAUSER[/_])"
# A new site is expected, and the other codes are derived from those of a family.
_IN_NO_FAMILY = f"^(?:{ev.SITE}|{CONCEPT}|{CODING}|LEARNED//)|{_DIAGNOSIS_GROUPS}"


def get_code_family() -> pl.Expr:
    """Return the family of `code`, by its prefix alone, so that it is the same in any records."""
    is_excluded = _CODE.str.contains(_IN_NO_FAMILY) | _CODE.is_in(ev.OUTCOMES)
    family = pl.coalesce(
        *(pl.when(_CODE.str.contains(regex)).then(pl.lit(n)) for n, regex in _PATTERNS.items()),
        _CODE.str.extract("^([A-Z][A-Z0-9_]*)/") + " codes",
        pl.lit("other codes"),
    )
    return pl.when(~is_excluded).then(family).alias("family")


def get_feature_family() -> pl.Expr:
    """Return the family of a feature column; null for sites and for features derived from times."""
    statistic, detail, family = pl.col("statistic"), pl.col("detail"), get_code_family()
    return (
        pl.when(_CODE.str.starts_with(CONCEPT))
        .then(pl.lit(CONCEPTS))
        .when(family.is_null() | ((statistic == VALUE) & (family != AGES)))
        .then(None)
        .when((statistic == COUNT) & (detail == ev.PRINCIPAL))
        .then(pl.lit(PRINCIPAL_FLAGS))
        .when((statistic == COUNT) & (detail != ""))
        .then(pl.lit(TEXT_RESULTS))
        .when((statistic != COUNT) & (family == MEDICINES))
        .then(pl.lit(DOSES))
        .otherwise(family)
        .alias("family")
    )


def depends_on_family(family: str) -> pl.Expr:
    """Return whether a feature column changes if the records lose `family`."""
    is_derived = _CODE.str.contains(_DIAGNOSIS_GROUPS) & (family == DIAGNOSES)
    is_own = (get_feature_family() == family) | (
        (get_code_family() == family) & (pl.col("statistic") != VALUE)
    )
    return (is_own | is_derived).fill_null(False)
