"""An Encounter's disposition, class, priority and status."""

from fhir_resources import (
    SNOMED,
    list_events,
    make_concept,
    make_encounter,
    make_reference,
    read_export,
)

HL7 = "http://terminology.hl7.org/CodeSystem/"
DISPOSITION, PRIORITY = HL7 + "discharge-disposition", HL7 + "v3-ActPriority"
UB04 = "https://www.nubc.org/CodeSystem/PatDischargeStatus"
LOCAL = "https://hospital.example/codes"


def combine_concepts(*concepts):
    return {"coding": [coding for concept in concepts for coding in concept["coding"]]}


def read_meanings(directory, cases, prefix, **options):
    """Each case's meaning in the code that starts with `prefix`; None if it has no such event."""
    encounters = [make_encounter(f"e{index}", **elements) for index, elements in enumerate(cases)]
    records = read_export(directory, encounters, **options)
    codes = {
        id: code.partition("//")[2]
        for start in prefix
        for id, code in list_events(records, start, "visit_id", "code")
    }
    return records, [codes.get(f"e{index}") for index in range(len(cases))]


def test_dispositions_are_read_by_code_system_over_every_coding(tmp_path):
    opaque = make_concept(LOCAL, "X9", display="Ward 9")
    cases = [
        (make_concept(LOCAL, "20", display="Home"), "home"),
        (make_concept(LOCAL, "07", display="Died"), "died"),
        (make_concept(LOCAL, "41") | {"text": "Patient expired"}, "died"),
        (make_concept(LOCAL, "hosp", display="Another acute hospital"), "transfer"),
        (make_concept(LOCAL, "20"), "unknown"),
        (combine_concepts(opaque, make_concept(DISPOSITION, "exp")), "died"),
        (combine_concepts(opaque, make_concept(LOCAL, "5", display="Left AMA")), "against advice"),
        (combine_concepts(make_concept(DISPOSITION, "home"), make_concept(UB04, "50")), "hospice"),
        (make_concept(DISPOSITION, "oth", display="Other") | {"text": "Morgue"}, "died"),
        (make_concept(DISPOSITION, "snf"), "other"),
        *((make_concept(UB04, code), "transfer") for code in ("02", "43", "66", "82")),
        (make_concept(SNOMED, "371828006"), "died"),
        (make_concept(None, "exp"), "died"),
        ({"text": "Hospice at home"}, "hospice"),
        (make_concept(HL7 + "v3-NullFlavor", "UNK"), "other"),
        (None, "other"),
        (make_concept(UB04, "30"), None),
    ]
    elements = [
        {"patient": f"p{index}", "hospitalization": {"dischargeDisposition": concept}}
        for index, (concept, _) in enumerate(cases)
    ]
    _, meanings = read_meanings(tmp_path, elements, ["HOSPITAL_DISCHARGE"])
    assert meanings == [expected for _, expected in cases]


def test_classes_and_priorities_are_read_by_code_system(tmp_path):
    def make_class(code, display=None, system=LOCAL):
        return {"class": {"system": system, "code": code, "display": display}}

    routine = make_concept(PRIORITY, "R", display="routine")
    cases = [
        ({"priority": make_concept(SNOMED, "103390000")}, "elective"),
        (
            {"priority": combine_concepts(make_concept(LOCAL, "3"), make_concept(PRIORITY, "EL"))},
            "elective",
        ),
        ({"priority": {"text": "Non-elective"}}, "emergency"),
        ({"priority": make_concept(LOCAL, "P", display="Urgent")}, "emergency"),
        ({"priority": routine}, "inpatient"),
        ({"priority": routine | {"text": "Planned"}}, "elective"),
        (
            {"hospitalization": {"admitSource": make_concept(HL7 + "admit-source", "emd")}},
            "emergency",
        ),
        (make_class("AMB") | {"priority": make_concept(PRIORITY, "EL")}, "outpatient"),
        (make_class("I", system=HL7 + "v2-0004"), "inpatient"),
        (make_class("E", "Elective inpatient"), "elective"),
        (make_class("E", system=None), "emergency room"),
        (make_class("4", "Emergency"), "emergency room"),
        (make_class("13", "Hospital Outpatient Surgery"), "outpatient"),
        (make_class("UNK", system=HL7 + "v3-NullFlavor"), "inpatient"),
        (make_class("77") | {"type": [{"text": "Hospital admission"}]}, "inpatient"),
    ]
    _, meanings = read_meanings(tmp_path, [case[0] for case in cases], ["HOSPITAL_A", "VISIT_S"])
    assert meanings == [expected for _, expected in cases]


def test_an_unknown_class_blocks_readmission_until_a_map_defines_it(tmp_path):
    cases = [
        {"class": {"code": "EMER"}},
        {"class": {"system": LOCAL, "code": "77"}},
        {"class": {"system": LOCAL, "code": "77"}, "partOf": make_reference("Encounter/e0")},
    ]
    records, _ = read_meanings(tmp_path, cases, [])
    assert '"77" = "?"' in records.info.refusals["readmission"]
    layout = {"visit_types": {"77": "inpatient"}}
    records, meanings = read_meanings(tmp_path, cases, ["HOSPITAL_A"], map=layout)
    assert meanings == [None, "inpatient", "inpatient"]
    assert "readmission" not in records.info.refusals


def test_a_stay_under_way_has_no_discharge(tmp_path):
    cases = [{"status": status} for status in ("in-progress", "onleave", "arrived", "finished")]
    _, meanings = read_meanings(tmp_path, cases, ["HOSPITAL_DISCHARGE"])
    assert meanings == [None, None, None, "other"]
