"""From what a user typed for a CODE to the one full code that it means."""

import re

import polars as pl

from cohora.codes.hierarchy import ancestors, is_us_code, known, lineage, names
from cohora.codes.qualifiers import FAMILY_HISTORY, RULED_OUT, SUSPECTED
from cohora.codes.spelling import normalise
from cohora.codes.systems import REVISIONS, SYSTEMS, system_named
from cohora.codes.tables import load_who_table, titles
from cohora.errors import CohoraError

_MOST_LISTED = 8
_COLUMNS = {"code": pl.String, "name": pl.String}


def resolve(text: str, present: pl.DataFrame | None = None) -> str:
    """The full code for a full code, or for a bare code or a name that matches just one.

    `present` (`code, description`) holds the data's own codes. They can be named too, and they and
    their ancestors are preferred to codes that the data lack.
    """
    text = text.strip()
    own = pl.DataFrame(schema=_COLUMNS)
    if present is not None:
        own = present.select("code", name="description").cast(pl.String).drop_nulls("code")
    if text in own["code"]:
        return text
    if full := _full_icd(text):
        return full
    if present is None and re.fullmatch(r"[\w-]+/\S+", text):
        return text
    own = own.filter(~pl.col("code").str.contains(f"^(?:{SUSPECTED}|{RULED_OUT}|{FAMILY_HISTORY})"))
    used = {*own["code"], *ancestors(own["code"])["ancestor"]}
    who = load_who_table().filter(
        pl.col("code").is_in(list(used)), ~is_us_code(load_who_table()["code"])
    )
    catalogue = pl.concat([titles(), who.select("code", "name"), own])
    matches = _narrow(_by_code(text, own, used) or _by_name(text, catalogue), used)
    if len(matches) == 1:
        return matches[0]
    if not matches:
        raise CohoraError(
            f"{text!r} matches no code or name{'' if present is None else ' in ICD or the data'}. "
            "Give a full code, such as ICD9CM/428 or ICD10CM/I50."
        )
    raise CohoraError(
        f"{text!r} matches {len(matches):,} codes. Give one in full:\n{_listing(matches, own)}"
    )


def _full_icd(text: str) -> str | None:
    prefix, slash, bare = text.partition("/")
    system = next((s for s in SYSTEMS if s.lower() == prefix.strip().lower()), None)
    if system is None and re.match("(?i)icd|cim", prefix):
        system = system_named(prefix, "diagnosis")
    if system is None or not slash:
        return None
    if spellings := _spellings(bare, system):
        return spellings[0]
    raise CohoraError(
        f"{text!r} cannot be a code of {system}. Codes are written like ICD9CM/428.0, "
        "ICD9Proc/96.04, ICD10CM/I50.9 and ICD10PCS/0BH17EZ, and sections like ICD9CM/390-459."
    )


def _spellings(bare: str, system: str) -> list[str]:
    """The full code for `bare`, which may also be a section or chapter; empty if there is none."""
    as_typed = pl.Series([f"{system}/" + bare.strip().upper().replace("\N{EN DASH}", "-")])
    found = as_typed.filter(known(as_typed)).to_list()
    return found or normalise(pl.Series([bare]), system).drop_nulls().to_list()


def _by_code(text: str, own: pl.DataFrame, used: set[str]) -> set[str]:
    icd = pl.Series([code for s in SYSTEMS for code in _spellings(text, s)], dtype=pl.String)
    code = pl.col("code").str.to_lowercase()
    local = own.filter((code == text.lower()) | code.str.ends_with(f"/{text.lower()}"))
    return {*icd.filter(known(icd)), *used.intersection(icd), *local["code"]}


def _by_name(text: str, catalogue: pl.DataFrame) -> set[str]:
    words = re.findall(r"\w+", text.lower())
    if not words:
        return set()
    name = pl.col("name").str.to_lowercase()
    partial = catalogue.filter(name.str.contains(rf"\b{word}\b") for word in words)
    exact = partial.filter(name.str.extract_all(r"\w+").list.join(" ") == " ".join(words))
    return set((exact if len(exact) else partial)["code"])


def _narrow(matches: set[str], used: set[str]) -> list[str]:
    matches = matches & used or matches
    by_system = {code: code.partition("/")[0] for code in matches}
    if any(system in REVISIONS["diagnosis"] for system in by_system.values()):
        matches = {code for code in matches if by_system[code] not in REVISIONS["procedure"]}
    # A code covers its descendants, so they are not rivals to it.
    tops = (code for code in matches if matches.isdisjoint(lineage(code)))
    return sorted(tops, key=lambda code: (len(code.partition("/")[2]), code))


def _listing(matches: list[str], own: pl.DataFrame) -> str:
    shown = matches[:_MOST_LISTED]
    described = dict(own.iter_rows())
    lines = [
        f"  {code}  {name or described.get(code) or ''}".rstrip()
        for code, name in zip(shown, names(pl.Series(shown)), strict=True)
    ]
    if len(matches) > len(shown):
        lines.append(f"  and {len(matches) - len(shown):,} more")
    return "\n".join(lines)
