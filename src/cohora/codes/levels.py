"""Codes rolled up to a coarser level of their classification."""

from typing import Literal

import polars as pl

from cohora.codes.hierarchy import lineage
from cohora.codes.systems import SYSTEMS
from cohora.errors import CohoraError

Level = Literal["chapter", "section", "category"] | int

# ICD-10-PCS has no ranges. Its first characters are the section, body system and operation.
_PCS = "ICD10PCS"
_PCS_WIDTH = {"chapter": 1, "section": 2, "category": 3}


def roll_up(codes: pl.Series, level: Level, who: bool = True) -> pl.Series:
    """Each ICD code at `level`. Codes that are already coarser, and other codes, are unchanged.

    A number counts characters without the dot, and never cuts into a category that has one.
    `who` is as in `ancestors`.
    """
    if level not in _PCS_WIDTH and not (type(level) is int and level > 0):
        raise CohoraError(
            f"level must be chapter, section, category or a number of characters; got {level!r}."
        )
    given = codes.cast(pl.String)
    distinct = given.drop_nulls().unique()
    rolled = pl.Series([_rolled(code, level, who) for code in distinct], dtype=pl.String)
    return given.replace(distinct, rolled)


def _rolled(code: str, level: Level, who: bool) -> str:
    system, _, bare = code.partition("/")
    if system not in SYSTEMS:
        return code
    if system == _PCS:
        return f"{system}/{bare[: level if isinstance(level, int) else _PCS_WIDTH[level]]}"
    category, _, detail = bare.partition(".")
    if level == "category":
        return f"{system}/{category}"
    if isinstance(level, int):
        # X only pads a code out to its seventh character, so it cannot end one.
        kept = detail[: max(level - len(category), 0)]
        kept = kept if kept == detail else kept.rstrip("X")
        return f"{system}/{category}.{kept}".removesuffix(".")
    ranges = [above for above in (code, *lineage(code, who)) if "-" in above]
    return ranges[0 if level == "section" else -1] if ranges else f"{system}/{category}"
