"""The main job through Python: its outputs, and that nothing leaks into them."""

import re
import shutil
import tomllib
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from browsing import PHONE, browser, visit  # noqa: F401
from hospital import read
from planted import select_settings
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

import cohora
from cohora import CohoraError, CohoraWarning

pytestmark = pytest.mark.filterwarnings("ignore::cohora.CohoraWarning")

QUICK = {
    "evaluation.resamples": 100,
    "evaluation.folds": 2,
    "tuning.trials": 0,
    "lightgbm.trees": 60,
    "lstm.epochs": 2,
    "tlstm.epochs": 2,
}
HOSTILE = "<script>alert(1)</script>"


def train(data, models="logistic", **options):
    quick = select_settings(QUICK, models)
    options = {"task": None if "labels" in options else "readmission", "set": quick} | options
    return cohora.train(data, models=models, **options)


@pytest.fixture(scope="module")
def hospital():
    """Simulated tables, with ids and a test's name that would do harm if they were not text."""
    tables = {
        name: table.with_columns(patient_id=pl.format("=P{}#", "patient_id"))
        for name, table in cohora.simulate(900, seed=5).items()
    }
    tables["labs"] = tables["labs"].with_columns(pl.col("code").replace("LOINC/718-7", HOSTILE))
    return tables


@pytest.fixture(scope="module")
def records(hospital):
    return read(hospital)


@pytest.fixture(scope="module")
def run(records, tmp_path_factory):
    return train(records, models=None, out=tmp_path_factory.mktemp("runs") / "run")


def test_the_run_folder(run):
    def header(name):
        return (run.folder / name).read_text(encoding="utf-8").partition("\n")[0]

    assert header("patients/cohort.csv").startswith("patient_id,visit_id,time,label")
    assert header("patients/predictions.csv") == "patient_id,visit_id,time,model,label,risk"
    assert header("tables/metrics.csv") == "model,metric,value,low,high"
    assert header("tables/training.csv").startswith("model,epoch,steps,seconds,loss")
    assert {"roc", "precision_recall", "calibration", "predictors"} <= set(run.figures)
    assert {path.suffix for path in (run.folder / "model").rglob("*.*")} <= {
        ".json",
        ".safetensors",
        ".txt",
    }
    settings = tomllib.loads((run.folder / "study.toml").read_text(encoding="utf-8"))
    assert {"hidden", "epochs", "patience", "batch_size"} <= set(settings["tlstm"])
    assert settings["tlstm"]["epochs"] == run.tables["training"].filter(model="tlstm").height == 2


def test_metrics_are_those_of_the_held_out_predictions(run):
    predictions, splits = run.patients["predictions"], run.patients["splits"]
    assert splits["patient_id"].is_unique().all()
    assert set(predictions["patient_id"]) == set(splits.filter(split="test")["patient_id"])
    for (model,), own in predictions.group_by("model"):
        (value,) = run.tables["metrics"].filter(model=model, metric="auroc")["value"]
        assert value == pytest.approx(roc_auc_score(own["label"], own["risk"]))
    assert run.tables["metrics"].filter(model="logistic", metric="auroc")["low"].item() > 0.55
    best = run.tables["validation"].sort("auroc")[-1]
    assert (best["chosen"].item(), best["model"].item()) == (True, run.model.card.model)


def test_aggregate_files_hold_no_id_and_no_small_count(run):
    for path in [
        run.folder / "report.html",
        *run.folder.glob("tables/*"),
        *run.folder.glob("figures/*"),
    ]:
        assert not re.search(r"P\d+#", path.read_text(encoding="utf-8")), path
    for name, table in run.tables.items():
        for column in table.select(pl.selectors.integer()):
            if column.name not in ("epoch", "label"):
                assert not column.is_between(1, 10).any(), (name, column.name)


def test_users_text_stays_text(run):
    assert "<script" not in run.report
    assert (
        (run.folder / "patients/cohort.csv")
        .read_text(encoding="utf-8")
        .splitlines()[1]
        .startswith("'=P")
    )


@pytest.mark.browser
def test_the_report_in_a_browser(run, browser):  # noqa: F811
    with visit(browser, run.folder / "report.html") as page:
        titles = page.locator("h2").all_inner_texts()
        assert titles[:4] == [
            "The finding",
            "Cohort flow",
            "Baseline characteristics",
            "Model comparison",
        ]
        assert page.locator("figure svg").count() == len(run.figures)
    with visit(browser, run.folder / "report.html", width=PHONE) as page:
        assert page.get_by_text("The chosen model").first.is_visible()


def test_a_loaded_run_is_the_saved_one(run, records, tmp_path):
    loaded = cohora.load(run.folder)
    for kind in ("tables", "patients"):
        for name, frame in getattr(run, kind).items():
            assert_frame_equal(getattr(loaded, kind)[name], frame, check_dtypes=False)
    assert (loaded.report, loaded.figures, loaded.settings) == (
        run.report,
        run.figures,
        run.settings,
    )
    assert loaded.predict(records).equals(run.predict(records))
    assert "<iframe" in loaded._repr_html_()
    shutil.rmtree(loaded.save(tmp_path / "copy") / "patients")
    assert cohora.load(tmp_path / "copy").predict(records).equals(run.predict(records))


def test_predict_covers_index_times_without_an_outcome(run, records):
    risks, excluded = run.predict(records), run.patients["excluded"]
    unknown = excluded.filter(pl.col("reason").str.contains("follow-up"))
    assert unknown.height > 0
    assert risks.height == run.patients["cohort"].height + unknown.height
    assert risks.columns == ["patient_id", "visit_id", "time", "risk"]
    assert risks["risk"].mean() == pytest.approx(run.patients["cohort"]["label"].mean(), abs=0.05)


@pytest.mark.parametrize(
    ("name", "message"),
    [("matrix.json", "matrix.json is missing or damaged"), ("model.json", "format version 7")],
)
def test_a_damaged_or_newer_model_is_refused_by_name(run, records, tmp_path, name, message):
    shutil.copytree(run.folder, tmp_path / "run")
    (tmp_path / "run/model" / name).write_text('{"format_version": 7}', encoding="utf-8")
    with pytest.raises(CohoraError, match=message):
        cohora.predict(tmp_path / "run", records)


def test_predict_refuses_records_that_lack_what_the_model_needs(run, hospital):
    with pytest.raises(CohoraError, match="with lab results, and these have none"):
        run.predict({name: table for name, table in hospital.items() if name != "labs"})
    with pytest.raises(CohoraError, match="only the order"):
        run.predict(hospital, map={"time": "order"})


@pytest.mark.parametrize("model", ["logistic", "lightgbm", "tlstm"])
@pytest.mark.slow
def test_a_risk_ignores_the_future_and_the_other_patients(hospital, records, model):
    run = train(records, model)
    whole = run.predict(records)
    cut = whole["time"].median()
    early = hospital["visits"].filter(
        pl.col("discharge_time") <= cut, pl.col("patient_id").str.contains("1")
    )
    then = {"patients": hospital["patients"].drop("death_time"), "visits": early}
    for name in ("diagnoses", "procedures"):
        then[name] = hospital[name].join(early, on="visit_id", how="semi")
    for name in ("labs", "medications"):
        then[name] = hospital[name].filter(pl.col("time") <= cut)
    both = (
        run.predict(then)
        .filter(pl.col("time") < cut - timedelta(2))
        .join(whole, on=["patient_id", "time"])
    )
    assert both.height > 100
    assert both["risk"].to_numpy() == pytest.approx(both["risk_right"].to_numpy(), abs=1e-6)


@pytest.mark.slow
def test_the_same_seed_gives_the_same_result_whatever_the_row_order(run, hospital):
    shuffled = {
        name: table.sample(fraction=1, shuffle=True, seed=2) for name, table in hospital.items()
    }
    again = train(shuffled, models=None)
    assert again.patients["predictions"].equals(run.patients["predictions"])
    assert again.report == run.report
    other = train(hospital, seed=1)
    assert not other.patients["splits"].equals(run.patients["splits"])


@pytest.mark.slow
def test_shuffled_labels_give_chance(run, records):
    labels = run.patients["cohort"].select("patient_id", "time", pl.col("label").shuffle(seed=0))
    found = train(records, models=None, labels=labels, set=QUICK | {"evaluation.test_share": 0.5})
    aurocs = found.tables["metrics"].filter(metric="auroc")["value"]
    assert np.abs(aurocs.to_numpy() - 0.5).max() < 0.07
    assert "should not be used" in found.report


def test_with_a_split_test_patients_are_never_fitted_on(run, hospital, records):
    labels = run.patients["cohort"].select("patient_id", "time", "label")
    is_test = pl.col("patient_id").str.contains("[0-2]#")
    split = labels.select(
        "patient_id", split=pl.when(is_test).then(pl.lit("test")).otherwise(pl.lit("train"))
    ).unique()
    flipped = labels.with_columns(
        label=pl.when(is_test).then(1 - pl.col("label")).otherwise("label")
    )
    labs = hospital["labs"].with_columns(
        value=pl.when(is_test).then(pl.col("value") * 9).otherwise("value")
    )
    models = "logistic,tlstm"
    one = train(records, models, labels=labels, split=split)
    other = train({**hospital, "labs": labs}, models, labels=flipped, split=split)
    assert one.patients["predictions"].select(is_test.all()).item()
    assert one.tables["validation"].equals(other.tables["validation"])
    assert one.predict(records, at=labels).equals(other.predict(records, at=labels))
    assert one.model.card.patients < run.model.card.patients == labels["patient_id"].n_unique()


@pytest.mark.slow
def test_labels_without_times_use_whole_records(hospital, records):
    failing = (
        hospital["diagnoses"]
        .group_by("patient_id")
        .agg(label=pl.col("code").str.contains("^(428|I50)").any())
    )
    run = train(records, labels=failing)
    assert run.tables["predictors"]["name"].head(3).str.contains("(?i)heart failure").any()
    assert "recognising it, not foreseeing it" in run.report
    assert run.predict(records)["patient_id"].is_unique().all()


@pytest.mark.parametrize("task", ["mortality", "onset:ICD10CM/I50"])
@pytest.mark.slow
def test_the_other_tasks_train_and_predict(records, task, tmp_path):
    run = train(records, task=task, out=tmp_path / "run")
    risks = cohora.predict(tmp_path / "run", records)
    assert run.patients["cohort"].join(risks, on=["patient_id", "time"], how="anti").is_empty()
    # With fewer than 11 test cases, the published metrics are suppressed.
    test_rows = run.patients["predictions"]
    assert test_rows.filter(label=1)["patient_id"].n_unique() < 11
    assert run.tables["metrics"]["value"].count() == 0
    assert roc_auc_score(test_rows["label"], test_rows["risk"]) > 0.6


@pytest.mark.slow
def test_run_repeats_a_study_and_notices_other_data(hospital, tmp_path):
    read(hospital, out=tmp_path / "store")
    first = train(
        tmp_path / "store",
        out=tmp_path / "first",
        seed=4,
        set=["readmission.days=60", "features.windows=7,90"],
    )
    again = cohora.run(tmp_path / "first/study.toml")
    assert again.settings == first.settings
    assert (again.settings["readmission"], again.settings["features"]["windows"]) == (
        {"days": 60},
        [7, 90],
    )
    assert again.patients["predictions"].equals(first.patients["predictions"])
    read({**hospital, "labs": hospital["labs"][1:]}, out=tmp_path / "store", overwrite=True)
    with pytest.warns(CohoraWarning, match="not those that"):
        cohora.run(tmp_path / "first", set={"evaluation.resamples": 20})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"set": ["logistic.penalti=1"]},
            "logistic.penalti is not a setting. Did you mean penalty",
        ),
        ({"set": ["logistic.penalty=-1"]}, "logistic.penalty is -1. It should be greater than"),
        ({"set": ["readmission.days=soon"]}, "readmission.days is 'soon'"),
        ({"set": ["seed"]}, "KEY=VALUE"),
        ({"set": ["seed.x=1"], "seed": 1}, "seed has no keys"),
        ({"models": "xgboost"}, "'xgboost' is not a model"),
        ({"task": "sepsis"}, "'sepsis' is not a task"),
        ({"task": "onset:"}, "needs codes"),
        ({"task": "onset:ICD10CM/A00"}, "No patient has a code under"),
        ({"set": ["command=cohort"]}, "command cannot be set"),
        ({"task": None}, "either --task"),
    ],
)
def test_bad_settings(records, options, message):
    with pytest.raises(CohoraError, match=message):
        train(records, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (pl.lit(None, pl.String).alias("unit"), "another unit or none"),
        (pl.col("unit").replace("mg/dL", "µmol/L"), r"Creatinine \(mg/dL\).*umol/L"),
        (pl.col("code") + " serum", "Use the training records' names"),
    ],
)
def test_predict_refuses_tests_under_other_units_or_names(run, hospital, change, message):
    with pytest.raises(CohoraError, match=message):
        run.predict({**hospital, "labs": hospital["labs"].with_columns(change)})


def test_predict_warns_of_one_missing_test_and_takes_one_patient(run, hospital):
    with pytest.warns(CohoraWarning, match="Most training patients had Creatinine"):
        run.predict({**hospital, "labs": hospital["labs"].filter(pl.col("code") != "LOINC/2160-0")})
    who = run.patients["cohort"]["patient_id"][0]
    alone = run.predict({name: table.filter(patient_id=who) for name, table in hospital.items()})
    among_all = run.predict(hospital).filter(patient_id=who)
    assert alone["risk"].to_numpy() == pytest.approx(among_all["risk"].to_numpy(), abs=1e-6)


def test_a_repeat_asks_for_what_was_in_memory(run):
    with pytest.raises(CohoraError, match="--set data=PATH"):
        cohora.run(run.folder)


@pytest.mark.parametrize(("model", "found"), [("logistic", True), ("tlstm", True), ("lstm", False)])
@pytest.mark.slow
def test_a_signal_in_the_gaps_between_days_is_found(model, found):
    rng = np.random.default_rng(0)
    label = np.arange(400) % 2
    days = (rng.normal(820 - 400 * label[:, None], 40, (400, 5))).cumsum(axis=1).astype(int)
    events = pl.DataFrame(
        {
            "patient_id": np.repeat(np.arange(400), 5),
            "time": np.datetime64("2005-01-01") + days.ravel(),
            "code": rng.choice(list("abcdef"), 2000),
        }
    )
    labels = pl.DataFrame({"patient_id": range(400), "label": label})
    run = train(events, model, labels=labels, set={"evaluation.folds": 1})
    assert (run.tables["metrics"].filter(metric="auroc")["value"].item() > 0.9) == found


def test_the_input_table_does_not_give_away_what_the_flow_hides():
    stays = pl.DataFrame({"patient_id": range(400), "visit_id": 1}).with_columns(
        admit_time=pl.lit("2150-01-01"),
        discharge_time=pl.lit("2150-01-05"),
        disposition=pl.when(pl.col("patient_id") < 3).then(pl.lit("died")),
    )
    run = cohora.cohort({"visits": stays}, task="readmission")
    assert "397" in run.report
    assert not any("400" in table.write_csv() for table in run.tables.values())


def test_the_patients_table_does_not_give_away_how_few_are_outside_the_cohort():
    people = pl.DataFrame({"patient_id": range(400), "sex": "F"})
    stays = people.head(393).select(
        "patient_id",
        visit_id=1,
        admit_time=pl.lit("2150-01-01"),
        discharge_time=pl.lit("2150-01-05"),
    )
    run = cohora.cohort({"patients": people, "visits": stays}, task="readmission")
    assert dict(run.tables["input"].select("table", "rows").rows()) == {
        "patients": None,
        "visits": 393,
    }
