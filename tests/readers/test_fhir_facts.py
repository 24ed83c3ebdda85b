"""Which Conditions are diagnoses, when facts became known, and what values they have."""

from fhir_resources import (
    ICD10,
    SNOMED,
    get_exclusions,
    list_events,
    make_concept,
    make_condition,
    make_encounter,
    make_meta,
    make_observation,
    make_patient,
    make_reference,
    make_resource,
    read_export,
)
from hospital import at, events

from cohora.cohorts.conditions import is_covered
from cohora.records.concepts import get_domain

VERIFICATION = "http://terminology.hl7.org/CodeSystem/condition-ver-status"
ASSERTED = "http://hl7.org/fhir/StructureDefinition/condition-assertedDate"
CERTAINTY = "http://fhir.de/StructureDefinition/icd-10-gm-diagnosesicherheit"


def make_certain_code(letter):
    return make_concept(
        ICD10, "I50.9", extension=[{"url": CERTAINTY, "valueCoding": {"code": letter}}]
    )


def test_only_the_patients_own_confirmed_conditions_are_diagnoses(tmp_path):
    def verify(status):
        return {"verificationStatus": status}

    diagnoses = [
        {},
        verify(make_concept(VERIFICATION, "confirmed")),
        verify(make_concept(SNOMED, "410605003")),
        verify("confirmed"),
        verify("unknown"),
        {"clinicalStatus": make_concept("x", "resolved")},
        {"code": make_certain_code("G")},
        {"code": make_concept(ICD10, "Z82.49") | {"text": "Family history of heart disease"}},
        {"modifierExtension": [{"url": "urn:negated", "valueBoolean": False}]},
    ]
    statuses = ["provisional", "differential", "unconfirmed", "refuted", "entered-in-error"]
    others = [
        *(verify(make_concept(VERIFICATION, status)) for status in statuses),
        *map(verify, statuses),
        *(verify(make_concept(SNOMED, code)) for code in ("415684004", "410516002", "47965005")),
        verify({"coding": [{"code": "7"}, {"system": VERIFICATION, "code": "provisional"}]}),
        *(verify({"text": text}) for text in ("Provisional", "Ruled out", "Suspected")),
        verify(make_concept("urn:ours", "3", display="Working diagnosis")),
        {"clinicalStatus": make_concept("x", "entered-in-error")},
        *({"code": make_certain_code(letter)} for letter in "VA"),
        {"category": [make_concept("http://loinc.org", "10157-6")]},
        {"code": make_concept(ICD10, "I50.9") | {"text": "Family history of heart failure"}},
        {"code": make_concept(ICD10, "I50.9") | {"text": "Heart failure, ruled out"}},
        {"modifierExtension": [{"url": "urn:negated", "valueBoolean": True}]},
    ]
    conditions = [
        make_condition(f"{name}{index}", patient=f"{name}{index}", recordedDate="2021", **elements)
        for name, cases in (("yes", diagnoses), ("no", others))
        for index, elements in enumerate(cases)
    ]
    records = read_export(tmp_path, conditions)
    expected = [(f"yes{index}",) for index in range(len(diagnoses))]
    assert list_events(records, "ICD", "patient_id") == expected
    assert sum(get_exclusions(records, "Condition").values()) == len(others)


def test_a_condition_is_known_when_it_was_recorded(tmp_path):
    onset, stamp = {"onsetDateTime": "2015-01-01"}, {"meta": make_meta(1, "2021-09-01T10:00:00Z")}
    asserted = {"extension": [{"url": ASSERTED, "valueDateTime": "2021-07-01"}]}
    cases = {
        "recorded": (onset | stamp | asserted | {"recordedDate": "2021-08-01"}, "2021-08-01"),
        "asserted": (onset | stamp | asserted, "2021-07-01"),
        "stu3": (onset | {"assertedDate": "2021-06-01"}, "2021-06-01"),
        "visit": (onset | stamp | {"encounter": make_reference("Encounter/e")}, "2021-03-05"),
        "absent visit": (
            onset | stamp | {"encounter": make_reference("Encounter/x")},
            "2021-09-01",
        ),
        "updated": (onset | stamp, "2021-09-01"),
        "onset": (onset, "2015-01-01"),
    }
    resources = [make_condition(id, patient=id, **elements) for id, (elements, _) in cases.items()]
    resources += [
        make_encounter(patient="visit"),
        make_encounter("last", "2022-01-01", "2022-01-02"),
    ]
    times = dict(list_events(read_export(tmp_path, resources), "ICD", "patient_id", "time"))
    assert {id: time.date().isoformat() for id, time in times.items()} == {
        id: day for id, (_, day) in cases.items()
    }


def test_the_day_of_a_bulk_load_dates_no_condition(tmp_path):
    migration, reload = make_meta(1, "2021-09-01T10:00:00Z"), make_meta(1, "2026-01-01T10:00:00Z")
    resources = [make_encounter("last", "2022-01-01", "2022-01-02")]
    for id in "abc":
        resources += [
            make_encounter(id, patient=id, meta=migration),
            make_condition(f"{id}1", "I10", patient=id, onsetDateTime="2015", meta=migration),
            make_condition(f"{id}2", "I10", patient=id, onsetDateTime="2015", meta=reload),
        ]
    times = list_events(read_export(tmp_path, resources), "ICD", "time")
    assert times == [(at("2015-12-31 23:59:59"),)] * 6


def test_contained_and_listed_conditions_and_their_ranks(tmp_path):
    def make_listing(reference, rank, use=None):
        return {
            "condition": make_reference(reference),
            "rank": rank,
            "use": use and make_concept("x", use),
        }

    listings = [
        make_listing("#k", 1, "AD"),
        make_listing("Condition/comorbid", 1, "CM"),
        make_listing("Condition/final", 2, "AD"),
        make_listing("Condition/final", 1, "DD"),
    ]
    contained = [
        make_condition("k", "R06.02", subject=make_reference("#")),
        make_condition("r", "I21.9", verificationStatus=make_concept(VERIFICATION, "refuted")),
        {"resourceType": "Practitioner", "id": "dr"},
    ]
    records = read_export(
        tmp_path,
        [
            make_encounter(
                diagnosis=listings, contained=contained, reasonCode=[make_concept(ICD10, "R07.9")]
            ),
            make_encounter(
                "f",
                "2021-04-01",
                "2021-04-02",
                diagnosis=[make_listing("#k", 1)],
                contained=[make_condition("k", "I50.9")],
            ),
            make_condition("comorbid", "I10"),
            make_condition("final", "J18.9"),
        ],
    )
    assert list_events(records, "ICD", "code", "visit_id", "text_value") == [
        ("ICD10CM/I10", "e", None),
        ("ICD10CM/I50.9", "f", "principal"),
        ("ICD10CM/J18.9", "e", "principal"),
        ("ICD10CM/R06.02", "e", None),
    ]
    assert get_exclusions(records, "Condition") == {"status is refuted": 1}
    assert get_exclusions(records, "Other resources") == {"contained Practitioner is not read": 1}
    assert [p.count for p in records.info.problems if "reasonCode" in p.problem] == [1]


def test_every_type_of_value_is_stored_or_counted(tmp_path):
    def make_quantity(value, unit=None):
        return {"value": value, "code": unit}

    def make_ratio(numerator, denominator):
        return {"valueRatio": {"numerator": numerator, "denominator": denominator}}

    cases = {
        "comparator": ({"valueQuantity": {"value": 0.5, "comparator": "<"}}, 0.5, None),
        "titer": (make_ratio(make_quantity(1), make_quantity(640)), "1:640", None),
        "rate": (make_ratio(make_quantity(30, "mg"), make_quantity(2, "g")), 15, "mg/g"),
        "range": (
            {"valueRange": {"low": make_quantity(5), "high": make_quantity(10)}},
            "5-10",
            None,
        ),
        "open": ({"valueRange": {"low": make_quantity(60, "mL/min")}}, 60, "mL/min"),
        "flag only": ({"interpretation": [make_concept("x", "POS")]}, "positive", None),
        "date": ({"valueDateTime": "2021"}, None, None),
    }
    resources = [make_observation(id, patient=id, **case[0]) for id, case in cases.items()]
    records = read_export(tmp_path, resources)
    stored = list_events(records, "LOINC", "patient_id", "numeric_value", "text_value", "unit")
    assert {id: (number or text, unit) for id, number, text, unit in stored} == {
        id: case[1:] for id, case in cases.items()
    }
    assert [p.count for p in records.info.problems if "sampled data" in p.problem] == [1]


def test_interpretations_are_flags(tmp_path):
    local_first = {"coding": [{"code": "17"}, {"code": "LL"}]}
    component = {"code": {"text": "part"}, "valueInteger": 5, "interpretation": [{"text": "High"}]}
    records = read_export(
        tmp_path,
        [
            make_observation("r4", 1, interpretation=[make_concept("x", "HH")]),
            make_observation("stu3", 2, interpretation=local_first),
            make_observation("normal", 3, interpretation=[make_concept("x", "N")]),
            make_observation("panel", component=[component]),
        ],
    )
    expected = [(1, "HH"), (2, "LL"), (3, None), (5, "H")]
    assert list_events(records, "L", "numeric_value", "text_value") == expected


def test_only_what_happened_is_stored(tmp_path):
    def make_drug_use(name, kind="MedicationRequest", **elements):
        drug = {"medicationCodeableConcept": {"text": name}, "authoredOn": "2021-03-02"}
        return make_resource(kind, name, **{**drug, **elements})

    mixture = [
        {"resourceType": "Medication", "id": id, "code": {"text": id}} for id in ("part", "mix")
    ]
    records = read_export(
        tmp_path,
        [
            *(make_drug_use(name, intent=name) for name in ("proposal", "plan", "option", "order")),
            make_drug_use("reported", intent="plan", reportedBoolean=True),
            make_drug_use("intended", "MedicationStatement", status="intended"),
            make_drug_use("untaken", "MedicationStatement", taken="n"),
            make_drug_use("withheld", "MedicationAdministration", notGiven=True),
            make_drug_use(
                "x",
                medicationCodeableConcept=None,
                medicationReference=make_reference("#mix"),
                contained=mixture,
            ),
            make_resource(
                "Procedure", "p", status="preparation", code={"text": "a"}, performedDateTime="2021"
            ),
            make_observation(status="registered"),
        ],
    )
    assert list_events(records, "", "code") == [("DRUG/mix",), ("DRUG/order",), ("DRUG/reported",)]
    assert sum(sum(table.excluded.values()) for table in records.info.tables) == 8


def test_conditional_references_are_decoded(tmp_path):
    queries = ["identifier=urn%3amrn%7Cn%C2%BA%207", "active=true&identifier=nº 7", "_id=p"]
    resources = [
        make_observation(str(index), 1, subject=make_reference(f"Patient?{query}"))
        for index, query in enumerate(queries)
    ]
    records = read_export(tmp_path, [*resources, make_patient(mrn="nº 7")])
    assert list_events(records, "LOINC", "patient_id") == [("p",)] * len(queries)


def test_a_row_matches_by_each_of_its_codings_and_only_its_own(tmp_path):
    def make_coded(patient, icd, *snomed):
        codings = [{"system": SNOMED, "code": code} for code in snomed]
        code = {"coding": [*codings, {"system": ICD10, "code": icd}]}
        return make_condition(patient, code, patient=patient, recordedDate="2021")

    records = read_export(
        tmp_path,
        [
            *(make_coded("a", "I509", "84114007"), make_coded("b", "I50.9", "84114007")),
            *(make_coded("c", "R69", "111"), make_coded("d", "R69", "222"), make_coded("e", "R69")),
            make_coded("f", "R99", "111"),
        ],
    )
    stored = events(records)
    for code, expected in {
        "SNOMED/84114007": "ab",
        "SNOMED/111": "cf",
        "ICD10CM/R69": "cde",
    }.items():
        matches = stored.filter(is_covered([code], records))
        assert set(matches["patient_id"]) == set(expected)


def test_a_snomed_code_has_the_domain_of_its_resource_type(tmp_path):
    first, second, third, fourth = (make_concept(SNOMED, str(code)) for code in range(111, 115))
    records = read_export(
        tmp_path,
        [
            make_condition(code=first, recordedDate="2021"),
            make_resource("Procedure", "p", code=second, performedDateTime="2021"),
            make_observation(value=1, code=third),
            make_resource(
                "MedicationRequest", "m", medicationCodeableConcept=fourth, authoredOn="2021"
            ),
        ],
    )
    domains = records.codes.sort("code").select(get_domain(records.concepts)).to_series()
    assert domains.to_list() == ["diagnosis", "procedure", "measurement", "drug"]


def test_an_undated_condition_is_known_and_never_new(tmp_path):
    resources = [
        *(make_patient(id) for id in ("absent", "age", "bare")),
        make_condition("bare", patient="bare"),
        make_condition("age", patient="age", onsetAge={"value": 40}),
        make_condition("absent", patient="absent", encounter=make_reference("Encounter/x")),
    ]
    expected = [(id, None) for id in ("absent", "age", "bare")]
    assert list_events(read_export(tmp_path, resources), "ICD", "patient_id", "time") == expected


def test_utc_offsets_are_applied(tmp_path):
    records = read_export(
        tmp_path,
        [
            make_encounter(start="2021-03-01T08:00:00+11:00", end="2021-03-09T12:00:00+11:00"),
            make_observation("a", 1, effectiveDateTime="2021-03-02T07:00:00+11:00"),
            make_observation(
                "b", 2, effectiveDateTime="2021-03-03T07:00:00+11:00", issued="2021-03-03T04:00:00Z"
            ),
        ],
    )
    expected = [(1, at("2021-03-02 07:00")), (2, at("2021-03-03 15:00"))]
    assert list_events(records, "LOINC", "numeric_value", "time") == expected
