"""Builds `Records.concepts` from the codes that OMOP rows use and from the vocabulary."""

import hashlib
from dataclasses import dataclass

import polars as pl

from cohora.readers.sources.omop_vocabulary import Vocabulary, format_code, normalise_icd
from cohora.records.concepts import CODING, CONCEPT, SCHEMA

IDENTITY = ["code", "concept", "source", "source_code", "former"]
"""Rows that agree in these columns have the same relations."""

_DOMAINS = {
    "Condition": "diagnosis",
    "Procedure": "procedure",
    "Drug": "drug",
    "Measurement": "measurement",
    "Device": "device",
    "Observation": "observation",
}
# Rows imply that an ICD code maps to a concept only if it has this fraction of the row count of the
# code's commonest concept, so that a miscoded row cannot turn other patients into cases.
_MIN_MAPPING_FRACTION = 0.5
_CODE, _TARGET = pl.col("code"), pl.col("target")
_IS_ICD = _CODE.str.contains("^ICD(?:9CM|10CM|9Proc|10PCS)/")


@dataclass(frozen=True)
class Relations:
    table: pl.DataFrame
    """With the columns of `records.concepts.SCHEMA`."""
    auxiliary_codes: pl.DataFrame
    """`IDENTITY` and `auxiliary`: the `CODING` code to store beside such a row."""
    mapped_row_count: int
    """The rows without an ICD code that an ICD condition can match."""
    unlisted_ancestor_count: int
    """The ancestors that `concept` does not list."""


def build_relations(
    usages: pl.DataFrame, concepts: pl.DataFrame, vocabulary: Vocabulary
) -> Relations:
    """The relations of every code in `usages`.

    Parameters
    ----------
    usages
        `IDENTITY`, `domain` (of the table), `row_count`, and `is_certain` (false for a value that
        is a code of both ICD revisions).
    concepts
        The concepts that `usages` names, and any ICD concepts that may have mappings.
    """
    icd_concepts = concepts.select(
        "id", icd=normalise_icd(concepts, "vocabulary", "code")
    ).drop_nulls()
    mappings = vocabulary.read_mappings(
        pl.concat([usages["concept"], usages["source"], icd_concepts["id"]]).drop_nulls().unique()
    )
    icd_mappings = icd_concepts.join(mappings, on="id")
    domains = _assign_domains(usages, concepts)
    identities = usages.group_by(IDENTITY).agg(pl.col("row_count").sum())
    identities = identities.sort(IDENTITY).with_row_index("identity").join(domains, on="code")
    links = _list_links(identities, mappings, icd_concepts, icd_mappings)
    links, auxiliary_codes = _assign_holders(links, identities)

    standard = links.filter(kind="standard").select("holder", "code", "domain", "id").unique()
    ancestors = vocabulary.read_ancestors(standard["id"].unique())
    node_ids = pl.concat([links["id"].drop_nulls(), ancestors["ancestor"]]).unique()
    unread = node_ids.filter(~node_ids.is_in(concepts["id"].implode()))
    nodes = node_ids.to_frame("id").join(
        pl.concat([concepts, vocabulary.read_concepts(unread)]), on="id", how="left"
    )
    above = standard.join(ancestors, on="id").with_columns(id="ancestor").drop("ancestor")

    is_mappable = ~_IS_ICD & pl.col("domain").is_in(["diagnosis", "procedure"])
    mappable = standard.filter(is_mappable)
    pairs = _list_icd_pairs(usages, icd_mappings)
    mapped = mappable.join(_map_to_icd(mappable["id"], pairs, ancestors, vocabulary), on="id")
    mapped_identities = links.filter(is_mappable, pl.col("id").is_in(mapped["id"].implode()))

    holder, node = pl.col("holder"), _format_node("id")
    aliases = links.filter(pl.col("kind") != "former")
    icd_sources = identities.filter(_IS_ICD, pl.col("source").is_in(icd_concepts["id"].implode()))
    table = pl.concat(
        [
            _select(domains, _CODE, "domain", pl.col("domain")),
            _select(_list_features(standard, above, nodes), node, "domain", pl.col("domain")),
            _select(aliases, holder, "alias", _TARGET),
            _select(icd_sources, _CODE, "alias", _format_node("source")),
            _select(nodes.drop_nulls(["vocabulary", "code"]), node, "alias", format_code()),
            _select(above, holder, "ancestor", node),
            _select(mapped, holder, "mapped", pl.col("icd")),
            _select(links.filter(kind="former"), holder, "former", _TARGET),
            _select(auxiliary_codes, pl.col("auxiliary"), "qualifies", _CODE),
        ]
    ).unique()
    names = pl.concat(
        [nodes.select("name", target=node), nodes.select("name", target=format_code())]
    ).sort("name", nulls_last=True)
    return Relations(
        table.join(names.unique("target", keep="first"), on="target", how="left")[SCHEMA.names()],
        auxiliary_codes,
        int(identities.join(mapped_identities, on="identity", how="semi")["row_count"].sum()),
        nodes.filter(pl.col("name").is_null(), pl.col("id").is_in(above["id"].implode())).height,
    )


def _format_node(column: str) -> pl.Expr:
    return CONCEPT + pl.col(column).cast(pl.String)


def _select(frame: pl.DataFrame, code: pl.Expr, relation: str, target: pl.Expr) -> pl.DataFrame:
    return frame.select(code=code, relation=pl.lit(relation), target=target)


def _assign_domains(usages: pl.DataFrame, concepts: pl.DataFrame) -> pl.DataFrame:
    """`code, domain`: that of an ICD system, or else of the table that holds the code.

    The concept's own domain decides between tables, and in `observation`, which takes any domain.
    """
    declared = concepts.select(
        concept="id",
        declared=pl.col("domain").replace_strict(_DOMAINS, default=None, return_dtype=pl.String),
    )
    table_domain = pl.col("domain")
    is_open = (table_domain == "observation") | (table_domain.n_unique().over("code") > 1)
    domain = pl.coalesce(
        pl.when(_CODE.str.contains("^ICD(?:9|10)CM/")).then(pl.lit("diagnosis")),
        pl.when(_IS_ICD).then(pl.lit("procedure")),
        pl.when(is_open).then("declared"),
        table_domain,
    )
    return (
        usages.join(declared, on="concept", how="left")
        .with_columns(domain=domain)
        .group_by("code", "domain")
        .agg(pl.col("row_count").sum())
        .sort("row_count", "domain", descending=[True, False])
        .unique("code", keep="first")
        .drop("row_count")
    )


def _list_links(
    identities: pl.DataFrame,
    mappings: pl.DataFrame,
    icd_concepts: pl.DataFrame,
    icd_mappings: pl.DataFrame,
) -> pl.DataFrame:
    """`identity, code, domain, kind, id, target`, where `kind` is standard, source or former.

    `id` is the concept's id, and null where `target` is no concept.
    """
    keys = ["identity", "code", "domain"]
    concept, source = pl.col("concept"), pl.col("source")
    is_icd_diagnosis = concept.is_in(icd_concepts["id"].implode()) & (
        pl.col("domain") == "diagnosis"
    )
    unmapped = identities.filter(concept.is_null() | is_icd_diagnosis)
    standard = pl.concat(
        [
            identities.join(unmapped, on="identity", how="anti").select(*keys, id=concept),
            identities.with_columns(id=concept.fill_null(source))
            .join(mappings, on="id")
            .select(*keys, id=_TARGET),
            unmapped.filter(concept.is_null(), source.is_null())
            .join(icd_mappings, left_on="code", right_on="icd")
            .select(*keys, id=_TARGET),
        ]
    )
    is_own = source.ne_missing(concept) & source.is_not_null() & ~_IS_ICD
    no_id = pl.lit(None, pl.Int64)
    return (
        pl.concat(
            [
                standard.select(*keys, kind=pl.lit("standard"), id="id", target=_format_node("id")),
                identities.filter(is_own).select(
                    *keys, kind=pl.lit("source"), id=source, target=_format_node("source")
                ),
                identities.select(*keys, kind=pl.lit("source"), id=no_id, target="source_code"),
                identities.select(*keys, kind=pl.lit("former"), id=no_id, target="former"),
            ]
        )
        .drop_nulls("target")
        .unique()
    )


def _assign_holders(
    links: pl.DataFrame, identities: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`links` with the `holder` code of each, and the auxiliary code of each identity that has one.

    A link that holds for all the rows of a code belongs to that code. A row that the ETL left
    unmapped does not contradict the standard concept of the others.
    """
    totals = identities.group_by("code").agg(total=pl.len())
    is_standard = pl.col("kind") == "standard"
    required = pl.when(is_standard).then(pl.col("identity").n_unique().over("code", "kind"))
    links = links.join(totals, on="code").with_columns(
        is_shared=pl.len().over("code", "kind", "target") == required.otherwise("total")
    )
    # An auxiliary event for each analyser's own code would double the largest table.
    links = links.filter(pl.col("is_shared") | is_standard | (pl.col("domain") != "measurement"))
    own = links.filter(~pl.col("is_shared")).group_by("identity", "code").agg(_TARGET.sort())
    digests = [
        CODING + hashlib.sha256("\n".join([code, *targets]).encode()).hexdigest()[:16]
        for code, targets in own.select("code", "target").iter_rows()
    ]
    auxiliary = own.select("identity", auxiliary=pl.Series(digests, dtype=pl.String))
    links = links.join(auxiliary, on="identity", how="left").with_columns(
        holder=pl.when("is_shared").then("code").otherwise("auxiliary")
    )
    return links, identities.join(auxiliary, on="identity").select(*IDENTITY, "auxiliary")


def _list_features(
    standard: pl.DataFrame, above: pl.DataFrame, nodes: pl.DataFrame
) -> pl.DataFrame:
    """`id, domain` of the concepts that are features.

    Tests are summarised by their values instead. Between a drug and its ingredients, RxNorm has
    many dose forms and components, which would only repeat those two. An ancestor that is missing
    from the `concept` table would be a predictor that no report could name.
    """
    is_intermediate = (
        pl.col("vocabulary").str.starts_with("RxNorm") & (pl.col("concept_class") != "Ingredient")
    ).fill_null(False)
    is_unlisted = pl.col("name").is_null() & pl.col("name").is_not_null().any()
    ancestors = above.join(nodes.filter(is_intermediate | is_unlisted), on="id", how="anti")
    features = pl.concat([standard, ancestors]).filter(pl.col("domain") != "measurement")
    return features.group_by("id").agg(pl.col("domain").min())


def _list_icd_pairs(usages: pl.DataFrame, icd_mappings: pl.DataFrame) -> pl.DataFrame:
    """`icd, id, is_sole`: the concepts of each ICD code, by the vocabulary or else by rows."""
    row_count = pl.col("row_count")
    observed = (
        usages.filter(_IS_ICD, "is_certain", ~_CODE.is_in(icd_mappings["icd"].implode()))
        .drop_nulls("concept")
        .group_by(icd="code", id="concept")
        .agg(row_count.sum())
        .filter(row_count >= _MIN_MAPPING_FRACTION * row_count.max().over("icd"))
    )
    return pl.concat(
        [
            icd_mappings.select("icd", id="target", is_sole=pl.len().over("id") == 1),
            observed.select("icd", "id", is_sole=pl.len().over("icd") == 1),
        ]
    )


def _map_to_icd(
    ids: pl.Series, pairs: pl.DataFrame, ancestors: pl.DataFrame, vocabulary: Vocabulary
) -> pl.DataFrame:
    """`id, icd`: the ICD codes that map to each of `ids`, or else to its nearest mapped ancestors.

    A combination code, such as diverticulitis with bleeding, maps to each of its components. It
    stands for a component only if no code maps to that concept alone.
    """
    sole = pairs.filter("is_sole").select("id", "icd")
    is_asked = pl.col("id").is_in(ids.implode())
    direct = pairs.filter(is_asked, pl.col("is_sole") | ~pl.col("is_sole").any().over("id"))
    candidates = ancestors.filter(
        is_asked,
        ~pl.col("id").is_in(direct["id"].implode()),
        pl.col("ancestor").is_in(sole["id"].implode()),
    )
    rivals = candidates.filter(pl.len().over("id") > 1)
    superseded = rivals.join(
        vocabulary.read_ancestors(rivals["ancestor"].unique()), left_on="ancestor", right_on="id"
    ).select("id", ancestor="ancestor_right")
    nearest = candidates.join(superseded, on=["id", "ancestor"], how="anti")
    inherited = nearest.join(sole, left_on="ancestor", right_on="id")
    return pl.concat([direct.select("id", "icd"), inherited.select("id", "icd")]).unique()
