"""One patient's history gives the same labels as plain tables, OMOP, FHIR and MEDS."""

import json
from datetime import datetime, timedelta

import polars as pl
from hospital import read
from hypothesis import given, settings
from hypothesis import strategies as st

from cohora.cohorts.mortality import Mortality
from cohora.cohorts.onset import Onset
from cohora.cohorts.readmission import Readmission

TASKS = (Readmission(), Mortality(), Onset(history_days=0, days=90, codes=("ICD10CM/I50",)))
HL7 = "http://terminology.hl7.org/CodeSystem/"
# As plain tables word each, and then as OMOP, FHIR and MEDS code it.
DISPOSITIONS = {
    "Home or Self Care": (8536, "01", "HOME"),
    "Skilled Nursing Facility": (8863, "03", "SKILLED NURSING FACILITY"),
    "Patient died": (32218, "20", "DIED"),
    "Acute Care Hospital": (8717, "82", "ACUTE HOSPITAL"),
    "Hospice - Home": (8546, "50", "HOSPICE"),
    "Eloped": (44814692, "07", "AGAINST ADVICE"),
}
TYPES = {
    "Emergency": (262, "EM", "EW EMER."),
    "Elective (non-emergency)": (9201, "EL", "ELECTIVE"),
    "Outpatient clinic": (9202, None, None),
}
STAYS = st.lists(
    st.fixed_dictionaries(
        {
            "gap": st.sampled_from([5, 20, 30, 200, 700, 750, 1500]),
            "hours": st.sampled_from([20, 47, 49, 200]),
            "type": st.sampled_from(list(TYPES)),
            "disposition": st.sampled_from([*DISPOSITIONS, *["Home or Self Care"] * 3]),
            "code": st.sampled_from(["I10", "E11.9", "J18.9", "I50.9"]),
        }
    ),
    min_size=3,
    max_size=7,
)


def build_visits(stays):
    """Each stay begins `gap` hours after the last one ends. A second patient ends the extract."""
    visits, time = [], datetime(2021, 1, 1, 9, 20)
    last = {"gap": 9000, "hours": 60, "type": "Emergency", "disposition": "Eloped", "code": "I10"}
    for index, stay in enumerate([*stays, last]):
        start = time + timedelta(hours=stay["gap"])
        time = start + timedelta(hours=stay["hours"] if TYPES[stay["type"]][1] else 1)
        disposition = stay["disposition"] if TYPES[stay["type"]][1] else None
        row = {"patient_id": 1 + (stay is last), "visit_id": index + 1, "disposition": disposition}
        visits.append(stay | row | {"admit_time": start, "discharge_time": time})
    return pl.DataFrame(visits)


def select_coding(column, table, index):
    return pl.col(column).replace_strict(
        {name: codes[index] for name, codes in table.items()}, default=None
    )


def write_plain(visits, directory):
    visits.drop("code").write_csv(directory / "visits.csv")
    visits["patient_id", "visit_id", "code"].write_csv(directory / "diagnoses.csv")


def write_omop(visits, directory):
    ids = {"person_id": "patient_id", "visit_occurrence_id": "visit_id"}
    visits.select(
        **ids,
        visit_concept_id=select_coding("type", TYPES, 0),
        visit_source_value="type",
        visit_start_datetime="admit_time",
        visit_end_datetime="discharge_time",
        discharged_to_concept_id=select_coding("disposition", DISPOSITIONS, 0),
    ).write_csv(directory / "visit_occurrence.csv")
    visits.select(
        **ids,
        condition_concept_id=0,
        condition_source_value="code",
        condition_start_datetime="admit_time",
    ).write_csv(directory / "condition_occurrence.csv")


def write_fhir(visits, directory):
    def build_concept(system, code):
        return {"coding": [{"system": system, "code": code}]}

    resources = [{"resourceType": "Patient", "id": patient} for patient in "12"]
    for row in visits.iter_rows(named=True):
        subject = {
            "subject": {"reference": f"Patient/{row['patient_id']}"},
            "id": str(row["visit_id"]),
        }
        start, end = (row[name].isoformat() + "+02:00" for name in ("admit_time", "discharge_time"))
        encounter = {"resourceType": "Encounter", "status": "finished", **subject}
        encounter["period"] = {"start": start, "end": end}
        priority = TYPES[row["type"]][1]
        encounter["class"] = {"system": HL7 + "v3-ActCode", "code": "IMP" if priority else "AMB"}
        if priority:
            system = "https://www.nubc.org/CodeSystem/PatDischargeStatus"
            disposition = build_concept(system, DISPOSITIONS[row["disposition"]][1])
            encounter["priority"] = build_concept(HL7 + "v3-ActPriority", priority)
            encounter["hospitalization"] = {"dischargeDisposition": disposition}
        condition = {"resourceType": "Condition", **subject}
        condition["encounter"] = {"reference": f"Encounter/{row['visit_id']}"}
        condition["code"] = build_concept("http://hl7.org/fhir/sid/icd-10-cm", row["code"])
        resources += [encounter, condition]
    (directory / "all.ndjson").write_text("\n".join(map(json.dumps, resources)), encoding="utf-8")


def write_meds(visits, directory):
    admission = "HOSPITAL_ADMISSION//" + select_coding("type", TYPES, 2).cast(pl.String)
    discharge = "HOSPITAL_DISCHARGE//" + select_coding("disposition", DISPOSITIONS, 2).cast(
        pl.String
    )
    rows = [
        ("admit_time", admission.fill_null("VISIT_START//outpatient")),
        ("discharge_time", discharge.fill_null("VISIT_END//outpatient")),
        (
            "admit_time",
            "DIAGNOSIS//ICD//10CM//" + pl.col("code").str.replace(".", "", literal=True),
        ),
    ]
    pl.concat(
        visits.select(subject_id="patient_id", hadm_id="visit_id", time=time, code=code)
        for time, code in rows
    ).write_parquet(directory / "data/0.parquet", mkdir=True)


@settings(max_examples=6)
@given(STAYS)
def test_every_source_gives_the_same_labels(tmp_path_factory, stays):
    visits, results = build_visits(stays), []
    for write_source in (write_plain, write_omop, write_fhir, write_meds):
        write_source(visits, directory := tmp_path_factory.mktemp("source"))
        records = read(directory)
        columns = ("patient_id", "visit_id", "time", "label", "reason")
        results.append([task.build(records).candidates.select(columns).rows() for task in TASKS])
    assert len(results[0][2]) == visits.height
    assert results[1:] == [results[0]] * 3
