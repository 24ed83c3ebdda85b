"""Where a full code sits in its classification, and what it is called."""

from collections.abc import Iterator
from functools import cache
from itertools import takewhile

import polars as pl

from cohora.codes.systems import SYSTEMS
from cohora.codes.tables import load_who_table, other_titles, titles, tree


def known(codes: pl.Series) -> pl.Series:
    """Whether each full code is listed in a US classification or in WHO's ICD-10."""
    return is_us_code(codes) | is_who_code(codes)


def is_us_code(codes: pl.Series) -> pl.Series:
    """Return whether each full code is listed in ICD-9-CM, ICD-10-CM or ICD-10-PCS."""
    return codes.cast(pl.String).is_in(tree()["code"].implode()).fill_null(False)


def is_who_code(codes: pl.Series) -> pl.Series:
    """Return whether each full code is listed in WHO's ICD-10."""
    return codes.cast(pl.String).is_in(load_who_table()["code"].implode()).fill_null(False)


def billable() -> pl.Series:
    """Every full code that a claim may carry."""
    return tree().filter("billable")["code"]


def ancestors(codes: pl.Series, who: bool = True) -> pl.DataFrame:
    """`code, ancestor`: each proper ancestor of each distinct code, nearest first.

    With `who=False`, the hierarchy lacks the codes that only WHO's ICD-10 has.
    """
    rows = [
        (code, ancestor)
        for code in codes.cast(pl.String).drop_nulls().unique(maintain_order=True)
        for ancestor in lineage(code, who)
    ]
    return pl.DataFrame(rows, schema={"code": pl.String, "ancestor": pl.String}, orient="row")


def names(codes: pl.Series, present: pl.Series | None = None) -> pl.Series:
    """A readable name for each full code; null unless it is ICD, a group or common LOINC.

    Some codes differ in meaning between ICD-10-CM and WHO's ICD-10. The edition is inferred from
    `present`, all the codes of the records, or by default from `codes`.
    """
    given = codes.cast(pl.String)
    listed = _get_titles(is_who_edition(given if present is None else present))
    borrowed = (
        ancestors(given.filter(~given.is_in(listed["code"].implode())))
        .join(listed, left_on="ancestor", right_on="code", maintain_order="left")
        .unique("code", keep="first")
        # The code keeps it apart from the ancestor's own line in a table.
        .select("code", name=pl.format("{} ({})", "name", pl.col("code").str.extract("/(.*)")))
    )
    named = given.to_frame("code").join(
        pl.concat([listed, other_titles(), borrowed]),
        on="code",
        how="left",
        maintain_order="left",
    )
    return named["name"].alias(codes.name)


def is_who_edition(codes: pl.Series) -> bool:
    """Return whether more distinct codes are absent from ICD-10-CM than are peculiar to it."""
    text = codes.cast(pl.String)
    diagnoses = text.filter(text.str.contains("^ICD10CM/[^-]*$")).unique()
    in_cm = is_us_code(diagnoses)
    return bool((~in_cm).sum() > (in_cm & ~is_who_code(diagnoses)).sum())


@cache
def _get_titles(who_edition: bool) -> pl.DataFrame:
    """Return `code, name` from both editions; `who_edition` says which has priority."""
    who = load_who_table().select("code", "name")
    if not who_edition:
        return pl.concat([titles(), who.join(titles(), on="code", how="anti")])
    # National editions give a fifth character their own meanings, so CM's titles do not apply.
    shared = titles().filter(~pl.col("code").str.contains(r"^ICD10CM/...\..."))
    return pl.concat([who, shared.join(who, on="code", how="anti")])


def lineage(code: str, who: bool = True) -> Iterator[str]:
    """The proper ancestors of one code, nearest first."""
    if code.partition("/")[0] not in SYSTEMS:
        return
    parents = _parents()
    if code in parents:
        parent = parents[code]
    elif who and code.startswith("ICD10CM/") and "-" not in code:
        sections, category = _get_who_sections(), code.partition(".")[0]
        prefixes = (code[:length] for length in range(len(code) - 1, len(category) - 1, -1))
        yield from (
            prefix
            for prefix in takewhile(lambda prefix: prefix not in parents, prefixes)
            if prefix in sections or prefix == category
        )
        parent = sections.get(category) or _adopt(code)
    else:
        parent = _adopt(code)
    while parent is not None:
        yield parent
        parent = parents[parent]


@cache
def _get_who_sections() -> dict[str, str | None]:
    """Return each WHO code, with its section if it is a category that ICD-10-CM lacks."""
    return dict(load_who_table().select("code", "parent").iter_rows())


def _adopt(code: str) -> str | None:
    """The nearest listed ancestor of an unlisted code."""
    system, _, bare = code.partition("/")
    for length in range(len(bare) - 1, 0, -1):
        if (prefix := f"{system}/{bare[:length]}") in _parents():
            return prefix
    # The whole category is unlisted, as with 043, but its number still falls in a section.
    category = bare.partition(".")[0]
    for first, last, section in _sections(system):
        if len(category) == len(first) and first <= category <= last:
            return section
    return None


@cache
def _parents() -> dict[str, str | None]:
    return dict(zip(tree()["code"].to_list(), tree()["parent"].to_list(), strict=True))


@cache
def _sections(system: str) -> list[tuple[str, str, str]]:
    """First category, last category and code of each section and chapter, deepest first."""
    sections = tree()["code"].filter(tree()["code"].str.contains(f"^{system}/.*-")).to_list()
    sections.sort(key=lambda section: -len(list(lineage(section))))
    spans = [section.partition("/")[2].partition("-") for section in sections]
    return [(a, b, section) for (a, _, b), section in zip(spans, sections, strict=True)]
