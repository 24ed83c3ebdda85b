"""The relations of stored codes in the source's vocabulary: domains, aliases and ancestors."""

from typing import Literal

import polars as pl

from cohora.records import events as ev

SCHEMA = pl.Schema(
    {"code": pl.String(), "relation": pl.String(), "target": pl.String(), "name": pl.String()}
)
"""One row for each relation of `code`; `name` is the name of `target`, if known.

- `domain`: `target` is a `Domain`.
- `alias`: `target` is another full code for every event with `code`.
- `ancestor`: `target` is a broader concept. The relation is transitively closed.
- `mapped`: `code` is not an ICD code, and the ICD code `target` maps to it or to its ancestor.
- `qualifies`: `code` is a `CODING` code, and `target` is the code of the same input rows.
- `former`: store format 1 had the code `target` for every event with `code`.

`code` is a stored code or a `CONCEPT`. A concept with a `domain` row is a feature.
"""

Domain = Literal["diagnosis", "procedure", "drug", "measurement", "device", "observation"]

CONCEPT = "CONCEPT/"
"""The prefix of an OMOP concept id as a node of the hierarchy. No event has such a code."""
CODING = "CODING//"
"""The prefix of an auxiliary event that holds one row's own standard concept or source code.

It is stored only where rows that share a code differ in these, so that no relation of that code
could hold for all of them.
"""

_CODE, _RELATION, _TARGET = pl.col("code"), pl.col("relation"), pl.col("target")
_DOMAIN_PATTERNS: dict[Domain, str] = {
    "diagnosis": f"{ev.DIAGNOSES}|^SNOMED/",
    "procedure": ev.PROCEDURES,
    "drug": ev.MEDICINES,
    "measurement": ev.LABS,
}


def get_domain(concepts: pl.DataFrame, code: pl.Expr = _CODE) -> pl.Expr:
    """The domain of `code`: as `concepts` declares it, else by its prefix, else null."""
    by_prefix = pl.coalesce(
        pl.when(code.str.contains(pattern)).then(pl.lit(domain))
        for domain, pattern in _DOMAIN_PATTERNS.items()
    )
    declared = concepts.filter(_RELATION == "domain").group_by("code").agg(_TARGET.min())
    if declared.is_empty():
        return by_prefix
    return code.replace_strict(declared["code"], declared["target"], default=by_prefix)


def is_domain(concepts: pl.DataFrame, *domains: Domain) -> pl.Expr:
    """Whether `code` is in one of `domains`. It is never null."""
    return get_domain(concepts).is_in(domains).fill_null(False)


def is_auxiliary() -> pl.Expr:
    """Whether `code` only qualifies another event, and is no clinical fact of its own."""
    return _CODE.str.starts_with(CODING)


def get_concept_features(concepts: pl.DataFrame) -> pl.DataFrame:
    """`code, member`: the features that each stored code counts towards through the vocabulary."""
    features = concepts.filter(_RELATION == "domain", _CODE.str.starts_with(CONCEPT))["code"]
    in_hierarchy = _RELATION.is_in(["alias", "ancestor"]) & _TARGET.is_in(features.implode())
    return concepts.filter(in_hierarchy | (_RELATION == "former")).select("code", member="target")


def add_concept_names(descriptions: pl.DataFrame, concepts: pl.DataFrame) -> pl.DataFrame:
    """`descriptions`, which has `code, description`, with a row for each named `CONCEPT`."""
    names = (
        concepts.filter(_TARGET.str.starts_with(CONCEPT), pl.col("name").is_not_null())
        .select(code="target", description="name")
        .unique("code")
    )
    return pl.concat([descriptions, names], how="diagonal")
