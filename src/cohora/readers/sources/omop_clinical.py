"""OMOP's clinical tables: what each row says, and when it became known."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from cohora.codes.systems import Kind
from cohora.readers.declared import Feed, Field, Part
from cohora.readers.sources.omop_codes import Coding, Spellings, name_of
from cohora.readers.sources.omop_relations import Relations
from cohora.readers.sources.omop_tables import OmopTable
from cohora.records.concepts import Domain


class TableSpec(NamedTuple):
    stem: str
    time: str
    domain: Domain
    local: str
    """The prefix of a code that is only a source value."""
    icd_like: Mapping[Kind, str] = {}
    """The shapes of source values that may be ICD codes."""
    status_stem: str | None = None
    """The stem of the columns that may say that a diagnosis is suspected or a relative's."""


# The vocabulary sends some diagnosis codes, such as "history of", to other tables.
SPECS = {
    "condition_occurrence": TableSpec(
        "condition",
        "condition_start",
        "diagnosis",
        "DIAGNOSIS",
        {"diagnosis": r"^\w\d\w"},
        "condition_status",
    ),
    "procedure_occurrence": TableSpec(
        "procedure",
        "procedure",
        "procedure",
        "PROCEDURE",
        {"procedure": r"^\w\w[\w.]", "diagnosis": r"^[VZ]\d"},
    ),
    "drug_exposure": TableSpec("drug", "drug_exposure_start", "drug", "DRUG"),
    "device_exposure": TableSpec("device", "device_exposure_start", "device", "DEVICE"),
    "measurement": TableSpec("measurement", "measurement", "measurement", "LAB"),
    "observation": TableSpec(
        "observation",
        "observation",
        "observation",
        "OBSERVATION",
        {"diagnosis": r"^[ERT-Z]\d\d"},
        "qualifier",
    ),
}

# Type concepts of problem lists, orders and lab results.
_BEDSIDE_TYPES = [32840, 38000245, 32833, 32856]
_BILLING_TYPES = [
    *range(32810, 32817),  # Claim to Dental claim
    32821,  # EHR billing record
    *(32823, 32824),  # EHR discharge record and summary
    *range(32844, 32847),  # Facility claim
    *range(32852, 32856),  # Hospital cost, Inpatient claim
    *range(32859, 32862),  # Outpatient claim
    *(32869, 32871, 32872, 32873),  # Pharmacy claim, Professional claim
    *(32881, 32886),  # Standard algorithm from claims, Vision claim
]
# The type vocabularies that were retired in 2020.
_LEGACY_BILLING_TYPES = [
    32019,  # EHR billing diagnosis
    38000179,  # Physician administered drug (identified as procedure)
    *range(38000183, 38000245),  # Inpatient and outpatient headers and details of conditions
    *range(38000248, 38000275),  # The same of procedures
    *range(44786627, 44786632),  # Primary and secondary conditions and procedures
]
_BILLING_NAME = r"(?i)claim|billing|\b(?:in|out)patient (?:header|detail)|facility header|\bcost\b"
_PRINCIPAL = [32902, 32903, 44786627, 38000183, 38000199]
_OPERATORS = {4171756: "<", 4171754: "<=", 4172704: ">", 4171755: ">="}
_RESULT_SCHEMA = pl.Schema(
    dict.fromkeys(["type", "answer", "unit", "number"], pl.Int64())
    | {"operator": pl.String(), "flag": pl.String(), "row_count": pl.Int64()}
)

Notes = Counter[tuple[str, str]]
"""Row counts by what was found and what was done."""


class ClinicalTable:
    def __init__(self, name: str, table: OmopTable) -> None:
        self._spec, self._table = SPECS[name], table
        self._spellings = Spellings(table, self._spec.stem, self._spec.status_stem)
        self._has_values = name in ("measurement", "observation")
        self._answer, self._unit = (
            table.whole("value_as_concept_id"),
            table.whole("unit_concept_id"),
        )
        self._operator = pl.when(table.text("value_as_number").is_not_null()).then(
            table.whole("operator_concept_id").replace_strict(_OPERATORS, default=None)
        )
        self._type = table.whole(f"{self._spec.stem}_type_concept_id")
        self._results = pl.DataFrame(schema=_RESULT_SCHEMA)
        if self._has_values:
            self._results = table.count_distinct(
                type=self._type,
                answer=self._answer,
                unit=self._unit,
                number=table.text("value_as_number").is_not_null().cast(pl.Int64),
                operator=self._operator,
                flag=self._get_flag(),
            ).cast(_RESULT_SCHEMA)

    @property
    def concept_ids(self) -> pl.Series:
        return pl.concat([self._spellings.concepts, self._results["answer"], self._results["unit"]])

    def assign_codes(self, concepts: pl.DataFrame) -> Coding:
        spec = self._spec
        return self._spellings.assign_codes(concepts, spec.domain, spec.local, spec.icd_like)

    def build_feed(self, coding: Coding, relations: Relations, concepts: pl.DataFrame) -> Feed:
        spec, table = self._spec, self._table
        is_billed = self._is_billed_type(concepts)
        is_coded = pl.lit(spec.domain in ("diagnosis", "procedure"))
        if coding.has_billing_codes:
            is_billed |= coding.is_billing_code
            is_coded |= coding.is_billing_code
        if coding.has_statuses:
            is_coded |= coding.status.is_not_null()
        is_principal = table.whole("condition_status_concept_id").is_in(_PRINCIPAL)
        is_principal |= self._type.is_in(_PRINCIPAL)
        shared: dict[str, Field] = {
            "patient_id": "person_id",
            "visit_id": table.id("visit_occurrence_id"),
            "time": table.time(spec.time),
            "billed": is_billed,
        }

        def build_parts(code: pl.Expr, when: pl.Expr, **fields: Field) -> list[Part]:
            """A coded part for diagnoses and procedures, and one with any values for the rest."""
            coded = Part(
                "procedures" if spec.domain == "procedure" else "diagnoses",
                when & is_coded,
                **shared,
                **{name: fields[name] for name in ("description", "status") if name in fields},
                system=code.str.extract("^([^/]*)"),
                code=code.str.replace("^[^/]*/", ""),
                rank=pl.when(is_billed & is_principal).then(1),
            )
            if spec.domain in ("diagnosis", "procedure"):
                return [coded]
            return [coded, Part("facts", when & ~is_coded, **shared, **fields, code=code)]

        fields = {"description": coding.description, **self._get_value_fields(concepts)}
        if coding.has_statuses:
            fields["status"] = coding.status
        parts = build_parts(coding.code, pl.lit(True), **fields)
        if (auxiliary := coding.get_auxiliary_code(relations.auxiliary_codes)) is not None:
            parts += build_parts(auxiliary, auxiliary.is_not_null())
        return replace(table.feed(*parts), lookups=[*coding.lookups, *table.lookups])

    def count_actions(self, coding: Coding, relations: Relations, concepts: pl.DataFrame) -> Notes:
        def count_rows(frame: pl.DataFrame, *which: pl.Expr) -> int:
            return int(frame.filter(*which)["row_count"].sum())

        spellings, results = coding.spellings, self._results
        is_claim = pl.col("type").is_in(self._list_billing_types(concepts))
        has_auxiliary = coding.match_auxiliary_codes(relations.auxiliary_codes)["key"].implode()
        return Counter(
            {
                (
                    "Rows with the type concept of a claim or a billing record",
                    "known no sooner than the end of their visit",
                ): count_rows(spellings, is_claim),
                (
                    "Rows whose source concept is in a national variant of ICD-10",
                    "stored under their ICD-10 code",
                ): count_rows(spellings, pl.col("former").is_not_null()),
                (
                    "Rows that share a code and differ in standard concept or source code",
                    "each keeps its own, in a CODING event beside it",
                ): count_rows(spellings, pl.col("key").is_in(has_auxiliary)),
                (
                    "Results with an operator, such as <",
                    "read as that bound",
                ): count_rows(results, pl.col("operator").is_not_null()),
                (
                    "Results outside their own range_low and range_high",
                    "flagged low or high",
                ): count_rows(results, pl.col("flag").is_not_null()),
            }
        )

    def _is_billed_type(self, concepts: pl.DataFrame) -> pl.Expr:
        if self._spec.domain in ("diagnosis", "procedure"):
            # Many sites date billing codes at admission, and give them the generic type "EHR".
            return ~self._type.is_in(_BEDSIDE_TYPES).fill_null(False)
        return self._type.is_in(self._list_billing_types(concepts)).fill_null(False)

    def _list_billing_types(self, concepts: pl.DataFrame) -> list[int]:
        """Concept ids that, as a row's type in this table, mean a claim or a billing record."""
        named = concepts.filter(pl.col("name").str.contains(_BILLING_NAME))["id"]
        # Claims carry no results. Some ETLs, Synthea's among them, give results the retired types
        # of claim lines, which had no counterpart for a measurement.
        row_count = pl.col("row_count")
        of_results = (
            self._results.filter(pl.col("type").is_in(_LEGACY_BILLING_TYPES))
            .group_by("type")
            .agg(fraction=(pl.col("number") * row_count).sum() / row_count.sum())
            .filter(pl.col("fraction") > 0.5)["type"]
        )
        return sorted({*_BILLING_TYPES, *_LEGACY_BILLING_TYPES, *named} - set(of_results))

    def _get_flag(self) -> pl.Expr:
        """`low` or `high` for a number that is certainly outside the row's own normal range."""
        value, low, high = (
            self._table.text(name).cast(pl.Float64, strict=False).fill_nan(None)
            for name in ("value_as_number", "range_low", "range_high")
        )
        sign = self._operator.str.head(1).fill_null("=")
        # ETLs write 0 to 0 for an unknown range.
        is_range = (low < high).fill_null(True)
        return (
            pl.when(is_range & (value > high) & (sign != "<"))
            .then(pl.lit("high"))
            .when(is_range & (value < low) & (sign != ">"))
            .then(pl.lit("low"))
        )

    def _get_value_fields(self, concepts: pl.DataFrame) -> dict[str, pl.Expr]:
        if not self._has_values:
            return {}
        table, answer, unit = self._table, self._answer, self._unit
        number = table.text("value_as_number")
        if self._results["operator"].count():
            number = self._operator.fill_null("") + number
        fields = {
            "value": pl.coalesce(
                number,
                table.text("value_as_string"),
                name_of(answer, concepts),
                table.text("value_source_value"),
                "OMOP/" + answer.cast(pl.String),
            ),
            "unit": pl.coalesce(
                name_of(unit, concepts, "code"),
                table.text("unit_source_value"),
                "OMOP/" + unit.cast(pl.String),
            ),
        }
        return fields | ({"flag": self._get_flag()} if self._results["flag"].count() else {})
