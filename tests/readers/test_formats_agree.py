"""The MIMIC-IV demo in each of its formats, compared under MIMIC's own ids."""

import gzip
import json

import polars as pl
import pytest
from hospital import at, events, read

from cohora.cohorts.readmission import Readmission

pytestmark = pytest.mark.real

OMOP_MAP = {"omop": {"inpatient": [9201, 262, 8870, 581385, 8883]}}
DIAGNOSES, PROCEDURES = r"^ICD\d+CM/", "^ICD(?:9Proc|10PCS)/"


def resources(data_dir, name):
    path = data_dir / f"mimic-iv-demo-fhir/Mimic{name}.ndjson.gz"
    return [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]


def omop_table(data_dir, name):
    return pl.read_csv(data_dir / f"mimic-iv-demo-omop/{name}.csv.gz", infer_schema=False)


class Demo:
    def __init__(self, records, ids=None):
        own = pl.col("patient_id", "visit_id").replace(ids or {})
        self.events = events(records).with_columns(own)
        self.patients = set(self.events["patient_id"])
        cohort = Readmission().build(records).labelled.with_columns(own)
        self.labels = dict(cohort.select("visit_id", "label").rows())
        self.stays = set(self.events.filter(pl.col("code").str.contains("^HOSPITAL_"))["visit_id"])

    def said(self, pattern, columns=("patient_id", "visit_id", "code", "time")):
        """The events of hospital stays whose code matches."""
        found = pl.col("code").str.contains(pattern) & pl.col("visit_id").is_in(self.stays)
        return set(self.events.filter(found).select(columns).rows())


@pytest.fixture(scope="module")
def demos(data_dir):
    fhir_ids = {
        one["id"]: one["identifier"][0]["value"]
        for one in resources(data_dir, "Patient") + resources(data_dir, "Encounter")
    }
    visits = omop_table(data_dir, "visit_occurrence")
    omop_ids = {}
    for person, visit, both in visits[
        "person_id", "visit_occurrence_id", "visit_source_value"
    ].rows():
        omop_ids[person], omop_ids[visit] = both.split("|")
    return {
        "csv": Demo(read(data_dir / "mimic-iv-demo")),
        "meds": Demo(read(data_dir / "mimic-iv-demo-meds")),
        "fhir": Demo(read(data_dir / "mimic-iv-demo-fhir"), fhir_ids),
        "omop": Demo(read(data_dir / "mimic-iv-demo-omop", map=OMOP_MAP), omop_ids),
    }


def test_the_csv_cohort(demos):
    csv = demos["csv"]
    assert (len(csv.patients), len(csv.stays), len(csv.said(DIAGNOSES))) == (100, 275, 4506)
    assert (len(csv.labels), sum(csv.labels.values())) == (247, 45)


@pytest.mark.parametrize("name", ["meds", "fhir"])
def test_same_patients_stays_procedures_and_cohort(demos, name):
    csv, other = demos["csv"], demos[name]
    assert other.patients == csv.patients
    assert other.said("^HOSPITAL_") == csv.said("^HOSPITAL_")
    assert other.said(PROCEDURES, ["visit_id", "code"]) == csv.said(
        PROCEDURES, ["visit_id", "code"]
    )
    assert other.labels == csv.labels


def test_meds_has_the_same_diagnoses(demos):
    assert demos["meds"].said(DIAGNOSES) == demos["csv"].said(DIAGNOSES)


def test_fhir_adds_only_the_diagnoses_of_the_emergency_department(demos, data_dir, tmp_path):
    for name in ("Patient", "Encounter", "Condition"):
        file = f"Mimic{name}.ndjson.gz"
        (tmp_path / file).write_bytes((data_dir / "mimic-iv-demo-fhir" / file).read_bytes())
    columns = ["code", "time"]
    assert Demo(read(tmp_path)).said(DIAGNOSES, columns) == demos["csv"].said(DIAGNOSES, columns)
    assert demos["fhir"].said(DIAGNOSES) > demos["csv"].said(DIAGNOSES)


def test_omop_differs_by_what_its_release_does_not_say(demos, data_dir):
    csv, omop = demos["csv"], demos["omop"]
    admissions = pl.read_csv(
        next((data_dir / "mimic-iv-demo").rglob("admissions*")), infer_schema=False
    )
    types = dict(admissions["hadm_id", "admission_type"].rows())
    assert omop.patients == csv.patients
    assert (len(omop.labels), sum(omop.labels.values())) == (242, 49)

    lost = csv.stays - omop.stays
    assert lost == {stay for stay, kind in types.items() if kind == "AMBULATORY OBSERVATION"}
    assert csv.labels.keys() - omop.labels.keys() == lost

    ahead = pl.col("admission_type", "admittime", "edregtime").shift(-1).over("subject_id")
    changed = [stay for stay, label in omop.labels.items() if label != csv.labels[stay]]
    following = (
        admissions.sort("admittime").with_columns(ahead).filter(pl.col("hadm_id").is_in(changed))
    )
    unplanned = following.filter(pl.col("admission_type") != "ELECTIVE")
    assert (following.height, unplanned.height) == (4, 1)
    # Its visits begin in the emergency department, which here was the evening before.
    times = unplanned["dischtime", "edregtime", "admittime"].row(0)
    left, registered, admitted = (at(time).date() for time in times)
    assert ((registered - left).days, (admitted - left).days) == (30, 31)
    assert registered in {time.date() for (time,) in omop.said("^HOSPITAL_ADMISSION", ["time"])}

    billed = omop_table(data_dir, "condition_occurrence").filter(condition_type_concept_id="32821")
    assert omop.events["code"].str.contains(DIAGNOSES).sum() == billed.height
    assert omop.said(DIAGNOSES, ["visit_id", "code"]) < csv.said(DIAGNOSES, ["visit_id", "code"])
