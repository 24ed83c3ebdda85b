"""The rare-condition study, on plain tables with a planted precursor."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from browsing import PHONE, browser, visit  # noqa: F401
from hospital import VISITS, read, write
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import cohora
from cohora import CohoraError, CohoraWarning, codes
from cohora.cohorts.conditions import PRESETS, named
from cohora.cohorts.next_stay import NextStay
from cohora.evaluation.thresholds import thresholds
from cohora.features.code_vectors import read_vectors
from cohora.features.stay_records import chained, stay_records
from cohora.studies.rare.outcomes import set_up
from cohora.studies.setup import open_study

pytestmark = pytest.mark.filterwarnings("ignore::cohora.CohoraWarning")

CASE = "415.19"
# Three common lymphoma codes, and dozens that are too rare to learn one by one.
PRECURSORS = ["200.00", "200.10", "200.20"] * 20 + [f"200.{n}" for n in range(10, 89) if n % 10 < 9]
OTHERS = [
    *("401.9", "250.00", "272.4", "428.0", "427.31", "585.9", "496", "285.9", "530.81", "244.9"),
    *("311", "599.0", "486", "276.1", "715.90", "733.00", "305.1", "278.00", "780.2", "564.00"),
]
QUICK = {
    "rare.folds": 3,
    "rare.inner_folds": 2,
    "rare.shares": [0.33],
    "rare.prior_weight": [0, 0.1],
    "rare.parent_weight": [10],
    "evaluation.resamples": 50,
}
KEY = ["patient_id", "visit_id"]


def planted(patients, seed=0, signal=True):
    """Stays of three codes. A precursor makes the condition likely at that stay and the next."""
    rng, visits, diagnoses = np.random.default_rng(seed), [], []
    for patient in range(patients):
        marked = False
        for number in range(rng.integers(1, 5)):
            before, marked = marked, rng.random() < 0.2
            written = list(rng.choice(OTHERS, 3, replace=False))
            written[0] = rng.choice(PRECURSORS) if marked else written[0]
            if rng.random() < (0.02 + 0.55 * before + 0.3 * marked if signal else 0.15):
                written[2] = CASE
            ids, day = (f"p{patient}", f"v{patient}-{number}"), date(2012, 1, 1)
            day += timedelta(100 * number + patient % 50)
            visits.append((*ids, day, day + timedelta(3)))
            diagnoses += [(*ids, str(code), "icd9") for code in written]
    return {
        "visits": pl.DataFrame(visits, [*KEY, "admit_time", "discharge_time"], orient="row"),
        "diagnoses": pl.DataFrame(diagnoses, [*KEY, "code", "system"], orient="row"),
    }


def only(tables, which):
    return {name: table.filter(which) for name, table in tables.items()}


def number():
    return pl.col("patient_id").str.slice(1).cast(int)


def auroc(run, model):
    return run.tables["metrics"].filter(model=model, metric="auroc")["value"].item()


@pytest.fixture(scope="module")
def tables():
    return planted(700)


@pytest.fixture(scope="module")
def records(tables):
    return read(tables)


@pytest.fixture(scope="module")
def run(tables, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rare")
    for name, table in tables.items():
        table.write_csv(folder / f"{name}.csv")
    out = tmp_path_factory.mktemp("out") / "run"
    cohora.rare(folder, out, condition="vte", set=QUICK | {"rare.representation": "codes"})
    return cohora.load(out)


@pytest.fixture(scope="module")
def risks(run, records):
    return run.predict(records)


def test_the_next_stay_is_neither_a_transfer_nor_the_stay_itself(tmp_path):
    visits = f"""
        {VISITS}
        a,a1,2020-01-01,2020-01-03,inpatient,home
        a,a2,2020-02-01,2020-02-03,inpatient,transfer
        a,a3,2020-02-04,2020-02-09,inpatient,home
        a,a4,2020-03-01,2020-03-03,inpatient,home
        b,b1,2020-01-01,2020-01-03,inpatient,home
        b,b2,2020-02-01,2020-02-03,inpatient,home
        b,b3,2020-03-01,2020-03-03,inpatient,died
        c,c1,2020-01-01,2020-01-03,inpatient,home
        c,c2,2020-02-01,,inpatient,
        d,d1,2020-01-01,2020-01-03,inpatient,home
        d,d2,2020-01-20,2020-01-20,outpatient,
        d,d3,2020-02-01,2020-02-03,inpatient,home
        e,e1,2020-01-01,2020-01-03,inpatient,home
    """.replace("\n        ", "\n")
    diagnoses = "patient_id,visit_id,code,system\na,a3,I26.99,icd10\nb,b3,453.41,icd9\n"
    diagnoses += "d,d2,415.11,icd9\ne,e1,453.6,icd9"
    records = read(write(tmp_path, visits=visits, diagnoses=diagnoses))
    cohort = NextStay(codes=PRESETS["vte"].codes).build(records)
    labels = dict(cohort.labelled.select("visit_id", "label").rows())
    assert labels == {"a1": 1, "b1": 0, "b2": 1, "d1": 1}
    assert set(cohort.predictable["visit_id"]) == {*labels, "a2", "c1", "e1"}


def test_it_finds_the_planted_precursor(run, tables):
    stays = (
        tables["visits"]
        .sort("admit_time")
        .with_columns(
            case=pl.col("visit_id").is_in(
                tables["diagnoses"].filter(code=CASE)["visit_id"].implode()
            )
        )
    )
    expected = stays.with_columns(label=pl.col("case").shift(-1).over("patient_id").cast(int))
    expected = expected.filter(pl.col("case").cum_sum().over("patient_id") == 0).drop_nulls()
    assert (
        run.patients["cohort"]
        .select(*KEY, "label")
        .equals(expected.select(*KEY, "label").sort(KEY))
    )
    held_out = run.patients["predictions"].filter(model="lr+graph")
    marked = tables["diagnoses"].filter(pl.col("code").is_in(PRECURSORS))["visit_id"].implode()
    best = roc_auc_score(held_out["label"], held_out["visit_id"].is_in(marked))
    assert auroc(run, "lr+graph") == pytest.approx(
        roc_auc_score(held_out["label"], held_out["risk"])
    )
    assert auroc(run, "lr+graph") == pytest.approx(best, abs=0.04)
    assert auroc(run, "lr+graph") > auroc(run, "lr") + 0.03
    assert held_out["risk"].mean() == pytest.approx(held_out["label"].mean(), rel=0.15)
    for rank in ("graph_rank", "base_rank"):
        assert run.tables["codes"].sort(rank)["code"].head(3).str.contains("/200").all()
    assert run.patients["folds"].group_by("patient_id").n_unique()["fold"].max() == 1
    assert run.tables["shares"]["share"].n_unique() == 2


def test_without_signal_nothing_is_found():
    run = cohora.rare(planted(900, signal=False), condition=CASE, set=QUICK)
    assert auroc(run, "lr+graph") == pytest.approx(0.5, abs=0.07)
    assert "do not show" in run.report


@given(st.integers(0, 2), st.integers(2, 200))
@settings(max_examples=5, phases=[Phase.generate])
def test_a_risk_depends_on_no_later_record_and_no_other_patient(run, tables, risks, last, every):
    kept = (pl.col("visit_id").str.tail(1).cast(int) <= last) & (number() % every == 1)
    some = run.predict(only(tables, kept))
    assert run.model.fitted.calibration is not None
    assert some.equals(risks.filter(kept))


@pytest.mark.slow
def test_a_held_out_patients_later_records_reach_no_forecast(tables):
    split = tables["visits"].select(
        "patient_id",
        split=pl.when(number() % 3 == 0).then(pl.lit("test")).otherwise(pl.lit("train")),
    )
    later = (number() % 3 == 0) & ~pl.col("visit_id").str.ends_with("0") & (pl.col("code") != CASE)
    changed = tables["diagnoses"].with_columns(
        code=pl.when(later).then(pl.lit("042")).otherwise("code")
    )
    asked = QUICK | {"rare.base": "pca-lr", "rare.representation": "embeddings", "rare.shares": []}
    runs = [
        cohora.rare(data, condition="vte", split=split, set=asked)
        for data in (tables, tables | {"diagnoses": changed.reverse()})
    ]
    first = pl.col("visit_id").str.ends_with("0")
    one, other = (run.patients["predictions"] for run in runs)
    assert one.filter(first).equals(other.filter(first))
    assert runs[0].patients["folds"].equals(runs[1].patients["folds"])
    again = one.filter(model="pca-lr+graph").join(runs[0].predict(tables), on=KEY)
    assert again["risk"].to_numpy() == pytest.approx(again["risk_right"].to_numpy())


def test_predict_scores_every_stay_before_the_condition_in_either_icd(run, tables, risks):
    onset = (
        tables["diagnoses"].filter(code=CASE).group_by("patient_id").agg(onset=pl.min("visit_id"))
    )
    stays = tables["visits"].join(onset, on="patient_id", how="left")
    expected = stays.filter((pl.col("visit_id") < pl.col("onset")).fill_null(True))
    assert set(risks["visit_id"]) == set(expected["visit_id"])
    tens = codes.translate("ICD9CM/" + tables["diagnoses"]["code"], "ICD10CM")
    diagnoses = tables["diagnoses"].with_columns(code=tens.str.slice(8), system=pl.lit("icd10"))
    translated = run.predict(tables | {"diagnoses": diagnoses})
    assert translated["visit_id"].equals(risks["visit_id"])
    assert np.corrcoef(translated["risk"], risks["risk"])[0, 1] > 0.95
    assert run.predict(tables, at=tables["visits"].select(KEY)).equals(risks)
    local = diagnoses.with_columns(code="L" + pl.col("code"), system=pl.lit("local"))
    with pytest.raises(CohoraError, match=r"none"):
        run.predict(tables | {"diagnoses": local})


@pytest.mark.slow
def test_the_study_repeats_and_its_report_fits_a_phone(run, browser):  # noqa: F811
    again = cohora.run(run.folder)
    assert again.report == run.report
    assert again.patients["predictions"].equals(run.patients["predictions"])
    with visit(browser, run.folder / "report.html", PHONE) as page:
        assert "given another admission" in page.inner_text("body")


@pytest.mark.parametrize(
    ("base", "more"),
    [
        ("rf", {"rare.trees": 5}),
        ("nmf-rf", {"rare.trees": 5, "rare.dimensions": 5}),
        ("lightgbm", {"lightgbm.trees": 30}),
    ],
)
@pytest.mark.slow
def test_other_bases_learn_and_are_saved(records, base, more, tmp_path):
    asked = QUICK | more | {"rare.base": base, "rare.shares": []}
    run = cohora.rare(records, tmp_path / "run", condition="vte", set=asked)
    assert auroc(run, f"{base}+graph") > 0.7
    assert cohora.predict(tmp_path / "run", records).equals(run.predict(records))


def test_the_users_embeddings_are_the_features(records, tmp_path):
    vectors = tmp_path / "vectors.csv"
    vectors.write_text("code,a,b\nICD9CM/200,1,0\nICD9CM/4019,0,1\n")
    with pytest.warns(CohoraWarning, match=r"Only \d+% of the diagnoses"):
        run = cohora.rare(records, condition="vte", set=QUICK | {"rare.embeddings": str(vectors)})
    assert run.model.fitted.members[0].n_features_in_ == 3
    assert auroc(run, "lr") > 0.7
    vectors.write_text("code,a\nICD9CM/200,high\n")
    with pytest.raises(CohoraError, match="high"):
        cohora.rare(records, condition="vte", set={"rare.embeddings": str(vectors)})


@pytest.mark.parametrize(
    "text",
    [
        ",code,a,b\n0,ICD9CM/428.0,0.5,-1\n1,ICD9CM/4019,0.25,2\n",
        "Unnamed: 0,code,a,b,\n0,ICD9CM/428.0,0.5,-1,\n1,ICD9CM/4019,0.25,2,\n",
        "code;a;b\nICD9CM/428.0;0,5;-1\nICD9CM/4019;0,25;2\n",
    ],
)
def test_embeddings_are_read_as_pandas_and_spreadsheets_save_them(text, tmp_path):
    (path := tmp_path / "vectors.csv").write_text(text)
    assert read_vectors(path).rows() == [("ICD9CM/428.0", 0.5, -1), ("ICD9CM/401.9", 0.25, 2)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "no rows"),
        ("ICD9CM/401.9,1,\n", "row 2, column a"),
        ("".join(f"ICD9CM/{code},{at},0.5\n" for at, code in enumerate(OTHERS)), "column id"),
    ],
    ids=["empty", "blank", "ids"],
)
def test_damaged_embeddings_are_refused(rows, message, tmp_path):
    (path := tmp_path / "vectors.csv").write_text("code,id,a\n" + rows)
    with pytest.raises(CohoraError, match=message):
        read_vectors(path)


@pytest.mark.parametrize(
    ("find", "given", "expected"),
    [
        # The day after a discharge, two stays that end on one day, and a day inside a stay.
        (
            True,
            {"2020-01-04 09:00": 1, "2020-02-03 20:00": 1, "2020-03-02 09:00": 0},
            {"1": 0, "2": 0, "3": 1, "4": 0},
        ),
        # The last stay has the condition, and its label is not the one before's.
        (False, {"2020-01-04 09:00": 0, "2020-03-03 12:00": 1}, {"1": 0}),
    ],
)
def test_a_dated_label_passes_to_no_other_stay(find, given, expected, tmp_path):
    visits = f"""
        {VISITS}
        a,1,2020-01-01 08:00,2020-01-03 12:00,inpatient,home
        a,2,2020-02-01 08:00,2020-02-03 10:00,inpatient,home
        a,3,2020-02-03 15:00,2020-02-03 20:00,inpatient,home
        a,4,2020-03-01 08:00,2020-03-03 12:00,inpatient,home
    """.replace("\n        ", "\n")
    diagnoses = f"patient_id,visit_id,code,system\na,4,{CASE},icd9"
    study = {
        "command": "rare",
        "data": read(write(tmp_path, visits=visits, diagnoses=diagnoses)),
        "labels": pl.DataFrame({"patient_id": "a", "time": [*given], "label": [*given.values()]}),
        "rare": {"condition": "vte", "find": find},
    }
    with pytest.warns(CohoraWarning, match="1 of the . labels fit no stay"):
        setup = set_up(open_study(study, None, None, False))[0]
    assert dict(setup.cohort.labelled.select("visit_id", "label").rows()) == expected


def test_every_stay_of_a_patient_has_their_sex(tables):
    some = only(tables, number() < 10)
    records = read(
        some | {"patients": some["visits"].select("patient_id", sex=pl.lit("F")).unique()}
    )
    moments = NextStay(codes=("ICD9CM/415",)).build(records).candidates
    stays = stay_records(records, chained(moments, moments.clear()), "both", ["ICD9CM/415"])
    assert (stays.previous >= 0).any()
    assert (stays.own @ stays.codes.str.starts_with("SEX").to_numpy()).all()


def test_a_name_keeps_the_capital_that_is_its_own():
    assert named(["ICD9CM/428", "ICD10CM/G30"]) == "heart failure or Alzheimer's disease"


@pytest.mark.parametrize("form", ["patient", "visit", "time", "no condition"])
@pytest.mark.slow
def test_labels_may_cover_only_some_patients(run, records, form):
    known = run.patients["cohort"].filter(number() % 2 == 0)
    labels = {
        "patient": known.group_by("patient_id").agg(pl.max("label")),
        "time": known.select("patient_id", "time", "label"),
    }.get(form, known.select(*KEY, "label"))
    condition = None if form == "no condition" else "vte"
    some = cohora.rare(records, condition=condition, labels=labels, set=QUICK | {"rare.shares": []})
    assert some.patients["cohort"].select(*KEY, "label").equals(known.select(*KEY, "label"))
    assert some.patients["splits"].height > 1.5 * known["patient_id"].n_unique()
    assert auroc(some, "lr+graph") > 0.7


@pytest.mark.slow
def test_find_lists_the_uncoded_cases_and_says_why(tables, tmp_path):
    lost = (pl.col("code") == CASE) & (number() % 2 == 0)
    hidden = tables["diagnoses"].filter(lost)["visit_id"]
    data = tables | {"diagnoses": tables["diagnoses"].filter(~lost)}
    verdicts = tables["diagnoses"].filter(lost).head(3).select(*KEY, label=1)
    run = cohora.rare(
        data, tmp_path / "run", condition="vte", find=True, labels=verdicts, set=QUICK
    )
    listed = run.patients["uncoded"]
    coded = data["diagnoses"].filter(code=CASE)["visit_id"]
    assert set(listed["visit_id"]) == {*tables["visits"]["visit_id"]} - {*coded, *hidden[:3]}
    assert listed["risk"].is_sorted(descending=True)
    assert roc_auc_score(listed["visit_id"].is_in(hidden.implode()), listed["risk"]) > 0.6
    assert listed["codes"].head(30).str.contains(r"^[^;]*\[200\.").mean() > 0.9
    assert set(run.tables["codes"]["code"]) <= set("ICD9CM/" + tables["diagnoses"]["code"])
    assert not run.model.fitted.nodes["code"].str.contains("/415").any()
    assert cohora.predict(tmp_path / "run", tables)["risk"].equals(run.predict(data)["risk"])


def test_find_cannot_see_the_place_that_a_cases_code_left_empty():
    run = cohora.rare(planted(700, signal=False), condition="vte", find=True, set=QUICK)
    assert auroc(run, "lr") == pytest.approx(0.5, abs=0.07)
    assert auroc(run, "lr+graph") == pytest.approx(0.5, abs=0.07)


@pytest.mark.slow
def test_a_horizon_gives_the_onset_task(records):
    run = cohora.rare(records, condition=CASE, set=QUICK | {"rare.days": 120})
    onset = cohora.cohort(
        records, task=f"onset:{CASE}", set=["onset.days=120", "onset.history_days=0"]
    )
    assert run.patients["cohort"].equals(onset.patients["cohort"])
    assert "another admission" not in run.report


def test_records_without_stays_need_a_horizon(tables):
    dated = tables["diagnoses"].join(tables["visits"], on=KEY)
    events = read({"diagnoses": dated.select("patient_id", "code", "system", time="admit_time")})
    with pytest.raises(CohoraError, match=r"rare\.days"):
        cohora.rare(events, condition="vte")
    run = cohora.rare(events, condition="vte", set=QUICK | {"rare.days": 120, "rare.shares": []})
    assert auroc(run, "lr+graph") > 0.7


def test_with_few_cases_no_figure_is_given(tables):
    run = cohora.rare(only(tables, number() < 70), condition="vte", set=["rare.prior_weight=0.1"])
    assert run.tables["metrics"]["value"].count() == run.tables["shares"]["p_value"].count() == 0
    assert "would mean nothing" in run.report
    assert not run.figures


@given(st.integers(0, 10**6), st.integers(5, 300))
@settings(max_examples=20)
def test_no_step_of_a_curve_holds_a_few_patients(seed, cases):
    rng = np.random.default_rng(seed)
    rows = pl.DataFrame(
        {"patient_id": rng.integers(600, size=1000), "label": np.arange(1000) < cases}
    )
    rows = rows.with_columns(
        model=pl.lit("m"), risk=(pl.col("label") / 2 + pl.Series(rng.random(1000))) / 2
    )
    rows = rows.with_columns(pl.col("risk").round(2)).sort("risk", descending=True)
    start = 0
    for point in thresholds(rows, min_count=11).iter_rows(named=True):
        end = round(point["share_flagged"] * 1000)
        for label in (True, False):
            assert rows[start:end].filter(label=label)["patient_id"].n_unique() >= 11
        assert point["number_to_review"] == pytest.approx(1 / rows[:end]["label"].mean())
        start = end
    assert start == 1000 or cases < 15


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"condition": None}, "Give --condition"),
        ({"condition": "imv"}, "No patient has a code"),
        ({"set": ["rare.base=svm"]}, "Choose from lr, rf"),
        ({"set": ["rare.prior_weight=-1"]}, "rare.prior_weight"),
        ({"set": ["evaluation.folds=3"]}, "rare.folds"),
        ({"set": ["rare.days=30"], "find": True}, "no --find"),
        ({"set": ["rare.base=nmf-lr", "rare.representation=embeddings"]}, "NMF cannot"),
        ({"set": ["rare.base=lightgbm", "rare.representation=embeddings"]}, "would not use"),
        (
            {"labels": pl.DataFrame({"patient_id": ["p1"], "visit_id": ["x"], "label": [1]})},
            "fit no",
        ),
    ],
)
def test_bad_input_is_refused(records, options, message):
    with pytest.raises(CohoraError, match=message):
        cohora.rare(records, **{"condition": "vte"} | options)


def test_too_few_patients_and_coarse_codes_are_refused(tables):
    with pytest.raises(CohoraError, match="too few patients"):
        cohora.rare(only(tables, number() < 20), condition="vte")
    coarse = tables["diagnoses"].with_columns(pl.col("code").str.head(3))
    with pytest.raises(CohoraError, match=r"only as categories.*broader: ICD9CM/415$"):
        cohora.rare(tables | {"diagnoses": coarse}, condition="vte")


@pytest.mark.real
def test_uci_does_not_leak(data_dir):
    records = read(data_dir / "uci-diabetes")
    with pytest.raises(CohoraError, match="ICD9CM/415,ICD9CM/451,ICD9CM/453"):
        cohora.rare(records, condition="vte")
    run = cohora.rare(records, condition="ICD9CM/518", set=QUICK | {"rare.parent_weight": [100]})
    assert 0.58 < auroc(run, "lr+graph") < 0.70


@pytest.mark.real
def test_the_mimic_demo_has_both_icds_and_too_few_cases(data_dir):
    records = read(data_dir / "mimic-iv-demo")
    run = cohora.rare(records, condition="imv")
    assert "would mean nothing" in run.report
    with pytest.warns(CohoraWarning, match="already has the condition"):
        assert run.predict(records)["risk"].is_between(0, 1).all()
