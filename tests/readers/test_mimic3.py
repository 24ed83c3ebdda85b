import csv
import gzip

import polars as pl
import pytest
from hospital import assert_valid_store, at, events, read, write

from cohora.cohorts.readmission import Readmission

TABLES = {
    "patients": """
        subject_id,gender,dob,dod,expire_flag
        1,F,2080-05-01 00:00:00,2151-01-01 00:00:00,1
        2,M,1850-02-01 00:00:00,2150-02-09 00:00:00,1
        """,
    "admissions": """
        subject_id,hadm_id,admittime,dischtime,deathtime,admission_type,admission_location,discharge_location,insurance,marital_status,ethnicity,hospital_expire_flag
        1,10,2150-01-01 08:00:00,2150-01-05 12:00:00,,EMERGENCY,ER,HOME,Private,,WHITE,0
        1,11,2150-01-20 08:00:00,2150-01-22 12:00:00,,URGENT,ER,HOSPICE-HOME,Private,,WHITE,0
        2,20,2150-02-01 08:00:00,2150-02-09 12:00:00,,ELECTIVE,GP,DEAD/EXPIRED,Medicare,,ASIAN,1
        """,
    "diagnoses_icd": "subject_id,hadm_id,seq_num,icd9_code\n1,10,1,4280\n1,10,2,042",
    "procedures_icd": "subject_id,hadm_id,seq_num,icd9_code\n1,10,1,9604",
    "labevents": """
        subject_id,hadm_id,itemid,charttime,value,valuenum,valueuom,flag
        1,,50912,2150-01-02 06:30:00,1.4,1.4,mg/dL,abnormal
        """,
    "d_labitems": "itemid,label,fluid\n50912,Creatinine,Blood",
    "prescriptions": "subject_id,hadm_id,startdate,drug\n1,10,2150-01-03 00:00:00,Heparin",
}


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    return read(write(tmp_path_factory.mktemp("mimic3"), **TABLES))


def test_upper_case_names_and_headers_give_the_same_store(records, tmp_path):
    upper = {}
    for name, text in TABLES.items():
        header, _, rows = "\n".join(map(str.strip, text.strip().splitlines())).partition("\n")
        upper[name.upper()] = f"{header.upper()}\n{rows}"
    assert records.info.source == "MIMIC-III"
    assert read(write(tmp_path, **upper)).fingerprint == records.fingerprint
    assert_valid_store(records)


def test_an_age_of_300_becomes_91(records):
    assert events(records, "MEDS_BIRTH")["time"].to_list() == [at("2080-05-01"), at("2059-02-01")]


def test_a_later_death_is_not_a_death_in_hospital(records):
    ends = events(records, "HOSPITAL_DISCHARGE")["code"].str.split("//").list.last()
    assert ends.to_list() == ["home", "hospice", "died"]
    assert Readmission().build(records).labelled.select("visit_id", "label").rows() == [("10", 1)]


def test_facts_are_dated_when_they_became_known(records):
    assert events(records, "ICD9").select("code", "time").rows() == [
        (code, at("2150-01-05 12:00")) for code in ("ICD9CM/042", "ICD9CM/428.0", "ICD9Proc/96.04")
    ]
    assert events(records, "DRUG/")["time"].item() == at("2150-01-03 23:59:59")
    assert events(records, "LAB/")["time"].item() == at("2150-01-02 06:30")
    assert ("LAB/50912", "Creatinine, blood") in records.codes.rows()


@pytest.mark.real
def test_the_demo(data_dir):
    folder = data_dir / "mimic-iii-demo"
    records = read(folder)
    assert_valid_store(records)
    stays = list(csv.DictReader((folder / "ADMISSIONS.csv").read_text().splitlines()))
    assert (records.info.patients, records.info.visits) == (100, len(stays))
    deaths = sum(stay["hospital_expire_flag"] == "1" for stay in stays)
    assert events(records, "HOSPITAL_DISCHARGE//died").height == deaths
    labs = gzip.decompress((folder / "LABEVENTS.csv.gz").read_bytes()).decode().splitlines()
    assert events(records, "LAB/").height == len(list(csv.DictReader(labs)))
    coded = len((folder / "DIAGNOSES_ICD.csv").read_text().splitlines()) - 1
    assert events(records, "ICD9CM/").height == coded
    ages = events(records, "HOSPITAL_ADMISSION").join(
        events(records, "MEDS_BIRTH"), on="patient_id"
    )
    years = ages.select((pl.col("time") - pl.col("time_right")).dt.total_days() / 365.25)
    assert years.to_series().is_between(15, 100).all()
