"""The meaning of dispositions, visit types, priorities and diagnosis statuses, for every source."""

import re
import tomllib
import unicodedata
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal

import polars as pl

from cohora.readers.tables import key

Field = Literal["disposition", "visit_type", "priority", "diagnosis_status"]

MAP_TABLES: dict[Field, str] = {
    "disposition": "dispositions",
    "visit_type": "visit_types",
    "priority": "priorities",
    "diagnosis_status": "diagnosis_statuses",
}
"""The table of a map that extends each field."""

_MAX_TEXT_LENGTH = 300


@cache
def _load_tables() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def list_meanings(field: Field) -> list[str]:
    """The values that a map may give `field`."""
    return list(_load_tables()[field]["terms"])


def get_codes(field: Field, system: str) -> dict[str, str]:
    """The meaning of each code of a declared code `system`, by its code in lower case."""
    declared = _load_tables()[field]["systems"][system]["codes"]
    return {code.lower(): meaning for meaning, codes in declared.items() for code in codes}


def lookup_code(field: Field, system: str | pl.Expr, code: pl.Expr) -> pl.Expr:
    """The meaning of `code`, or null if its code system does not define it.

    `system` is the name of a code system in terminology.toml, or an expression of FHIR system URIs.
    """
    if isinstance(system, pl.Expr):
        return pl.coalesce(
            pl.when(system.str.contains(f"(?i){declared['uri']}")).then(
                lookup_code(field, name, code)
            )
            for name, declared in _load_tables()[field]["systems"].items()
            if "uri" in declared
        )
    text = code.cast(pl.String).str.to_lowercase().str.strip_suffix(".0")
    if (field, system) == ("disposition", "ub04"):
        text = text.str.zfill(2)
    return text.replace_strict(get_codes(field, system), default=None, return_dtype=pl.String)


def classify_text(field: Field, text: pl.Expr) -> pl.Expr:
    """The meaning of a hospital's own wording, or null if it is not understood."""

    def classify_batch(values: pl.Series) -> pl.Series:
        distinct = values.drop_nulls().unique()
        meanings = pl.Series([classify_value(field, value) for value in distinct], dtype=pl.String)
        return values.replace_strict(distinct, meanings, default=None, return_dtype=pl.String)

    return text.cast(pl.String).map_batches(classify_batch, pl.String, is_elementwise=True)


@lru_cache(maxsize=10_000)
def classify_value(field: Field, text: str) -> str | None:
    """`classify_text` for one value."""
    if meaning := match_term(field, text):
        return meaning
    decomposed = unicodedata.normalize("NFKD", text[:_MAX_TEXT_LENGTH].casefold())
    unaccented = "".join(char for char in decomposed if not unicodedata.combining(char))
    words = re.sub(r"[\W_]+", " ", unaccented).strip()
    # A code may stand beside its wording, as in "20 - Expired" and "Other (99)".
    words = re.sub(r"^\d+ | \d+$", "", words)
    if words != text and (meaning := match_term(field, words)):
        return meaning
    patterns = _load_tables()[field]["patterns"]
    return next((str(name) for name, pattern in patterns if re.search(pattern, words)), None)


def match_term(field: Field, text: str) -> str | None:
    """The meaning of `text` if it is, as a whole, one of the standard terms."""
    return _index_terms(field).get(key(text))


@cache
def _index_terms(field: Field) -> dict[str, str]:
    terms = _load_tables()[field]["terms"]
    return {key(term): meaning for meaning in terms for term in (meaning, *terms[meaning])}


def fold_value(value: str | None) -> str | None:
    """A value as maps compare it: without case, and a whole number without padding or `.0`."""
    if value is None:
        return None
    text = " ".join(unicodedata.normalize("NFKC", value).casefold().split())
    return re.sub(r"^0*(\d+)(?:[.,]0+)?$", r"\1", text)
