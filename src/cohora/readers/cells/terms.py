"""Resolves a part's wording, code and standard meaning for a field to one meaning."""

import json
from collections.abc import Mapping

import polars as pl

from cohora.readers import terminology
from cohora.readers.cells.words import words
from cohora.readers.rows import Rows

_SPECIFIC_DISPOSITIONS = ("died", "hospice", "against advice")
_FLAGS = dict.fromkeys(["is_standard", "is_mapped"], pl.Boolean())


def resolve_terms(rows: Rows, name: str, field: terminology.Field) -> pl.DataFrame:
    """Resolve the part fields `name`, `name_code` and `name_meaning`.

    The map decides first, then the source's standard code system, then the wording.

    Returns
    -------
    A row for each input row: `value` (the wording or else the code, in lower case), `meaning` (null
    if blank or not understood), `is_standard` (whether a standard term or code gave it) and
    `is_mapped` (whether the map did).
    """
    mapped = rows.conventions.terms.get(field, {})
    overrides = {terminology.fold_value(value): meaning for value, meaning in mapped.items()}
    cells = pl.DataFrame(
        {
            "text": words(rows.column(name), {})["text"],
            "code": words(rows.column(f"{name}_code"), {})["text"],
            "standard": rows.text(f"{name}_meaning"),
        }
    )
    distinct = cells.unique()
    resolved = []
    for text, code, standard in distinct.iter_rows():
        value = text or code
        override = overrides.get(terminology.fold_value(text)) or overrides.get(
            terminology.fold_value(code)
        )
        term = standard or (value and terminology.match_term(field, value))
        # Standard codes are coarse: a hospice at home is often coded as home.
        worded = text and terminology.classify_value(field, text)
        if term in ("home", "other") and worded in _SPECIFIC_DISPOSITIONS:
            term = terminology.match_term(field, text)
        meaning = override or term or (value and terminology.classify_value(field, value))
        # A source that gives a meaning without any wording has its own facts for the details.
        is_standard = meaning == term and term is not None and (term != "other" or text is None)
        resolved.append((value, meaning, is_standard, override is not None))
    schema = pl.Schema({**dict.fromkeys(["value", "meaning"], pl.String()), **_FLAGS})
    table = distinct.hstack(pl.DataFrame(resolved, schema, orient="row"))
    joined = cells.join(table, on=cells.columns, nulls_equal=True, maintain_order="left")
    return joined.select(list(schema))


def format_map_table(field: terminology.Field, meanings: Mapping[str, str | None]) -> str:
    """The lines of a map that give each value its meaning; `?` where the user must choose."""
    lines = [
        f"{json.dumps(value, ensure_ascii=False)} = {json.dumps(meaning or '?')}"
        for value, meaning in meanings.items()
    ]
    choices = f"# Choose from: {', '.join(terminology.list_meanings(field))}"
    return "\n".join([f"[{terminology.MAP_TABLES[field]}]", choices, *lines])
