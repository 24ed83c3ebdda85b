"""What happens to an extract between the hospital's database and cohora."""

import gzip
import io
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hospital import at, events, read, write

import cohora
from cohora import CohoraError, CohoraWarning
from cohora.readers.lists import read_split

VISITS = "patient_id,visit_id,admit_time,discharge_time"
EVENTS = "patient_id,time,code,value"


def stays(*patients, visit="10"):
    return "\n".join([VISITS, *(f'"{id}",{visit},2020-01-13,2020-01-20' for id in patients)])


def frame(**columns):
    return {"patient_id": [1], "time": [date(2020, 1, 13)], "code": ["k"], **columns}


def codes(*cells, **columns):
    rows = {"patient_id": "a", "time": "2020-01-13", "code": list(cells), **columns}
    return set(events(read(pl.DataFrame(rows)))["code"])


def workbook(path, *rows):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 1, row)
    return path


@pytest.mark.parametrize(
    ("one", "other"),
    [("007", "7"), ("1,001", "1001"), ("7.00", "7"), ("ab1", "AB1"), ("Zoë", "Zoe\u0308")],
)
def test_one_patient_spelt_in_two_ways(tmp_path, one, other):
    write(
        tmp_path, visits=stays(one, "9"), labs=f"{EVENTS}\n9,2020-01-13,k,1\n{other},2020-01-13,k,1"
    )
    with pytest.raises(CohoraError, match=r"visits.csv, row 2.*labs.csv, row 3.*the same id"):
        read(tmp_path)


def test_like_ids_in_one_table_are_two_patients(tmp_path):
    write(tmp_path, visits=stays("007", "7"), labs=f"{EVENTS}\n7,2020-01-13,k,1")
    assert read(tmp_path).info.patients == 2


def test_a_table_with_other_ids_gets_a_warning(tmp_path):
    write(tmp_path, visits=stays("1"), labs=f"{EVENTS}\nMRN-88,2020-01-13,k,1")
    with pytest.warns(CohoraWarning, match=r"no patient has a visit \(labs.csv\)"):
        cohora.read(tmp_path)


def test_a_visit_spelt_in_two_ways(tmp_path):
    coded = "patient_id,visit_id,time,code\n1,10,2020-01-13,I50.9"
    with pytest.raises(CohoraError, match=r"diagnoses.csv, row 2, has visit '10'.*'010'"):
        read(write(tmp_path, visits=stays("1", visit="010"), diagnoses=coded))


def test_a_list_that_lost_some_leading_zeros(tmp_path):
    records = read(write(tmp_path, visits=stays("007", "123")))
    with pytest.raises(CohoraError, match="row 2, column patient_id: '7' is in the records only"):
        read_split(pl.DataFrame({"patient_id": [123, 7], "split": "train"}), records)


def test_a_sheet_keeps_a_long_id_only_as_text(tmp_path):
    header, rest = ["patient_id", "time", "code"], [date(2020, 1, 13), "k"]
    as_text = workbook(tmp_path / "text.xlsx", header, ["1234567890123456789", *rest])
    assert read(as_text).patients["patient_id"].item() == "1234567890123456789"
    with pytest.raises(CohoraError, match=r"row 2.*lost digits"):
        read(workbook(tmp_path / "number.xlsx", header, [1234567890123450, *rest]))


@pytest.mark.parametrize("code", ["Feb-51", date(2951, 2, 1)])
def test_a_loinc_code_that_became_a_date(code):
    with pytest.raises(CohoraError, match=r"column code.*is a date"):
        read({"labs": pl.DataFrame(frame(code=[code]))})


def test_an_item_number_that_became_a_float():
    assert events(read({"labs": pl.DataFrame(frame(code=["51221.0"]))}))["code"][0] == "LAB/51221"


@pytest.mark.parametrize(
    "row",
    [
        "1,2020-01-13,натрий,1".encode("cp1251"),
        "1,2020-01-13,血糖,1".encode("gbk"),
        "1,2020-01-13,urée,1\n".encode() + "1,2020-01-13,urée,1".encode("cp1252"),
    ],
)
def test_garbled_text_is_refused(tmp_path, row):
    (tmp_path / "labs.csv").write_bytes(EVENTS.encode() + b"\n" + row)
    with pytest.raises(CohoraError, match=r"row 2, column code.*UTF-8"):
        read(tmp_path)


def test_garbled_text_that_is_not_read_does_no_harm(tmp_path):
    (tmp_path / "labs.csv").write_bytes(f"{EVENTS},name\n1,2020-01-13,k,1,Иванов".encode("cp1251"))
    assert read(tmp_path).info.events == 1


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (['"a b', "c"], {'"a b', "c"}),
        (['"a', 'c 5"'], {'"a', 'c 5"'}),
        (['"a" b', "c"], {'"a" b', "c"}),
        (['"a ""b"""', '"c\nd"', '"e\tf"'], {'a "b"', "c d", "e f"}),
        (['"a"', "c"], {"a", "c"}),
    ],
)
def test_quotation_marks_between_tabs(tmp_path, cells, expected):
    rows = "".join(f"1\t2020-01-13\t{cell}\n" for cell in cells)
    (tmp_path / "events.tsv").write_text("patient_id\ttime\tcode\n" + rows, encoding="utf-8")
    assert set(events(read(tmp_path))["code"]) == expected


@pytest.mark.parametrize(
    ("name", "pack"),
    [("Labs.CSV.GZ", gzip.compress), ("labs.csv", gzip.compress), ("labs.csv.gz", bytes)],
)
def test_packing_shows_in_the_bytes(tmp_path, name, pack):
    (tmp_path / name).write_bytes(pack(f"{EVENTS}\n1,2020-01-13,k\0,1".encode()))
    assert events(read(tmp_path))["code"].to_list() == ["LAB/k"]


def test_a_table_in_another_form_is_not_overlooked(tmp_path):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        packed.writestr("labs.csv", EVENTS)
    (write(tmp_path, visits=stays("1")) / "labs").mkdir()
    pl.DataFrame(frame()).write_parquet(tmp_path / "labs/part-0.parquet")
    assert events(read(tmp_path), "LAB/").height == 1
    for name, content, message in (
        ("medications.csv.zip", archive.getvalue(), "is an archive"),
        ("diagnoses.sas7bdat", bytes(12) + b"\xc2\xea\x81\x60\xb3\x14\x11\xcf", "is not text"),
    ):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(CohoraError, match=f"{name} {message}"):
            read(tmp_path)


@pytest.mark.parametrize(
    ("day", "clock", "expected"),
    [
        ("13/01/2020", "8:30 pm", "2020-01-13 20:30"),
        (date(2020, 1, 13), time(8, 30), "2020-01-13 08:30"),
        (datetime(2020, 1, 13), 830, "2020-01-13 08:30"),
        ("2020-01-13", None, "2020-01-13 23:59:59"),
    ],
)
def test_a_date_and_a_time_in_two_columns(day, clock, expected):
    rows = pl.DataFrame(frame(date=[day], time=[clock]))
    found = events(read(rows, map={"events": {"time": ["date", "time"]}}))
    assert found["time"].item() == at(expected)


def test_two_columns_of_a_sheet_and_the_advice(tmp_path):
    header = ["patient_id", "date", "time", "code"]
    book = workbook(tmp_path / "b.xlsx", header, [1, date(2020, 1, 13), time(8, 30), "k"])
    found = events(read(book, map={"events": {"time": ["date", "time"]}}))
    assert found["time"].item() == at("2020-01-13 08:30")
    for data in (book, pl.DataFrame(frame(time=["08:30"]))):
        with pytest.raises(CohoraError, match=r'time = \["date", "time"\]'):
            read(data)


@pytest.mark.parametrize(
    "cell", ["2020-01-13 0830", "2020-01-13 08:30:00 EST", "13.01.2020 08:30 CET"]
)
def test_more_ways_to_write_a_time(cell):
    assert events(read(pl.DataFrame(frame(time=[cell]))))["time"].item() == at("2020-01-13 08:30")


def test_an_error_names_the_cell_and_not_its_condition():
    layout = {"events": {"time": {"column": "time", "when": {"code": "k"}}}}
    with pytest.raises(CohoraError, match="column time: 'soon'"):
        read(pl.DataFrame(frame(time=["soon"])), map=layout)


@pytest.mark.parametrize("kind", [pl.DataFrame, pd.DataFrame])
def test_typed_columns(kind):
    rows = kind(frame(patient_id=[Decimal("12.00")], code=[["I50.9", "428.0"]]))
    assert events(read(rows)).select("patient_id", "code").rows() == [
        ("12", "ICD10CM/I50.9"),
        ("12", "ICD9CM/428.0"),
    ]


def test_pandas_own_types():
    days = pd.period_range("2020-01-13", periods=2, freq="D")
    mixed, sparse = pd.Categorical([1, "a"]), pd.arrays.SparseArray([1.5, 0.0])
    rows = pd.DataFrame({"patient_id": mixed, "time": days, "code": "k", "value": sparse})
    assert events(read(rows))["numeric_value"].to_list() == [1.5, 0.0]


@pytest.mark.parametrize("cell", [{"a": 1}, timedelta(days=2), b"\xff", object()])
def test_a_type_with_no_meaning_is_named(cell):
    with pytest.raises(CohoraError, match="column value, holds"):
        read(pl.DataFrame(frame(value=[cell])))


def test_dotted_codes_do_not_depend_on_the_rest_of_the_file():
    cpt = ["99213", "99214", "80053"]
    assert codes("I50.9", "428.0", *cpt) == {"ICD10CM/I50.9", "ICD9CM/428.0", *cpt}
    assert codes("I50.9", value=1) == {"ICD10CM/I50.9"}
    assert codes("428.0, I50.9", "culture, blood") == {
        "ICD9CM/428.0",
        "ICD10CM/I50.9",
        "culture, blood",
    }


def test_cpt_codes_are_not_carried_along_by_diagnoses():
    diagnoses = [f"{category}.9" for category in ("I50", "E11", "J44", "N18", "J18", "D64")]
    assert "99213" in codes(*diagnoses, "99213")


@pytest.mark.parametrize("system", ["0", "ICD-10-GM", "ICD10 Diagnosis Code"])
def test_other_names_for_icd_10(system):
    assert codes("I509", system=system) == {"ICD10CM/I50.9"}


def test_patients_rows_that_disagree(tmp_path):
    people = (
        "patient_id,birth_date,sex\n1,1950-01-01,F\n1,1960-01-01,M\n2,1950-01-01,F\n2,1950-01-01,F"
    )
    with pytest.warns(CohoraWarning, match="more than one (birth date|sex)"):
        records = cohora.read(write(tmp_path, visits=stays("1", "2"), patients=people))
    assert [p.count for p in records.info.problems if "more than one" in p.problem] == [1, 1]


@pytest.mark.parametrize("visit", ["", "claim-7"])
def test_codes_dated_at_admission_wait_for_discharge(tmp_path, visit):
    coded = f"patient_id,visit_id,time,code\n1,{visit},2020-01-13,I50.9"
    write(tmp_path, visits=stays("1"), diagnoses=coded)
    records = read(tmp_path)
    assert events(records, "ICD")["time"].equals(events(records, "HOSPITAL_DISCHARGE")["time"])
    (tmp_path / "diagnoses.csv").unlink()
    write(tmp_path, events="patient_id,time,code\n1,2020-01-13 20:00,I50.9")
    assert events(read(tmp_path), "ICD")["time"].dt.hour().to_list() == [20]


def test_meds_must_be_whole_and_typed(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "metadata").mkdir()
    shard = pl.DataFrame({"subject_id": [1], "time": ["2020-01-13"], "code": ["k"]})
    shard.write_parquet(tmp_path / "data/0.parquet")
    shard.select("code").write_parquet(tmp_path / "metadata/codes.parquet")
    with pytest.raises(CohoraError, match="column time, holds String"):
        read(tmp_path)
    with pytest.raises(CohoraError, match="part of a MEDS data set"):
        read(tmp_path / "data")


@pytest.mark.parametrize("layout", [None, {"decimal": ","}])
def test_a_sheet_s_numbers_beside_text_with_decimal_commas(tmp_path, layout):
    rows = ([1, date(2020, 1, 13), "k", value] for value in (1.125, "<0,5", "2,250", 3.5))
    found = events(read(workbook(tmp_path / "labs.xlsx", EVENTS.split(","), *rows), map=layout))
    assert found["numeric_value"].to_list() == [0.5, 1.125, 2.25, 3.5]


def test_dates_that_a_spreadsheet_converted_only_in_part(tmp_path):
    rows = ([1, day, "k", 1] for day in ("13/04/2020", date(2020, 3, 4), "25/04/2020"))
    book = workbook(tmp_path / "labs.xlsx", EVENTS.split(","), *rows)
    with pytest.raises(CohoraError, match=r"row 3.*swapped"):
        read(book)
    assert read(book, map={"date_order": "dmy"}).info.events == 3


def test_one_short_date_may_start_with_its_year():
    with pytest.raises(CohoraError, match="date_order"):
        read(pl.DataFrame(frame(time=["21-03-04"])))


def test_a_zone_that_is_only_an_offset(tmp_path):
    rows = pd.DataFrame(frame(time=pd.to_datetime(["2020-01-13 08:30+05:30"])))
    rows.to_parquet(tmp_path / "events.parquet")
    for data in (rows, tmp_path):
        assert events(read(data))["time"].item() == at("2020-01-13 08:30")


def diagnoses(*cells):
    return read({"diagnoses": pl.DataFrame({**frame(), "code": [list(cells)]}).explode("code")})


def test_a_code_with_its_name():
    cells = "I50.9 Heart failure", "I10 - Hypertension", "E11.9: Type 2 diabetes", "B12 deficiency"
    assert events(diagnoses(*cells))["code"].to_list() == [
        "DIAGNOSIS/B12 deficiency",
        "ICD10CM/E11.9",
        "ICD10CM/I10",
        "ICD10CM/I50.9",
    ]


@pytest.mark.parametrize(
    ("cells", "count"), [((4280, 389, 845), [2]), (("4280", "389", "0389"), [])]
)
def test_codes_that_may_have_lost_their_zeros(cells, count):
    assert [p.count for p in diagnoses(*cells).info.problems if "zeros" in p.problem] == count
