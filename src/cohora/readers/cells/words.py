"""Ids, and columns that hold one of a few words."""

from collections.abc import Mapping

import polars as pl

from cohora.readers.cells.column import Column, as_text, by_distinct, is_missing
from cohora.readers.tables import key


def _meanings(**spellings: str) -> dict[str, str]:
    return {
        key(spelling): meaning.replace("_", " ")
        for meaning, others in spellings.items()
        for spelling in [meaning, *others.split(",")]
    }


SEXES = _meanings(female="f,woman,w", male="m,man")
YES_NO = _meanings(yes="1,y,true,t", no="0,n,false,f")

_NO_ID = ["NA", "N/A", "#N/A", "NULL", "null", "NaN", "nan", "None", "<NA>", "\\N", "?"]


def ids(column: Column) -> pl.Series:
    """Ids as the user wrote them."""
    values = column.values
    lost = (
        "has lost digits, as long numbers do in a spreadsheet or a column of floats. "
        "Export the ids again, as text."
    )
    if values.dtype.is_float():
        column.refuse(values.abs() >= (2**24 if values.dtype == pl.Float32 else 2**53), lost)
    if values.dtype != pl.String:
        return as_text(values)

    def parse(distinct: pl.DataFrame) -> pl.DataFrame:
        text = pl.col("text").replace(_NO_ID, [None] * len(_NO_ID))
        # pandas writes 7 as 7.0 throughout a column that has a blank.
        floats = text.str.contains(r"^-?\d+\.0$").all()
        return distinct.select(
            # cohora's own files put an apostrophe before what a spreadsheet would run.
            id=pl.when(floats)
            .then(text.str.strip_suffix(".0"))
            .otherwise(text.str.replace(r"^'([=+@-])", "$1")),
            rounded=text.str.contains(r"^-?\d[.,]\d+[eE]\+\d+$"),
        )

    distinct = values.unique().to_frame("text")
    if distinct["text"].cast(pl.UInt64, strict=False).null_count() == distinct["text"].null_count():
        return values
    if (tidied := parse(distinct))["id"].equals(distinct["text"]) and not tidied["rounded"].any():
        return values
    parsed = by_distinct(values, parse)
    column.refuse(parsed["rounded"], lost)
    return parsed["id"]


def words(column: Column, meanings: Mapping[str, str]) -> pl.DataFrame:
    """Each cell's `meaning`, if `meanings` has it, and its `text` in lower case unless missing."""

    def parse(distinct: pl.DataFrame) -> pl.DataFrame:
        text = pl.when(~is_missing(pl.col("text"))).then(
            pl.col("text")
            .str.normalize("NFKC")
            .str.to_lowercase()
            .str.replace_all(r"\s+", " ")
            .str.replace(r"^(\d+)[.,]0+$", "$1")
        )
        # A sign or a point is part of a number: -1 and 0.1 are not 1 and 01.
        bare = pl.when(text.str.contains(r"\pL")).then(text.str.replace_all(r"[^\pL\pN]", ""))
        return distinct.select(
            text=text,
            meaning=bare.otherwise(text).replace_strict(
                meanings, default=None, return_dtype=pl.String
            ),
        )

    return by_distinct(as_text(column.values), parse)


def yes_no(column: Column) -> pl.Series:
    """1, 0, or null for a blank: an unknown is never a no."""
    parsed = words(column, {**YES_NO, "unknown": "unknown", "none": "unknown"})
    column.refuse(
        parsed["text"].is_not_null() & parsed["meaning"].is_null(),
        "is neither yes nor no. Write 1 or 0, yes or no, true or false, or leave it blank.",
    )
    return parsed["meaning"].replace_strict({"yes": 1, "no": 0}, default=None, return_dtype=pl.Int8)
