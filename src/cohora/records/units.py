"""Canonical units. units.toml declares the spellings; the store keeps each unit as written."""

import re
import tomllib
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import polars as pl

LITERAL = "\x1f"
"""Prefix of a unit that is already a key, and must not be canonicalised again."""

_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹", "0123456789")
_POWER_OF_TEN = re.compile(r"[x\u00d7*]?10(?:\^|\*\*?|e\+?|exp|(?=(?:[369]|12)/))(\d+)")
# What is counted does not change the unit: cells/uL is /uL.
_COUNTED = re.compile(r"(?:cells?|counts?|#)$|^1$")


class _UnitTable(NamedTuple):
    terms: dict[str, str]
    """Each lower-case spelling of a term, with the term's key."""
    identities: dict[str, str]
    """Each key of a whole unit that has an equal, with the canonical key."""
    display: dict[str, str]
    """Each term's key, with its usual case."""


@cache
def _load_table() -> _UnitTable:
    table = tomllib.loads(Path(__file__).with_name("units.toml").read_text(encoding="utf-8"))
    terms, identities = (
        {other.lower(): name.lower() for name, others in rows.items() for other in (name, *others)}
        for rows in (table["terms"], table["identities"])
    )
    return _UnitTable(terms, identities, {name.lower(): name for name in table["terms"]})


def expand_superscripts(text: str) -> str:
    """Write a superscript power of ten with a caret, as NFKC would turn it into 109."""
    return re.sub("(?<=10)[⁰¹²³⁴-⁹]+", lambda power: "^" + power[0].translate(_SUPERSCRIPTS), text)


@lru_cache(maxsize=16_384)
def canonicalize_unit(unit: str) -> str:
    """Return the lower-case key that all spellings of `unit` share."""
    if unit.startswith(LITERAL):
        return unit.removeprefix(LITERAL)
    table = _load_table()
    text = unicodedata.normalize("NFKC", expand_superscripts(unit).replace("\u00ba", "°")).lower()
    text = re.sub(r"\bper\b", "/", text.replace("\u03bc", "u"))
    text = re.sub(r"[\s\[\]{}()]|(?<=\d)_", "", text)
    terms = _POWER_OF_TEN.sub(r"10^\1", text).split("/")
    if len(terms) > 1:
        terms[0] = _COUNTED.sub("", terms[0])
    # A lone K is kelvin.
    if len(terms) > 1 or not table.terms.get(terms[0], "").startswith("10^"):
        terms = [table.terms.get(term, term) for term in terms]
    key = "/".join(terms)
    return table.identities.get(key, key)


def get_released_key(unit: str) -> str:
    """Return the key that models of format 2 and earlier hold: only case, spaces and mu differ."""
    text = unicodedata.normalize("NFKC", unit.removeprefix(LITERAL)).lower()
    return re.sub(r"\s", "", re.sub(r"\u03bc|^mc\B", "u", text))


def is_known_unit(unit: str) -> bool:
    """Return whether units.toml declares every term of `unit`."""
    first, *others = canonicalize_unit(unit).split("/")
    terms = [first, *others] if first or not others else others
    return all(term in _load_table().display for term in terms)


def format_unit(key: str) -> str:
    """Return a unit `key` in its usual case, such as mg/dL. Unknown terms are unchanged."""
    return "/".join(_load_table().display.get(term, term) for term in key.split("/"))


def canonicalize_units(units: pl.Expr) -> pl.Expr:
    """Apply `canonicalize_unit` to each distinct value. A null becomes the empty key."""
    return _map_distinct(units, canonicalize_unit)


def format_units(keys: pl.Expr) -> pl.Expr:
    """Apply `format_unit` to each distinct value."""
    return _map_distinct(keys, format_unit)


def _map_distinct(values: pl.Expr, function: Callable[[str], str]) -> pl.Expr:
    def map_batch(batch: pl.Series) -> pl.Series:
        return batch.replace({value: function(value) for value in batch.unique()})

    text = values.cast(pl.String).fill_null("")
    return text.map_batches(map_batch, pl.String, is_elementwise=True)
