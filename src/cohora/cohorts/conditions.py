"""A condition: some codes, their descendants, and their equivalents in other vocabularies."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from cohora import codes
from cohora.errors import CohoraError
from cohora.records import Records
from cohora.records.concepts import CONCEPT, is_auxiliary, is_domain

# Records are coded coarsely if under this share of their diagnoses go beyond the category.
_FINE_SHARE = 0.1
_OMOP = "OMOP/"
_CODE, _RELATION, _TARGET = pl.col("code"), pl.col("relation"), pl.col("target")


class Preset(NamedTuple):
    title: str
    codes: tuple[str, ...]


def _under(system: str, bare: str) -> list[str]:
    return [f"{system}/{code}" for code in bare.split()]


PRESETS = {
    "imv": Preset(
        "intubation, ventilation or acute respiratory failure",
        (
            *_under("ICD9CM", "518.81"),
            *_under("ICD9Proc", "96.04 96.70 96.71 96.72"),
            *_under("ICD10PCS", "0BH17EZ 0BH18EZ 5A1935Z 5A1945Z 5A1955Z"),
        ),
    ),
    "vte": Preset(
        "venous thrombo-embolism",
        (*_under("ICD9CM", "415.1 451.11 451.19 451.2 451.81 453.4 453.8"),),
    ),
}


def resolved(asked: Sequence[str], records: Records) -> tuple[str, ...]:
    """The full codes for what the user typed. Some patient must have one of them."""
    full = tuple(dict.fromkeys(_resolve_text(text.strip(), records) for text in asked))
    if not _is_recorded(full, records):
        check_detail(full, records)
        diagnoses = records.codes.filter(is_domain(records.concepts, "diagnosis"))["code"]
        systems = diagnoses.str.extract("^([^/]*)/").drop_nulls().unique()
        raise CohoraError(
            f"No patient has a code under {', '.join(full)}. The records' diagnoses are "
            f"in {', '.join(systems.sort()) or 'no known system'}; `cohora inspect` lists the "
            "commonest. Give a code that they use."
        )
    return full


def _is_recorded(condition: Sequence[str], records: Records) -> bool:
    return not records.codes.filter(is_covered(condition, records)).is_empty()


def _resolve_text(text: str, records: Records) -> str:
    """The full code for `text`, among ICD codes, stored codes and the source's concepts."""
    stored = records.codes.filter(~is_auxiliary()).select("code", "description")
    catalogue = _list_concepts(records.concepts)
    if catalogue.is_empty():
        return codes.resolve(text, stored)
    lowercase = text.lower()
    if typed := catalogue.filter(_CODE.str.to_lowercase() == lowercase)["code"].to_list():
        return str(text if text in typed else min(typed))
    catalogue = catalogue.filter("preferred").drop("preferred")
    same_name = pl.col("description").str.to_lowercase() == lowercase
    exact = catalogue.filter(same_name)["code"].to_list()
    try:
        code = codes.resolve(text, stored)
    except CohoraError:
        if len(exact) == 1:
            return str(exact[0])
        return codes.resolve(text, pl.concat([stored, catalogue]).unique("code", keep="first"))
    # A concept's exact name takes precedence over a partial match and over an unrecorded ICD title.
    is_title = (codes.names(pl.Series([code]), stored["code"]).item() or "").lower() == lowercase
    if len(exact) == 1 and not (is_title and _is_recorded([code], records)):
        return str(exact[0])
    return code


def _list_concepts(concepts: pl.DataFrame) -> pl.DataFrame:
    """`code, description, preferred`: each spelling of each alias and ancestor but ICD codes.

    A concept's `preferred` spelling is its vocabulary's code if known, and else `OMOP/<id>`.
    """
    links = concepts.filter(_RELATION.is_in(["alias", "ancestor"]))
    spelled = links.filter(_CODE.str.starts_with(CONCEPT))["code"]
    return (
        links.filter(~_TARGET.str.starts_with("ICD"))
        .group_by("target")
        .agg(description=pl.col("name").min())
        .select(
            "description",
            code=_TARGET.str.replace(f"^{CONCEPT}", _OMOP),
            preferred=~_TARGET.is_in(spelled.implode()),
        )
        .select("code", "description", "preferred")
        .sort("code")
    )


def is_covered(
    condition: Sequence[str], records: Records, present: pl.Series | None = None
) -> pl.Expr:
    """Whether `code` is one of the condition's. `present` defaults to the codes of `records`.

    A code is covered through the ICD hierarchy and equivalences, and through its aliases, its
    ancestors and the ICD codes that map to it in `records.concepts`.
    """
    return _CODE.is_in(_find_covered(condition, records, present).implode())


def is_withheld(
    condition: Sequence[str], records: Records, present: pl.Series | None = None
) -> pl.Expr:
    """Whether `code` may come from a row of the condition, so that a feature of it would leak.

    Beyond `is_covered`, this holds for a code of which only some rows have a covered concept, and
    for the other concepts of that code.
    """
    covered = _find_covered(condition, records, present)
    shared = records.concepts.filter(_RELATION == "qualifies").filter(
        _CODE.is_in(covered.implode()).any().over("target")
    )
    return _CODE.is_in(pl.concat([covered, shared["target"], shared["code"]]).implode())


def _find_covered(
    condition: Sequence[str], records: Records, present: pl.Series | None
) -> pl.Series:
    concepts = records.concepts
    asked = pl.Series(condition, dtype=pl.String)
    candidates = pl.concat(
        [
            records.codes["code"] if present is None else present,
            concepts.filter(_TARGET.str.starts_with("ICD"))["target"],
        ]
    )
    below = codes.ancestors(candidates.unique()).filter(pl.col("ancestor").is_in(condition))["code"]
    covered = pl.concat([asked, below, codes.equivalents(asked)["equivalent"]])
    if concepts.is_empty():
        return covered
    covered = pl.concat([covered, asked.str.replace(f"^{_OMOP}", CONCEPT)])
    # Each step follows only the relations that narrow a condition. The concept that an ICD code
    # maps to never becomes covered itself, as it would bring in that concept's other ICD codes.
    for step in (
        (_RELATION == "alias") & _CODE.str.starts_with(CONCEPT),
        _RELATION.is_in(["alias", "ancestor", "mapped"]),
        _RELATION == "qualifies",
    ):
        matches = concepts.filter(step, _TARGET.is_in(covered.implode()))
        covered = pl.concat([covered, matches["code"]])
    return covered.unique()


def check_detail(condition: Sequence[str], records: Records) -> None:
    """Raise if the records stop at categories, so that the condition cannot be seen in them."""
    present = records.codes.filter(pl.col("code").str.contains("^ICD(?:9|10)CM/"))["code"]
    fine = present.filter(present.str.contains(".", literal=True))
    if len(fine) >= _FINE_SHARE * len(present):
        return
    asked = pl.Series(condition, dtype=pl.String)
    own = pl.concat([asked, codes.equivalents(asked)["equivalent"]])
    usable = set(codes.roll_up(own, "category")) & set(present)
    whole = present.to_frame().filter(is_covered(condition, records))["code"]
    dotted = asked.str.contains(".", literal=True).any()
    if dotted and usable - set(whole) - set(codes.roll_up(fine, "category")):
        raise CohoraError(
            f"These records ({records.info.source}) give diagnoses only as categories, so the "
            f"codes {', '.join(condition)} cannot be told apart in them. Use the categories that "
            f"hold them, which are broader: {','.join(sorted(usable))}"
        )


def named(condition: Sequence[str], records: Records | None = None) -> str:
    """The condition in words, for the middle of a sentence. `records` supplies concept names."""
    for preset in PRESETS.values():
        if tuple(condition) == preset.codes:
            return preset.title
    concept_names = {}
    if records is not None:
        concept_names = dict(_list_concepts(records.concepts)["code", "description"].iter_rows())
    present = None if records is None else records.codes["code"]
    titles = codes.names(pl.Series(condition, dtype=pl.String), present)
    words = []
    for code, title in zip(condition, titles, strict=True):
        if name := title or concept_names.get(code):
            words.append(_uncapitalised(name))
        else:
            # A concept's number means nothing without its vocabulary.
            words.append(code if code.startswith((_OMOP, "SNOMED/")) else code.rpartition("/")[2])
    return " or ".join(words)


def _uncapitalised(name: str) -> str:
    """An abbreviation, or a person's name, keeps its capital."""
    first = name.partition(" ")[0]
    return name if first[1:2].isupper() or first.endswith("'s") else name[0].lower() + name[1:]
