"""What the risk report tells a review board, and tests by time and by site."""

import warnings
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from hospital import read
from planted import QUICK, clinic
from sklearn.metrics import roc_auc_score

import cohora
from cohora import CohoraError, CohoraWarning
from cohora.report.charts import risk as charts


def train(data, models="logistic", more=None, **options):
    task = None if "labels" in options else "readmission"
    return cohora.train(data, task=task, models=models, set=QUICK | (more or {}), **options)


@pytest.fixture(scope="module")
def hospital():
    return cohora.simulate(2500, seed=3)


@pytest.fixture(scope="module")
def records(hospital):
    return read({name: hospital[name] for name in ("visits", "patients", "diagnoses")})


@pytest.fixture(scope="module")
def run(records):
    return train(records)


def test_the_cut_offs_and_the_decision_curve_are_those_of_the_test_patients(run):
    tested = run.patients["predictions"].sort("risk", descending=True)
    top = tested.head(round(0.1 * tested.height))
    row = run.tables["thresholds"].filter(rule="capacity", share_flagged=top.height / tested.height)
    assert row["precision"].item() == pytest.approx(top["label"].mean())
    assert (
        f"you find {top['label'].sum() / tested['label'].sum():.0%} of the outcomes" in run.report
    )
    curve = run.tables["decision_curve"].filter(model="logistic")
    assert curve.height > 5
    for threshold, benefit in curve.select("threshold", "net_benefit").rows():
        flagged = tested.filter(pl.col("risk") >= threshold)["label"]
        harm = (flagged == 0).sum() * threshold / (1 - threshold)
        assert benefit == pytest.approx((flagged.sum() - harm) / tested.height)


def test_subgroups_and_lace_are_those_of_the_test_patients(run, hospital):
    sexes = hospital["patients"].select(pl.col("patient_id").cast(str), "sex")
    women = (
        run.patients["predictions"]
        .join(sexes, on="patient_id")
        .filter(pl.col("sex").str.contains("^[fF]"))
    )
    table = run.tables["subgroups"]
    assert set(table["characteristic"]) == {"Age", "Sex", "Ethnicity", "Site"}
    row = table.filter(group="Female", metric="auroc").row(0, named=True)
    assert row["value"] == pytest.approx(roc_auc_score(women["label"], women["risk"]))
    assert (row["rows"], row["with_outcome"]) == (women.height, women["label"].sum())
    points = run.patients["lace"]
    auroc = run.tables["lace"].filter(model="lace", metric="auroc")["value"].item()
    assert auroc == pytest.approx(roc_auc_score(points["label"], points["lace"]))
    assert 0.55 < auroc < 0.8


def test_the_checklist_has_every_item_and_this_runs_figures(run):
    checklist = run.tables["tripod"]
    assert (checklist.height, checklist["item"][-1]) == (27, "27. Usability")
    assert not (checklist["from_this_run"].is_null() & checklist["authors_to_add"].is_null()).any()
    auroc = run.tables["metrics"].filter(metric="auroc")["value"].item()
    assert f"{auroc:.3f}" in checklist.filter(item="23. Model performance")["from_this_run"].item()
    assert "leaks" not in run.tables


def test_a_group_that_the_model_fails_is_named():
    tables, labels = clinic(3000)
    at_c = tables["visits"]["site"] == "C"
    labels = labels.with_columns(
        label=pl.when(at_c).then(pl.col("label").shuffle(0)).otherwise("label")
    )
    assert "ranks less well for site C" in train(tables, labels=labels).report


@pytest.mark.parametrize(("model", "share"), [("logistic", 1), ("logistic", 0.3), ("gru", 1)])
@pytest.mark.slow
def test_a_feature_that_gives_the_outcome_away_is_named(model, share):
    tables, labels = clinic()
    marked = (
        labels.filter(label=1)
        .sample(fraction=share, seed=0)
        .select(
            "patient_id",
            pl.col("time") - timedelta(2),
            code=pl.lit("bereavement letter"),
            value=None,
        )
    )
    tables["labs"] = pl.concat([tables["labs"], marked])
    with pytest.warns(CohoraWarning, match="Possible leak: bereavement letter"):
        run = train(tables, model, {"gru.epochs": 1} if model == "gru" else {}, labels=labels)
    assert run.tables["leaks"]["name"].to_list() == ["bereavement letter"]
    assert "Possible leak" in run.headline[-1]


def test_chance_in_a_small_cohort_is_no_leak():
    with warnings.catch_warnings():
        warnings.simplefilter("error", CohoraWarning)
        for seed in range(2):
            tables, labels = clinic(40, seed)
            assert "leaks" not in train(tables, labels=labels).tables


@pytest.mark.slow
def test_by_time_no_later_outcome_reaches_training(records):
    start = date(2016, 1, 1)
    run = train(records, more={"evaluation.test_from": start})
    cohort, tested = run.patients["cohort"], run.patients["predictions"]
    first = cohort.group_by("patient_id").agg(pl.col("time").min())
    assert set(tested["patient_id"]) == set(first.filter(pl.col("time") >= start)["patient_id"])
    known = cohort.filter(pl.col("time").dt.date() < start - timedelta(30))
    fitted = run.tables["splits"].filter(pl.col("split").is_in(["train", "validation"]))
    assert fitted["rows"].sum() == known.height
    assert run.model.card.patients == first.height
    assert "from 2016-01-01 on" in run.report


@pytest.mark.slow
def test_by_site_labels_at_the_test_site_change_no_risk():
    tables, labels = clinic(900)
    at_b = tables["visits"]["site"] == "B"
    flipped = labels.with_columns(label=pl.when(at_b).then(1 - pl.col("label")).otherwise("label"))
    one, other = (
        train(tables, labels=own, more={"evaluation.test_sites": "B"}) for own in (labels, flipped)
    )
    assert set(one.patients["predictions"]["patient_id"]) == set(labels.filter(at_b)["patient_id"])
    assert np.array_equal(*(run.patients["predictions"]["risk"] for run in (one, other)))
    turns = one.tables["sites_left_out"].filter(metric="auroc")
    assert turns["left_out"].to_list() == ["A", "B", "C"]
    assert turns["value"].min() > 0.7
    assert other.tables["sites_left_out"].filter(metric="auroc", left_out="B")["value"].item() < 0.3


def test_the_test_patients_counts_are_no_cover_for_others():
    tables, labels = clinic(600)
    sites = np.repeat(["A", "B", None], [470, 125, 5])
    tables["visits"] = tables["visits"].with_columns(site=pl.Series(sites.tolist()))
    run = train(tables, labels=labels, more={"evaluation.test_sites": "B", "evaluation.folds": 2})
    # The groups and cut-offs give the 125, which with the 470 would give the 5 set aside.
    for column in ("patients", "rows"):
        assert run.tables["splits"][column].to_list() == [None, 125, None]
    outcome = run.tables["tripod"].filter(item="8. Outcome").row(0, named=True)
    assert "by rule" not in outcome["from_this_run"]
    assert outcome["authors_to_add"]


@pytest.mark.slow
def test_the_decision_chart_ends_with_the_models_own_line(records, monkeypatch):
    drawn, draw = [], charts.decisions
    monkeypatch.setattr(charts, "decisions", lambda curve: drawn.append(curve) or draw(curve))
    train(records)
    own = drawn[0].filter(model="Logistic regression")
    assert own["threshold"].max() == drawn[0]["threshold"].max()
    assert own["net_benefit"][-1] != 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hold_out": "moon"}, "'random', 'time' or 'site'"),
        ({"more": {"evaluation.test_sites": "Z"}}, "names 'Z'. The sites are: A, B, C"),
        ({"more": {"evaluation.test_sites": "A,B,C"}}, "nobody to train on"),
        ({"more": {"evaluation.test_from": "2030-01-01"}}, "nobody to test on"),
        ({"hold_out": "time", "more": {"evaluation.test_sites": "A"}}, "only for hold_out = site"),
        ({"hold_out": "time", "map": {"time": "shifted"}}, "needs calendar dates"),
        ({"learned": "nowhere"}, "Give phenotypes or trajectories"),
    ],
)
def test_designs_that_cannot_be_had(options, message):
    tables, labels = clinic(100)
    with pytest.raises(CohoraError, match=message):
        train(tables, labels=labels, **options)
