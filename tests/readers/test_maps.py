import csv
import gzip
import tomllib
from collections import Counter
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hospital import assert_valid_store, at, events, read, write

import cohora
from cohora.cohorts.onset import Onset
from cohora.cohorts.readmission import Readmission

EXAMPLES = Path(__file__).parents[2] / "examples/maps"
STAYS = """
    MRN,Enc No,Adm Date,Disch Date,Kind,Dx1,Dx2,Dx10,Dx Note
    a,1,2020-01-01 08:00,2020-01-04 10:00,1,4280,25000,,x
    b,2,2020-02-01 09:00,2020-02-03 11:00,2,486,,V4501,y
    """
WIDE = """
    MRN,Drawn,Na,K
    a,2020-01-02 06:00,140,NA
    ,2020-01-03 06:00,,4.5
    ,2020-01-04 06:00,138,
    b,2020-02-02 06:00,131,3.9
    """
MAP = """
[visits]
file = "stays"
patient_id = "MRN"
visit_id = "enc_no"
admit_time = "Adm Date"
discharge_time = "Disch Date"
type = { column = "Kind", values = { 1 = "emergency", 2 = "elective" } }

[diagnoses]
file = "stays"
patient_id = "MRN"
visit_id = "Enc No"
code = "dx1..dx10"
system = { value = "icd9" }

[labs]
file = "wide"
patient_id = "MRN"
time = "Drawn"
fill_down = ["patient_id"]
columns = "*"
units = { na = "mmol/L" }
"""
LAYOUT = tomllib.loads(MAP)
LABS = "patient_id,time,code,value\na,2020-01-01 08:00,Na,140"


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "data", stays=STAYS, wide=WIDE)


def refusal(data, **options):
    with pytest.raises(cohora.CohoraError) as error:
        read(data, **options)
    return str(error.value)


def offered(data):
    """The map that the refusal of `data` prints."""
    return refusal(data).partition("\n\n")[2]


def test_renamed_wide_and_filled_down(folder):
    records = read(folder, map=LAYOUT)
    assert_valid_store(records)
    assert [table.rows for table in records.info.tables] == [2, 4]
    assert events(records, "HOSPITAL_ADMISSION").select("code", "visit_id").rows() == [
        ("HOSPITAL_ADMISSION//emergency", "1"),
        ("HOSPITAL_ADMISSION//elective", "2"),
    ]
    assert events(records, "ICD").select("code", "text_value").rows() == [
        ("ICD9CM/250.00", None),
        ("ICD9CM/428.0", "principal"),
        ("ICD9CM/486", "principal"),
        ("ICD9CM/V45.01", None),
    ]
    assert events(records, "LAB").select("patient_id", "code", "numeric_value", "unit").rows() == [
        ("a", "LAB/Na", 140, "mmol/L"),
        ("a", "LAB/K", 4.5, None),
        ("a", "LAB/Na", 138, "mmol/L"),
        ("b", "LAB/K", pytest.approx(3.9), None),
        ("b", "LAB/Na", 131, "mmol/L"),
    ]


def test_frames_sheets_and_saved_maps_go_the_same_way(folder, tmp_path):
    expected = read(folder, map=LAYOUT).fingerprint
    files = {name: folder / f"{name}.csv" for name in ("stays", "wide")}
    for load in (pl.read_csv, pd.read_csv, pl.scan_csv):
        frames = {name: load(file) for name, file in files.items()}
        assert read(frames, map=LAYOUT).fingerprint == expected
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "map.toml").write_bytes(MAP.replace("\n", "\r\n").encode(encoding))
        assert read(folder, map=tmp_path / "map.toml").fingerprint == expected
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        for name, file in files.items():
            pl.read_csv(file).write_excel(book, name, position="A3")
    by_sheet = tomllib.loads(MAP.replace("file =", "sheet ="))
    by_both = tomllib.loads(MAP.replace("file =", 'file = "book.xlsx"\nsheet ='))
    for data, layout in (("book.xlsx", by_sheet), ("book.xlsx", by_both), (".", by_both)):
        assert read(tmp_path / data, map=layout).fingerprint == expected


def test_a_visits_table_that_also_gives_diagnoses_is_still_read(tmp_path):
    visits = "patient_id,visit_id,admit_time,discharge_time,dx1\na,1,2020-01-01,2020-01-03,I50.9"
    layout = {"diagnoses": {"file": "visits.csv", "code": "dx*"}}
    records = read(write(tmp_path, visits=visits), map=layout)
    assert events(records, "ICD10CM/I50.9")["time"].item() == at("2020-01-03 23:59:59")


def test_files_by_pattern_and_in_subfolders(tmp_path):
    write(tmp_path, labs_1=LABS, labs_2=LABS.replace("a,2020", "b,2021"))
    write(tmp_path / "more", old=LABS.replace("a,2020", "c,2019"))
    records = read(tmp_path, map={"labs": [{"file": "labs_*.csv"}, {"file": "more/old.csv"}]})
    assert events(records)["patient_id"].to_list() == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("offset", "amount", "expected"),
    [
        ({"unit": "hours"}, 1.5, "2000-01-01 01:30"),
        ({"unit": "days"}, -1, "1999-12-31 23:59:59"),
        ({"unit": "days", "origin": "2020-03-01"}, 1, "2020-03-02 23:59:59"),
        ({"unit": "hours", "origin": at("2020-03-01 08:00")}, 1, "2020-03-01 09:00"),
        ({"unit": "days", "origin": "excel"}, 43831.25, "2020-01-01 06:00"),
        ({"unit": "minutes", "origin": "zero", "backwards": True}, 30, "2021-05-05 11:30"),
    ],
)
def test_offsets(offset, amount, expected):
    frame = pl.DataFrame({"patient_id": "a", "t": amount, "zero": "2021-05-05 12:00", "code": "x"})
    records = read(frame, map={"events": {"time": {"column": "t", **offset}}})
    assert events(records)["time"].item() == at(expected)
    assert records.info.time == ("calendar" if "origin" in offset else "shifted")


def test_offsets_from_the_admission_in_another_table(folder):
    write(folder, labs="patient_id,visit_id,hours,code,value\nb,2,3,Na,140\nb,9,3,Na,150")
    time = {"column": "hours", "unit": "hours", "origin": "visits.admit_time"}
    records = read(folder, map={"visits": LAYOUT["visits"], "labs": {"time": time}})
    assert events(records, "LAB")["time"].to_list() == [at("2020-02-01 12:00")]
    assert_valid_store(records)
    del time["origin"]
    layout = {"visits": LAYOUT["visits"], "labs": {"time": time}}
    assert "labs.time is an offset with no origin" in refusal(folder, map=layout)


def test_conditions_and_blank_values():
    frame = pl.DataFrame(
        {"patient_id": "a", "time": "2020-01-01", "code": ["x", None, "y", "z"]}
        | {"final": [True, True, True, False]}
    )
    entry = {"when": {"final": True}, "code": {"values": {"": "blank", "Y": ""}}}
    records = read(frame, map={"events": entry})
    assert events(records)["code"].to_list() == ["blank", "x"]
    assert records.info.tables[0].excluded["does not meet the map's when"] == 1


def test_ids_on_first_rows_only_are_neither_lost_nor_guessed(tmp_path):
    rows = [f"{who},2020-01-0{day},Na,14{day}" for day, who in enumerate(["a", "", "b", ""], 1)]
    write(tmp_path, labs="\n".join(["patient_id,time,code,value", *rows]))
    assert "labs.csv, row 3, column patient_id" in refusal(tmp_path)
    filled = read(tmp_path, map=tomllib.loads(offered(tmp_path)))
    assert events(filled)["patient_id"].to_list() == ["a", "a", "b", "b"]
    dropped = read(tmp_path, map={"labs": {"fill_down": []}})
    assert dropped.info.tables[0].excluded == {"no patient id": 2}


def test_the_printed_map_works(tmp_path):
    write(tmp_path, visits=STAYS, labs="MRN,Drawn,Test,Result\na,2020-01-02 06:00,Na,140")
    text = offered(tmp_path)
    assert "labs.time is '?'" in refusal(tmp_path, map=tomllib.loads(text))
    records = read(tmp_path, map=tomllib.loads(text.replace("?", "Drawn")))
    assert records.info.visits == 2
    assert events(records, "LAB/Na")["numeric_value"].item() == 140


def test_the_printed_map_works_for_a_single_file(folder):
    file = folder / "stays.csv"
    assert read(file, map=tomllib.loads(offered(file))).info.visits == 2


def test_a_column_that_looks_like_a_field_is_not_passed_over_in_silence(tmp_path):
    with pytest.warns(cohora.CohoraWarning, match=r"may be its value \(Result\)"):
        cohora.read(write(tmp_path, labs=LABS.replace("value", "Result")))


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"lab": {}}, "lab is not a setting. Did you mean labs?"),
        ({"labs": {"time": {"colum": "t"}}}, "labs.time.colum is not a setting"),
        ({"labs": "labs.csv"}, "labs is 'labs.csv'. It should be a section"),
        ({"labs": {"columns": 3}}, "labs.columns is 3. It should be names"),
        ({"labs": {"time": {"unit": "day"}}}, "labs.time.unit is 'day'"),
        ({"labs": {"time": {"origin": "excel"}}}, "Say what the numbers count"),
        ({"labs": {"time": {"unit": "days", "origin": 3}}}, "labs.time.origin is 3"),
        ({"labs": {"value": {"unit": "days"}}}, "labs.value is not a time"),
        ({"labs": {"value": "valeu"}}, "Did you mean value?"),
        ({"labs": {"unit": "mg"}}, 'write unit = { value = "mg" }'),
        ({"labs": {"fill_down": "who"}}, "labs.fill_down is 'who'"),
        ({"labs": {"code": "dx*"}}, "fits none of"),
        ({"labs": {"patient_id": ["time", "code"]}}, "labs.patient_id names 2 columns"),
        (["labs"], "map is a list"),
    ],
)
def test_a_faulty_map_gets_one_clear_message(tmp_path, layout, message):
    assert message in refusal(write(tmp_path, labs=LABS), map=layout)


def test_a_map_that_is_no_toml_file(folder):
    assert "cannot be read as text" in refusal(folder, map=folder)
    assert "is not valid TOML" in refusal(folder, map=folder / "wide.csv")


def raw(path):
    with gzip.open(path, "rt") as file:
        yield from csv.DictReader(file)


@pytest.mark.real
def test_nafld(data_dir):
    folder = data_dir / "nafld"
    records = read(folder, map=EXAMPLES / "nafld.toml")
    assert_valid_store(records)
    people = {row["id"]: row for row in raw(folder / "nafld1.csv.gz")}
    assert records.info.patients == len(people)
    day = (pl.col("time") - at("2000-01-01")).dt.total_seconds() // 86_400
    deaths = {who: int(row["futime"]) for who, row in people.items() if row["status"] == "1"}
    assert dict(events(records, "MEDS_DEATH").select("patient_id", day).rows()) == deaths
    ages = events(records, "MEDS_BIRTH").select("patient_id", (-day / 365.25).round())
    assert dict(ages.rows()) == {who: int(row["age"]) for who, row in people.items()}
    tests = Counter(row["test"] for row in raw(folder / "nafld2.csv.gz"))
    assert events(records, "LAB/HDL").height == tests["hdl"]
    onsets = {}
    for row in raw(folder / "nafld3.csv.gz"):
        if row["event"] == "heart failure" and row["days"] != "NA":
            onsets[row["id"]] = min(int(row["days"]), onsets.get(row["id"], 10**6))
    cohort = Onset().of("ICD9CM/428", records).build(records).labelled
    assert cohort["label"].sum() > 1000
    for who, when, label in cohort.select("patient_id", day, "label").rows():
        assert label == (onsets.get(who, 10**6) - when <= 365)
        assert when + 365 <= int(people[who]["futime"]) or who in deaths


@pytest.mark.real
def test_desynpuf(data_dir):
    folder = data_dir / "desynpuf"
    records = read(folder, map=EXAMPLES / "desynpuf.toml")
    assert_valid_store(records)
    counts, providers = Counter(), set()
    for claim in raw(next(folder.glob("*Inpatient*"))):
        if claim["SEGMENT"] == "1":
            counts["stays"] += 1
            counts["diagnoses"] += sum(bool(claim[f"ICD9_DGNS_CD_{n}"]) for n in range(1, 11))
            counts["procedures"] += bool(claim["ICD9_PRCDR_CD_1"])
            providers.add(claim["PRVDR_NUM"])
    assert records.info.visits == counts["stays"]
    assert set(events(records, "HOSPITAL_ADMISSION")["site"]) == providers
    for kind, *prefixes in (
        ("diagnoses", "ICD9CM/", "DIAGNOSIS/"),
        ("procedures", "ICD9Proc/", "PROCEDURE/"),
    ):
        assert sum(events(records, prefix).height for prefix in prefixes) == counts[kind]
    assert 0.05 < Readmission().build(records).labelled["label"].mean() < 0.2


def test_filling_down_stops_at_the_next_patient_and_skips_what_is_no_record(tmp_path):
    labs = """
        patient_id,time,code,value
        a,2020-01-01,k,1
        ,,,
        patient_id,time,code,value
        ,,k,2
        b,,k,3
        ,2020-02-02,k,4
    """
    records = read(write(tmp_path, labs=labs), map={"labs": {"fill_down": ["patient_id", "time"]}})
    assert events(records).select("patient_id", "numeric_value").rows() == [
        ("a", 1),
        ("a", 2),
        ("b", 4),
    ]
    assert records.info.tables[0].excluded == {"blank": 1, "no time": 1, "repeats the header": 1}


def test_columns_that_differ_only_in_a_sign(tmp_path):
    write(tmp_path, labs="patient_id,time,Neutrophils %,Neutrophils #\na,2020-01-01,60,4")
    records = read(tmp_path, map={"labs": {"columns": "Neutro*"}})
    assert events(records)["numeric_value"].to_list() == [4, 60]
