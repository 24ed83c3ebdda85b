import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cohora.codes import SYSTEMS, AmbiguousCodes, judge, normalise, system_named
from cohora.codes.tables import tree
from cohora.errors import CohoraError


@pytest.mark.parametrize(
    ("system", "typed", "bare"),
    [
        ("ICD9CM", "042", "042"),
        ("ICD9CM", "0042", "004.2"),
        ("ICD9CM", " 4280 ", "428.0"),
        ("ICD9CM", "428,0", "428.0"),
        ("ICD9CM", "4280.0", "428.0"),
        ("ICD9CM", "428.", "428"),
        ("ICD9CM", "8", "008"),
        ("ICD9CM", "38.9", "038.9"),
        ("ICD9CM", "389", "389"),
        ("ICD9CM", "345.1", "345.1"),
        ("ICD9CM", "345.10", "345.10"),
        ("ICD9CM", "0029", "002.9"),
        ("ICD9CM", "v451", "V45.1"),
        ("ICD9CM", "E8500", "E850.0"),
        ("ICD9CM", "0431", "043.1"),
        ("ICD9CM", "E11.9", None),
        ("ICD9CM", "00000", None),
        ("ICD9CM", "44054006", None),
        ("ICD9Proc", "0029", "00.29"),
        ("ICD9Proc", "0.29", "00.29"),
        ("ICD9Proc", "428.0", None),
        ("ICD10CM", "i509", "I50.9"),
        ("ICD10CM", "A17.0†", "A17.0"),
        ("ICD10CM", "G01*", "G01"),
        ("ICD10CM", "c7a00", "C7A.00"),
        ("ICD10CM", "ASTHMA", None),
        ("ICD10PCS", "0bh17ez", "0BH17EZ"),
        ("ICD10PCS", "210093", "0210093"),
        ("ICD10PCS", "UNKNOWN", None),
        ("ICD10PCS", "9604", None),
    ],
)
def test_typed_codes(system, typed, bare):
    assert normalise(pl.Series([typed]), system).item() == (bare and f"{system}/{bare}")


@pytest.mark.parametrize("system", SYSTEMS)
def test_every_billable_code_is_restored_from_its_letters(system):
    full = tree().filter("billable", pl.col("code").str.starts_with(f"{system}/"))["code"]
    bare = full.str.strip_prefix(f"{system}/")
    for typed in (bare, bare.str.replace(".", "", literal=True).str.to_lowercase() + " "):
        assert normalise(typed, system).equals(full)


@given(st.lists(st.none() | st.text("0149EVIX., *", max_size=8)), st.sampled_from(SYSTEMS))
def test_normalising_twice_changes_nothing(typed, system):
    once = normalise(pl.Series(typed, dtype=pl.String), system)
    assert len(once) == len(typed)
    assert normalise(once.str.strip_prefix(f"{system}/"), system).equals(once)


def test_an_unknown_system_is_refused():
    with pytest.raises(CohoraError, match="SNOMED"):
        normalise(pl.Series(["1"]), "SNOMED")


@pytest.mark.parametrize(
    ("text", "diagnosis", "procedure"),
    [
        *[(text, "ICD9CM", "ICD9Proc") for text in ("icd9", "9", "9.0", "09", "icd 9 cm")],
        *[(text, "ICD10CM", "ICD10PCS") for text in ("ICD-10-CM", "10", "10.0", "icd_10")],
        ("ICD10PCS", "ICD10PCS", "ICD10PCS"),
        ("ICD9Proc", "ICD9Proc", "ICD9Proc"),
        *[(text, None, None) for text in ("SNOMED", "", "90", "ICD-11", "CPT4")],
    ],
)
def test_system_names(text, diagnosis, procedure):
    assert system_named(text, "diagnosis") == diagnosis
    assert system_named(text, "procedure") == procedure


@pytest.mark.parametrize(
    ("column", "systems"),
    [
        (["4280", "V45.1", "E8500"], ["ICD9CM"] * 3),
        (["I50.9", "V45.1", "E119"], ["ICD10CM"] * 3),
        (["E8352", "4280"], ["ICD9CM"] * 2),
        (["E8352", "I509"], ["ICD10CM"] * 2),
        (["428.0", "I50.9", "V10.3", "E11.9"], ["ICD9CM", "ICD10CM", "ICD9CM", "ICD10CM"]),
        (["chest pain", None, "250"], [None, None, "ICD9CM"]),
        ([], []),
    ],
)
def test_a_column_is_judged_as_a_whole(column, systems):
    assert judge(pl.Series(column, dtype=pl.String), "diagnosis").to_list() == systems


def test_procedures_are_judged():
    judged = judge(pl.Series(["9604", "0BH17EZ", "0210093", "99213"]), "procedure")
    assert judged.to_list() == ["ICD9Proc", "ICD10PCS", "ICD10PCS", None]


@pytest.mark.parametrize("column", [["E8352"], ["4280", "I509", "E8352"]])
def test_an_undecidable_code_is_named(column):
    with pytest.raises(AmbiguousCodes, match="system") as error:
        judge(pl.Series(column), "diagnosis")
    assert error.value.code == "E8352"


@pytest.mark.real
@pytest.mark.parametrize("version", ["9", "10"])
def test_mimic_diagnoses_are_judged_as_mimic_labels_them(data_dir, version):
    path = next((data_dir / "mimic-iv-demo").rglob("diagnoses_icd.csv*"))
    codes = pl.read_csv(path, infer_schema=False).filter(icd_version=version)["icd_code"].unique()
    assert set(judge(codes, "diagnosis")) == {f"ICD{version}CM"}
