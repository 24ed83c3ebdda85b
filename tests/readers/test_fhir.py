import gzip
import json
import tarfile
import zipfile
from collections import Counter

import pytest
from hospital import assert_valid_store, at, events, read

import cohora
from cohora.readers.sources.fhir import files
from cohora.readers.tables import limits

ICD10, LOINC = "http://hl7.org/fhir/sid/icd-10-cm", "http://loinc.org"
PATIENT = {"resourceType": "Patient", "id": "p", "gender": "female", "birthDate": "1950-03"}


def concept(system, code):
    return {"coding": [{"system": system, "code": code}]}


def to(reference):
    return {"reference": reference}


def resource(kind, **elements):
    return {"resourceType": kind, "subject": to("Patient/p"), **elements}


def encounter(id="e", kind="IMP", start="2020-01-01T08:00:00-05:00", **elements):
    period = {"start": start, "end": "2020-01-09T10:00:00-05:00"}
    return resource("Encounter", id=id, period=period, **{"class": {"code": kind}}, **elements)


def condition(code="I50.9", **elements):
    return resource("Condition", code=concept(ICD10, code), **elements)


def lines(*resources):
    return "".join(json.dumps(one, ensure_ascii=False) + "\n" for one in resources)


def bundle(*resources):
    return {"resourceType": "Bundle", "entry": [{"resource": one} for one in resources]}


def said(records, prefix="", column="time"):
    return dict(events(records, prefix).select("code", column).rows())


def excluded(records):
    return {table.table: table.excluded for table in records.info.tables if table.excluded}


@pytest.fixture
def export(tmp_path):
    def read_these(*resources):
        (tmp_path / "all.ndjson").write_text(lines(*resources), encoding="utf-8")
        records = read(tmp_path / "all.ndjson")
        assert_valid_store(records)
        assert sum(table.rows for table in records.info.tables) == len(resources)
        return records

    return read_these


RECORD = [condition(encounter=to("Encounter/e"), note=[{"text": 'é "[{\\'}]), encounter(), PATIENT]
EVENTS = {
    "SEX//female": None,
    "MEDS_BIRTH": at("1950-03-01"),
    "HOSPITAL_ADMISSION//inpatient": at("2020-01-01 08:00"),
    "HOSPITAL_DISCHARGE//other": at("2020-01-09 10:00"),
    "ICD10CM/I50.9": at("2020-01-09 10:00"),
}
SAVED = {
    "a.ndjson": lines(*RECORD).encode(),
    "unended.ndjson": lines(*RECORD).strip().encode(),
    "windows.NDJSON": lines(*RECORD).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "powershell.ndjson": lines(*RECORD).encode("utf-16"),
    "a.ndjson.gz": gzip.compress(lines(*RECORD).encode()),
    "lines.json": lines(*RECORD).encode(),
    "bundles.ndjson": lines(bundle(RECORD[0]), bundle(), bundle(*RECORD[1:])).encode(),
    "pretty.json": json.dumps(bundle(*RECORD), indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_events(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name])
    assert said(read(tmp_path / name)) == said(read(tmp_path)) == EVENTS


@pytest.mark.parametrize("name", ["a.ndjson", "pretty.json"])
def test_documents_may_span_blocks(tmp_path, monkeypatch, name):
    monkeypatch.setattr(files, "_BLOCK", 50)
    (tmp_path / name).write_bytes(SAVED[name])
    assert said(read(tmp_path)) == EVENTS


def test_archives_and_bundles_without_a_patient(tmp_path):
    (loose := tmp_path / "loose").mkdir()
    for number, one in enumerate([*RECORD, {"resourceType": "Organization"}]):
        (loose / f"{number}.json").write_text(json.dumps(bundle(one)), encoding="utf-8")
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as tar:
        tar.add(loose, "fhir")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for file in loose.iterdir():
            archive.write(file, file.name)
    for place in ("loose", "a.tar.gz", "a.zip"):
        records = read(tmp_path / place)
        assert said(records) == EVENTS
        assert excluded(records) == {"Other resources": {"Organization is not read": 1}}


@pytest.mark.parametrize(
    "reference",
    [
        to("urn:uuid:1234"),
        to("https://example.org/fhir/Patient/p/_history/2"),
        to("Patient?identifier=urn:mrn|77"),
        {"identifier": {"system": "urn:mrn", "value": "77"}},
    ],
)
def test_references(tmp_path, reference):
    patient = {**PATIENT, "identifier": [{"system": "urn:mrn", "value": "77"}]}
    whole = bundle(
        patient,
        encounter(subject=reference),
        condition(subject=reference, encounter=to("urn:uuid:9")),
    )
    whole["entry"][0]["fullUrl"], whole["entry"][1]["fullUrl"] = "urn:uuid:1234", "urn:uuid:9"
    (tmp_path / "a.json").write_text(json.dumps(whole), encoding="utf-8")
    records = read(tmp_path)
    assert said(records) == EVENTS
    assert records.patients["patient_id"].to_list() == ["p"]


def test_a_partial_date_is_known_at_its_end(export):
    records = export(
        {**PATIENT, "deceasedDateTime": "2021-04"},
        condition("I10", onsetDateTime="2019"),
        condition("I11.0", onsetDateTime="2020-02"),
        condition("I12.0", onsetDateTime="2001", recordedDate="2020-03-05"),
    )
    assert said(records, "ICD") | said(records, "MEDS_DEATH") == {
        "ICD10CM/I10": at("2019-12-31 23:59:59"),
        "ICD10CM/I11.0": at("2020-02-29 23:59:59"),
        "ICD10CM/I12.0": at("2020-03-05 23:59:59"),
        "MEDS_DEATH": at("2021-04-30 23:59:59"),
    }


def test_observations_and_their_components(export):
    def measured(code, value):
        return {"code": concept(LOINC, code), "valueQuantity": {"value": value, "unit": "u"}}

    when = {"effectiveDateTime": "2020-01-02T07:00:00.123Z", "partOf": [to("Procedure/1")]}
    pressures = [measured("8480-6", 120), measured("8462-4", 80)]
    records = export(
        resource("Observation", code=concept(LOINC, "85354-9"), component=pressures, **when),
        resource("Observation", **measured("2160-0", 1.125), issued="2020-01-02T09:00:00Z", **when),
        resource(
            "Observation", code={"text": "MRSA"}, valueCodeableConcept={"text": "pos"}, **when
        ),
    )
    assert events(records).select("code", "time", "numeric_value", "text_value", "unit").rows() == [
        ("LAB/MRSA", at("2020-01-02 07:00"), None, "pos", None),
        ("LOINC/8462-4", at("2020-01-02 07:00"), 80, None, "u"),
        ("LOINC/8480-6", at("2020-01-02 07:00"), 120, None, "u"),
        ("LOINC/2160-0", at("2020-01-02 09:00"), 1.125, None, "u"),
    ]


def test_icd_is_preferred_and_local_codes_stay_local(export):
    both = (
        concept("http://snomed.info/sct", "84114007")["coding"] + concept(ICD10, "I509")["coding"]
    )
    records = export(
        resource("Condition", code={"coding": both}, recordedDate="2020"),
        resource("Condition", code=concept("urn:ours", "428"), recordedDate="2020"),
        resource(
            "Procedure",
            code=concept("http://hl7.org/fhir/sid/icd-9-cm", "9604"),
            performedDateTime="2020",
        ),
    )
    assert set(said(records)) == {"ICD10CM/I50.9", "DIAGNOSIS/428", "ICD9Proc/96.04"}


def test_drugs_however_they_are_named(export):
    def drug(code):
        return concept("http://www.nlm.nih.gov/research/umls/rxnorm", code)

    records = export(
        resource(
            "MedicationRequest",
            medicationCodeableConcept=drug("1"),
            authoredOn="2020-01-02",
            priority="stat",
        ),
        resource(
            "MedicationAdministration",
            medicationReference=to("Medication/m"),
            effectivePeriod={"start": "2020-01-03"},
        ),
        resource(
            "MedicationStatement",
            medicationReference=to("#c"),
            dateAsserted="2020-01-04",
            contained=[{"resourceType": "Medication", "id": "c", "code": drug("3")}],
        ),
        {"resourceType": "Medication", "id": "m", "code": drug("2")},
    )
    assert said(records) == {f"RXNORM/{n}": at(f"2020-01-0{n + 1} 23:59:59") for n in (1, 2, 3)}


def test_what_was_not_so_is_counted(export):
    records = export(
        encounter(status="finished", meta={"lastUpdated": "2020-02-01T00:00:00Z"}),
        encounter(start="2020-01-02", meta={"lastUpdated": "2020-01-02T00:00:00Z"}),
        encounter("wrong", status="entered-in-error"),
        encounter("vague", start="2020-01"),
        condition(recordedDate="2020", verificationStatus=concept("x", "refuted")),
        condition(recordedDate="2020", subject=to("Group/g")),
        {"resourceType": "Coverage", "class": [{"value": "x"}], "subject": [to("Patient/p")]},
    )
    assert said(records, "HOSPITAL_A") == {"HOSPITAL_ADMISSION//inpatient": at("2020-01-01 08:00")}
    assert excluded(records) == {
        "Encounter": {
            "repeats another resource, or is an older version of it": 1,
            "status is entered-in-error": 1,
            "a stay dated only by month or year": 1,
        },
        "Condition": {"status is refuted": 1, "no patient id": 1},
        "Other resources": {"Coverage is not read": 1},
    }


def test_parts_of_an_encounter_give_it_their_facts(export):
    records = export(
        encounter("er", "EMER"),
        encounter(
            "stay",
            partOf=to("Encounter/er"),
            diagnosis=[{"condition": to("Condition/c"), "rank": 1}],
        ),
        encounter("icu", "ACUTE", partOf=to("Encounter/stay")),
        encounter("bed", "ACUTE", partOf=to("Encounter/icu")),
        encounter("alone", "AMB", partOf=to("Encounter/absent")),
        encounter("x", "AMB", partOf=to("Encounter/y")),
        encounter("y", "AMB", partOf=to("Encounter/x")),
        condition("I10", encounter=to("Encounter/bed")),
        condition("I50.9", id="c"),
    )
    assert set(events(records)["visit_id"]) == {"er", "stay", "alone", "x", "y"}
    assert said(records, "ICD", "visit_id") == {"ICD10CM/I10": "stay", "ICD10CM/I50.9": "stay"}
    assert said(records, "ICD", "text_value")["ICD10CM/I50.9"] == "principal"


def test_planned_stays_and_dispositions(export):
    leaving = {"dischargeDisposition": concept("x", "aadvice")}
    records = export(encounter(priority=concept("x", "EL"), hospitalization=leaving))
    assert list(said(records)) == [
        "HOSPITAL_ADMISSION//elective",
        "HOSPITAL_DISCHARGE//against advice",
    ]


BAD = {
    "cut.ndjson": (lines(PATIENT) + '\n{"resourceType": "Pat', "cut.ndjson, line 3, is not valid"),
    "comma.ndjson": (lines(PATIENT) + '{"a": 1,}\n', "comma.ndjson, line 2, is not valid"),
    "comma.json": ('{\n"resourceType": "Bundle"\n"entry": []\n}', "comma.json, line 3, is not"),
    "nan.json": ('{\n"resourceType": "Bundle",\n"total": NaN\n}', "nan.json, line 3, .*NaN"),
    "deep.json": ('{"a":' + "[" * 200_000 + "]" * 200_000 + "}", "over 100 levels"),
    "deep.ndjson": (lines(PATIENT) + '{"a":' * 200_000, "line 2 nests"),
    "date.json": (
        json.dumps(bundle(PATIENT, condition(recordedDate="2021-02-30"))),
        "entry 2, Condition.recordedDate: '2021-02-30'",
    ),
    "r5.ndjson": (
        lines({**encounter(), "class": [concept("x", "IMP")]}),
        "Export the records as R4",
    ),
    "list.json": (json.dumps([PATIENT]), "bare list"),
    "empty.ndjson": ("", "no FHIR resources about patients"),
    "plain.ndjson.gz": (lines(PATIENT), "cannot be read"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_files_are_named(tmp_path, name):
    (tmp_path / name).write_text(BAD[name][0], encoding="utf-8")
    with pytest.raises(cohora.CohoraError, match=BAD[name][1]):
        read(tmp_path / name)


def test_limits_on_size(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_BLOCK", 1000)
    monkeypatch.setattr(files, "JSON_BYTES", 5000)
    monkeypatch.setattr(limits, "UNPACKED_FLOOR", 5000)
    (tmp_path / "long.ndjson").write_text(lines(PATIENT, {"a": "x" * 9000}), encoding="utf-8")
    (tmp_path / "bomb.ndjson.gz").write_bytes(gzip.compress(b"\n" * 1_000_000))
    for name, message in (("long.ndjson", "line 2, is over"), ("bomb.ndjson.gz", "unpacks to")):
        with pytest.raises(cohora.CohoraError, match=message):
            read(tmp_path / name)


def raw(folder):
    for path in folder.glob("*.ndjson.gz"):
        yield from map(json.loads, gzip.decompress(path.read_bytes()).splitlines())
    for path in folder.glob("*.tar.gz"):
        with tarfile.open(path) as tar:
            for member in filter(tarfile.TarInfo.isfile, tar):
                yield from (e["resource"] for e in json.load(tar.extractfile(member))["entry"])


@pytest.mark.real
@pytest.mark.parametrize("name", ["synthea-fhir", "mimic-iv-demo-fhir"])
def test_public_data_match_their_raw_files(data_dir, name):
    resources, records = list(raw(data_dir / name)), read(data_dir / name)
    assert_valid_store(records)
    counts = Counter(one["resourceType"] for one in resources)
    stored = {table.table: table.stored for table in records.info.tables}
    assert sum(table.rows for table in records.info.tables) == len(resources)
    assert records.info.patients == counts["Patient"]
    assert (stored["Condition"], stored["Procedure"]) == (counts["Condition"], counts["Procedure"])
    encounters = [one for one in resources if one["resourceType"] == "Encounter"]
    assert records.info.visits == sum("partOf" not in one for one in encounters)
    systolic = [
        part["valueQuantity"]["value"]
        for one in resources
        for part in one.get("component", [])
        if part["code"]["coding"][0]["code"] == "8480-6"
        and "value" in part.get("valueQuantity", {})
    ]
    found = events(records, "LOINC/8480-6")["numeric_value"].sort().to_list()
    assert found == pytest.approx(sorted(systolic), rel=1e-6)
