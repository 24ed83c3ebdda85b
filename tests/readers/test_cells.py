"""Ids, times, numbers and codes, as people write them."""

from datetime import date, datetime, timedelta

import pandas as pd
import polars as pl
import pytest
from hospital import at, events, read, write
from hypothesis import given, settings
from hypothesis import strategies as st

from cohora import CohoraError


def labs(times=None, values=None, ids=None, **options):
    size = len(times or values or ids)
    frame = pl.DataFrame(
        {
            "patient_id": ids or ["p"] * size,
            "time": times or ["2021-03-15 10:00"] * size,
            "code": [f"test {n:03}" for n in range(size)],
            "value": values or ["1"] * size,
        }
    )
    return events(read({"labs": frame}, **options)).sort("code")


def diagnoses(cells, table="diagnoses", **more):
    frame = pl.DataFrame({"patient_id": range(len(cells)), "code": cells, **more})
    stored = read({table: frame.with_columns(time=pl.lit("2020-01-01"))}).events().collect()
    return stored.sort("subject_id", "code")["code"].to_list()


@pytest.mark.parametrize(
    "written",
    [
        "2021-03-15 14:05",
        "2021-03-15T14:05:00",
        "2021-03-15T14:05:00.000Z",
        "2021-03-15T14:05:00+05:30",
        "2021-03-15 14:05:00-0800",
        "2021/03/15 14:05",
        "15/03/2021 14:05",
        "3/15/2021 2:05 PM",
        "3/15/21 14:05",
        "15.03.2021 14.05",
        "15 Mar 2021 14:05",
        "March 15th, 2021 2:05pm",
        "Mon, 15 Mar 2021 14:05:00 GMT",
        "15MAR2021:14:05:00",
        "20210315140500",
        "202103151405",
        " 2021-03-15  14:05 ",
    ],
)
def test_one_moment_in_many_spellings(written):
    assert labs([written])["time"].to_list() == [at("2021-03-15 14:05")]


def test_noon_and_midnight():
    found = labs(["3/15/2021 12:10 AM", "3/15/2021 12:10 PM"])["time"].to_list()
    assert found == [at("2021-03-15 00:10"), at("2021-03-15 12:10")]


@pytest.mark.parametrize(
    "times",
    [
        ["2021-03-15"],
        ["20210315"],
        [20210315],
        [date(2021, 3, 15)],
        ["2021-03-15 00:00:00"],
        [datetime(2021, 3, 15)],
    ],
)
def test_a_dated_fact_is_known_at_the_end_of_its_day(times):
    assert labs(times)["time"].to_list() == [at("2021-03-15 23:59:59")]


def test_a_midnight_among_real_times_stays_a_midnight():
    assert labs(["2021-03-15 00:00:00", "2021-03-16 08:00:00"])["time"][0] == at("2021-03-15")


@pytest.mark.parametrize(
    ("other", "day"), [("25/04/2021", "2021-04-03"), ("04/25/2021", "2021-03-04")]
)
def test_date_order_comes_from_the_whole_column(other, day):
    assert labs(["03/04/2021", other])["time"][0] == at(f"{day} 23:59:59")


def test_the_date_that_settles_the_order_may_be_in_a_later_batch(monkeypatch):
    monkeypatch.setattr("cohora.readers.tables.typed.BATCH_ROWS", 2)
    assert labs(["03/04/2021"] * 5 + ["04/25/2021"])["time"][0].date() == date(2021, 3, 4)


@pytest.mark.parametrize(
    "times", [["03/04/2021", "05/06/2021"], ["21-03-04", "21-03-05", "21-04-06"]]
)
def test_an_ambiguous_order_is_asked_for(times):
    with pytest.raises(CohoraError, match=r"row 1, column time.*date_order"):
        labs(times)


def test_the_map_gives_the_order():
    assert labs(["03/04/2021"], map={"date_order": "dmy"})["time"][0].date() == date(2021, 4, 3)


@pytest.mark.parametrize("bad", ["2021-02-30", "soon", "2021-03-15 25:00", "04/25/2021", "44270"])
def test_a_bad_date_is_named(bad):
    with pytest.raises(CohoraError, match=f"row 3, column time: '{bad}'"):
        labs(["25/04/2021", "26/04/2021", bad])


def test_blank_and_placeholder_times_are_counted():
    times = ["2021-03-15", None, "NULL", "9999-12-31", "1900-01-01"]
    records = read({"labs": pl.DataFrame({"patient_id": "p", "time": times, "code": "k"})})
    assert records.info.tables[0].excluded == {"no time": 4}


def test_a_zone_is_never_applied():
    frame = pd.DataFrame(
        {
            "patient_id": [1],
            "time": [pd.Timestamp("2021-03-15 14:05", tz="Asia/Tokyo")],
            "code": ["k"],
        }
    )
    assert events(read(frame))["time"].to_list() == [at("2021-03-15 14:05")]


@settings(max_examples=25)
@given(
    st.lists(
        # Midnights may be dates, and the days of the epoch placeholders.
        st.datetimes(datetime(1970, 1, 2), datetime(2025, 1, 1)).filter(lambda time: time.second),
        min_size=1,
        max_size=8,
    ),
    st.sampled_from(
        ["%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d %B %Y %H:%M:%S", "%Y%m%d%H%M%S"]
    ),
)
def test_times_survive_any_format(moments, form):
    moments = [
        at("2020-01-31 01:00"),
        *(m - timedelta(microseconds=m.microsecond) for m in moments),
    ]
    assert labs([moment.strftime(form) for moment in moments])["time"].to_list() == moments


@pytest.mark.parametrize(
    ("written", "number", "text"),
    [
        ("<0.1", 0.1, None),
        (">500", 500, None),
        (">= 60", 60, None),
        ("1,5", 1.5, None),
        ("1,234.5", 1234.5, None),
        ("1.234,5", 1234.5, None),
        ("1\u00a0234,5", 1234.5, None),
        ("\u22122.5", -2.5, None),
        ("1.2e3", 1200, None),
        (".5", 0.5, None),
        ("7.1 H", 7.1, "H"),
        ("POSITIVE", None, "POSITIVE"),
        ("2+", None, "2+"),
        ("1:80", None, "1:80"),
        ("3-5", None, "3-5"),
        ("1.2.3", None, "1.2.3"),
        ("N/A", None, None),
        ("#DIV/0!", None, None),
    ],
)
def test_results(written, number, text):
    (row,) = labs(values=[written]).to_dicts()
    assert (row["numeric_value"], row["text_value"], row["unit"]) == (
        pytest.approx(number),
        text,
        None,
    )


def test_a_unit_in_the_cell_is_kept():
    assert labs(values=["1.2 mg/dL"]).select("numeric_value", "unit").row(0) == (
        pytest.approx(1.2),
        "mg/dL",
    )


@pytest.mark.parametrize(("other", "number"), [("2.5", 1234), ("2,5", 1.234)])
def test_the_column_tells_thousands_from_decimals(other, number):
    assert labs(values=["1,234", other])["numeric_value"][0] == pytest.approx(number)


def test_an_ambiguous_number_is_asked_about():
    with pytest.raises(CohoraError, match=r"'1,234'.*decimal"):
        labs(values=["1,234", "12"])


def test_a_semicolon_file_has_decimal_commas(tmp_path):
    folder = write(
        tmp_path, labs="patient_id;time;code;value\n1;2020-01-01;a;1,5\n1;2020-01-01;b;1,020"
    )
    assert events(read(folder))["numeric_value"].to_list() == pytest.approx([1.5, 1.02])


def test_blood_pressure_is_two_numbers(tmp_path):
    folder = write(tmp_path, labs="patient_id,time,code,value\n1,2020-01-01,BP,120/80")
    assert events(read(folder)).select("code", "numeric_value").rows() == [
        ("LAB/BP diastolic", 80),
        ("LAB/BP systolic", 120),
    ]


def test_the_lab_code_na_is_sodium(tmp_path):
    folder = write(
        tmp_path, labs="patient_id,time,code,value\n1,2020-01-01,NA,140\n1,2020-01-01,2160-0,1"
    )
    assert events(read(folder))["code"].to_list() == ["LAB/NA", "LOINC/2160-0"]


@pytest.mark.parametrize(
    "ids",
    [["007", "7"], ["9" * 30, "-5"], ["<script>", "=cmd()", "Zoë"], ["-9223372036854775808", "3"]],
)
def test_ids_are_kept_as_written(ids):
    assert labs(ids=ids)["patient_id"].to_list() == ids


@pytest.mark.parametrize("ids", [[7.0, 12.0], ["7.0", "12.0"]])
def test_ids_that_became_floats(ids):
    assert labs(ids=ids)["patient_id"].to_list() == ["7", "12"]


@pytest.mark.parametrize("ids", [["1.23457E+15"], [2.0**60]])
def test_ids_that_lost_digits_are_refused(ids):
    with pytest.raises(CohoraError, match="lost digits"):
        labs(ids=ids)


@pytest.mark.parametrize(
    ("cells", "stored"),
    [
        (["042", "0042"], ["ICD9CM/042", "ICD9CM/004.2"]),
        (["428.0", "4280", " 4280 "], ["ICD9CM/428.0"] * 3),
        (["345.1", "345.10"], ["ICD9CM/345.1", "ICD9CM/345.10"]),
        (["2765", "4280"], ["ICD9CM/276.5", "ICD9CM/428.0"]),
        (["428.0, I50.9"], ["ICD10CM/I50.9", "ICD9CM/428.0"]),
        (
            ["i509", "ICD9CM/4280", "ICD-10: E11.9"],
            ["ICD10CM/I50.9", "ICD9CM/428.0", "ICD10CM/E11.9"],
        ),
        (["428.0", "heart failure"], ["ICD9CM/428.0", "DIAGNOSIS/heart failure"]),
        ([4280.0, 25000.0], ["ICD9CM/428.0", "ICD9CM/250.00"]),
    ],
)
def test_diagnoses(cells, stored):
    assert diagnoses(cells) == stored


def test_a_diagnosis_and_a_procedure_with_the_same_digits_differ():
    assert diagnoses(["0029"], system=["9"]) == ["ICD9CM/002.9"]
    assert diagnoses(["0029"], "procedures", system=["9"]) == ["ICD9Proc/00.29"]


def test_the_system_is_judged_from_the_column_or_asked_for():
    assert diagnoses(["E8352", "4280"])[0] == "ICD9CM/E835.2"
    assert diagnoses(["E8352", "I509"])[0] == "ICD10CM/E83.52"
    with pytest.raises(CohoraError, match="'E8352' could be ICD-9 or ICD-10"):
        diagnoses(["E8352", "4280", "I509"])


def test_another_vocabulary_is_not_taken_for_icd():
    assert diagnoses(["42800"], system=["SNOMED CT"]) == ["SNOMED/42800"]


def test_an_events_file_tells_diagnoses_from_item_numbers():
    assert diagnoses(
        ["428.0", "I50.9", "aspirin", "4019"], "events", value=[None, None, None, 3]
    ) == [
        "ICD9CM/428.0",
        "ICD10CM/I50.9",
        "aspirin",
        "4019",
    ]
    items = [str(number) for number in range(50900, 50930)]
    assert diagnoses(items, "events") == items
