"""What each type of resource says."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl

from cohora.errors import CohoraError
from cohora.readers.cells.column import Conventions
from cohora.readers.declared import Feed, Field, Kind, Part, Source
from cohora.readers.maps import Map
from cohora.readers.sources.fhir import conditions, files, links
from cohora.readers.sources.fhir.encounters import EncounterIndex
from cohora.readers.sources.fhir.flattening import DELETIONS, FACT_TYPES
from cohora.readers.sources.fhir.medications import MedicationIndex
from cohora.readers.sources.fhir.observations import RESULT_FIELDS
from cohora.readers.sources.fhir.patients import PatientIndex
from cohora.readers.sources.fhir.relations import CodeRelations
from cohora.readers.sources.fhir.spool import OTHER, Spool, SpooledTable
from cohora.readers.sources.fhir.versions import VersionIndex
from cohora.readers.tables import Shelf
from cohora.records import Problem

_MAX_NAMED_TYPES = 40
_FACT: dict[str, Field] = {"patient_id": "patient", "visit_id": "visit", "time": "time"}
_REASONS = (*links.COMMON_REASONS, conditions.VOID_ENCOUNTER)


def fhir(shelf: Shelf, layout: Map) -> Source | None:
    if not (paths := _paths(shelf)):
        return None
    spool = Spool(paths)
    if not any(kind in spool for kind in ("Patient", "Encounter", "Medication", *FACT_TYPES)):
        kinds = ", ".join(
            sorted({*spool.unread_counts, *spool.row_counts} - {OTHER})[:_MAX_NAMED_TYPES]
        )
        raise CohoraError(
            f"{shelf.name} holds no FHIR resources about patients: it has "
            f"{kinds or 'none at all'}. Give the folder with the Patient and Encounter resources."
        )
    versions = VersionIndex(spool)
    patients = PatientIndex(spool.read("Patient"), versions)
    encounters = EncounterIndex(spool.read("Encounter"), versions, patients, layout)
    medications = MedicationIndex(spool.read("Medication"), versions)
    for kind in (*FACT_TYPES, "DiagnosticReport"):
        if kind in spool:
            versions.resolve_spooled(kind, patients.add_patient)

    relations = CodeRelations(spool, versions)

    def prepare_facts(
        finish: Callable[[pl.DataFrame], pl.DataFrame], rows: pl.DataFrame
    ) -> pl.DataFrame:
        rows = encounters.add_visit(patients.add_patient(versions.add_state(rows)))
        return finish(rows.with_columns(reason=links.COMMON_REASON))

    feeds = [*patients.feeds, *encounters.feeds, *medications.feeds]
    for kind in filter(spool.__contains__, FACT_TYPES):
        parts, finish = _declare_facts(kind, spool, encounters, medications, relations)
        table = SpooledTable(spool, kind, partial(prepare_facts, finish))
        feeds.append(links.build_feed(table, parts, _REASONS))
    feeds += _build_unstored_feeds(spool)
    notes = [*encounters.notes, *_count_unread_values(spool, versions)]
    return Source(
        "FHIR",
        feeds,
        conventions=Conventions(decimal="."),
        problems=patients.problems,
        notes=notes,
        concepts=relations.table,
    )


def _paths(shelf: Shelf) -> list[Path]:
    place = shelf.file or shelf.folder
    if place is None or (shelf.folder and ("visits" in shelf or "events" in shelf)):
        return []
    paths = files.candidates(place)
    named_json = shelf.file is not None and files.is_json(shelf.file)
    return paths if named_json or any(map(files.holds_resources, paths)) else []


def _declare_facts(
    kind: str,
    spool: Spool,
    encounters: EncounterIndex,
    medications: MedicationIndex,
    relations: CodeRelations,
) -> tuple[list[Part], Callable[[pl.DataFrame], pl.DataFrame]]:
    """Return the parts of a type of fact, and the function that adds their last columns."""
    if kind == "Condition":
        load_days = conditions.find_load_days(spool, encounters)
        parts = _declare_codes("diagnoses", "DIAGNOSIS", rank="rank", status="verification")
        return parts, lambda rows: conditions.resolve_conditions(
            relations.add_auxiliary_code(kind, rows), encounters, load_days
        )
    if kind == "Procedure":
        parts = _declare_codes("procedures", "PROCEDURE")
        return parts, partial(relations.add_auxiliary_code, kind)
    if kind == "Observation":
        return _declare_results(spool), lambda rows: rows
    part = Part("medications", **_FACT, code="code", description="description")
    return [part], medications.add_drug


def _declare_codes(kind: Kind, local_system: str, **fields: Field) -> list[Part]:
    """The part for a row's code, and the one for its auxiliary code, which has the same time."""
    system, auxiliary = pl.col("system").fill_null(local_system), pl.col("auxiliary")
    fields = {**_FACT, **fields}
    return [
        Part(kind, **fields, code="code", system=system, description="description"),
        Part(
            kind,
            auxiliary.is_not_null(),
            **{name: field for name, field in fields.items() if name != "rank"},
            system=auxiliary.str.extract("^([^/]*)"),
            code=auxiliary.str.replace("^[^/]*/", ""),
        ),
    ]


def _declare_results(spool: Spool) -> list[Part]:
    shared = {**_FACT, "result_time": "issued"}
    sizes = pl.col("components").list.len()
    # A panel such as blood pressure says nothing beyond its components.
    is_result = pl.col("value").is_not_null() | pl.col("code").is_not_null() & sizes.is_null()
    parts = [Part("labs", is_result, **shared, **{name: name for name in RESULT_FIELDS})]
    batches = spool.iter_batches("Observation", ["components"])
    for index in range(max(rows.select(sizes.max()).item() or 0 for rows in batches)):
        component = pl.col("components").list.get(index, null_on_oob=True).struct
        fields = {name: component.field(name) for name in RESULT_FIELDS}
        has_result = pl.coalesce(fields["value"], fields["flag"]).is_not_null()
        parts.append(Part("labs", has_result, **shared, **fields))
    return parts


def _count_unread_values(spool: Spool, versions: VersionIndex) -> list[Problem]:
    in_component = pl.col("components").list.eval(pl.element().struct["has_unread_value"])
    columns = ["sequence", "exclusion", "has_unread_value", "components"]
    count = sum(
        versions.add_state(rows)
        .filter(pl.coalesce("state", "exclusion").is_null())
        .filter(pl.col("has_unread_value") | in_component.list.any())
        .height
        for rows in spool.iter_batches("Observation", columns)
    )
    problem = "Observations whose value is a time, a period, sampled data or an attachment"
    return (
        [Problem(problem=problem, count=count, action="the value is not stored")] if count else []
    )


def _build_unstored_feeds(spool: Spool) -> list[Feed]:
    """Feeds that only count their rows: deletions, and the types that are not read."""
    feeds = []
    if DELETIONS in spool:
        is_applicable = pl.col("id").is_not_null() | (
            pl.col("deleted_type").is_in(["Patient", "Encounter"])
            & pl.col("url").str.contains(r"\?(?:identifier|_id)=[^&]+$")
        )
        skip = {
            "deletes a resource": is_applicable,
            "deletes by a search that is not evaluated": pl.col("url").is_not_null(),
        }
        feeds.append(Feed(SpooledTable(spool, DELETIONS), [], skip=skip))
    if OTHER in spool:
        skip = {
            f"{kind} is not read": pl.col("resourceType") == kind
            for kind, _ in spool.unread_counts.most_common(_MAX_NAMED_TYPES)
        }
        feeds.append(Feed(SpooledTable(spool, OTHER), [], skip={**skip, "not read": pl.lit(True)}))
    return feeds
