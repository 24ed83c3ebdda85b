"""When a row becomes known: midnights, UTC offsets, result times and placeholder dates."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hospital import VISITS, at, count_problem, events, get_outcomes, read, write

import cohora
from cohora.cohorts.histories import histories
from cohora.cohorts.onset import Onset
from cohora.cohorts.readmission import Readmission
from cohora.readers.lists import read_labels
from cohora.readers.maps import load_map
from cohora.records import time_zones

START = datetime(2021, 3, 1)


def make_labs(times, code="test"):
    return pl.DataFrame({"patient_id": "p", "time": times, "code": code, "value": 1})


def count_midnights(records, prefix):
    return (events(records, prefix)["time"].dt.time() == START.time()).sum()


def test_one_clock_time_does_not_make_billing_dates_instants():
    tables = cohora.simulate(60, seed=2)
    visits = tables["visits"]
    diagnoses = (
        tables["diagnoses"]
        .join(visits, on=["patient_id", "visit_id"])
        .select("patient_id", "code", "system", time=pl.col("admit_time").dt.truncate("1d"))
    )
    extra = diagnoses.head(1).with_columns(
        code=pl.lit("A00.0"), time=pl.col("time") + timedelta(hours=9)
    )
    extra = extra.with_columns(system=pl.lit("icd10"))
    clean, mixed = (
        events(read({"visits": visits, "diagnoses": rows}), "ICD")
        for rows in (diagnoses, pl.concat([diagnoses, extra]))
    )
    assert mixed.filter(pl.col("code") != "ICD10CM/A00.0").equals(clean)


def test_midnights_are_judged_for_each_kind_of_row():
    rng = np.random.default_rng(0)
    hourly = [START + timedelta(hours=hour) for hour in range(24 * 20)]
    minutes = [START + timedelta(minutes=int(n)) for n in rng.integers(1, 10**6, 300) if n % 1440]
    days = [START + timedelta(day) for day in range(20)]
    rows = [
        make_labs(hourly, "pulse"),
        make_labs(hourly[::6], "temperature"),
        make_labs([*hourly[::4], *minutes], "pressure"),
        make_labs(days, "weight"),
        make_labs([*minutes, *days], "sodium"),
    ]
    records = read({"labs": pl.concat(rows)})
    names = ("pulse", "temperature", "pressure", "weight", "sodium")
    assert [count_midnights(records, f"LAB/{name}") for name in names] == [20, 20, 20, 0, 0]
    assert count_problem(records, "written as midnight") == 40


def test_date_only_discharges_and_deaths_among_clock_times(tmp_path):
    visits = [f"{n},{n},2021-03-01 10:15,2021-03-0{n} 00:00:00,emergency," for n in range(1, 6)]
    write(tmp_path, visits="\n".join([VISITS, *visits, "6,6,2021-03-01 10:15,2021-03-04 16:40,,"]))
    ends = events(read(tmp_path), "HOSPITAL_DISCHARGE")["time"]
    assert ends.to_list() == [
        *(at(f"2021-03-0{n} 23:59:59") for n in range(1, 6)),
        at("2021-03-04 16:40"),
    ]


@pytest.mark.parametrize("clock", ["00:00:00", "00:01:00", "05:00:00"])
def test_billing_code_dated_just_before_admission_waits_for_discharge(tmp_path, clock):
    diagnoses = f"patient_id,time,code\np,2021-03-01 {clock},I50.9\np,2020-01-01 09:00:00,I10"
    write(
        tmp_path, visits=f"{VISITS}\np,1,2021-03-01 10:00,2021-03-09 12:00,,", diagnoses=diagnoses
    )
    assert events(read(tmp_path), "ICD10CM/I50")["time"].to_list() == [at("2021-03-09 12:00")]


def test_mixed_offsets_keep_order_and_gaps_in_records_and_labels(tmp_path):
    visits = f"""
        {VISITS}
        a,1,2021-03-01T16:00:00Z,2021-03-09T20:00:00Z,,
        b,2,2021-03-01T08:00:00+11:00,2021-03-01T02:00:00Z,,
        c,3,2021-01-05T08:00:00+01:00,2021-01-09T08:00:00+01:00,,
    """
    labs = """
        patient_id,time,result_time,code,value
        a,2021-03-03T15:00:00-08:00,,lactate,9
        b,2021-03-01T09:00:00+11:00,2021-02-28T23:30:00Z,lactate,9
        c,2021-01-07 07:30 UTC,,lactate,9
    """
    records = read(write(tmp_path / "records", visits=visits, labs=labs))
    known = [at("2021-03-03 23:00"), at("2021-03-01 10:30"), at("2021-01-07 08:30")]
    assert events(records, "LAB")["time"].to_list() == known
    assert events(records, "HOSPITAL_DISCHARGE")["time"][1] == at("2021-03-01 13:00")
    labels = pl.DataFrame({"patient_id": ["a", "b"], "time": "2021-03-02T00:00:00Z", "label": 1})
    times = read_labels(labels, records, load_map(None).conventions)["time"]
    assert times.to_list() == [at("2021-03-02 00:00"), at("2021-03-02 11:00")]


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/London", "Australia/Adelaide"])
def test_one_zone_keeps_its_wall_clock_and_converts_a_stray_offset(zone):
    local = [START + timedelta(days=9 * n, hours=13, minutes=7) for n in range(80)]
    written = [time.replace(tzinfo=ZoneInfo(zone)).isoformat() for time in local]
    stray = at("2021-07-01T12:00:00+05:45")
    records = read({"labs": make_labs([*written, stray.isoformat()])})
    converted = stray.astimezone(ZoneInfo(zone)).replace(tzinfo=None)
    assert events(records)["time"].to_list() == sorted([*local, converted])


def test_typed_columns_in_different_zones(tmp_path):
    admitted = pd.Timestamp("2021-03-01 08:00", tz="Asia/Tokyo")
    visits = pd.DataFrame({"patient_id": ["p"], "visit_id": ["1"], "admit_time": [admitted]})
    visits["discharge_time"] = (admitted + timedelta(5)).tz_convert("+05:30")
    visits.to_parquet(tmp_path / "visits.parquet")
    make_labs([(admitted + timedelta(hours=2)).tz_convert("UTC")]).write_parquet(
        tmp_path / "labs.parquet"
    )
    expected = [at("2021-03-01 08:00"), at("2021-03-01 10:00"), at("2021-03-06 08:00")]
    assert events(read(tmp_path))["time"].to_list() == expected
    assert events(read({"visits": visits}))["time"].to_list() == expected[::2]


def test_zone_offsets_equal_the_standard_library():
    rng = np.random.default_rng(0)
    instants = [
        datetime(2020, 1, 1) + timedelta(minutes=int(n)) for n in rng.integers(0, 10**6, 3000)
    ]
    for zone in ("America/St_Johns", "Australia/Lord_Howe"):
        aware = (
            time.replace(tzinfo=ZoneInfo("UTC")).astimezone(ZoneInfo(zone)) for time in instants
        )
        expected = [time.utcoffset() // timedelta(minutes=1) for time in aware]
        assert time_zones.get_offsets(zone, pl.Series(instants)).to_list() == expected


def test_result_time_says_when_a_lab_became_known(tmp_path):
    labs = """
        patient_id,time,result_time,code
        p,2021-03-01 08:00,2021-03-03 09:30,a
        p,2021-03-01 08:00,,b
        p,2021-03-01 08:00,2021-03-01 07:00,c
        p,2021-03-01 08:00,2021-03-01 00:00:00,d
        p,,2021-03-02,e
    """
    known = ["03-03 09:30", "03-01 08:00", "03-01 08:00", "03-01 23:59:59", "03-02 23:59:59"]
    times = events(read(write(tmp_path, labs=labs))).sort("code")["time"]
    assert times.to_list() == [at(f"2021-{text}") for text in known]


def test_placeholder_discharges_and_deaths_are_blanks(tmp_path):
    placeholders = ["1753-01-01", "1800-01-01", "1801-01-01", "1840-12-31", "1858-11-17"]
    placeholders += [
        "1899-12-30",
        "1901-01-01",
        "1960-01-01",
        "1970-01-01",
        "2099-12-31",
        "2999-12-31",
    ]
    visits, patients = (
        [VISITS, "z,z,2023-01-01,2023-01-01,outpatient,"],
        ["patient_id,death_time,birth_date"],
    )
    for text in placeholders:
        visits += [f"{text},a{text},2021-03-01,2021-03-08,,", f"{text},b{text},2021-03-15,{text},,"]
        patients.append(f"{text},{text},1940-05-05")
    records = read(write(tmp_path, visits="\n".join(visits), patients="\n".join(patients)))
    outcomes = get_outcomes(records, Readmission())
    assert [outcomes[f"a{text}"] for text in placeholders] == [1] * len(placeholders)
    assert events(records, "MEDS_DEATH").is_empty()
    assert count_problem(records, "Placeholder dates") == 2 * len(placeholders)


def test_unlisted_placeholders_are_known_by_the_order_of_events(tmp_path):
    visits = (
        f"{VISITS}\np,1,2021-03-01,2021-03-08,,\np,2,2021-03-15,1933-03-03,,\nz,3,2022-01-05,,op,"
    )
    records = read(write(tmp_path, visits=visits, patients="patient_id,death_time\np,1955-05-05"))
    assert get_outcomes(records, Readmission()) == {"1": 1, "2": "No discharge time"}


def test_open_end_date_is_known_by_the_lengths_of_its_visits(tmp_path):
    starts = ["2021-03-01", "2021-05-01", "2022-01-01", "2024-12-01"]
    visits = [f"{n},{n},{start},2025-06-30,," for n, start in enumerate(starts)]
    visits += ["a,a,2021-03-01,2044-04-04,,", "b,b,2021-03-01,2022-09-01,,"]
    records = read(write(tmp_path, visits="\n".join([VISITS, *visits])))
    assert events(records, "HOSPITAL_DISCHARGE")["visit_id"].to_list() == ["b"]


def test_real_dates_that_resemble_placeholders_are_kept(tmp_path):
    labs = "patient_id,time,code\np,1970-01-01,a\np,1970-03-02,a\nq,2099-12-31,a\nq,2100-02-03,a"
    patients = "patient_id,birth_date\np,1960-01-01\nq,2099-01-01\nr,1800-01-01\ns,1900-01-01"
    records = read(write(tmp_path, labs=labs, patients=patients))
    assert events(records, "LAB").height == 4
    assert events(records, "MEDS_BIRTH")["patient_id"].to_list() == ["p", "q"]


def test_undated_diagnosis_excludes_its_patient_and_is_no_feature(tmp_path):
    visits = [
        VISITS,
        *(f"{p},{p},2020-01-10,,outpatient," for p in "abc"),
        "z,z,2023-01-01,,outpatient,",
    ]
    diagnoses = """
        patient_id,time,code
        a,1900-01-01,I50.9
        a,2020-06-10,I50.9
        b,,I50.9
        c,2020-06-10,I50.9
        nobody,,I50.9
        z,2023-01-01,I10
    """
    records = read(write(tmp_path, visits="\n".join(visits), diagnoses=diagnoses))
    outcomes = get_outcomes(records, Onset(history_days=0).of("I50", records))
    assert [outcomes[visit] for visit in "abc"] == ["Already diagnosed", "Already diagnosed", 1]
    assert records.patients["patient_id"].to_list() == ["a", "b", "c", "z"]
    (history,) = histories(records, records.patients.with_columns(time=at("2020-02-01")))
    assert not history.events["code"].str.starts_with("ICD").any()


def test_codes_of_a_stay_that_lost_its_discharge_are_known_by_the_next_stay(tmp_path):
    visits = f"{VISITS}\np,1,2021-03-01,1800-01-01,,\np,2,2021-05-01 09:00,2021-05-04,,"
    write(tmp_path, visits=visits, diagnoses="patient_id,visit_id,code\np,1,I50.9")
    assert events(read(tmp_path), "ICD")["time"].to_list() == [at("2021-05-01 09:00")]


def test_two_digit_years_have_a_fixed_century():
    records = read(
        {"labs": make_labs(["25/03/49", "25/03/50", "25/03/21"])}, map={"date_order": "dmy"}
    )
    assert events(records)["time"].dt.year().to_list() == [1950, 2021, 2049]


def test_map_missing_applies_to_labels(tmp_path):
    write(tmp_path / "records", labs="patient_id,time,code\n1,2021-03-02,a\n2,2021-03-02,a")
    write(tmp_path, labels="patient_id,label\n1,1\n2,UNK")
    layout = {"missing": ["UNK"]}
    records = read(tmp_path / "records", map=layout)
    labels = read_labels(tmp_path / "labels.csv", records, load_map(layout).conventions)
    assert labels.rows() == [("1", 1), ("2", None)]
