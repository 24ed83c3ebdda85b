"""Diagnoses as clinical categories (CCS, CCSR) and comorbidities (Charlson, Elixhauser)."""

import polars as pl

from cohora.codes.tables import group_details, members

_LONGEST = len("ICD10CM/S72.001A$")


def groups(codes: pl.Series, who: bool = True) -> pl.DataFrame:
    """`code, group`: every group of each distinct diagnosis. Other codes have no row.

    With `who`, a bare category from E10 to E14 counts as uncomplicated diabetes.
    """
    code, scheme = pl.col("code"), pl.col("group").str.extract("^([^/]*)")
    length = pl.col("prefix").str.len_chars()
    asked = codes.cast(pl.String).unique(maintain_order=True).to_frame("code")
    asked = asked.filter(code.str.contains("^ICD(9|10)CM/[^-]*$")).with_row_index()
    # A prefix that ends in $ matches that code alone.
    prefixes = pl.concat(
        asked.with_columns(prefix=(code + "$").str.head(n))
        for n in range(len("ICD9CM/1"), _LONGEST + 1)
    )
    matches = prefixes.join(members(), on="prefix")
    if who:
        # Quan lists only the subcategories, and .9 is the least that the category can mean.
        diabetes = asked.filter(code.str.contains("^ICD10CM/E1[0-4]$"))
        implied = diabetes.with_columns(prefix=code + ".9").join(members(), on="prefix")
        matches = pl.concat([matches, implied.filter(~scheme.str.starts_with("CCS"))])
    return (
        matches
        # A code has one category, that of its longest prefix, but may be several comorbidities.
        .filter(~scheme.str.starts_with("CCS") | (length == length.max().over("code", scheme)))
        .unique(["code", "group"])
        .sort("index", "group")
        .select("code", "group")
    )


def comorbidity_weights() -> pl.DataFrame:
    """`score, group, weight, superseded_by` for the scores `charlson` and `elixhauser`.

    A score is the sum of the weights of a patient's groups, less those whose severer form is there.
    """
    return group_details().drop_nulls("score").select("score", "group", "weight", "superseded_by")
