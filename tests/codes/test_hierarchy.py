import polars as pl
import pytest

from cohora.codes import ancestors, equivalents, known, names, resolve
from cohora.codes.tables import titles, tree
from cohora.errors import CohoraError


@pytest.mark.parametrize(
    ("code", "above"),
    [
        ("ICD9CM/345.10", "345.1 345 340-349 320-389"),
        ("ICD9CM/276.5", "276 270-279 240-279"),
        ("ICD9CM/428.29", "428.2 428 420-429 390-459"),
        ("ICD9CM/043.1", "001-139"),
        ("ICD9Proc/96.04", "96.0 96 87-99"),
        ("ICD10CM/I50.9", "I50 I30-I5A I00-I99"),
        ("ICD10CM/W19.XXXA", "W19 W00-W19 W00-X58 V00-X58 V00-Y99"),
        ("ICD10PCS/0BH17EZ", "0BH 0B 0"),
        ("ICD9CM/390-459", ""),
        ("LOINC/2160-0", ""),
    ],
)
def test_ancestors_run_from_nearest_to_chapter(code, above):
    system = code.split("/")[0]
    expected = [(code, f"{system}/{bare}") for bare in above.split()]
    assert ancestors(pl.Series([code, None, code])).rows() == expected


def test_the_tables_are_one_named_forest():
    assert tree()["code"].is_unique().all()
    assert known(tree()["parent"].drop_nulls()).all()
    assert not titles()["name"].str.contains("(?i)^(other|unspecified|)$").any()
    assert titles()["name"].str.contains("[a-z]").mean() > 0.9999


def test_names_keep_their_order():
    codes = pl.Series(["LAB/x", "ICD9CM/428.7", None, "ICD9CM/390-459", "ICD9CM/428.7"])
    assert known(codes).to_list() == [False, False, False, True, False]
    unlisted = "Heart failure (428.7)"
    chapter = "Diseases of the circulatory system"
    assert names(codes).to_list() == [None, unlisted, None, chapter, unlisted]


@pytest.mark.real
@pytest.mark.parametrize(("file", "system"), [("diagnoses", "ICD9CM"), ("procedures", "ICD9Proc")])
def test_icd9_agrees_with_an_independent_hierarchy(data_dir, file, system):
    oracle = pl.read_csv(data_dir / "icd9-hierarchy" / f"{file}.csv.gz", infer_schema=False)
    parent = dict(oracle.select("code", "parent").iter_rows())
    ours = tree().filter(pl.col("code").str.starts_with(f"{system}/"))
    bare = pl.all().str.strip_prefix(f"{system}/").str.replace(".", "", literal=True)
    lines = dict(ancestors(ours["code"]).select(bare).group_by("code").agg("ancestor").iter_rows())
    billable = set(oracle.filter(billable="1")["code"])
    assert set(ours.filter("billable").select("code").select(bare)["code"]) == billable
    for code in billable:
        line = [parent[code]]
        while parent[line[-1]]:
            line.append(parent[line[-1]])
        # Editions group categories into sections differently; the other levels must agree.
        assert [a for a in lines[code] if "-" not in a] == [a for a in line if "-" not in a]
        assert lines[code][-1] == line[-1]


def equivalents_of(code):
    return set(equivalents(pl.Series([code]))["equivalent"])


@pytest.mark.parametrize(
    ("asked", "family"), [("ICD9CM/428", "ICD10CM/I50"), ("ICD10CM/I50", "ICD9CM/428")]
)
def test_heart_failure_is_the_same_family_in_both_revisions(asked, family):
    assert equivalents_of(asked) == {code for code in tree()["code"] if code.startswith(family)}


def test_part_of_a_combination_is_no_equivalent():
    diabetes = equivalents_of("ICD10CM/E11")
    assert "ICD9CM/250.00" in diabetes
    assert not diabetes & {"ICD9CM/707.15", "ICD9CM/250", "ICD9CM/250.01"}


def test_codes_newer_than_the_mappings_inherit():
    assert equivalents_of("ICD10CM/N18.31") == {"ICD9CM/585.3"}
    assert equivalents(pl.Series(["LAB/x", "ICD9Proc/96.04"])).is_empty()


PRESENT = pl.DataFrame(
    {
        "code": ["ICD10CM/I50.9", "ICD9Proc/38.93", "LAB/creatinine", "LOINC/718-7"],
        "description": [None, None, None, "Hemoglobin"],
    }
)


@pytest.mark.parametrize(
    ("text", "present", "code"),
    [
        ("icd9cm/4280", None, "ICD9CM/428.0"),
        ("428", None, "ICD9CM/428"),
        ("96.04", None, "ICD9Proc/96.04"),
        ("390-459", None, "ICD9CM/390-459"),
        ("LOINC/2160-0", None, "LOINC/2160-0"),
        ("389", None, "ICD9CM/389"),
        ("389", PRESENT, "ICD9Proc/38.9"),
        ("Heart Failure", PRESENT, "ICD10CM/I50"),
        ("Creatinine", PRESENT, "LAB/creatinine"),
        ("hemoglobin", PRESENT, "LOINC/718-7"),
        ("718-7", PRESENT, "LOINC/718-7"),
    ],
)
def test_resolve(text, present, code):
    assert resolve(text, present) == code


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("heart failure", r"(?s)2 codes.*ICD10CM/I50.*ICD9CM/428"),
        ("no such illness", "matches no code"),
        ("(", "matches no code"),
        ("ICD9CM/I50", "cannot be a code of ICD9CM"),
    ],
)
def test_resolve_explains_what_it_cannot_settle(text, message):
    with pytest.raises(CohoraError, match=message):
        resolve(text)
