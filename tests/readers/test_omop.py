import csv
import gzip
import tomllib
from collections import Counter
from datetime import date

import polars as pl
import pytest
from hospital import assert_valid_store, at, events, read, write

import cohora

VISIT = "visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_end_date"
CONDITION = (
    "person_id,visit_occurrence_id,condition_start_date,condition_concept_id,"
    "condition_source_concept_id,condition_source_value,condition_type_concept_id"
)
CONCEPT = "concept_id,concept_name,vocabulary_id,concept_code"
STAY = f"{VISIT}\n10,1,9201,2020-01-01,2020-01-09"


def said(records, prefix="", column="time"):
    return dict(events(records, prefix).select("code", column).rows())


def test_people_keep_their_signed_ids_and_partial_birth_dates(tmp_path):
    low, high = str(-(2**63)), str(2**63 - 1)
    person = f"""
        PERSON_ID,GENDER_CONCEPT_ID,YEAR_OF_BIRTH,MONTH_OF_BIRTH,DAY_OF_BIRTH,RACE_CONCEPT_ID,gender_source_value
        {low},8532,1950,3,7,8515,x
        {high},0,1961,,,0,M
    """
    visits = f"{VISIT}\n{high},{low},9201,2020-01-01,2020-01-09"
    records = read(write(tmp_path, PERSON=person, Visit_Occurrence=visits))
    assert set(events(records).select("patient_id", "code", "time", "visit_id").rows()) == {
        (low, "SEX//female", None, None),
        (low, "ETHNICITY//asian", None, None),
        (low, "MEDS_BIRTH", at("1950-03-07"), None),
        (low, "HOSPITAL_ADMISSION//inpatient", at("2020-01-01"), high),
        (low, "HOSPITAL_DISCHARGE//other", at("2020-01-09 23:59:59"), high),
        (high, "SEX//male", None, None),
        (high, "MEDS_BIRTH", at("1961-01-01"), None),
    }
    assert_valid_store(records)


def test_a_code_is_icd_or_else_its_concept_or_else_its_source_value(tmp_path):
    conditions = f"""{CONDITION}
1,10,2020-01-01,1,2,local spelling,32821
1,10,2020-01-01,0,0,"25000  ",32821
1,10,2020-01-01,3,3,486,32817
1,10,2020-01-01,99,0,HF-7,32817
1,10,2020-01-01,0,0," dizzy spells ",32817
1,10,2020-01-02,4,0,,32840"""
    concepts = f"""{CONCEPT}
1,Heart failure,SNOMED,84114007
2,"Heart failure, unspecified",ICD10CM,I50.9
3,A finding,SNOMED,486
4,Gout,SNOMED,90560007"""
    folder = write(
        tmp_path, visit_occurrence=STAY, condition_occurrence=conditions, concept=concepts
    )
    records = read(folder)
    discharge = at("2020-01-09 23:59:59")
    assert {code: time for code, time in said(records).items() if "//" not in code} == {
        "ICD10CM/I50.9": discharge,
        "ICD9CM/250.00": discharge,
        "SNOMED/486": discharge,
        "OMOP/99": discharge,
        "DIAGNOSIS/dizzy spells": discharge,
        "SNOMED/90560007": at("2020-01-02 23:59:59"),  # From the problem list.
    }
    assert dict(records.codes["code", "description"].rows())["SNOMED/90560007"] == "Gout"


def test_a_code_of_both_revisions_follows_its_visit(tmp_path):
    rows = [(10, "4280"), (10, "E8889"), (11, "I509"), (11, "E8889")]
    conditions = "\n".join([CONDITION, *(f"1,{v},2020-01-01,5,0,{code},32821" for v, code in rows)])
    visits = f"{STAY}\n11,1,9201,2020-03-01,2020-03-02"
    records = read(write(tmp_path, visit_occurrence=visits, condition_occurrence=conditions))
    assert said(records, "ICD", "visit_id") == {
        "ICD9CM/428.0": "10",
        "ICD9CM/E888.9": "10",
        "ICD10CM/I50.9": "11",
        "ICD10CM/E88.89": "11",
    }


def test_a_diagnosis_filed_as_an_observation_is_still_billed(tmp_path):
    observations = """
        person_id,visit_occurrence_id,observation_date,observation_concept_id,observation_source_value
        1,10,2020-01-01,7,Z87.891
    """
    records = read(write(tmp_path, visit_occurrence=STAY, observation=observations))
    assert said(records, "ICD") == {"ICD10CM/Z87.891": at("2020-01-09 23:59:59")}


def test_measurements_have_values_units_and_the_best_time_given(tmp_path):
    measurements = """
        person_id,measurement_concept_id,measurement_date,measurement_datetime,measurement_time,value_as_number,value_as_concept_id,unit_concept_id,measurement_source_value
        1,1,2020-01-02,2020-01-02 08:30:00,,1.25,0,2,
        1,0,2020-01-03,2020-01-03 00:00:00,,140,0,0,NA
        1,0,2020-01-04,NULL,09:15,NULL,3,0,MRSA
    """
    concepts = f"{CONCEPT}\n1,Creatinine,LOINC,2160-0\n2,mg per dL,UCUM,mg/dL\n3,Positive,LOINC,LA1"
    records = read(
        write(tmp_path, visit_occurrence=STAY, measurement=measurements, concept=concepts)
    )
    assert events(records, "L").select(
        "code", "time", "numeric_value", "text_value", "unit"
    ).rows() == [
        ("LOINC/2160-0", at("2020-01-02 08:30"), 1.25, None, "mg/dL"),
        ("LAB/NA", at("2020-01-03 23:59:59"), 140, None, None),
        ("LAB/MRSA", at("2020-01-04 09:15"), None, "Positive", None),
    ]


@pytest.mark.parametrize("leaving", ["discharge_to", "discharged_to"])
def test_types_and_dispositions(tmp_path, leaving):
    visits = f"""{VISIT},visit_source_value,{leaving}_concept_id,{leaving}_source_value
1,1,9201,2020-01-01,2020-01-05,Elective,8536,
2,1,9201,2020-02-01,2020-02-05,Non-elective,0,AMA
3,1,9203,2020-03-01,2020-03-01,,0,
4,1,0,2020-04-01,2020-04-05,IP,8546,
5,1,262,2020-05-01,2020-05-05,,4216643,"""
    assert events(read(write(tmp_path, visit_occurrence=visits)))["code"].to_list() == [
        *("HOSPITAL_ADMISSION//elective", "HOSPITAL_DISCHARGE//home"),
        *("HOSPITAL_ADMISSION//emergency", "HOSPITAL_DISCHARGE//against advice"),
        *("VISIT_START//emergency room", "VISIT_END//emergency room"),
        *("HOSPITAL_ADMISSION//inpatient", "HOSPITAL_DISCHARGE//hospice"),
        *("HOSPITAL_ADMISSION//emergency", "HOSPITAL_DISCHARGE//died"),
    ]


@pytest.mark.parametrize("task", ["readmission", "mortality"])
def test_missed_stays_stop_a_task_with_the_map_that_mends_it(tmp_path, task):
    visits = f"{STAY}\n11,1,777,2020-02-01,2020-02-08\n12,2,777,2020-06-01,2020-06-08"
    folder = write(tmp_path, visit_occurrence=visits)
    with pytest.raises(cohora.CohoraError, match=r"miss 2 of the 3 .* 777 \(2 of its 2") as refused:
        cohora.cohort(read(folder), task=task)
    mended = read(folder, map=tomllib.loads(str(refused.value).partition("\n\n")[2]))
    assert events(mended, "HOSPITAL_ADMISSION").height == 3
    assert not mended.info.refusals


@pytest.mark.parametrize(("end", "is_derived"), [("2020-01-09", True), ("2020-12-31", False)])
def test_a_period_that_ends_at_the_last_event_is_recognised(tmp_path, end, is_derived):
    periods = (
        f"person_id,observation_period_start_date,observation_period_end_date\n1,2019-01-01,{end}"
    )
    records = read(write(tmp_path, visit_occurrence=STAY, observation_period=periods))
    assert records.info.derived_periods == is_derived
    assert said(records, "OBSERVATION_PERIOD") == {
        "OBSERVATION_PERIOD//start": at("2019-01-01"),
        "OBSERVATION_PERIOD//end": at(f"{end} 23:59:59"),
    }
    assert_valid_store(records)


def test_descendants_of_the_inpatient_concept_are_stays(tmp_path):
    visits = f"{VISIT}\n1,1,777,2020-01-01,2020-01-02\n2,1,778,2020-02-01,2020-02-01"
    ancestors = "ancestor_concept_id,descendant_concept_id\n9201,777\n9202,778"
    records = read(write(tmp_path, visit_occurrence=visits, concept_ancestor=ancestors))
    assert events(records, "HOSPITAL_ADMISSION")["visit_id"].to_list() == ["1"]


def test_typed_parquet_folders_give_the_same_events(tmp_path):
    conditions = f"{CONDITION}\n1,10,2020-01-01,0,0,I50.9,32821"
    text = write(tmp_path / "csv", visit_occurrence=STAY, condition_occurrence=conditions)
    for file in text.iterdir():
        (folder := tmp_path / "typed" / file.stem).mkdir(parents=True)
        table = pl.read_csv(file, try_parse_dates=True)
        midnights = pl.selectors.date().cast(pl.Datetime("ns")).name.suffix("time")
        table.with_columns(midnights).write_parquet(folder / "part-0.parquet")
    assert read(tmp_path / "typed").fingerprint == read(text).fingerprint


def test_empty_tables_are_fine(tmp_path):
    folder = write(tmp_path, visit_occurrence=STAY, condition_occurrence=CONDITION, concept=CONCEPT)
    assert read(folder).info.events == 2


@pytest.mark.parametrize(
    ("visits", "message"),
    [
        (STAY.replace("visit_start_date", "begun"), "has no column visit_start_date"),
        (STAY.replace("2020-01-09", "soon"), "row 2, column visit_end_date: 'soon'"),
    ],
)
def test_bad_tables_are_named(tmp_path, visits, message):
    with pytest.raises(cohora.CohoraError, match=message):
        read(write(tmp_path, visit_occurrence=visits))


def raw(path):
    with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.real
@pytest.mark.parametrize("name", ["synthea-omop", "mimic-iv-demo-omop"])
def test_public_data_match_their_raw_files(data_dir, name):
    files = {file.name.lower().partition(".")[0]: file for file in (data_dir / name).iterdir()}
    records = read(data_dir / name)
    assert_valid_store(records)
    assert set(records.patients["patient_id"]) == {row["person_id"] for row in raw(files["person"])}
    visits = raw(files["visit_occurrence"])
    stays = {
        row["visit_occurrence_id"] for row in visits if row["visit_concept_id"] in ("9201", "262")
    }
    assert records.info.visits == len(visits)
    assert set(events(records, "HOSPITAL_ADMISSION")["visit_id"]) == stays
    assert bool(records.info.refusals) == name.startswith("mimic")
    for table in records.info.tables:
        rows = len(raw(data_dir / name / table.table))
        assert (table.rows, table.stored) == (rows, rows)


@pytest.mark.real
def test_synthea_weights_are_exact(data_dir):
    rows = raw(data_dir / "synthea-omop/MEASUREMENT.csv.gz")
    weights = [row for row in rows if row["measurement_source_value"] == "29463-7"]
    stored = events(read(data_dir / "synthea-omop"), "LOINC/29463-7")
    assert Counter(stored["time"].dt.date()) == Counter(
        date.fromisoformat(row["measurement_date"]) for row in weights
    )
    assert stored["numeric_value"].sum() == pytest.approx(
        sum(float(row["value_as_number"]) for row in weights), rel=1e-5
    )
