"""The same diagnosis in the other revision, by the CMS General Equivalence Mappings."""

from functools import cache
from typing import Literal

import polars as pl

from cohora.codes.hierarchy import ancestors, is_us_code
from cohora.codes.systems import REVISIONS
from cohora.codes.tables import counterparts, gems, tree
from cohora.errors import CohoraError


def translate(codes: pl.Series, to: Literal["ICD9CM", "ICD10CM"]) -> pl.Series:
    """Each diagnosis as one code of revision `to`. Other and unmapped codes are unchanged."""
    if to not in REVISIONS["diagnosis"]:
        raise CohoraError(f"to must be {' or '.join(REVISIONS['diagnosis'])}; got {to!r}.")
    given = codes.cast(pl.String)
    nearest = ancestors(given.filter(~is_us_code(given)), who=False).unique("code", keep="first")
    listed = given.replace(nearest["code"], nearest["ancestor"])
    found = listed.to_frame("code").join(
        counterparts(), on="code", how="left", maintain_order="left"
    )["counterpart"]
    wanted = found.str.starts_with(f"{to}/").fill_null(False)
    return found.zip_with(wanted, given).alias(codes.name)


def equivalents(codes: pl.Series) -> pl.DataFrame:
    """`code, equivalent`: the other revision's codes for each diagnosis and its descendants."""
    asked = codes.cast(pl.String).drop_nulls().unique(maintain_order=True).to_frame("code")
    mapped = gems().rename({"code": "mapped"})
    above = _above_mapped()
    own = gems().join(asked, on="code", how="semi")
    below = asked.join(above, left_on="code", right_on="ancestor").join(mapped, on="mapped")
    found = pl.concat([own, below.drop("mapped")])
    # A code newer than the mappings, such as N18.31, was split off one that they do hold.
    inherited = (
        ancestors(asked["code"])
        .join(found, on="code", how="anti")
        .join(mapped, left_on="ancestor", right_on="mapped")
        .drop("ancestor")
    )
    pairs = _with_families(pl.concat([found, inherited]).unique(), above)
    return asked.join(pairs.sort("equivalent"), on="code", maintain_order="left_right")


@cache
def _above_mapped() -> pl.DataFrame:
    return ancestors(gems()["code"]).rename({"code": "mapped"})


def _with_families(pairs: pl.DataFrame, above: pl.DataFrame) -> pl.DataFrame:
    """Add each heading whose mapped codes are all equivalents, and everything under it.

    The mappings hold only the billable codes of one year. Without this, heart failure written as
    plain I50, or as the later I50.811, would not count as 428.
    """
    headings = above.filter(~pl.col("ancestor").str.contains("-"))
    whole = (
        pairs.join(
            headings.with_columns(size=pl.len().over("ancestor")),
            left_on="equivalent",
            right_on="mapped",
        )
        .filter(pl.len().over("code", "ancestor") == pl.col("size"))
        .select("code", equivalent="ancestor")
    )
    tops = pl.concat([pairs, whole]).unique()
    category = pl.col("equivalent").str.extract("^([^.]*)")
    members = tree().select(equivalent="code").with_columns(category=category, member="equivalent")
    descendants = (
        tops.with_columns(category=category)
        .join(members.drop("equivalent"), on="category")
        .filter(pl.col("member").str.starts_with(pl.col("equivalent")))
        .select("code", equivalent="member")
    )
    return pl.concat([tops, descendants]).unique()
