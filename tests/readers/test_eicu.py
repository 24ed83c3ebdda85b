import csv
import gzip
from datetime import timedelta

import polars as pl
import pytest
from hospital import assert_valid_store, at, events, read, write

import cohora
from cohora.cohorts.histories import histories
from cohora.cohorts.mortality import Mortality

USUAL = {
    "patientunitstayid": 1,
    "patienthealthsystemstayid": 10,
    "uniquepid": "001-1",
    "gender": "Female",
    "age": "> 89",
    "ethnicity": "Asian",
    "hospitalid": 73,
    "apacheadmissiondx": "Sepsis",
    "admissionheight": 160,
    "hospitaladmittime24": "08:00:00",
    "hospitaladmitoffset": -60,
    "hospitaladmitsource": "Floor",
    "hospitaldischargeoffset": 7140,
    "hospitaldischargelocation": "Home",
    "hospitaldischargestatus": "Alive",
    "unittype": "MICU",
    "unitadmitsource": "Floor",
    "admissionweight": 70,
    "dischargeweight": 66,
    "unitdischargeoffset": 3000,
    "unitdischargelocation": "Floor",
    "unitdischargestatus": "Alive",
}
DIED = {"hospitaldischargelocation": "Death", "hospitaldischargestatus": "Expired"}
LAB = (
    "patientunitstayid,labresultoffset,labresultrevisedoffset,labname,labresult,labresulttext,"
    "labmeasurenamesystem\n"
)
DIAGNOSIS = "patientunitstayid,diagnosisoffset,diagnosisstring,icd9code,diagnosispriority\n"
ADMITTED = at("2000-01-01 08:00")


def eicu(folder, *changes, **tables):
    rows = [",".join(map(str, (USUAL | change).values())) for change in changes or [{}]]
    return read(write(folder, patient="\n".join([",".join(USUAL), *rows]), **tables))


def minutes(records, prefix):
    return (events(records, prefix)["time"] - ADMITTED).dt.total_minutes().to_list()


def seen(records):
    """The events in each labelled stay's history."""
    index = Mortality().build(records).labelled
    return {
        index["visit_id"][row]: cut.events[first:stop]
        for cut in histories(records, index)
        for row, first, stop in zip(cut.index["row"], cut.first, cut.stop, strict=True)
    }


def test_unit_stays_share_their_hospital_stay_and_its_clock(tmp_path):
    later = {"patientunitstayid": 2, "hospitaladmitoffset": -4000, "hospitaldischargeoffset": 3200}
    labs = LAB + "1,-30,,sodium,140,140,mmol/L\n2,-30,,sodium,130,130,mmol/L"
    records = eicu(tmp_path, later, {}, lab=labs)
    assert (records.info.patients, records.info.visits) == (1, 1)
    assert minutes(records, "ICU_ADMISSION") == [60, 4000]
    assert minutes(records, "LAB/sodium") == [30, 3970]
    assert minutes(records, "HOSPITAL_DISCHARGE//home") == [7200]
    visit = events(records, "HOSPITAL_ADMISSION").select("patient_id", "visit_id", "site")
    assert visit.rows() == [("001-1", "10", "73")]
    assert events(records, "AGE")["numeric_value"].to_list() == [90]
    assert events(records)["time"].null_count() == 0
    assert_valid_store(records)


def test_facts_are_dated_when_they_became_known(tmp_path):
    apache = (
        "intubated vent dialysis eyes motor verbal meds urine wbc temperature respiratoryrate "
        "sodium heartrate meanbp ph hematocrit creatinine albumin pao2 pco2 bun glucose bilirubin "
        "fio2"
    )
    records = eicu(
        tmp_path,
        lab=LAB + "1,100,2900,sodium,140,140,mmol/L\n1,100,90,culture,,POSITIVE,",
        diagnosis=DIAGNOSIS + '1,10,a|b,"428.0, I50.9",Primary\n1,20,a|tracheostomy,31.1,Other',
        pastHistory="patientunitstayid,pasthistoryoffset,pasthistoryenteredoffset,pasthistorypath"
        "\n1,5,40,notes/Progress Notes/Past History/Organ Systems/Pulmonary/Asthma",
        treatment="patientunitstayid,treatmentoffset,treatmentstring\n1,7,renal|dialysis",
        apacheApsVar=f"patientunitstayid,{apache.replace(' ', ',')}\n1,1{',-1' * 23}",
    )
    assert minutes(records, "LAB/sodium") == [2960]
    assert minutes(records, "LAB/culture") == [160]
    assert minutes(records, "LAB/Weight") == [60, 3060]
    assert minutes(records, "LAB/APACHE") == minutes(records, "APACHE_DIAGNOSIS") == [1500]
    assert minutes(records, "PAST_HISTORY//pulmonary/asthma") == [100]
    assert minutes(records, "TREATMENT//renal, dialysis") == [67]
    assert minutes(records, "PROBLEM//a, tracheostomy") == [80]
    assert events(records, "ICD")["code"].to_list() == ["ICD10CM/I50.9", "ICD9CM/428.0"]
    assert minutes(records, "ICD") == [70, 70]


def test_a_history_says_nothing_of_the_outcome_or_of_other_stays(tmp_path):
    other = {"patientunitstayid": 2, "patienthealthsystemstayid": 11}
    records = eicu(tmp_path, DIED, other, lab=LAB + "2,5,5,sodium,140,140,mmol/L")
    starts = events(records, "HOSPITAL_ADMISSION")
    assert starts["visit_id"].to_list() == ["11", "10"]
    cohort = Mortality().build(records).labelled
    assert dict(cohort.select("visit_id", "label").rows()) == {"10": 1, "11": 0}
    told = {visit: sorted(history["code"]) for visit, history in seen(records).items()}
    assert told["11"] == sorted([*told["10"], "LAB/sodium"])


def test_a_death_in_the_unit_is_not_predicted_after_it_happened(tmp_path):
    unit = {"unitdischargestatus": "Expired", "unitdischargelocation": "Death"}
    records = eicu(tmp_path, DIED | unit | {"unitdischargeoffset": 2000})
    assert minutes(records, "MEDS_DEATH") == [2060]
    assert Mortality().build(records).labelled.is_empty()


def test_decimal_commas(tmp_path):
    labs = LAB.replace(",", ";") + "1;5;5;pH;7,315;;\n1;6;6;pH;7,4;;"
    values = events(eicu(tmp_path, lab=labs), "LAB/pH")["numeric_value"]
    assert values.to_list() == pytest.approx([7.315, 7.4])


def test_an_unknown_outcome_is_not_a_survival(tmp_path):
    records = eicu(tmp_path, {"hospitaldischargestatus": "", "hospitaldischargelocation": ""})
    assert Mortality().build(records).labelled.is_empty()


def test_rows_that_cannot_be_placed_are_counted(tmp_path):
    records = eicu(tmp_path, lab=LAB + "9,5,5,sodium,1,1,\n1,-4000000,,sodium,1,1,")
    assert sorted(records.info.tables[1].excluded.values()) == [1, 1]
    assert events(records, "LAB/sodium").is_empty()


def test_an_offset_that_is_no_number_is_refused(tmp_path):
    with pytest.raises(cohora.CohoraError, match=r"lab\.csv, row 2, .*'soon' is not a number"):
        eicu(tmp_path, lab=LAB + "1,soon,5,sodium,1,1,")


@pytest.mark.parametrize("task", ["readmission", "onset:ICD9CM/428"])
def test_tasks_that_need_an_order_are_refused(tmp_path, task):
    records = eicu(tmp_path, diagnosis=DIAGNOSIS + "1,10,a,428.0,Other")
    with pytest.raises(cohora.CohoraError, match="order of a patient's hospital stays"):
        cohora.cohort(records, task=task)


@pytest.mark.real
def test_the_demo(data_dir):
    folder = data_dir / "eicu-demo"
    records = read(folder)
    assert_valid_store(records)
    assert all(set(table.excluded) <= {"nothing to store"} for table in records.info.tables)
    with gzip.open(folder / "patient.csv.gz", "rt") as file:
        units = list(csv.DictReader(file))
    labels, dead_by_then = {}, set()
    for unit in units:
        stay, index = unit["patienthealthsystemstayid"], int(unit["hospitaladmitoffset"]) + 2880
        status = unit["hospitaldischargestatus"]
        if unit["unitdischargestatus"] == "Expired" and status != "Alive":
            status = "Expired"
            if int(unit["unitdischargeoffset"]) <= index:
                dead_by_then.add(stay)
        if int(unit["hospitaldischargeoffset"]) > index and status:
            labels[stay] = int(status == "Expired")
    expected = {stay: label for stay, label in labels.items() if stay not in dead_by_then}
    found = dict(Mortality().build(records).labelled.select("visit_id", "label").rows())
    assert found.items() <= expected.items()
    assert len(expected) - len(found) <= 1  # One patient is recorded as dying in two stays.
    assert records.info.patients == len({unit["uniquepid"] for unit in units})
    assert events(records, "SITE//")["code"].n_unique() == 186
    assert events(records, "SEX//")["time"].null_count() == 0
    spread = events(records).drop_nulls("visit_id").group_by("visit_id").agg(pl.col("time"))
    lengths = spread["time"].list.max() - spread["time"].list.min()
    assert lengths.max() < timedelta(days=records.info.separate_days / 2)
