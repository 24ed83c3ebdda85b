"""MIMIC and MEDS, laid out as their publishers ship them."""

import polars as pl
from hospital import at, events, get_outcomes, read, write

from cohora.cohorts.readmission import Readmission
from cohora.features.lace import lace

ADMISSIONS = (
    "ROW_ID,SUBJECT_ID,HADM_ID,ADMITTIME,DISCHTIME,DEATHTIME,ADMISSION_TYPE,ADMISSION_LOCATION,"
    "DISCHARGE_LOCATION,INSURANCE,LANGUAGE,RELIGION,MARITAL_STATUS,ETHNICITY,EDREGTIME,EDOUTTIME,"
    "DIAGNOSIS,HOSPITAL_EXPIRE_FLAG,HAS_CHARTEVENTS_DATA"
)


def write_meds(directory, rows, columns, id_column="subject_id"):
    (directory / "data").mkdir()
    table = pl.DataFrame(rows, ["time", "code", *columns], orient="row")
    table = table.with_columns(pl.lit(1).alias(id_column), pl.col("^(time|end)$").str.to_datetime())
    table.write_parquet(directory / "data/0.parquet")
    return directory


def test_full_mimic_iii_download(tmp_path):
    def format_stay(patient, stay, month, kind, registered=""):
        times = f"2150-{month}-02 08:00:00,2150-{month}-06 12:00:00"
        details = f"{kind},CLINIC,HOME,Private,,,,WHITE,{registered}"
        return f"{stay},{patient},{stay},{times},,{details},,X,0,1"

    stays = [
        format_stay(1, 11, "01", "EMERGENCY"),
        format_stay(1, 12, "03", "ELECTIVE", "2150-03-01 22:00:00"),
        format_stay(1, 13, "04", "URGENT", "2150-04-01 22:00:00"),
        format_stay(2, 21, "06", "NEWBORN"),
        format_stay(3, 31, "06", "URGENT"),
    ]
    write(
        tmp_path,
        ADMISSIONS="\n".join([ADMISSIONS, *stays]),
        PATIENTS="""
            ROW_ID,SUBJECT_ID,GENDER,DOB,DOD,DOD_HOSP,DOD_SSN,EXPIRE_FLAG
            1,1,F,2080-01-01 00:00:00,,,,0
            2,2,M,2150-05-30 00:00:00,,,,0
            3,3,M,1850-06-02 00:00:00,,,,0
        """,
        TRANSFERS="ROW_ID,SUBJECT_ID,HADM_ID,ICUSTAY_ID,DBSOURCE,EVENTTYPE,PREV_CAREUNIT,"
        "CURR_CAREUNIT,PREV_WARDID,CURR_WARDID,INTIME,OUTTIME,LOS\n"
        "1,1,11,7,carevue,admit,,MICU,,52,2150-01-02 08:01:00,2150-01-03 09:00:00,25",
    )
    records = read(tmp_path)
    assert events(records, "CARE_UNIT")["code"].to_list() == ["CARE_UNIT//micu"]
    assert events(records, "MEDS_BIRTH")["time"][2] == at("2059-06-02")
    outcomes = get_outcomes(records, Readmission())
    assert outcomes == {"11": 0, "12": 1, "13": 0, "21": "The patient's birth", "31": 0}
    index = Readmission().build(records).labelled.filter(patient_id="1")
    # The first stay is an emergency with no attendance, and the second a planned one with one.
    assert lace(records, index)["emergency"].to_list() == [0, 0, 1]


def test_mimic_iv_with_a_core_module(tmp_path):
    write(
        tmp_path / "core",
        patients="subject_id,gender,anchor_age,anchor_year,anchor_year_group,dod\n1,F,70,2150,x,",
        admissions=ADMISSIONS.lower()
        + "\n1,1,11,2150-01-01 08:00:00,2150-01-06 12:00:00,,URGENT,ER,HOME,Other,,,,WHITE,,,,0,1",
    )
    write(
        tmp_path / "hosp",
        diagnoses_icd="subject_id,hadm_id,seq_num,icd_code,icd_version\n1,11,1,I509,10",
    )
    assert events(read(tmp_path), "ICD").select("code", "time").rows() == [
        ("ICD10CM/I50.9", at("2150-01-06 12:00"))
    ]


def test_current_mimic_meds_codes_under_the_old_id_column(tmp_path):
    rows = [
        ("2150-01-01 08:00", "HOSPITAL_ADMISSION//EW EMER.//EMERGENCY ROOM", None, 11),
        ("2150-01-01 08:00", "RACE//ASIAN", None, 11),
        ("2150-01-01 09:00", "LAB//RESULT//50912//mg/dL", 1.5, 11),
        ("2150-01-01 08:00", "DIAGNOSIS//ICD//10CM//I509", None, 11),
        ("2150-01-02 08:00", "PROCEDURE//ICD//9CM//9604", None, 11),
        ("2150-01-05 12:00", "HOSPITAL_DISCHARGE//Expired in facility", None, 11),
    ]
    records = read(write_meds(tmp_path, rows, ["numeric_value", "hadm_id"], "patient_id"))
    stored = dict(events(records).select("code", "time").rows())
    assert stored["ICD10CM/I50.9"] == stored["ICD9Proc/96.04"] == stored["HOSPITAL_DISCHARGE//died"]
    assert "ETHNICITY//asian" in stored
    assert events(records, "LAB/").select("code", "unit").rows() == [("LAB/50912", "mg/dL")]


def test_meds_from_omop_has_stays(tmp_path):
    rows = [
        ("1970-01-01 00:00", "MEDS_BIRTH", None, None),
        ("1970-01-01 00:00", "Gender/F", None, None),
        ("2021-03-01 08:00", "Visit/IP", 7, "2021-03-09 12:00"),
        ("2021-03-01 08:00", "ICD10CM/Z51.5", 7, None),
        ("2021-03-20 08:00", "Visit/ERIP", 8, "2021-03-22 12:00"),
        ("2021-09-01 08:00", "Visit/OP", 9, "2021-09-01 09:00"),
    ]
    records = read(write_meds(tmp_path, rows, ["visit_id", "end"]))
    assert get_outcomes(records, Readmission()) == {"7": 1, "8": 0}
    assert events(records, "ICD")["time"].to_list() == [at("2021-03-09 12:00")]
    assert events(records, "MEDS_BIRTH")["time"].to_list() == [at("1970-01-01")]
    assert "SEX//female" in records.codes["code"]
