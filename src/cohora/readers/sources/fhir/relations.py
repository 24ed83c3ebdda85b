"""The domains of stored codes, and the other codings of the same rows."""

import hashlib
from collections.abc import Iterator

import polars as pl

from cohora import codes
from cohora.readers.cells.icd import Kind
from cohora.readers.sources.fhir.flattening import DRUG_USES
from cohora.readers.sources.fhir.spool import Spool
from cohora.readers.sources.fhir.versions import VersionIndex
from cohora.records import concepts

CODED_TYPES: dict[str, Kind] = {"Condition": "diagnosis", "Procedure": "procedure"}
_KEY = ["system", "code", "codings"]
_SHARED_VOCABULARY = r"^(?:SNOMED|CPT4|HCPCS)/"
"""The vocabularies whose prefix does not tell a code's domain."""


class CodeRelations:
    """Builds `Source.concepts`."""

    def __init__(self, spool: Spool, versions: VersionIndex) -> None:
        self._spool, self._versions = spool, versions
        self._auxiliary_codes: dict[str, pl.DataFrame] = {}
        tables = [pl.DataFrame(schema=concepts.SCHEMA)]
        for kind, domain in CODED_TYPES.items():
            if kind in spool:
                tables += self._relate_codings(kind, domain)
        for rows in self._iter_current("Observation", "code", "components"):
            components = rows["components"].explode().struct.field("code")
            tables.append(_declare_domain(pl.concat([rows["code"], components]), "measurement"))
        for kind in (*DRUG_USES, "Medication"):
            batches = self._iter_current(kind, "code")
            tables += [_declare_domain(rows["code"], "drug") for rows in batches]
        self.table = pl.concat(tables, how="diagonal").unique().sort(pl.all())

    def add_auxiliary_code(self, kind: str, rows: pl.DataFrame) -> pl.DataFrame:
        """Add `auxiliary`: the `CODING` code to store beside a row, or null."""
        return rows.join(self._auxiliary_codes[kind], on=_KEY, how="left", maintain_order="left")

    def _iter_current(self, kind: str, *columns: str) -> Iterator[pl.DataFrame]:
        for batch in self._spool.iter_batches(kind, ["sequence", "exclusion", *columns]):
            rows = self._versions.add_state(batch)
            yield rows.filter(
                pl.coalesce(pl.selectors.by_name("state", "exclusion", require_all=False)).is_null()
            )

    def _relate_codings(self, kind: str, domain: Kind) -> list[pl.DataFrame]:
        """A coding that every row of a code has is its alias. Any other needs a `CODING` event."""
        usages = (
            pl.concat(rows.select(_KEY).unique() for rows in self._iter_current(kind, *_KEY))
            .unique()
            .drop_nulls("system")
            .with_row_index("usage")
        )
        usages = usages.with_columns(stored=_format_codes(usages, domain)).drop_nulls("stored")
        others = (
            usages.select("usage", "stored", "codings", expected=pl.len().over("stored"))
            .with_columns(pl.col("codings").str.split("\n"))
            .explode("codings")
            .with_columns(pl.col("codings").str.extract_groups(r"^(?<system>\w+)/(?<code>.+)"))
            .unnest("codings")
        )
        others = (
            others.with_columns(target=_format_codes(others, domain))
            .filter(pl.col("target") != pl.col("stored"))
            .unique(["usage", "target"])
            .with_columns(is_alias=pl.len().over("stored", "target") == pl.col("expected"))
        )
        partial = others.filter(~pl.col("is_alias"))
        groups = partial.group_by("usage", "stored").agg(pl.col("target").sort())
        names = [_name_auxiliary_code(*row) for row in groups["stored", "target"].iter_rows()]
        groups = groups.with_columns(auxiliary=pl.Series(names, dtype=pl.String))
        self._auxiliary_codes[kind] = usages.join(groups, on="usage").select(*_KEY, "auxiliary")
        alias = pl.lit("alias")
        return [
            _declare_domain(usages["stored"], domain),
            others.filter("is_alias").select("target", code="stored", relation=alias),
            groups.explode("target").select("target", code="auxiliary", relation=alias),
            groups.select(code="auxiliary", relation=pl.lit("qualifies"), target="stored"),
        ]


def _name_auxiliary_code(stored: str, targets: list[str]) -> str:
    return concepts.CODING + hashlib.sha256("\n".join([stored, *targets]).encode()).hexdigest()[:16]


def _format_codes(rows: pl.DataFrame, domain: Kind) -> pl.Series:
    """The full code of each `system` and `code`; null for an invalid ICD code."""
    full = pl.col("system") + "/" + pl.col("code")
    for revision in ("icd9", "icd10"):
        if system := codes.system_named(revision, domain):
            normalised = pl.lit(codes.normalise(rows["code"], system))
            full = pl.when(pl.col("system") == revision).then(normalised).otherwise(full)
    return rows.select(full).to_series()


def _declare_domain(stored: pl.Series, domain: concepts.Domain) -> pl.DataFrame:
    distinct = stored.unique().to_frame("code")
    return distinct.filter(pl.col("code").str.contains(_SHARED_VOCABULARY)).with_columns(
        relation=pl.lit("domain"), target=pl.lit(domain)
    )
