"""Encounters as visits."""

import polars as pl

from cohora.errors import CohoraError
from cohora.readers.declared import Feed, Part
from cohora.readers.maps import Map
from cohora.readers.sources.fhir import links
from cohora.readers.sources.fhir.elements import at, known_by, parse_instant
from cohora.readers.sources.fhir.patients import PatientIndex
from cohora.readers.sources.fhir.terms import TERM_FIELDS, add_terms
from cohora.readers.sources.fhir.versions import VersionIndex
from cohora.records import Problem
from cohora.records import events as ev

_DOUBLINGS = 6
"""Enough to reach the top of parts within parts, 64 deep."""
_OPEN_STATUSES = ["arrived", "triaged", "in-progress", "onleave"]
_VISIT_NAMES = pl.Schema(
    {"name": pl.String, "patient": pl.String, "visit": pl.String, "encounter_is_void": pl.Boolean}
)
_LISTINGS = pl.Schema(
    {"name": pl.String, "patient": pl.String, "listed_in": pl.String, "is_principal": pl.Boolean}
)
_FINAL_USE = r'(?i)"(?:DD|billing|89100005)"|discharge|\bfinal|billing'
_PRINCIPAL_USE = r'(?i)"8319008"|princip(?:al|le)|primary|\bmain\b'
_OTHER_USE = (
    r'(?i)"(?:AD|CC|CM|pre-op|post-op|52870002|85097005)"|admi(?:ssion|tting)|complaint|comorbid'
    r"|secondary|working|referr"
)


class EncounterIndex:
    """The visits, and the visit that each reference to an Encounter leads to."""

    def __init__(
        self, rows: pl.DataFrame | None, versions: VersionIndex, patients: PatientIndex, layout: Map
    ) -> None:
        """`rows` are the flat Encounters, or None if the export has none."""
        self.feeds: list[Feed] = []
        self.notes: list[Problem] = []
        self.listings = pl.DataFrame(schema=_LISTINGS)
        """For each Condition's `name`, the first visit whose `diagnosis` lists it."""
        self.times = pl.DataFrame(schema={"start": ev.TIME, "end": ev.TIME, "updated": ev.TIME})
        """When each current Encounter started, ended and was last updated, in UTC."""
        self._names = pl.DataFrame(schema=_VISIT_NAMES)
        if rows is None:
            return
        if not rows.select(
            pl.coalesce(at("class_coding.code"), at("class_coding.display")).count()
        ).item():
            raise CohoraError(
                "No Encounter has a class in the form that FHIR R4 requires, one Coding, so "
                "hospital stays cannot be told from other visits. Export the records as R4."
            )
        rows = patients.add_patient(rows)
        deletions = versions.iter_deletions("Encounter")
        versions.resolve_rows("Encounter", links.append_deletions("Encounter", rows, deletions))
        rows = versions.add_state(rows).with_columns(reason=links.COMMON_REASON)
        rows = _add_visit(add_terms(rows, layout.terms.get("visit_type", {})))
        valid = rows.filter(pl.col("reason").is_null())
        self._names = _list_visit_names(rows)
        self.listings = _list_diagnoses(valid)
        self.times = valid.select(
            "updated", start=parse_instant(pl.col("start")), end=parse_instant(pl.col("end"))
        )
        self.feeds.append(_build_feed(rows))
        if reason_count := int(valid["has_reason"].sum()):
            self.notes.append(
                Problem(
                    problem="Encounters with a reasonCode, which may be a symptom or a suspicion",
                    count=reason_count,
                    action="the reason is not stored as a diagnosis",
                )
            )

    def add_visit(self, facts: pl.DataFrame) -> pl.DataFrame:
        """Add `visit`, and `encounter_is_void`, which is null if the Encounter is not exported."""
        facts = links.join_names(facts, "encounter", self._names, "patient")
        return facts.with_columns(visit=pl.coalesce("visit", links.get_literal_id("encounter")))


def _build_feed(rows: pl.DataFrame) -> Feed:
    part = Part(
        "visits",
        patient_id="patient",
        visit_id="id",
        admit_time=known_by(pl.col("start")),
        discharge_time=known_by(pl.col("end")),
        **{name: name for name in TERM_FIELDS},
        site="site",
    )
    # The end of a stay that is under way is the expected one.
    is_open = pl.col("may_be_stay") & pl.col("status").is_in(_OPEN_STATUSES).fill_null(False)
    is_imprecise = pl.min_horizontal(pl.col("start", "end").str.len_bytes()) < len("2021-03-31")
    rows = rows.with_columns(end=pl.when(~is_open).then("end")).with_columns(
        reason=pl.coalesce(
            "reason",
            pl.when(pl.col("visit") != pl.col("id")).then(
                pl.lit("part of another encounter, which takes its facts")
            ),
            pl.when(pl.col("stay") & is_imprecise).then(
                pl.lit("a stay dated only by month or year")
            ),
        )
    )
    return links.build_frame_feed("Encounter", rows, [part])


def _list_visit_names(rows: pl.DataFrame) -> pl.DataFrame:
    """Every copy's names lead to the visit of the current copy."""
    is_current = pl.col("state").is_null()
    rows = rows.drop_nulls("id").with_columns(
        visit=pl.coalesce(pl.col("visit").filter(is_current).first().over("patient", "id"), "id"),
        encounter_is_void=pl.col("reason").is_not_null().all().over("patient", "id"),
    )
    names = links.list_names(rows, "patient", "visit", "encounter_is_void")
    return links.drop_ambiguous(names, "name", "patient")


def _list_diagnoses(rows: pl.DataFrame) -> pl.DataFrame:
    """Return `_LISTINGS`. Each `use` has its own ranks, and those of discharge take priority."""
    use, condition = pl.col("use").fill_null(""), pl.col("condition")
    is_other, is_final = use.str.contains(_OTHER_USE), use.str.contains(_FINAL_USE)
    priority = (
        pl.when(is_other)
        .then(0)
        .when(use.str.contains(_PRINCIPAL_USE) & (pl.col("rank").fill_null(1) == 1))
        .then(3)
        .when(pl.col("rank") == 1)
        .then(1 + is_final.cast(pl.Int32))
        .otherwise(0)
    )
    return (
        rows.filter(pl.col("diagnoses").list.len() > 0)
        .sort(parse_instant(pl.col("start")), "id", nulls_last=True)
        .select("diagnoses", "patient", "id", listed_in="visit")
        .explode("diagnoses")
        .unnest("diagnoses")
        .with_columns(
            name=pl.when(condition.str.starts_with("#"))
            .then(pl.col("id") + condition)
            .otherwise(condition),
            priority=priority,
        )
        .with_columns(
            is_principal=(pl.col("priority") > 0)
            & (pl.col("priority") == pl.col("priority").max().over("patient", "id"))
        )
        .with_columns(pl.col("is_principal").any().over("patient", "listed_in", "name"))
        .unique(["patient", "name"], keep="first")
        .select(_LISTINGS.names())
    )


def _add_visit(rows: pl.DataFrame) -> pl.DataFrame:
    """Add `visit`: the id of the outermost encounter that each is part of, or its own."""
    stands = pl.col("reason").is_null()
    valid = rows.filter(stands).select("patient", "id", in_stay="stay")
    names = links.list_names(rows, "patient", "id").join(valid, on=["patient", "id"])
    parents = links.drop_ambiguous(names.rename({"id": "whole"}), "name", "patient")
    rows = links.join_names(rows, "parent", parents, "patient")
    # A stay is not lost inside the emergency-room visit that led to it.
    is_part = pl.col("in_stay") | ~pl.col("stay")
    rows = rows.with_columns(visit=pl.coalesce(pl.when(is_part).then("whole"), "id"))
    tops = rows.filter(stands & (pl.col("visit") == pl.col("id")))["id"]
    for _ in range(_DOUBLINGS):
        above = rows.filter(stands).select("patient", visit="id", above="visit")
        rows = rows.join(above, on=["patient", "visit"], how="left", maintain_order="left")
        rows = rows.with_columns(visit=pl.coalesce("above", "visit")).drop("above")
    # Encounters that are parts of each other have no top, and stand alone.
    return rows.with_columns(
        visit=pl.when(pl.col("visit").is_in(tops.implode())).then("visit").otherwise("id")
    )
