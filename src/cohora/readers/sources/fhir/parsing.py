"""From JSON documents to one row for each resource, holding only the elements that are read."""

import json
from typing import Any, NoReturn

import numpy as np
import polars as pl

from cohora.errors import CohoraError
from cohora.readers.tables.limits import JSON_DEPTH


def _element(*texts: str, **others: Any) -> pl.Struct:
    return pl.Struct({**dict.fromkeys(texts, pl.String), **others})


_CODING = _element("system", "code", "display")
_CONCEPT = _element("text", coding=pl.List(_CODING))
_IDENTIFIER = _element("system", "value")
_REFERENCE = _element("reference", "display", identifier=_IDENTIFIER)
_PERIOD = _element("start", "end")
_QUANTITY = _element("value", "comparator", "unit", "code")
UNREAD_VALUES = ("valueDateTime", "valueTime", "valuePeriod", "valueSampledData", "valueAttachment")
"""The types of Observation.value that are neither a number nor a word."""
_RESULT = _element(
    *("valueString", "valueInteger", "valueBoolean", "interpretation", *UNREAD_VALUES),
    code=_element("text", coding=pl.List(_element(*_CODING.to_schema(), "extension"))),
    valueQuantity=_QUANTITY,
    valueRatio=_element(numerator=_QUANTITY, denominator=_QUANTITY),
    valueRange=_element(low=_QUANTITY, high=_QUANTITY),
    valueCodeableConcept=_CONCEPT,
)
# One schema serves all types. Where two types give one name different shapes (partOf, priority),
# the shape that is not read comes out null. An object asked for as text comes out as its JSON,
# which serves the elements that have one shape in STU3 and another in R4.
_RESOURCE = _element(
    *("resourceType", "id", "status", "verificationStatus", "clinicalStatus", "category", "intent"),
    *("doNotPerform", "notDone", "notGiven", "taken", "reportedBoolean", "reportedReference"),
    *("gender", "active", "birthDate", "deceasedDateTime", "deceasedBoolean"),
    *("recordedDate", "assertedDate", "onsetDateTime", "performedDateTime", "effectiveDateTime"),
    *("effectiveInstant", "issued", "authoredOn", "dateAsserted", "reasonCode", "reason"),
    "type",
    **_RESULT.to_schema(),
    **dict.fromkeys(["period", "onsetPeriod", "performedPeriod", "effectivePeriod"], _PERIOD),
    **dict.fromkeys(["subject", "encounter", "context", "partOf", "serviceProvider"], _REFERENCE),
    **{"class": _CODING},
    meta=_element("versionId", "lastUpdated"),
    identifier=pl.List(_IDENTIFIER),
    name=pl.List(_element("family")),
    link=pl.List(_element("type", other=_REFERENCE)),
    extension=pl.List(
        _element("url", "valueDateTime", extension=pl.List(_element(valueCoding=_CODING)))
    ),
    modifierExtension=pl.List(_element("url", "valueBoolean")),
    priority=_CONCEPT,
    hospitalization=_element(dischargeDisposition=_CONCEPT, admitSource=_CONCEPT),
    diagnosis=pl.List(_element("rank", condition=_REFERENCE, use=_CONCEPT, role=_CONCEPT)),
    component=pl.List(_RESULT),
    medicationCodeableConcept=_CONCEPT,
    medicationReference=_REFERENCE,
    contained=pl.List(pl.String),
)
_ENTRY = _element(
    "fullUrl",
    resource=_RESOURCE,
    request=_element("method", "url"),
    response=_element("status", "etag", "lastModified"),
)
_FILE_LIST = pl.List(_element("url"))
_MANIFEST = _element("transactionTime", "request", output=_FILE_LIST, deleted=_FILE_LIST)
_DOCUMENT = _element(
    "timestamp",
    **_RESOURCE.to_schema(),
    **_MANIFEST.to_schema(),
    entry=pl.List(_ENTRY),
)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"{}[]\n'))
_STEPS = np.zeros(256, dtype=np.int8)
_STEPS[list(b"{[")], _STEPS[list(b"}]")] = 1, -1


def parse_documents(documents: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the resources, and the bulk export manifests.

    A resource has its elements, `file`, `line` and `sequence`, its index in input order. In a
    bundle it also has `entry`, `fullUrl`, `request`, `response`, `bundle_type` and `bundle_time`.
    """
    lines = documents["text"].str.replace_all("\n", " ", literal=True)
    data = "\n".join([*lines.to_list(), ""]).encode()
    _check_structure(data, documents)
    try:
        parsed = pl.read_ndjson(data, schema=_DOCUMENT.to_schema(), ignore_errors=True)
    except pl.exceptions.ComputeError as error:
        _explain(documents, str(error))
    parsed = parsed.hstack(documents.select("file", "line")).with_row_index("document")
    is_bundle = pl.col("resourceType").eq_missing("Bundle")
    is_manifest = pl.col("resourceType").is_null() & pl.col("transactionTime").is_not_null()
    location = ("file", "line", "document")
    entries = (
        parsed.filter(is_bundle & (pl.col("entry").list.len() > 0))
        .select(
            *location,
            "entry",
            bundle_type="type",
            bundle_time=pl.coalesce("timestamp", pl.col("meta").struct.field("lastUpdated")),
            number=pl.int_ranges(1, pl.col("entry").list.len() + 1),
        )
        .explode("entry", "number")
        .unnest("entry")
        .unnest("resource")
        .rename({"number": "entry"})
    )
    standalone = parsed.filter(~is_bundle).select(*location, *_RESOURCE.to_schema())
    sequence = pl.struct("document", "entry").rank("ordinal").cast(pl.Int64) - 1
    resources = pl.concat([entries, standalone], how="diagonal").with_columns(sequence=sequence)
    return resources, parsed.filter(is_manifest).select("file", *_MANIFEST.to_schema())


def parse_contained(containers: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each contained resource, with `container_index`, its row in `containers`."""
    texts = (
        containers.select("contained")
        .with_row_index("container_index")
        .explode("contained")
        .filter(pl.col("contained").str.starts_with("{"))
    )
    if texts.is_empty():
        return pl.DataFrame(schema={**_RESOURCE.to_schema(), "container_index": pl.UInt32})
    data = "\n".join(texts["contained"]).encode()
    parsed = pl.read_ndjson(data, schema=_RESOURCE.to_schema(), ignore_errors=True)
    return parsed.with_columns(texts["container_index"])


def place(row: dict[str, Any]) -> str:
    """Where the user finds a document or a resource."""
    steps = [f"{name} {row[name]}" for name in ("line", "entry") if row.get(name) is not None]
    return ", ".join([row["file"], *steps])


def _check_structure(data: bytes, documents: pl.DataFrame) -> None:
    """Refuse deep nesting before the parser meets it, and documents that are cut short."""
    bare = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    marks = np.frombuffer(bare.replace(b'""', b""), np.uint8)
    quoted = np.logical_xor.accumulate(marks == ord('"'))
    depth = np.cumsum(_STEPS[marks] * ~quoted, dtype=np.int32)
    ends = marks == ord("\n")
    bad = (depth > JSON_DEPTH) | (ends & (quoted | (depth != 0)))
    if bad.any():
        first = int(bad.argmax())
        document = documents.slice(int(ends[:first].sum()), 1)
        if depth[first] > JSON_DEPTH:
            raise CohoraError(
                f"{place(document.row(0, named=True))} nests JSON over {JSON_DEPTH} levels deep, "
                "which is past the limit. Check that it holds FHIR resources."
            )
        _explain(document, "a bracket or a quotation mark is not closed")
    arrays = documents.filter(pl.col("text").str.contains(r'^\s*\[\s*\{[\s\S]*"resourceType"'))
    if arrays.height:
        raise CohoraError(
            f"{place(arrays.row(0, named=True))} is a bare list of resources. Put them in a "
            "Bundle, or write one to a line in an .ndjson file."
        )


def _explain(documents: pl.DataFrame, cause: str) -> NoReturn:
    """Python's own parser is slow, but says where the fault is."""
    fix = "Correct it, or export the file again."
    for row in documents.iter_rows(named=True):
        try:
            # Python takes these two words, which JSON does not have.
            json.loads(row["text"].replace("NaN", "nan").replace("Infinity", "infinity"))
        except json.JSONDecodeError as error:
            near = row["text"][max(0, error.pos - 20) : error.pos + 20].strip()
            raise CohoraError(
                f"{row['file']}, line {row['line'] or error.lineno}, is not valid JSON "
                f"({error.msg.removesuffix(' at')}, near {near!r}). {fix}"
            ) from None
    files = ", ".join(documents["file"].unique(maintain_order=True).head(5))
    raise CohoraError(f"There is invalid JSON in {files} ({cause[:200]}). {fix}") from None
