"""Features in a clinician's words."""

import polars as pl

from cohora import codes
from cohora.features.named import COUNT, feature_code
from cohora.records import Records
from cohora.records import events as ev
from cohora.records.concepts import CONCEPT, add_concept_names
from cohora.records.units import format_units

_MARKS = {
    ev.ADMISSION: "Kind of admission: ",
    ev.DISCHARGE: "Kind of discharge: ",
    ev.VISIT_START: "Visit: ",
    ev.VISIT_END: "Visit, completed: ",
}


def get_descriptions(records: Records) -> pl.DataFrame:
    """`Records.codes`, with a row for each concept of the hierarchy that has a name."""
    return add_concept_names(records.codes, records.concepts)


def feature_names(columns: pl.DataFrame, descriptions: pl.DataFrame) -> pl.Series:
    """A name for each column, shared by all the windows and statistics of one thing.

    `descriptions` has the records' own `code, description`; see `get_descriptions`.
    """
    code, detail = pl.col("code"), pl.col("detail")
    bare = code.str.replace(r"^[^/]*/+", "")
    written = descriptions.group_by(key=feature_code(code)).agg(
        pl.col("description").min(), written=code.min()
    )
    units = pl.when(detail != "").then(" (" + format_units(detail) + ")").otherwise(pl.lit(""))
    named = (
        columns.with_columns(official=codes.names(columns["code"], descriptions["code"]))
        .join(written, left_on="code", right_on="key", how="left", maintain_order="left")
        .with_columns(
            name=pl.coalesce(
                pl.when(code.str.starts_with("ICD")).then(pl.format("{} [{}]", "official", bare)),
                # The id distinguishes a concept with its descendants from the code of that name.
                pl.when(code.str.starts_with(CONCEPT)).then(
                    pl.coalesce(
                        pl.format("{} [concept {}]", "description", bare), "OMOP concept " + bare
                    )
                ),
                "description",
                "official",
                _in_words(pl.coalesce("written", code)),
            ),
            measured=(pl.col("statistic") != COUNT).any().over("code")
            & ~code.str.starts_with("DRUG/"),
        )
    )
    name = pl.col("name")
    return named.select(
        pl.when(pl.col("statistic") != COUNT)
        .then(pl.when(code.str.starts_with("DRUG/")).then(name + ", dose").otherwise(name) + units)
        .when(detail == ev.PRINCIPAL)
        .then(name + ", as the principal diagnosis")
        .when(detail != "")
        .then(name + ": " + detail)
        .when("measured")
        .then(name + ": how often recorded")
        .otherwise(name)
    ).to_series()


def _in_words(code: pl.Expr) -> pl.Expr:
    """`CARE_UNIT//medicine` as "Care unit: medicine"; a test or a drug by its own name."""
    code = (
        code.str.replace_many(_MARKS)
        .str.replace(r"^LAB/+", "")
        .str.replace("^DRUG/+", "Medicine: ")
    )
    parts = code.str.extract_groups(r"^(?<head>[A-Z]{2,}(?:_[A-Z]+)*)(?://(?<rest>.*))?$").struct
    head = parts.field("head").str.replace_all("_", " ")
    # A lone word in capitals, such as BUN, is the user's own.
    ours = parts.field("rest").is_not_null() | head.str.contains(" ") | (head == ev.AGE)
    sentence = (head.str.head(1) + head.str.slice(1).str.to_lowercase()).str.replace("^Icu", "ICU")
    worded = pl.concat_str(sentence, parts.field("rest"), separator=": ", ignore_nulls=True)
    return pl.when(ours).then(worded).otherwise(code)
