"""Builders of small FHIR exports."""

import json

from hospital import assert_valid_store, events, read

ICD10 = "http://hl7.org/fhir/sid/icd-10-cm"
LOINC = "http://loinc.org"
SNOMED = "http://snomed.info/sct"


def make_concept(system, code, **elements):
    return {"coding": [{"system": system, "code": code, **elements}]}


def make_reference(text):
    return {"reference": text}


def make_meta(version=None, updated=None):
    return {"versionId": version and str(version), "lastUpdated": updated}


def make_patient(id="p", born="1950-01-01", mrn=None, **elements):
    identifiers = {"identifier": [{"system": "urn:mrn", "value": mrn}]} if mrn else {}
    return {"resourceType": "Patient", "id": id, "birthDate": born, **identifiers, **elements}


def make_resource(kind, id, patient="p", **elements):
    subject = make_reference(f"Patient/{patient}")
    return {"resourceType": kind, "id": id, "subject": subject, **elements}


def make_encounter(id="e", start="2021-03-01", end="2021-03-05", **elements):
    elements = {"class": {"code": "IMP"}, "period": {"start": start, "end": end}, **elements}
    return make_resource("Encounter", id, **elements)


def make_condition(id="c", code="I50.9", **elements):
    concept = make_concept(ICD10, code) if isinstance(code, str) else code
    return make_resource("Condition", id, code=concept, **elements)


def make_observation(id="o", value=None, **elements):
    defaults = {"code": make_concept(LOINC, "2160-0"), "effectiveDateTime": "2021-03-02"}
    quantity = {} if value is None else {"valueQuantity": {"value": value}}
    return make_resource("Observation", id, **{**defaults, **quantity, **elements})


def make_bundle(*entries, type="collection", server=None, **elements):
    def make_entry(entry):
        if "resourceType" not in entry:
            return entry
        url = server and f"{server}/{entry['resourceType']}/{entry['id']}"
        return {"fullUrl": url, "resource": entry}

    entries = [make_entry(entry) for entry in entries]
    return {"resourceType": "Bundle", "type": type, "entry": entries, **elements}


def make_deletion(url, **response):
    return {"request": {"method": "DELETE", "url": url}, "response": response}


def read_export(directory, files, **options):
    """Import `files`: a list of documents, or a dictionary of such lists by relative path."""
    for name, documents in (files if isinstance(files, dict) else {"all.ndjson": files}).items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(one) + "\n" for one in documents), encoding="utf-8")
    records = read(directory, **options)
    assert_valid_store(records)
    return records


def list_events(records, prefix, *columns):
    return sorted(events(records, prefix).select(columns).rows(), key=str)


def get_exclusions(records, table):
    return next(count.excluded for count in records.info.tables if count.table == table)
