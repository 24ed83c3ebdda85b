"""How resources name each other."""

from collections.abc import Iterable, Sequence

import polars as pl

from cohora.readers.declared import Feed, Part
from cohora.readers.sources.fhir import statuses
from cohora.readers.sources.fhir.elements import parse_reference
from cohora.readers.sources.fhir.versions import DELETED, SUPERSEDED
from cohora.readers.tables import FrameTable, Table

PATIENT_DELETED = "its patient is deleted"
COMMON_REASONS = (SUPERSEDED, DELETED, PATIENT_DELETED, *statuses.EXCLUSIONS)
COMMON_REASON = pl.coalesce(
    "state", pl.when("patient_is_deleted").then(pl.lit(PATIENT_DELETED)), "exclusion"
)
"""Why an Encounter or a fact is left out: one of `COMMON_REASONS`, or null."""


def list_names(rows: pl.DataFrame, *columns: str) -> pl.DataFrame:
    """Return `columns` once for each `name` that `elements.target` can give a resource."""
    identifiers = pl.col("identifiers")
    values = identifiers.list.eval("?" + pl.element().str.replace(r"^[^|]*\|", ""))
    names = pl.concat_list(
        "id",
        "urn",
        "urn:uuid:" + pl.col("id"),
        identifiers.fill_null([]),
        values.fill_null([]),
    )
    return rows.select(*columns, name=names).explode("name").drop_nulls("name").unique()


def drop_ambiguous(names: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Keep the rows whose `keys` lead to one combination of the other columns."""
    return names.unique().filter(pl.struct(*keys).is_unique())


def join_names(
    rows: pl.DataFrame, reference: str, names: pl.DataFrame, *scope: str
) -> pl.DataFrame:
    """Add the columns of `names` where its `name` is the row's `reference`, within `scope`."""
    return rows.join(
        names,
        left_on=[reference, *scope],
        right_on=["name", *scope],
        how="left",
        maintain_order="left",
    )


def get_literal_id(reference: str) -> pl.Expr:
    """The id that a reference states, for a resource which is not in the export."""
    text = pl.col(reference)
    return pl.when(~text.str.starts_with("?")).then(text.str.extract("([^:]+)$"))


def append_deletions(
    kind: str, rows: pl.DataFrame, deletions: Iterable[pl.DataFrame]
) -> pl.DataFrame:
    """Return `rows` followed by the deletions of type `kind`, with conditional ones resolved."""
    names = drop_ambiguous(list_names(rows, "id").rename({"id": "matched_id"}), "name")
    url = pl.col("url")
    target = pl.when(~url.str.contains("&")).then(parse_reference(url, kind))
    resolved = (
        join_names(batch.with_columns(target=target), "target", names).with_columns(
            id=pl.coalesce("id", "matched_id")
        )
        for batch in deletions
    )
    copies = rows.with_columns(is_deletion=False)
    return pl.concat([copies, *resolved], how="diagonal").select(copies.columns)


def build_feed(table: Table, parts: Sequence[Part], reasons: Iterable[str]) -> Feed:
    """A feed of a table whose column `reason` is null, or one of `reasons` to leave the row out."""
    return Feed(table, parts, skip={reason: pl.col("reason") == reason for reason in reasons})


def build_frame_feed(kind: str, rows: pl.DataFrame, parts: Sequence[Part]) -> Feed:
    """`build_feed` for resources that are held in memory because others refer to them."""
    table = FrameTable(kind, rows.select(pl.selectors.string()))
    return build_feed(table, parts, rows["reason"].drop_nulls().unique().sort())
