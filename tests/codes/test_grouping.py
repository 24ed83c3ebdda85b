import polars as pl
import pytest

from cohora.codes import comorbidity_weights, groups, known, names, normalise, roll_up, translate
from cohora.codes.tables import counterparts, members, other_titles
from cohora.errors import CohoraError
from cohora.simulation.labs import LABS

SAME = (
    "428.0=I50.9 428.22=I50.22 250.00=E11.9 401.9=I10 427.31=I48.91 272.4=E78.5 414.01=I25.10 "
    "584.9=N17.9 599.0=N39.0 486=J18.9 496=J44.9 038.9=A41.9 530.81=K21.9 V58.61=Z79.01 "
    "428=I50 250=E11 410=I21 434=I63"
)
SAME_CATEGORY = "585.3=N18.30 401=I10 410.71=I21.4 305.1=F17.210 518.81=J96.00 428.0=I50.811"


def pairs(text):
    ninth, tenth = zip(*(pair.split("=") for pair in text.split()), strict=True)
    return "ICD9CM/" + pl.Series(ninth), "ICD10CM/" + pl.Series(tenth)


def groups_of(code):
    return set(groups(pl.Series([code]))["group"])


def test_common_diagnoses_meet_in_either_revision():
    ninth, tenth = pairs(SAME)
    assert translate(ninth, "ICD10CM").to_list() == tenth.to_list()
    # I50.9 is both 428.0 and 428.9, so it goes back to the heading.
    assert translate(tenth, "ICD9CM").to_list() == ["ICD9CM/428", *ninth[1:]]
    ninth, tenth = pairs(f"{SAME} {SAME_CATEGORY}")
    for to in ("ICD9CM", "ICD10CM"):
        one, other = (roll_up(translate(side, to), "category") for side in (ninth, tenth))
        assert one.to_list() == other.to_list()


def test_translate_leaves_the_rest_alone():
    rest = ["ICD9CM/428.0", "ICD10CM/U07.1", "ICD10CM/I00-I99", "ICD10PCS/0BH17EZ", "LAB/x", None]
    assert translate(pl.Series(rest), "ICD9CM").to_list() == rest
    assert translate(pl.Series(["ICD9CM/428.7"]), "ICD10CM").item() == "ICD10CM/I50"
    assert known(counterparts()["counterpart"]).all()
    with pytest.raises(CohoraError, match="ICD9CM or ICD10CM"):
        translate(pl.Series(rest), "icd10")


@pytest.mark.parametrize(
    ("level", "expected"),
    [
        ("chapter", "390-459 87-99 V00-Y99 0 390-459"),
        ("section", "420-429 87-99 W00-W19 0B 390-459"),
        ("category", "428 96 W19 0BH 390-459"),
        (1, "428 96 W19 0 390-459"),
        (4, "428.2 96.04 W19 0BH1 390-459"),
        (7, "428.22 96.04 W19.XXXA 0BH17EZ 390-459"),
    ],
)
def test_roll_up(level, expected):
    icd = "ICD9CM/428.22 ICD9Proc/96.04 ICD10CM/W19.XXXA ICD10PCS/0BH17EZ ICD9CM/390-459"
    *rolled, lab, null = roll_up(pl.Series([*icd.split(), "LOINC/2160-0", None]), level)
    assert [code.split("/")[1] for code in rolled] == expected.split()
    assert (lab, null) == ("LOINC/2160-0", None)


@pytest.mark.parametrize("level", ["block", 0, True])
def test_roll_up_refuses_other_levels(level):
    with pytest.raises(CohoraError, match="level must be"):
        roll_up(pl.Series(["ICD9CM/428"]), level)


def test_no_codes_give_no_rows():
    none = pl.Series([], dtype=pl.String)
    assert len(roll_up(none, 3)) == len(translate(none, "ICD9CM")) == len(groups(none)) == 0


def test_groups_span_revisions_headings_and_unlisted_codes():
    both = {"CCS/108", "CHARLSON/heart_failure", "ELIXHAUSER/heart_failure"}
    for code in ("428.0", "428", "428.7"):
        assert groups_of(f"ICD9CM/{code}") == both
    assert groups_of("ICD10CM/I50.9") == groups_of("ICD10CM/I50") == {*both, "CCSR/CIR019"}
    assert groups_of("ICD9CM/428-429") == groups_of("ICD9Proc/42.8") == set()
    assert {"CHARLSON/renal_disease", "CHARLSON/heart_failure"} < groups_of("ICD9CM/404.93")
    # The WHO's edition has E14, which the clinical modification lacks.
    assert "CHARLSON/uncomplicated_diabetes" in groups_of("ICD10CM/E14.9")


def test_a_mixed_heading_has_only_what_it_must_mean():
    assert groups_of("ICD9CM/427") == set()  # 427.5, cardiac arrest, is no arrhythmia
    assert groups_of("ICD9CM/250") == {
        "CHARLSON/uncomplicated_diabetes",
        "ELIXHAUSER/uncomplicated_diabetes",
    }
    assert not any("uncomplicated" in group for group in groups_of("ICD9CM/250.40"))


def test_scores_of_a_worked_patient():
    codes = ["ICD9CM/428.0", "ICD10CM/E11.9", "ICD9CM/250.40", "ICD10CM/C34.90", "ICD9CM/197.7"]
    has = groups(pl.Series(codes))["group"].implode()
    counted = comorbidity_weights().filter(
        pl.col("group").is_in(has), ~pl.col("superseded_by").is_in(has).fill_null(False)
    )
    scores = dict(counted.group_by("score").agg(pl.sum("weight")).iter_rows())
    assert scores == {"charlson": 1 + 2 + 6, "elixhauser": 7 + 0 + 12}
    assert comorbidity_weights()["score"].unique_counts().to_list() == [17, 31]


def test_groups_and_common_labs_have_names():
    assert names(members()["group"].unique()).null_count() == 0
    assert names(pl.Series([f"LOINC/{lab.loinc}" for lab in LABS.values()])).null_count() == 0
    assert names(pl.Series(["CCSR/CIR019", "CHARLSON/dementia", "LOINC/2160-0"])).to_list() == [
        "Heart failure, or similar (CCSR CIR019)",
        "Dementia (Charlson)",
        "Creatinine",
    ]


def test_each_named_loinc_code_has_a_valid_check_digit():
    for code in other_titles().filter(pl.col("code").str.starts_with("LOINC/"))["code"]:
        digits = [int(d) for d in reversed(code[6:].replace("-", ""))]
        total = sum(digits[::2]) + sum(sum(divmod(2 * d, 10)) for d in digits[1::2])
        assert total % 10 == 0, code


@pytest.mark.real
@pytest.mark.parametrize(
    ("version", "system", "to"), [("9", "ICD9CM", "ICD10CM"), ("10", "ICD10CM", "ICD9CM")]
)
def test_translation_keeps_real_diagnoses_in_their_groups(data_dir, version, system, to):
    """Quan coded each revision by itself, not through the mappings."""
    rows = pl.read_csv(data_dir / "mimic-iv-demo/hosp/diagnoses_icd.csv.gz", infer_schema=False)
    before = normalise(rows.filter(icd_version=version)["icd_code"], system)
    after = translate(before, to)
    assert after.str.starts_with(to).mean() > 0.98
    found = groups(pl.concat([before, after])).filter(pl.col("group").str.starts_with("CHARLSON"))
    of = dict(found.group_by("code").agg("group").iter_rows())
    kept = [of.get(b) == of.get(a) for b, a in zip(before, after, strict=True) if b in of]
    assert sum(kept) / len(kept) > 0.85
