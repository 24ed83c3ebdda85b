"""Each type of resource as a flat table."""

from collections.abc import Callable

import polars as pl

from cohora.readers.sources.fhir import elements as el
from cohora.readers.sources.fhir import statuses
from cohora.readers.sources.fhir.elements import at, select_date
from cohora.readers.sources.fhir.observations import flatten_components, flatten_results
from cohora.readers.sources.fhir.parsing import parse_contained

DELETIONS = "Deletions"
DRUG_USES = ("MedicationRequest", "MedicationStatement", "MedicationAdministration")
FACT_TYPES = ("Condition", "Procedure", "Observation", *DRUG_USES)

_REQUEST_URL = pl.coalesce(at("request.url"), "fullUrl")
_ID = pl.coalesce(
    "id",
    pl.when(at("request.method") == "PUT").then(_REQUEST_URL.str.extract(r"^[^?]*/([^/?]+)$")),
    pl.col("fullUrl").str.extract(r"([^:/]+)(?:/_history/[^/]*)?$"),
)
_METADATA = {
    **{name: pl.col(name) for name in ("sequence", "file", "is_contained")},
    "id": _ID,
    "urn": pl.col("fullUrl").str.extract(r"^(urn:.+)"),
    "server": el.parse_server(pl.col("fullUrl")),
    "version": pl.coalesce(
        at("meta.versionId"),
        at("response.etag").str.extract(r'^(?:W/)?"?([^"]+)'),
        pl.col("fullUrl").str.extract(r"/_history/([^/]+)$"),
        _REQUEST_URL.str.extract(r"/_history/([^/]+)$"),
    ).cast(pl.Float64, strict=False),
    "updated": el.parse_instant(pl.coalesce(at("meta.lastUpdated"), at("response.lastModified"))),
    "in_history": pl.col("bundle_type").eq_missing("history"),
    # The time of a history bundle is that of the query, and so orders none of its entries.
    "exported": el.parse_instant(
        pl.when(pl.col("bundle_type").ne_missing("history")).then("bundle_time")
    ),
}
"""What identifies a copy of a resource, and orders it among the other copies."""
_IDENTIFIERS = pl.col("identifier").list.eval(el.identified(pl.element())).list.drop_nulls()
_FACT = {
    **_METADATA,
    "subject": el.target(pl.col("subject"), "Patient"),
    "subject_server": el.parse_server(at("subject.reference")),
    "encounter": el.target(pl.coalesce("encounter", "context"), "Encounter"),
    "status": statuses.get_status(),
    "exclusion": statuses.get_exclusion(),
}
_DRUG_TIMES = ("authoredOn", "dateAsserted", "effectiveDateTime", "effectivePeriod.start")
_PROCEDURE_TIMES = ("performedDateTime", "performedPeriod.end", "performedPeriod.start")
_EFFECTIVE_TIMES = (
    *("effectiveDateTime", "effectiveInstant"),
    *("effectivePeriod.end", "effectivePeriod.start"),
)
_ENTRY_COLUMNS = (
    *("sequence", "file", "line", "entry", "document", "fullUrl", "request", "response"),
    *("bundle_type", "bundle_time", "meta"),
)


def label_resources(resources: pl.DataFrame) -> pl.DataFrame:
    """Add `is_contained` and `container_time`, and give DELETE entries the type `DELETIONS`."""
    has_failed = at("response.status").str.contains(r"^[45]\d\d").fill_null(False)
    is_deletion = (at("request.method").str.to_uppercase() == "DELETE") & ~has_failed
    return resources.with_columns(
        resourceType=pl.when(is_deletion).then(pl.lit(DELETIONS)).otherwise("resourceType"),
        is_contained=False,
        container_time=pl.lit(None, pl.String),
    )


def extract_contained(containers: pl.DataFrame) -> pl.DataFrame:
    """Return the resources inside `containers`, with the columns of `label_resources`.

    Each shares its container's `sequence`, and so is superseded or deleted with it. A contained
    Medication only names its container's drug, and is not returned.
    """
    contained = parse_contained(containers).filter(pl.col("resourceType").ne_missing("Medication"))
    container_id = _ID.fill_null(pl.col("sequence").cast(pl.String))

    def refer_to_container(kind: str, otherwise: pl.Expr) -> pl.Expr:
        reference = pl.struct(reference=f"{kind}/" + container_id, display=None, identifier=None)
        is_kind = pl.col("resourceType") == kind
        return (
            pl.when(is_kind).then(reference.cast(containers.schema["subject"])).otherwise(otherwise)
        )

    inherited = containers.select(
        *_ENTRY_COLUMNS,
        container_id=container_id,
        container_subject=refer_to_container("Patient", pl.col("subject")),
        container_encounter=refer_to_container("Encounter", pl.coalesce("encounter", "context")),
        container_is_void=statuses.get_exclusion() == statuses.ENTERED_IN_ERROR,
        container_time=pl.coalesce(
            at(path)
            for path in (
                "issued",
                "recordedDate",
                *_PROCEDURE_TIMES,
                *_EFFECTIVE_TIMES,
                *_DRUG_TIMES,
            )
        ),
    )[contained["container_index"]]

    def inherit(name: str, own: pl.Expr) -> pl.Expr:
        is_local = own.struct["reference"].str.starts_with("#").fill_null(False)
        return pl.when(own.is_null() | is_local).then(f"container_{name}").otherwise(own)

    return (
        contained.drop("meta")
        .hstack(inherited)
        .with_columns(
            id=pl.col("container_id") + "#" + pl.col("id").fill_null(""),
            subject=inherit("subject", pl.col("subject")),
            encounter=inherit("encounter", pl.coalesce("encounter", "context")),
            status=pl.when("container_is_void")
            .then(pl.lit("entered-in-error"))
            .otherwise("status"),
            fullUrl=pl.when(pl.col("fullUrl").str.starts_with("http")).then("fullUrl"),
            is_contained=True,
        )
        .select(containers.columns)
    )


def _flatten_deletions(rows: pl.DataFrame) -> pl.DataFrame:
    url = _REQUEST_URL.str.replace(r"/_history/[^/]*$", "")
    resource_type = url.str.extract(r"(?:^|/)([A-Z][A-Za-z]+)(?:/[^/?]+$|\?)")
    return rows.select(**_METADATA, deleted_type=resource_type, url=url).with_columns(
        id=pl.col("url").str.extract(r"^[^?]*/([^/?]+)$"),
        server=pl.coalesce(el.parse_server(pl.col("url")), "server"),
    )


def _flatten_patients(rows: pl.DataFrame) -> pl.DataFrame:
    def get_category(name: str) -> pl.Expr:
        named = pl.element().struct.field("url").str.ends_with(f"us-core-{name}")
        parts = pl.col("extension").list.filter(named).list.first().struct.field("extension")
        codings = parts.list.eval(pl.element().struct.field("valueCoding"))
        return codings.list.drop_nulls().list.first()

    is_hispanic = get_category("ethnicity").struct.field("code") == "2135-2"
    link = pl.element().struct
    return rows.select(
        "gender",
        "active",
        **_METADATA,
        identifiers=_IDENTIFIERS,
        family=pl.col("name").list.first().struct["family"].str.to_lowercase(),
        born=select_date(rows, "birthDate"),
        died=el.known_by(select_date(rows, "deceasedDateTime")),
        dead=pl.col("deceasedBoolean"),
        ethnicity=pl.when(is_hispanic)
        .then(pl.lit("hispanic or latino"))
        .otherwise(get_category("race").struct.field("display")),
        links=pl.col("link").list.eval(
            pl.struct(
                link_type=link["type"],
                subject=el.target(link["other"], "Patient"),
                subject_server=el.parse_server(link["other"].struct["reference"]),
            )
        ),
    )


def _flatten_encounters(rows: pl.DataFrame) -> pl.DataFrame:
    systems = pl.col("identifier").list.eval(pl.element().struct.field("system")).list.join(" ")
    diagnosis = pl.element().struct
    return rows.select(
        **_FACT,
        identifiers=_IDENTIFIERS,
        parent=el.target(pl.col("partOf"), "Encounter"),
        start=select_date(rows, "period.start"),
        end=select_date(rows, "period.end"),
        class_coding="class",
        encounter_types="type",
        priority="priority",
        admit_source=at("hospitalization.admitSource"),
        disposition=at("hospitalization.dischargeDisposition"),
        mimic_admission=systems.str.contains(r"mimic\S*/encounter-hosp").fill_null(False),
        site=el.target(pl.col("serviceProvider"), "Organization").str.extract(r"([^:|?]+)$"),
        has_reason=pl.any_horizontal(pl.col("reasonCode", "reason").str.contains('"code"|"text"')),
        diagnoses=pl.col("diagnosis").list.eval(
            pl.struct(
                condition=pl.coalesce(
                    el.target(diagnosis["condition"], "Condition"),
                    diagnosis["condition"].struct["reference"].str.extract("^(#.+)"),
                ),
                rank=diagnosis["rank"].cast(pl.Float64, strict=False),
                use=pl.coalesce(diagnosis["use"], diagnosis["role"]).struct.json_encode(),
            )
        ),
    ).with_columns(fingerprint=pl.col("start").hash())


def _add_fingerprint(rows: pl.DataFrame, *columns: str) -> pl.DataFrame:
    """Add a hash of what was recorded and when, which tells a reused id from a new version."""
    return rows.with_columns(fingerprint=pl.struct("code", *columns).hash())


def _flatten_conditions(rows: pl.DataFrame) -> pl.DataFrame:
    extension = pl.element().struct
    asserted = pl.col("extension").list.filter(extension["url"].str.contains("(?i)asserted-?date$"))
    rows = rows.with_columns(
        assertedDate=pl.coalesce("assertedDate", asserted.list.first().struct["valueDateTime"]),
        exclusion=statuses.get_condition_exclusion(),
    )
    last_updated = at("meta.lastUpdated")
    recorded = select_date(rows, "recordedDate", "assertedDate", "container_time")
    flat = el.with_coding(rows, pl.col("code")).select(
        *("system", "code", "description", "codings"),
        **{**_FACT, "exclusion": pl.col("exclusion")},
        identifiers=_IDENTIFIERS,
        verification=statuses.get_local_verification(),
        recorded=el.known_by(recorded),
        onset=el.known_by(select_date(rows, "onsetDateTime", "onsetPeriod.start")),
        last_updated=el.known_by(pl.when(el.is_date(last_updated)).then(last_updated)),
    )
    return _add_fingerprint(flat, "recorded", "onset", "encounter")


def _flatten_procedures(rows: pl.DataFrame) -> pl.DataFrame:
    flat = el.with_coding(rows, pl.col("code")).select(
        *("system", "code", "description", "codings"),
        **_FACT,
        time=el.known_by(select_date(rows, *_PROCEDURE_TIMES, "container_time")),
    )
    return _add_fingerprint(flat, "time", "encounter")


def _flatten_observations(rows: pl.DataFrame) -> pl.DataFrame:
    flat = rows.select(
        **_FACT,
        time=el.known_by(select_date(rows, *_EFFECTIVE_TIMES)),
        issued=el.known_by(select_date(rows, "issued", "container_time")),
    )
    flat = flat.hstack(flatten_results(rows)).with_columns(flatten_components(rows))
    return _add_fingerprint(flat, "time", "encounter")


def _flatten_drug_uses(rows: pl.DataFrame) -> pl.DataFrame:
    medications = (
        parse_contained(rows)
        .filter(resourceType="Medication")
        .select("container_index", contained_id="#" + pl.col("id"), contained_code="code")
        .unique(["container_index", "contained_id"], keep="first")
    )
    keyed = rows.with_row_index("container_index").with_columns(
        contained_id=at("medicationReference.reference")
    )
    rows = keyed.join(
        medications, on=["container_index", "contained_id"], how="left", maintain_order="left"
    )
    concept = pl.col("medicationCodeableConcept")
    drug = pl.coalesce(
        pl.col("contained_code").cast(rows.schema["medicationCodeableConcept"], strict=False),
        concept,
    )
    flat = el.with_coding(rows, drug).select(
        "description",
        **_FACT,
        code=el.full_code(),
        medication=el.target(pl.col("medicationReference"), "Medication"),
        named=at("medicationReference.display"),
        time=el.known_by(select_date(rows, *_DRUG_TIMES, "container_time")),
    )
    return _add_fingerprint(flat, "medication", "time", "encounter")


def _flatten_medications(rows: pl.DataFrame) -> pl.DataFrame:
    flat = el.with_coding(rows, pl.col("code")).select(
        "description", **_METADATA, identifiers=_IDENTIFIERS, code=el.full_code()
    )
    return _add_fingerprint(flat)


def _flatten_reports(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.select(**_FACT)


FLATTEN: dict[str, Callable[[pl.DataFrame], pl.DataFrame]] = {
    "Patient": _flatten_patients,
    "Encounter": _flatten_encounters,
    "Condition": _flatten_conditions,
    "Procedure": _flatten_procedures,
    "Observation": _flatten_observations,
    **dict.fromkeys(DRUG_USES, _flatten_drug_uses),
    "Medication": _flatten_medications,
    "DiagnosticReport": _flatten_reports,
    DELETIONS: _flatten_deletions,
}
"""A DiagnosticReport is not stored, but its version decides which contained Observations are."""
