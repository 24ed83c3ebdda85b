"""A saved model on another hospital's records."""

import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from planted import QUICK, clinic
from sklearn.metrics import roc_auc_score

import cohora
from cohora import CohoraError, CohoraWarning

FEW = {"evaluation.resamples": 50}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    tables, labels = clinic(1500)
    out = tmp_path_factory.mktemp("runs") / "home"
    return cohora.train(tables, out, labels=labels, models="logistic", set=QUICK)


def metric(run, model, name):
    return run.tables["metrics"].filter(model=model, metric=name)["value"].item()


@pytest.mark.slow
def test_a_sicker_hospital_is_measured_described_and_recalibrated(run, tmp_path):
    # Its ids are the same as the first hospital's, and its patients are not.
    tables, labels = clinic(2000, seed=1, intercept=-0.5, ill=0.7)
    local = tables["labs"].filter(code="sodium").head(500).with_columns(code=pl.lit("ferritin"))
    tables["labs"] = pl.concat([tables["labs"], local])
    there = cohora.validate(
        run.folder, tables, tmp_path / "there", labels=labels, recalibrate=True, set=FEW
    )
    risks = run.predict(tables, at=labels).join(labels, on="patient_id", maintain_order="left")
    assert there.patients["cohort"].height == 2000
    assert metric(there, "logistic", "auroc") == pytest.approx(
        roc_auc_score(risks["label"], risks["risk"])
    )
    assert metric(there, "logistic", "calibration_intercept") == pytest.approx(1, abs=0.3)
    assert metric(there, "recalibrated", "calibration_intercept") == pytest.approx(0, abs=0.05)
    assert "run too low" in there.report
    assert "taken to be other people" in there.report

    drift = there.tables["drift"].filter(measure="share").row(0, named=True)
    assert "428" in drift["name"]
    assert (drift["training"], drift["here"]) == pytest.approx((0.3, 0.7), abs=0.04)
    assert there.tables["unknown_codes"]["name", "share"].rows() == [("ferritin", 0.25)]
    assert there.tables["coverage"].filter(kind="Lab results")["unknown"].item() == round(
        500 / 6500, 2
    )

    updated = cohora.predict(tmp_path / "there", tables, at=labels, explain=True)
    assert updated["risk"].mean() == pytest.approx(labels["label"].mean(), abs=0.005)
    top = there.tables["thresholds"].filter(rule="capacity", share_flagged=0.2)["threshold"].item()
    assert (updated["risk"] >= top).mean() == pytest.approx(0.2, abs=0.02)
    assert updated["risk"].rank().equals(risks["risk"].rank())


def test_with_a_split_test_patients_have_no_say_in_recalibration(run):
    tables, labels = clinic(400, seed=2, prefix="q")
    test = np.arange(400) % 2 == 0
    split = labels.select("patient_id", split=pl.Series(np.where(test, "test", "train")))
    flipped = labels.with_columns(label=pl.when(test).then(1 - pl.col("label")).otherwise("label"))
    one, other = (
        cohora.validate(run, tables, labels=own, split=split, recalibrate=True, set=FEW).patients[
            "predictions"
        ]
        for own in (labels, flipped)
    )
    assert one.height == 2 * test.sum()
    assert one["risk"].equals(other["risk"])


@pytest.mark.slow
def test_training_patients_are_left_out_or_else_owned_up_to(run):
    home, away = clinic(1500), clinic(300, seed=3, prefix="q")
    both = {name: pl.concat([home[0][name], away[0][name]]) for name in home[0]}
    mixed = cohora.validate(run, both, labels=pl.concat([home[1], away[1]]), set=FEW)
    assert set(mixed.patients["predictions"]["patient_id"]) == set(away[1]["patient_id"])
    with pytest.warns(CohoraWarning, match="This is no validation"):
        same = cohora.validate(run, home[0], labels=home[1], set=FEW)
    assert "<h1>External validation" not in same.report


@pytest.mark.slow
def test_training_patients_are_known_under_other_labels_and_through_a_validation(run, tmp_path):
    (home, labels), (away, theirs) = clinic(1500), clinic(300, seed=3, prefix="q")
    with pytest.warns(CohoraWarning, match="This is no validation"):
        cohora.validate(run, home, labels=labels.with_columns(pl.col("label").shuffle(0)), set=FEW)
    passed_on = cohora.validate(run, away, labels=theirs, set=FEW)
    assert "<h1>External" in cohora.validate(passed_on, away, labels=theirs, set=FEW).report
    updated = cohora.validate(run, away, labels=theirs, recalibrate=True, set=FEW)
    for tables, own in ((home, labels), (away, theirs)):
        with pytest.warns(CohoraWarning, match="This is no validation"):
            cohora.validate(updated, tables, labels=own, set=FEW)


@pytest.mark.slow
def test_training_patients_at_a_later_time_are_left_out(run):
    home, away = clinic(1500), clinic(300, seed=3, prefix="q")
    both = {name: pl.concat([home[0][name], away[0][name]]) for name in home[0]}
    later = home[1].with_columns(pl.col("time").dt.offset_by("1d"))
    overlapping = pl.concat([home[1][:100], later[100:], away[1]])
    known = cohora.validate(run, both, labels=overlapping, set=FEW)
    assert set(known.patients["predictions"]["patient_id"]) == set(away[1]["patient_id"])
    assert "taken to be other people" not in known.report
    only_later = cohora.validate(run, both, labels=pl.concat([later, away[1]]), set=FEW)
    assert set(only_later.patients["predictions"]["patient_id"]) == set(away[1]["patient_id"])


def test_a_run_without_provenance_or_patients_as_a_coordinators_is(run):
    bare = replace(run, settings={"command": "multisite"}, patients={})
    tables, labels = clinic(100, seed=4)
    assert "does not list all" in cohora.validate(bare, tables, labels=labels, set=FEW).report


@pytest.mark.slow
def test_rough_scales_agreed_across_sites_are_not_passed_off_as_drift():
    home, away = clinic(400), clinic(200, seed=4, prefix="q")
    joint = cohora.multisite(
        home[0], labels=home[1], set=FEW | {"multisite.weight": 1, "multisite.ridge": 1}
    )
    there = cohora.validate(joint, away[0], labels=away[1], set=FEW)
    assert "coverage" in there.tables
    assert "drift" not in there.tables


def test_drift_is_not_hidden_with_a_small_count(run):
    tables, labels = clinic(400, seed=6, prefix="q", ill=0.01)
    raised = pl.when(CREATININE).then(1.5 * pl.col("value")).otherwise("value")
    tables["labs"] = tables["labs"][3:].with_columns(value=raised)
    assert 0 < tables["diagnoses"].filter(code="428.0").height < 11
    drift = cohora.validate(run, tables, labels=labels, set=FEW).tables["drift"]
    creatinine, failure = drift.rows(named=True)[:2]
    assert creatinine["name"] == "creatinine"
    assert creatinine["difference"] > 1
    assert "428" in failure["name"]
    assert failure["here"] is None
    least = 2 * (np.arcsin((10 / 400) ** 0.5) - np.arcsin(failure["training"] ** 0.5))
    assert failure["difference"] == pytest.approx(least, abs=0.02)


def test_the_baseline_table_and_the_groups_do_not_subtract_to_a_small_count(run):
    tables, labels = clinic(400, seed=7, prefix="q")
    # Less the baseline's 60 of "c", the 65 who are pooled would give the 5 of "d".
    kinds = np.repeat(list("abcd"), [305, 30, 60, 5])
    tables["patients"] = tables["patients"].with_columns(ethnicity=kinds)
    cases = np.r_[np.arange(335) % 2, np.arange(60) < 8, np.ones(5)].astype(int)
    there = cohora.validate(run, tables, labels=labels.with_columns(label=cases), set=FEW)
    baseline = there.tables["baseline"].filter(characteristic="Ethnicity", group="all")
    assert baseline.filter(category="C")["count"].item() == 60
    groups = there.tables["subgroups"].filter(characteristic="Ethnicity", metric="auroc")
    assert groups["value"].count() == 3
    assert groups["rows"].count() == 0


def test_a_mismatch_is_measured_where_predict_would_stop(run, tmp_path):
    tables, labels = clinic(300, seed=4)
    del tables["labs"]
    shutil.copytree(run.folder / "model", tmp_path / "model")
    with pytest.warns(CohoraWarning):
        there = cohora.validate(tmp_path, tables, labels=labels, set=FEW)
    assert "these have none" in there.report
    assert "does not list all the patients" in there.report
    with pytest.raises(CohoraError, match="need one too"):
        cohora.validate(run, tables)
    with pytest.raises(CohoraError, match="validate does not take"):
        cohora.validate(run, tables, labels=labels, set={"evaluation.test_sites": "A"})


@pytest.mark.slow
def test_a_task_is_taken_from_the_run_and_the_study_repeats(tmp_path):
    for name, seed in (("home", 1), ("away", 2)):
        cohora.simulate(300, tmp_path / name, seed=seed)
    options = {"task": "readmission", "models": "logistic", "set": QUICK | {"readmission.days": 90}}
    cohora.train(tmp_path / "home", tmp_path / "run", **options)
    there = cohora.validate(tmp_path / "run", tmp_path / "away", tmp_path / "there", set=FEW)
    assert "within 90 days" in there.report
    assert cohora.run(tmp_path / "there").tables["metrics"].equals(there.tables["metrics"])


CREATININE = pl.col("code") == "creatinine"


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        (
            "labs",
            pl.when(CREATININE).then(pl.col("value") * 88.4).otherwise("value"),
            "values of creatinine lie outside",
        ),
        ("labs", pl.col("code").replace("creatinine", "CREA"), "These have CREA"),
        ("diagnoses", pl.lit("V30.00").alias("code"), "next to none of the codes"),
        (
            "patients",
            pl.lit("2014-06-01").str.to_date().alias("birth_date"),
            "values of Age lie outside",
        ),
    ],
)
def test_predict_stops_on_records_that_plainly_do_not_match(run, table, change, message):
    tables, labels = clinic(60, seed=5)
    tables[table] = tables[table].with_columns(change)
    with pytest.raises(CohoraError, match=message):
        run.predict(tables, at=labels)
