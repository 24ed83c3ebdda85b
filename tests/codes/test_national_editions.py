"""WHO's ICD-10 and its national editions: hierarchy, titles, marks and look-alikes."""

import polars as pl
import pytest
from hospital import read

import cohora
from cohora import codes
from cohora.codes.tables import load_who_table, tree


def get_full(*bare):
    return pl.Series([f"ICD10CM/{code}" for code in bare])


def read_cells(cells, table="diagnoses", system=None):
    """Return the records, and for each cell its stored codes without `ICD10CM/`."""
    frame = pl.DataFrame({"patient_id": range(len(cells)), "code": list(cells)})
    frame = frame.with_columns(time=pl.lit("2020-01-01"), system=pl.lit(system, pl.String))
    records = read({table: frame if system else frame.drop("system")})
    stored = records.events().collect().group_by(pl.col("patient_id").cast(int))
    joined = stored.agg(pl.col("code").str.replace("ICD10CM/", "").sort().str.join(" "))
    return records, dict(zip(cells, joined.sort("patient_id")["code"], strict=True))


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("I64", "I60-I69 I00-I99"),
        ("E14.90", "E14.9 E14 E08-E13 E00-E89"),
        ("F00.1", "F00 F01-F09 F01-F99"),
        ("B24", "B20-B20 A00-B99"),
        ("I50.01", "I50.0 I50 I30-I5A I00-I99"),
        ("I84.9", "I84 I80-I89 I00-I99"),
        ("U69.00", "U69 U00-U85"),
    ],
)
def test_a_who_code_has_its_category_and_section(code, expected):
    assert codes.ancestors(get_full(code))["ancestor"].equals(get_full(*expected.split()))


def test_every_who_code_has_a_name_its_category_and_a_chapter():
    listed = load_who_table()["code"]
    assert not codes.names(listed).has_nulls()
    chapters = tree().filter(pl.col("parent").is_null())["code"]
    assert codes.roll_up(listed, "chapter").is_in(chapters.implode()).all()
    pairs = codes.ancestors(listed).filter(pl.col("ancestor") == pl.col("code").str.head(11))
    assert pairs.height == listed.str.contains(".", literal=True).sum()


@pytest.mark.parametrize(
    ("text", "expected"),
    [("I64", "I64"), ("e14", "E14"), ("ICD10CM/I64X", "I64"), ("ICD-10-GM/F00.1", "F00.1")],
)
def test_a_who_code_resolves(text, expected):
    assert codes.resolve(text) == f"ICD10CM/{expected}"


def test_a_who_title_resolves_only_in_records_that_use_the_code():
    present = get_full("I50.0", "I64").to_frame("code").with_columns(description=None)
    assert codes.resolve("congestive heart failure", present) == "ICD10CM/I50.0"
    present = pl.DataFrame({"code": ["ICD9CM/428.0"], "description": [None]})
    assert codes.resolve("congestive heart failure", present) == "ICD9CM/428.0"


@pytest.mark.parametrize(
    ("code", "group"),
    [
        ("I64", "CHARLSON/cerebrovascular_disease"),
        ("E14", "CHARLSON/uncomplicated_diabetes"),
        ("E14.9", "ELIXHAUSER/uncomplicated_diabetes"),
        ("E14.2", "CHARLSON/complicated_diabetes"),
        ("F00.1", "CHARLSON/dementia"),
        ("J46", "ELIXHAUSER/chronic_pulmonary_disease"),
        ("B24", "CHARLSON/hiv_or_aids"),
    ],
)
def test_a_who_code_counts_as_its_comorbidity(code, group):
    assert group in codes.groups(get_full(code))["group"]


def test_a_title_follows_the_edition_of_the_records():
    code = get_full("C80.0")
    assert "primary site unknown" in codes.names(code, get_full("C80.0", "I64", "I50.0")).item()
    assert "Disseminated" in codes.names(code, get_full("C80.0", "I50.22", "E11.65", "I64")).item()
    assert codes.names(get_full("I50.0")).item() == "Congestive heart failure"


@pytest.mark.parametrize(
    "name",
    ["ICD-10-GM", "icd10gm2023", "ICD10WHO", "ICD-10-AM", "ICD-10-CA", "CIM-10", "KCD7", "SKS"],
)
def test_a_national_edition_names_icd10_diagnoses(name):
    assert codes.system_named(name, "diagnosis") == "ICD10CM"
    assert codes.system_named(name, "procedure") is None


UNMARKED = {
    **dict.fromkeys(("I10X", "I10.X", "i10x", "I10XD", "I10 G", "I10G", "I10.-", "DI10"), "I10"),
    **dict.fromkeys(("I509X", "I509D", "I50.9 G", "I50.9Z", "DI509", "I50.9 (G)"), "I50.9"),
    **{cell: cell for cell in ("S72.001A", "T36.0X", "W19.XXXD", "F32.A", "I21.A1")},
    "G01XA": "G01",
    "M17.1 GR": "M17.1",
    "M17.1L": "M17.1",
    "DE109A": "E10.9A",
    "R53.+0": "R53.X0",
    "E11.3+H36.0*": "E11.3 H36.0",
    "E11.3† H36.0*": "E11.3 H36.0",
    "I48.91 A fib": "I48.91",
    "I47.2 V tach": "I47.2",
    "Z82.49 Family history of heart disease": "Z82.49",
    "Z03.89 Observation for other suspected diseases ruled out": "Z03.89",
    "K76.0 Fatty liver, not elsewhere classified": "K76.0",
}
MARKED = {
    **dict.fromkeys(["I50.9 V", "I50.9V", "I509V", "I50.9 VR", "?I50.9"], "SUSPECTED//I50.9"),
    **dict.fromkeys(["I50.9?", "r/o I50.9", "R/O: I50.9", "V.a. I50.9"], "SUSPECTED//I50.9"),
    **dict.fromkeys(["I50.9 (suspected)", "I50.9 Heart failure, suspected"], "SUSPECTED//I50.9"),
    **dict.fromkeys(["I50.9 Possible heart failure", "? I50.9 Heart failure"], "SUSPECTED//I50.9"),
    **dict.fromkeys(["I50.9A", "I50.9 A", "I50.9 ruled out", "no I50.9"], "RULED_OUT//I50.9"),
    **dict.fromkeys(["FH: C50.9", "family history of C50.9"], "FAMILY_HISTORY//C50.9"),
    "H36.0*A": "RULED_OUT//H36.0",
    "S72.00 A": "RULED_OUT//S72.00",
    "?428.0": "SUSPECTED//ICD9CM/428.0",
    "I50.9 V; E11.90 G": "E11.90 SUSPECTED//I50.9",
    "E11.9, r/o I50.9": "E11.9 SUSPECTED//I50.9",
    "E11.9, ?I50.9": "E11.9 SUSPECTED//I50.9",
}


@pytest.mark.parametrize("system", [None, "icd10"])
def test_fillers_and_marks_are_removed(system):
    assert read_cells(UNMARKED, system=system)[1] == UNMARKED


def test_what_the_patient_does_not_have_is_stored_apart_and_counted():
    records, stored = read_cells(MARKED)
    assert stored == MARKED
    counts = {problem.problem.split(" as ")[-1]: problem.count for problem in records.info.problems}
    assert [counts[status] for status in ("suspected", "ruled out", "a relative's")] == [17, 6, 2]


@pytest.mark.parametrize(
    ("system", "expected"),
    [
        (None, {"F001A": "F00.1", "G309D": "G30.9", "S72.00A": "S72.00A"}),
        (None, {"F00.1A": "RULED_OUT//F00.1", "S72.00A": "RULED_OUT//S72.00", "I10.90G": "I10.90"}),
        (None, {"E11.6A": "E11.6A", "E11.6C": "E11.6C", "M79.1W": "M79.1W", "M79.1G": "M79.1G"}),
        ("ICD-10-GM", {"F32A": "RULED_OUT//F32", "I50.9 V Herzinsuffizienz": "SUSPECTED//I50.9"}),
        ("ICD-10-SE", {"E11.6A": "E11.6A"}),
        ("ICD-10-CM", {"I50.9A": "I50.9A"}),
    ],
)
def test_the_letter_a_is_read_by_edition(system, expected):
    assert read_cells(expected, system=system)[1] == expected


FILLERS = ["A419", "D649", "E785", "F329", "G309", "K219", "M545", "N179", "R079", "Z794", "J449"]


@pytest.mark.parametrize("fillers", [[], FILLERS])
@pytest.mark.parametrize(
    "expected",
    [
        {"J1885": "J1885"},
        {"J1885": "J1885", "I509": "I50.9", "E1165": "E11.65", "J9601": "J96.01", "B12": "B12"},
        {"J1885": "J1885", "J1100": "J1100", "G0008": "G0008", "99213": "99213", "I10X": "I10"},
        {"I50.13": "I50.13", "?I509": "SUSPECTED//I50.9", "100 G": "100 G"},
    ],
)
def test_events_are_read_alike_in_a_small_file_and_a_larger_one(expected, fillers):
    stored = read_cells([*expected, *fillers], "events")[1]
    assert {cell: stored[cell] for cell in expected} == expected


def test_undotted_national_codes_are_not_taken_for_hcpcs():
    expected = {"I1090": "I10.90", "I5013": "I50.13", "E1190": "E11.90"}
    assert read_cells(expected, "events")[1] == expected


@pytest.mark.filterwarnings("ignore::cohora.CohoraWarning")
@pytest.mark.parametrize(("condition", "cases"), [("I64", "a"), ("ICD10CM/E14", "bc")])
def test_onset_finds_who_codes_but_no_suspicion(condition, cases):
    later = {"a": "I64X", "b": "E149", "c": "E14.20 G", "d": "I64 V", "e": "E14.9A", "f": "I639"}
    rows = [(patient, "2020-01-10", "I10X") for patient in later]
    rows += [(patient, "2020-05-10", code) for patient, code in later.items()]
    rows += [(patient, "2023-01-10", "I10X") for patient in later]
    tables = {"diagnoses": pl.DataFrame(rows, ["patient_id", "time", "code"], orient="row")}
    run = cohora.cohort(tables, task=f"onset:{condition}", set={"onset.history_days": 0})
    assert sorted(run.patients["cohort"].filter(label=1)["patient_id"]) == list(cases)
