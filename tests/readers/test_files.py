"""A file as people save it gives the same records as the clean one, or a message that says why."""

import gzip
import io

import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hospital import events, read

from cohora import CohoraError

CLEAN = """patient_id,time,code,value,unit
a1,2020-01-13 08:30,creatinine,88.5,µmol/L
a1,2020-01-14 09:00,"culture, blood",POSITIVE,
Zoë,2020-02-20 17:45,creatinine,101,µmol/L
"""
HEADER, *ROWS = CLEAN.splitlines()


def stored(tmp_path, content, name="records.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return events(read(tmp_path / name))


def separated(by):
    return pl.read_csv(io.StringIO(CLEAN), infer_schema=False).write_csv(
        separator=by, null_value=""
    )


SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": separated("\t").encode("utf-16"),
    "utf-16 without a bom": CLEAN.encode("utf-16-le"),
    "windows-1252": CLEAN.encode("cp1252"),
    "semicolons and decimal commas": separated(";").replace("88.5", "88,5"),
    "pipes": separated("|"),
    "sep line": "sep=;\n" + separated(";"),
    "title rows": "Lab extract, 2020\nPrinted by, ward, 7, for, the, audit, team\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n") + ",,,,\n   \n",
    "no final newline": CLEAN.rstrip(),
    "header in words": "Patient ID, TIME ,Code,Value,Unit\n" + "\n".join(ROWS),
    "spaces after commas": CLEAN.replace(",2020", ", 2020").replace(",creat", ", creat"),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "pandas index": pd.read_csv(io.StringIO(CLEAN)).to_csv(),
    "header repeated": "\n".join([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "query footer": CLEAN + "\n(3 rows affected)\n",
    "total row": CLEAN + "Total,,,189.5,\n",
    "a note over two lines": "\n".join([HEADER + ",note", *(f'{row},"a\nb"' for row in ROWS)]),
    "a stray quote": "\n".join([HEADER + ",note", *(f'{row},5" tall' for row in ROWS)]),
}


@pytest.mark.parametrize("way", SAVED)
def test_same_as_clean(tmp_path, way):
    clean = stored(tmp_path, CLEAN)
    assert clean.height == 3
    assert stored(tmp_path, SAVED[way]).equals(clean)


def test_gzip_parquet_and_frames(tmp_path):
    clean = stored(tmp_path, CLEAN)
    frame = pd.read_csv(io.StringIO(CLEAN), parse_dates=["time"])
    frame.to_parquet(tmp_path / "records.parquet")
    assert stored(tmp_path, gzip.compress(CLEAN.encode()), "records.csv.gz").equals(clean)
    for data in (
        tmp_path / "records.parquet",
        frame,
        frame.set_index("patient_id"),
        pl.from_pandas(frame).lazy(),
    ):
        assert events(read(data)).equals(clean)


def test_a_workbook_with_a_cover_sheet_and_a_title(tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN), parse_dates=["time"]).fillna("")
    with xlsxwriter.Workbook(
        tmp_path / "book.xlsx",
        {"default_date_format": "dd/mm/yy hh:mm", "strings_to_numbers": True},
    ) as book:
        book.add_worksheet("About").write(0, 0, "Exported for the audit")
        sheet = book.add_worksheet("Sheet2")
        sheet.write(0, 0, "Lab extract")
        for number, row in enumerate([frame.columns, *frame.to_numpy()]):
            sheet.write_row(number + 2, 1, row)
    assert events(read(tmp_path / "book.xlsx")).equals(stored(tmp_path, CLEAN))


@pytest.mark.parametrize("sign", ["\u2212", "\u2265", "\u2705", "表", "é"])
def test_one_rare_sign_in_utf_8(tmp_path, sign):
    assert stored(tmp_path, f"{HEADER}\na,2020-01-01,k,1,x{sign}")["unit"][0] == f"x{sign}"


def test_the_first_accent_may_come_late(tmp_path):
    filler = "a1,2020-01-13 08:30,sodium,140,mmol/L\n" * 130_000
    found = stored(tmp_path, (HEADER + "\n" + filler + ROWS[0]).encode("cp1252"))
    assert found.filter(code="creatinine")["unit"].to_list() == ["µmol/L"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER + "\n", "no rows"),
        (
            CLEAN + "a1,2020-01-15,culture, blood,NEGATIVE,\n",
            "row 5, has 6 cells and the header has 5",
        ),
        (CLEAN + "a1,2020-01", "row 5, has 2 cells"),
        (CLEAN.replace("88.5,µ", '88.5,"µ'), "line 2: a quotation mark"),
        (CLEAN + 'a1,2020-01-15,k,1,"mmol\na1,2020-01-16,k,2,mmol\n', "line 5: a quotation mark"),
        ("Title\n\n" + CLEAN + "\n  \na1,yesterday,k,1,\n", "row 9, column time: 'yesterday'"),
        (CLEAN.replace("unit", "Code"), "2 columns named code"),
        (CLEAN.replace("patient_id", "MRN"), r"(?s)no column patient_id.*\[events\]"),
        (HEADER + "\n" + "x" * (9 << 20), "line of over 4 MB"),
        (bytes(range(256)) * 20, "records.csv"),
    ],
    ids=lambda value: value if len(value) < 45 and isinstance(value, str) else "",
)
def test_one_clear_message(tmp_path, content, message):
    with pytest.raises(CohoraError, match=message):
        stored(tmp_path, content)


@pytest.mark.parametrize("name", ["records.csv.gz", "records.parquet", "records.xlsx"])
def test_a_damaged_file_is_named(tmp_path, name):
    with pytest.raises(CohoraError, match=name):
        stored(tmp_path, gzip.compress(CLEAN.encode())[:-20], name)


def test_unpacking_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("cohora.readers.tables.limits.UNPACKED_FLOOR", 1 << 20)
    with pytest.raises(CohoraError, match="past the limit"):
        stored(tmp_path, gzip.compress((HEADER + "\n" * (8 << 20)).encode()), "records.csv.gz")


def test_two_files_for_one_table(tmp_path):
    (tmp_path / "labs.csv").write_text(CLEAN, encoding="utf-8")
    (tmp_path / "Labs.tsv").write_text(separated("\t"), encoding="utf-8")
    with pytest.raises(CohoraError, match="both"):
        read(tmp_path)
