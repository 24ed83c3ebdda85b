"""Which code a clinical row gets: ICD if it was coded so, else its concept, else its own text."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from cohora import codes
from cohora.codes.systems import REVISIONS, Kind
from cohora.readers.declared import Lookup
from cohora.readers.sources.omop_relations import IDENTITY
from cohora.readers.sources.omop_status import get_status
from cohora.readers.sources.omop_tables import OmopTable
from cohora.readers.sources.omop_vocabulary import NATIONAL_ICD10, format_code, normalise_icd
from cohora.records.concepts import Domain

_FIRST_LOCAL_CONCEPT = 2_000_000_000
_LISTED_SHARE = 0.8
_VISIT = "visit_occurrence_id"
_BILLING_CODE = "^(?:ICD|DRG/|MSDRG/)"


def name_of(concept: pl.Expr, concepts: pl.DataFrame, column: str = "name") -> pl.Expr:
    return concept.replace_strict(
        concepts["id"], concepts[column], default=None, return_dtype=pl.String
    )


@dataclass(frozen=True)
class Coding:
    """Expressions over one table's rows, and the distinct spellings that define them."""

    key: pl.Expr
    code: pl.Expr
    """With its vocabulary before a slash."""
    lookups: list[Lookup]
    spellings: pl.DataFrame
    """A row for each `key`, with its `row_count`, `type`, `description` and `status`."""
    usages: pl.DataFrame
    """A row for each `key` and `code` that it may get, as `build_relations` takes them. Rows with a
    status are left out, since their concept may describe the status and not the code."""

    @property
    def description(self) -> pl.Expr:
        return self._look_up("description")

    @property
    def status(self) -> pl.Expr:
        """Suspected, ruled out or family history; null for any other row."""
        return self._look_up("status")

    @property
    def has_statuses(self) -> bool:
        return self.spellings["status"].count() > 0

    @property
    def is_billing_code(self) -> pl.Expr:
        return self.code.str.contains(_BILLING_CODE).fill_null(False)

    @property
    def has_billing_codes(self) -> bool:
        candidates = self.spellings.select(pl.coalesce("ninth", "tenth", "full")).to_series()
        return candidates.str.contains(_BILLING_CODE).any()

    def match_auxiliary_codes(self, auxiliary_codes: pl.DataFrame) -> pl.DataFrame:
        """The `usages` that have an auxiliary code, with it."""
        return self.usages.join(auxiliary_codes, on=IDENTITY, nulls_equal=True)

    def get_auxiliary_code(self, auxiliary_codes: pl.DataFrame) -> pl.Expr | None:
        """The `CODING` code of each row that has one; None if no row of the table has."""
        matches = self.match_auxiliary_codes(auxiliary_codes)
        if matches.is_empty():
            return None
        keys = matches["key"] + "|" + matches["code"]
        return (self.key + "|" + self.code).replace_strict(keys, matches["auxiliary"], default=None)

    def _look_up(self, column: str) -> pl.Expr:
        return self.key.replace_strict(self.spellings["key"], self.spellings[column], default=None)


class Spellings:
    """The distinct ways in which one table's rows say what they are."""

    def __init__(self, table: OmopTable, stem: str, status_stem: str | None) -> None:
        self._table = table
        if f"{stem}_source_value" not in table.table:
            table.table.heading(f"{stem}_concept_id")
        fields = {
            "concept": table.whole(f"{stem}_concept_id"),
            "source": table.whole(f"{stem}_source_concept_id"),
            "type": table.whole(f"{stem}_type_concept_id"),
            "status_concept": table.whole(f"{status_stem}_concept_id"),
            "status_value": table.text(f"{status_stem}_source_value"),
            "value": table.text(f"{stem}_source_value"),
        }
        self._key = pl.concat_str(
            (field.cast(pl.String).fill_null("") for field in fields.values()), separator="\x1f"
        )
        self._found = table.count_distinct(key=self._key, **fields).with_columns(
            pl.col("concept", "source", "type", "status_concept").cast(pl.Int64)
        )

    @property
    def concepts(self) -> pl.Series:
        return pl.concat(self._found["concept", "source", "type", "status_concept"].get_columns())

    def assign_codes(
        self, concepts: pl.DataFrame, domain: Domain, local: str, icd_like: Mapping[Kind, str]
    ) -> Coding:
        """`local` prefixes source values; those that match `icd_like` may be ICD codes."""
        found = self._found.join(concepts, left_on="concept", right_on="id", how="left").join(
            concepts, left_on="source", right_on="id", how="left", suffix="_source"
        )
        found = _with_revisions(found, icd_like).with_columns(
            stated=normalise_icd(found, "vocabulary_source", "code_source"),
            misplaced=normalise_icd(found, "vocabulary", "code"),
        )
        ninth, tenth = pl.col("ninth"), pl.col("tenth")
        either = ninth.is_not_null() & tenth.is_not_null()
        fallback = pl.coalesce(
            format_code(),
            "OMOP/" + pl.col("concept").cast(pl.String),
            format_code("vocabulary_source", "code_source"),
            f"{local}/" + pl.col("value"),
            "OMOP/" + pl.col("source").cast(pl.String),
        )
        is_national = pl.col("vocabulary_source").is_in(NATIONAL_ICD10)
        found = found.with_columns(
            full=pl.coalesce(
                "stated", pl.when(~either).then(pl.coalesce(ninth, tenth)), "misplaced", fallback
            ),
            former=pl.when(is_national & pl.col("stated").is_not_null()).then(fallback),
            description=pl.coalesce("name", "name_source", "value"),
            lean=tenth.is_not_null().cast(pl.Int32) - ninth.is_not_null().cast(pl.Int32),
            either=either,
        )
        found = found.with_columns(status=get_status(found, concepts, domain, self._table.layout))
        code, lookups = self._get_code(found)
        return Coding(self._key, code, lookups, found, _list_usages(found, domain, local))

    def _get_code(self, found: pl.DataFrame) -> tuple[pl.Expr, list[Lookup]]:
        def spread(name: str, among: pl.DataFrame = found) -> pl.Expr:
            return self._key.replace_strict(among["key"], among[name], default=None)

        unsettled = found.filter("either")
        if unsettled.is_empty():
            return spread("full"), []
        sides = set(found["lean"]) - {0}
        lookups = []
        if len(sides) == 2 and _VISIT in self._table.table:
            lookups = [self._visit_revisions(spread("lean"), spread("either"))]
        lean = pl.col("#lean") if lookups else pl.lit(sum(sides))
        code = pl.coalesce(
            pl.when(lean < 0).then(spread("ninth", unsettled)),
            pl.when(lean > 0).then(spread("tenth", unsettled)),
            spread("full"),
        )
        return code, lookups

    def _visit_revisions(self, lean: pl.Expr, either: pl.Expr) -> Lookup:
        """A visit is coded in one revision, so its other codes tell E888.9 from E88.89."""
        totals = [pl.col("#lean").sum(), pl.col("either").any()]
        parts = [
            pl.DataFrame(
                {
                    _VISIT: rows.text("visit"),
                    "#lean": rows.column("lean").values,
                    "either": rows.column("either").values,
                }
            )
            .group_by(_VISIT)
            .agg(totals)
            for rows in self._table.scan(visit=_VISIT, lean=lean, either=either)
        ]
        visits = pl.concat(parts).group_by(_VISIT).agg(totals)
        return Lookup(_VISIT, visits.filter("either").drop("either"))


def _list_usages(found: pl.DataFrame, domain: Domain, local: str) -> pl.DataFrame:
    """See `Coding.usages`."""
    code, value = pl.col("code"), pl.col("value")
    rows = found.filter(pl.col("status").is_null()).rename({"code": "concept_code"})
    unsettled = rows.filter("either")
    candidates = pl.concat(
        [
            rows.with_columns(code="full"),
            *(unsettled.with_columns(code=revision) for revision in ("ninth", "tenth")),
        ]
    )
    is_listed = pl.col("code_source").is_not_null()
    has_own_code = (
        pl.lit(domain in ("diagnosis", "procedure"))
        & ~is_listed
        & ~code.str.starts_with("ICD")
        & value.ne_missing(pl.col("concept_code"))
        & (code != f"{local}/" + value)
    )
    return candidates.drop_nulls("code").select(
        "key",
        "code",
        "concept",
        "former",
        "row_count",
        source=pl.when(is_listed).then("source"),
        source_code=pl.when(has_own_code).then(f"{local}/" + value),
        domain=pl.lit(domain),
        is_certain=~pl.col("either"),
    )


def _with_revisions(found: pl.DataFrame, icd_like: Mapping[Kind, str]) -> pl.DataFrame:
    """Add `ninth` and `tenth`: what a source value is in each revision, if it is ICD at all.

    Item numbers can pass for ICD codes. So values count only where the vocabulary does not speak
    for them, and most values of the right shape and the same provenance are in the ICD tables.
    """
    value, is_local = pl.col("value"), pl.col("source").fill_null(0) >= _FIRST_LOCAL_CONCEPT
    unnamed = pl.col("vocabulary_source").is_null() | is_local
    for at, name in enumerate(("ninth", "tenth")):
        readings = [
            codes.normalise(
                found.select(pl.when(unnamed & value.str.contains(shape)).then(value)).to_series(),
                REVISIONS[kind][at],
            )
            for kind, shape in icd_like.items()
        ]
        found = found.with_columns(pl.coalesce(*readings, pl.lit(None, pl.String)).alias(name))
        found = found.with_columns(
            codes.known(found[name]).fill_null(False).alias(f"{name}_listed")
        )
    listed = pl.col("ninth_listed") | pl.col("tenth_listed")
    shaped = pl.col("ninth").is_not_null() | pl.col("tenth").is_not_null()
    is_icd = (listed.sum() >= _LISTED_SHARE * shaped.sum()).over("type", is_local)
    retired = ~listed & pl.col("concept").is_null()
    return found.with_columns(
        pl.when(is_icd & (pl.col(f"{name}_listed") | retired)).then(name).alias(name)
        for name in ("ninth", "tenth")
    )
