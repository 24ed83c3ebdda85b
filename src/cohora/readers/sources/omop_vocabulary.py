"""The OMOP vocabulary tables, streamed: a full `concept_ancestor` has about 80 million rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from cohora import codes
from cohora.readers.cells import icd
from cohora.readers.sources.omop_tables import OmopTable
from cohora.readers.tables.database import DatabaseTable

TABLES = ("concept", "concept_ancestor", "concept_relationship", "drug_strength")
HEADINGS = ["concept_id", "ancestor_concept_id", "concept_id_1", "drug_concept_id"]
NATIONAL_ICD10 = ["ICD10GM", "ICD10CN", "KCD7", "CIM10"]

_ICD_SYSTEMS = {
    **{system: system for system in codes.SYSTEMS},
    **dict.fromkeys(["ICD10", *NATIONAL_ICD10], "ICD10CM"),
}
_TEXT_COLUMNS = {
    "name": "concept_name",
    "vocabulary": "vocabulary_id",
    "code": "concept_code",
    "domain": "domain_id",
    "concept_class": "concept_class_id",
}
_CONCEPT_SCHEMA = {"id": pl.Int64, **dict.fromkeys(_TEXT_COLUMNS, pl.String)}


@dataclass(frozen=True)
class Vocabulary:
    """The vocabulary tables that a data set has, by name."""

    tables: Mapping[str, OmopTable]

    def read_concepts(self, ids: pl.Series, all_icd: bool = False) -> pl.DataFrame:
        """`id, name, vocabulary, code, domain, concept_class` of each of `ids` that is listed.

        With `all_icd`, the concepts of the ICD vocabularies are returned as well.
        """
        frames = [pl.DataFrame(schema=_CONCEPT_SCHEMA)]
        if (table := self.tables.get("concept")) and (len(ids) or all_icd):
            columns = {name: table.text(column) for name, column in _TEXT_COLUMNS.items()}
            is_icd = pl.col("vocabulary").is_in(list(_ICD_SYSTEMS) if all_icd else [])
            for batch in _scan(table, "concept_id", None if all_icd else ids, **columns):
                frames.append(batch.filter(pl.col("id").is_in(ids.implode()) | is_icd))
        return pl.concat(frames).unique("id", keep="first", maintain_order=True)

    def read_mappings(self, source_ids: pl.Series) -> pl.DataFrame:
        """`id, target`: the valid "Maps to" relationships from `source_ids` to other concepts."""
        frames = [pl.DataFrame(schema={"id": pl.Int64, "target": pl.Int64})]
        if table := self.tables.get("concept_relationship"):
            is_mapping = table.text("relationship_id").str.to_lowercase() == "maps to"
            is_invalid = table.text("invalid_reason").is_in(["D", "U"]).fill_null(False)
            target = pl.when(is_mapping & ~is_invalid).then(table.whole("concept_id_2"))
            frames += _scan(table, "concept_id_1", source_ids, target=target)
        return pl.concat(frames).filter(pl.col("id") != pl.col("target")).unique()

    def read_ancestors(self, ids: pl.Series) -> pl.DataFrame:
        """`id, ancestor`: the proper ancestors of `ids`.

        Without `concept_ancestor`, `drug_strength` gives the ingredients of drugs.
        """
        frames = [pl.DataFrame(schema={"id": pl.Int64, "ancestor": pl.Int64})]
        if table := self.tables.get("concept_ancestor"):
            ancestor = table.whole("ancestor_concept_id")
            frames += _scan(table, "descendant_concept_id", ids, ancestor=ancestor)
        elif table := self.tables.get("drug_strength"):
            ingredient = table.whole("ingredient_concept_id")
            frames += _scan(table, "drug_concept_id", ids, ancestor=ingredient)
        return pl.concat(frames).filter(pl.col("id") != pl.col("ancestor")).unique()


def _scan(
    table: OmopTable, id_column: str, ids: pl.Series | None, **columns: pl.Expr
) -> Iterator[pl.DataFrame]:
    """Batches of `id` and `columns`, for the rows whose `id_column` is among `ids` if given."""
    source, is_selected = table.table, pl.lit(True)
    # Concept ids have 32 bits, so a float holds them exactly, and "5.0" is parsed too.
    row_id = pl.col(id_column).cast(pl.Float64, strict=False).cast(pl.Int64, strict=False)
    if ids is not None:
        if ids.is_empty():
            return
        is_selected = row_id.is_in(ids.implode())
        if isinstance(source, DatabaseTable):
            source = source.select_ids(id_column, ids)
    names = {id_column, *(name for column in columns.values() for name in column.meta.root_names())}
    for batch in source.batches(names):
        yield batch.filter(is_selected).with_columns(id=row_id, **columns).select("id", *columns)


def format_code(vocabulary: str = "vocabulary", code: str = "code") -> pl.Expr:
    """The full code, such as `RXNORM/140587`, from the two named columns."""
    prefix = pl.col(vocabulary).str.to_uppercase().str.replace_all("[^A-Z0-9]", "")
    return prefix + "/" + pl.col(code)


def normalise_icd(frame: pl.DataFrame, vocabulary: str, code: str) -> pl.Series:
    """The full ICD code of each row; null where the column `vocabulary` names no ICD system."""
    # ICD10CN extends codes past the seventh character, as in I50.900x001.
    bare = pl.col(code).str.replace(r"(\.\w{3})[xX]\d{3}", "$1")
    system = pl.col(vocabulary).replace_strict(_ICD_SYSTEMS, default=None, return_dtype=pl.String)
    return icd.normalised(frame.select(bare=bare, icd=system))
