"""Versions, deletions, merges and shared ids."""

import random

import pytest
from fhir_resources import (
    get_exclusions,
    list_events,
    make_bundle,
    make_concept,
    make_condition,
    make_deletion,
    make_encounter,
    make_meta,
    make_observation,
    make_patient,
    make_reference,
    make_resource,
    read_export,
)

import cohora
from cohora.readers.sources.fhir import files, versions

ADMISSION = "HOSPITAL_ADMISSION"


def list_values(records):
    return sorted(value for (value,) in list_events(records, "LOINC", "numeric_value"))


def make_manifest(time, server="https://a.example/fhir"):
    return [{"transactionTime": time, "request": f"{server}/Group/1/$export?_type=Patient"}]


def make_link(link_type, id):
    return [{"type": link_type, "other": make_reference(f"Patient/{id}")}]


@pytest.mark.parametrize("step", [1, -1])
def test_latest_version_wins_in_any_file_order(tmp_path, step):
    def make_drug_use(kind, **elements):
        drug = make_reference("Medication/m")
        return make_resource(kind, "x", medicationReference=drug, authoredOn="2021", **elements)

    def make_procedure(**elements):
        return make_resource("Procedure", "x", performedDateTime="2021", **elements)

    old, new = make_meta(9), make_meta(10)
    resources = [
        make_patient(born="1950-01-01", meta=old),
        make_patient(born="1951-02-02", meta=new),
        make_observation("numeric", -1, meta=old),
        make_observation("numeric", 1, meta=new),
        make_observation("instant", -1, meta=make_meta(updated="2021-04-01T12:00:00+09:00")),
        make_observation("instant", 2, meta=make_meta(updated="2021-04-01T04:00:00.5Z")),
        make_observation("unstamped", -1, status="preliminary"),
        make_observation("unstamped", 3, status="final"),
        *[make_observation("identical", 4)] * 2,
        make_observation("retracted", -1),
        make_observation("retracted", status="entered-in-error", effectiveDateTime=None),
        make_condition(code="I10", recordedDate="2021", meta=old),
        make_condition(code="I50.9", recordedDate="2021", meta=new),
        make_procedure(code={"text": "old"}, meta=old),
        make_procedure(code={"text": "new"}, meta=new),
        make_drug_use("MedicationRequest", meta=old),
        make_drug_use("MedicationRequest", meta=new),
        make_drug_use("MedicationStatement", meta=old),
        make_drug_use("MedicationStatement", status="entered-in-error", meta=new),
        {"resourceType": "Medication", "id": "m", "code": {"text": "old"}, "meta": old},
        {"resourceType": "Medication", "id": "m", "code": {"text": "new"}, "meta": new},
        make_encounter(end=None, status="in-progress"),
        make_encounter(status="finished"),
    ]
    records = read_export(tmp_path, resources[::step])
    assert list_values(records) == [1, 2, 3, 4]
    codes = [code for (code,) in list_events(records, "", "code") if "LOINC" not in code]
    assert codes == [
        *("DRUG/new", "HOSPITAL_ADMISSION//inpatient", "HOSPITAL_DISCHARGE//other"),
        *("ICD10CM/I50.9", "MEDS_BIRTH", "PROCEDURE/new"),
    ]
    assert list_events(records, "MEDS_BIRTH", "time")[0][0].year == 1951
    assert get_exclusions(records, "Observation") == {
        versions.SUPERSEDED: 5,
        "status is entered-in-error": 1,
    }


def test_partitioned_resolution_matches_a_replay_of_the_history(tmp_path, monkeypatch):
    monkeypatch.setattr(versions, "_PARTITION_ROWS", 60)
    monkeypatch.setattr(files, "_BLOCK", 20_000)
    rng, server, version_ids, documents = random.Random(0), {}, {}, []
    for value in range(300):
        id = f"o{rng.randrange(60)}"
        version = version_ids[id] = version_ids.get(id, 0) + 1
        if id in server and rng.random() < 0.3:
            del server[id]
            deletion = make_deletion(f"Observation/{id}", etag=f'W/"{version}"')
            documents.append(make_bundle(deletion, type="history"))
        else:
            server[id] = value
            documents.append(make_observation(id, value, meta=make_meta(version)))
    rng.shuffle(documents)
    assert list_values(read_export(tmp_path, documents)) == sorted(server.values())


def test_a_reused_id_is_not_a_version_but_a_corrected_subject_is(tmp_path):
    records = read_export(
        tmp_path,
        [
            make_observation("shared", 1, patient="a", meta=make_meta(1)),
            make_observation("shared", 2, patient="b", meta=make_meta(1)),
            make_observation("renumbered", 3, effectiveDateTime="2021-01-01"),
            make_observation("renumbered", 4, effectiveDateTime="2021-01-02"),
            make_observation("moved", 5, patient="b", meta=make_meta(2)),
            make_observation("moved", 5, patient="a", meta=make_meta(1)),
            *[make_observation(None, 6)] * 2,
        ],
    )
    assert list_events(records, "LOINC", "patient_id", "numeric_value") == [
        *[("a", 1), ("b", 2), ("b", 5)],
        *[("p", 3), ("p", 4), ("p", 6), ("p", 6)],
    ]


def test_deletions_apply_to_every_type(tmp_path):
    urls = [
        *("Patient/gone", "Patient?identifier=urn%3Amrn%7C7", "Patient/absent", "Encounter/e2"),
        *("https://a.example/fhir/Observation/deleted/_history/2", "Condition/c", "Condition/none"),
    ]
    in_deleted_stay = {"encounter": make_reference("Encounter/e2")}
    deletions = [*map(make_deletion, urls), make_deletion("Observation/kept", status="404")]
    records = read_export(
        tmp_path,
        {
            "deleted.ndjson": [make_bundle(*deletions, type="transaction")],
            "resources.ndjson": [
                *(make_patient(), make_patient("gone"), make_patient("searched", mrn="7")),
                make_encounter(),
                make_encounter("e2", contained=[make_condition("k", recordedDate="2021")]),
                make_encounter("e3", patient="gone"),
                *(make_observation(id, -1, patient=id) for id in ("gone", "searched", "absent")),
                make_observation("deleted", -1, meta=make_meta(1, "2021-04-01T00:00:00Z")),
                make_observation("kept", 1, **in_deleted_stay),
                make_condition(recordedDate="2021"),
                make_condition("undated", **in_deleted_stay),
            ],
        },
    )
    assert records.patients["patient_id"].to_list() == ["p"]
    assert list_events(records, ADMISSION, "visit_id") == [("e",)]
    assert list_values(records) == [1]
    assert list_events(records, "ICD", "code") == []
    assert get_exclusions(records, "Observation") == {"deleted": 1, "its patient is deleted": 3}
    assert get_exclusions(records, "Deletions") == {"deletes a resource": len(urls)}


def test_manifests_order_exports_whatever_their_names(tmp_path):
    deletions = map(make_deletion, ["Observation/again", "Observation/gone"])
    records = read_export(
        tmp_path,
        {
            "z/manifest.json": make_manifest("2022-01-01T00:00:00Z"),
            "z/data/1.ndjson": [make_observation(id, -1) for id in ("again", "gone", "changed")],
            "m/manifest.json": make_manifest("2022-02-01T00:00:00Z"),
            "m/deleted.ndjson": [make_bundle(*deletions, type="transaction")],
            "a/manifest.json": make_manifest("2022-03-01T00:00:00Z"),
            "a/1.ndjson": [make_observation("again", 1), make_observation("changed", 2)],
        },
    )
    assert list_values(records) == [1, 2]


def test_recreation_after_a_deletion(tmp_path):
    def make_history(*entries):
        return make_bundle(*entries, type="history", timestamp="2023-01-01T00:00:00Z")

    records = read_export(
        tmp_path,
        {
            "export8/1.ndjson": [make_observation("series", -1)],
            "export9/1.ndjson": [make_bundle(make_deletion("Observation/series"))],
            "export10/1.ndjson": [make_observation("series", 1)],
            "history.ndjson": [
                make_history(
                    make_observation("a", 2),
                    make_deletion("Observation/a"),
                    make_observation("a", -1),
                ),
                make_history(make_deletion("Observation/b"), make_observation("b", -1)),
                make_history(make_observation("c", 3), make_observation("c", -1)),
                make_history(
                    make_observation("restarted", 4, meta=make_meta(1, "2022-03-01T00:00:00Z")),
                    make_deletion("Observation/restarted/_history/3", lastModified="2022-02-01"),
                    make_observation("restarted", -1, meta=make_meta(2, "2022-01-01T00:00:00Z")),
                ),
            ],
        },
    )
    assert list_values(records) == [1, 2, 3, 4]


def test_merged_patients_become_their_survivor(tmp_path):
    patients = [
        make_patient("a1", link=make_link("replaced-by", "a2"), deceasedDateTime="2022-01-01"),
        make_patient("a2", link=make_link("replaced-by", "a3")),
        make_patient("a3", born="1960-01-01"),
        make_patient("b2", link=make_link("replaces", "b1")),
        make_patient("c1", link=make_link("replaced-by", "c2"), active=False),
        make_patient("c2", link=make_link("replaced-by", "c1")),
        make_patient("d1", link=make_link("seealso", "d2")),
        make_patient("d2"),
        make_patient("e1", link=make_link("replaced-by", "d2"), meta=make_meta(1)),
        make_patient("e1", meta=make_meta(2)),
        make_patient("f1", link=make_link("replaced-by", "f2")),
        make_bundle(make_deletion("Patient/f1"), make_deletion("Patient/b1")),
        make_patient("f2"),
    ]
    survivors = {"a1": "a3", "a2": "a3", "b1": "b2", "c1": "c2", "d1": "d1", "e1": "e1", "f1": "f2"}
    records = read_export(tmp_path, patients + [make_encounter(id, patient=id) for id in survivors])
    assert dict(list_events(records, ADMISSION, "visit_id", "patient_id")) == survivors
    assert set(records.patients["patient_id"]) == {*survivors.values(), "d2"}
    assert dict(list_events(records, "MEDS_BIRTH", "patient_id", "time"))["a3"].year == 1960
    assert list_events(records, "MEDS_DEATH", "patient_id") == [("a3",)]


def test_two_replacements_for_one_patient_raise(tmp_path):
    links = make_link("replaced-by", "a") + make_link("replaced-by", "b")
    with pytest.raises(cohora.CohoraError, match="both Patient/a and Patient/b"):
        read_export(tmp_path, [make_patient(link=links)])


@pytest.mark.parametrize("form", ["bundles", "bulk"])
def test_two_servers_with_one_id_stay_apart(tmp_path, form):
    export = {}
    for value, host in enumerate(["a.example", "b.example"]):
        resources = [
            make_patient(mrn=host),
            make_patient("mirrored", mrn="1"),
            make_encounter(start=f"2021-03-0{value + 1}"),
            make_observation(value=value),
            make_observation("twice", 9, patient="mirrored"),
        ]
        if form == "bundles":
            export[f"{host}.json"] = [make_bundle(*resources, server=f"https://{host}/fhir")]
        else:
            export[f"{host}/all.ndjson"] = resources
            export[f"{host}/manifest.json"] = make_manifest("2022-01-01", f"https://{host}/fhir")
    records = read_export(tmp_path, export)
    ids = ["a.example/fhir/Patient/p", "b.example/fhir/Patient/p"]
    expected = [(ids[0], 0), (ids[1], 1), ("mirrored", 9)]
    assert list_events(records, "LOINC", "patient_id", "numeric_value") == expected
    assert list_events(records, ADMISSION, "patient_id") == [(id,) for id in ids]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"born": "1951-01-01"}),
        ({"mrn": "1"}, {"mrn": "2"}),
        (
            {"meta": make_meta(updated="2021-01-01T00:00:00Z")},
            {"born": "1984-06-07", "meta": make_meta(updated="2022-01-01T00:00:00Z")},
        ),
        (
            {"mrn": "1", "meta": make_meta(1)},
            {"mrn": "2", "born": "1984-06-07", "meta": make_meta(2)},
        ),
    ],
)
def test_two_people_with_one_id_and_no_server_raise(tmp_path, first, second):
    export = {"a/p.ndjson": [make_patient(**first)], "b/p.ndjson": [make_patient(**second)]}
    with pytest.raises(cohora.CohoraError, match="share the id 'p'"):
        read_export(tmp_path, export)


def test_a_fact_that_names_no_server_raises_if_its_patient_id_is_shared(tmp_path):
    bundles = [make_bundle(make_patient(), server=f"https://{host}.example") for host in "ab"]
    with pytest.raises(cohora.CohoraError, match="Patient/p and names no server"):
        read_export(tmp_path, [*bundles, make_observation(value=1)])


def test_contained_resources_follow_the_version_of_their_container(tmp_path):
    def make_report(version, *values):
        contained = [make_observation(f"r{value}", value, subject=None) for value in values]
        return make_resource("DiagnosticReport", "r", meta=make_meta(version), contained=contained)

    void = make_report(1, -3) | {"id": "void", "status": "entered-in-error"}
    coded = make_concept("urn:ours", "x")
    records = read_export(
        tmp_path, [make_report(2, 1, 2) | {"code": coded}, make_report(1, -1, -2), void]
    )
    assert list_events(records, "LOINC", "patient_id", "numeric_value") == [("p", 1), ("p", 2)]


def test_a_deletion_is_confined_to_its_server_and_its_time(tmp_path):
    base = "https://a.example/api/FHIR/R4"
    deletions = [
        make_deletion("https://b.example/fhir/Observation/other"),
        make_deletion(f"{base}/Observation/gone"),
        make_deletion("Observation/again", lastModified="2022-01-01T00:00:00Z"),
    ]
    records = read_export(
        tmp_path,
        {
            "bulk/manifest.json": [{"transactionTime": "2021-06-01", "request": f"{base}/$export"}],
            "bulk/1.ndjson": [make_observation("other", 1), make_observation("gone", -1)],
            "deleted.ndjson": [make_bundle(*deletions, type="transaction")],
            "latest.ndjson": [make_observation("again", 2, meta=make_meta(updated="2022-02-01"))],
            "unstamped.ndjson": [make_observation("again", -1)],
        },
    )
    assert list_values(records) == [1, 2]


def test_a_contained_resource_inherits_its_patient_and_encounter(tmp_path):
    stay = make_encounter(contained=[make_condition(subject=None)])
    patient = make_patient(
        contained=[make_condition(code="I10", subject=None, recordedDate="2019")]
    )
    assert list_events(read_export(tmp_path, [stay, patient]), "ICD", "patient_id", "visit_id") == [
        ("p", "e"),
        ("p", None),
    ]
