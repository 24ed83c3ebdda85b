"""The trajectories study, from records to its run, `predict` and `train`."""

import subprocess
import sys
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from browsing import PHONE, browser, visit  # noqa: F401
from hospital import read
from polars.testing import assert_frame_equal
from sklearn.metrics import adjusted_rand_score, roc_auc_score

import cohora
from cohora import CohoraError, CohoraWarning
from cohora.studies.settings import settle
from cohora.studies.trajectories.model import TrajectoryModel

OWN = {"units": 10, "patches": 600, "iterations": 30, "mapped": 40}
QUICK = {f"trajectories.{key}": value for key, value in OWN.items()} | {"evaluation.resamples": 50}
START, INDEX = datetime(2015, 1, 1), datetime(2015, 4, 11)
NAME = "=Level, <script>"
WHO, TIME, VALUE = pl.col("patient_id"), pl.col("time"), pl.col("value")


def planted(patients=150, seed=0):
    """Odd patients swing about their level and even ones do not. The index time is day 100."""
    rng, parts = np.random.default_rng(seed), []
    for patient in range(patients):
        days = np.sort(rng.uniform(0, 130, 30))
        swing = 2 * (patient % 2) * np.sin(days / 4 + rng.uniform(0, 7))
        values = 20 + rng.normal(0, 0.4) + swing + rng.normal(0, 0.2, 30)
        times = [START + timedelta(minutes=int(day * 1440)) for day in days]
        parts.append(pl.DataFrame({"patient_id": f"P{patient:03}", "time": times, "value": values}))
    return pl.concat(parts).with_columns(code=pl.lit(NAME), unit=pl.lit("mg/dL"))


EVENTS = planted().filter((WHO >= "P004") | WHO.is_first_distinct())
LABELS = pl.DataFrame(
    {"patient_id": [f"P{n:03}" for n in range(145)], "time": INDEX, "label": np.arange(145) % 2}
)
LABELLED = WHO.is_in(LABELS["patient_id"].implode())


def study(events=EVENTS, lab=NAME, **options):
    return cohora.trajectories(events, lab=lab, **{"set": QUICK} | options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trajectories")
    EVENTS.write_csv(folder / "events.csv")
    LABELS.write_csv(folder / "labels.csv")
    return study(folder / "events.csv", labels=folder / "labels.csv", out=folder / "run")


def test_files_and_figures(run):
    features, predictions = run.patients["features"], run.patients["predictions"]
    assert features.shape == (146, 1 + 2 * 10 + 5)
    assert np.isfinite(features.drop("patient_id").to_numpy()).all()
    assert run.patients["excluded"]["patient_id"].to_list() == ["P000", "P001", "P002", "P003"]
    assert predictions.columns == ["patient_id", "visit_id", "time", "model", "label", "risk"]
    assert set(predictions["patient_id"]) == set(
        run.patients["splits"].filter(split="test")["patient_id"]
    )
    aurocs = dict(run.tables["metrics"].filter(metric="auroc").select("model", "value").iter_rows())
    assert list(aurocs) == ["learned", "layer1", "layer2", "expert", "mean"]
    for model, value in aurocs.items():
        own = predictions.filter(model=model)
        assert value == pytest.approx(roc_auc_score(own["label"], own["risk"]))
    assert aurocs["learned"] > 0.97 > 0.8 > aurocs["mean"]
    groups = run.patients["groups"]
    assert (
        adjusted_rand_score(groups["patient_id"].str.tail(1).cast(int) % 2, groups["group"]) > 0.9
    )
    assert run.tables["negative_control"]["exceeds_control"].to_list() == [True]
    assert any("That is better than the negative control" in line for line in run.headline)
    curves = run.patients["curves"].drop_nulls("reading")
    assert (curves["reading"] - curves["estimate"]).abs().mean() < 0.3


def test_aggregates_give_nobody_away(run):
    # Four patients have too few readings, and five have no label.
    assert run.tables["attrition"]["remaining"].to_list() == [None, None, 146]
    assert run.tables["splits"]["patients"].null_count() == 2
    assert run.tables["input"]["rows"].null_count() == 1
    assert "<script>" not in run.report
    assert "P0" not in run.report + "".join(t.write_csv() for t in run.tables.values())
    assert "'=Level" in (run.folder / "tables/labs.csv").read_text(encoding="utf-8")


@pytest.mark.browser
def test_report_fits_a_phone(run, browser):  # noqa: F811
    with visit(browser, run.folder / "report.html", PHONE) as page:
        assert page.locator("figure > svg").count() == len(run.figures) >= 6


def test_later_readings_and_row_order_change_nothing(run):
    later = pl.when((TIME > INDEX) & LABELLED).then(3 * VALUE).otherwise(VALUE)
    events = EVENTS.with_columns(value=later).sample(fraction=1, shuffle=True, seed=0)
    again = study(events, labels=LABELS.reverse())
    for name in ("features", "predictions", "groups"):
        assert_frame_equal(again.patients[name], run.patients[name], check_exact=True)


def test_test_patients_are_not_fitted_on(run):
    split = run.patients["splits"]
    test = WHO.is_in(split.filter(split="test")["patient_id"].implode())
    changed = EVENTS.with_columns(value=pl.when(test).then(45 - VALUE).otherwise(VALUE))
    flipped = LABELS.with_columns(label=pl.when(test).then(1 - pl.col("label")).otherwise("label"))
    first = study(labels=LABELS, split=split)
    second = study(changed, labels=flipped, split=split)
    assert_frame_equal(*(one.patients["features"].filter(~test) for one in (first, second)))
    assert_frame_equal(first.tables["validation"], second.tables["validation"])


@pytest.mark.slow
def test_repeat_is_the_same_and_needs_no_pytorch(run, tmp_path):
    code = "import cohora, sys; cohora.run(*sys.argv[1:]); assert 'torch' not in sys.modules"
    again = tmp_path / "again"
    subprocess.run([sys.executable, "-c", code, run.folder / "study.toml", again], check=True)
    for path in run.folder.rglob("*.*"):
        assert path.read_bytes() == (again / path.relative_to(run.folder)).read_bytes(), path


def test_predict_gives_the_runs_own_features(run, tmp_path):
    at, features = run.folder / "patients/feature_times.csv", run.patients["features"]
    for _ in range(2):
        found = cohora.predict(run.folder, EVENTS, tmp_path / "out.csv", at=at, overwrite=True)
    assert_frame_equal(found.drop("visit_id", "time"), features, check_exact=True)
    alone = run.predict(EVENTS.filter(patient_id="P149"))
    assert_frame_equal(alone, features.filter(patient_id="P149"), check_exact=True)
    with pytest.warns(CohoraWarning, match="too few readings .*: 4"):
        assert run.predict(EVENTS).height == 146


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"unit": pl.lit("umol/L")}, "followed in mg/dL, but these records give it in umol/L"),
        ({"unit": pl.when(WHO > "P010").then(pl.lit("g")).otherwise("unit")}, "give it in g"),
        ({"code": pl.lit("Other")}, "have no =Level"),
        ({"value": VALUE / 18}, "outside the range"),
        ({"time": pl.lit(START)}, "No patient in these records has 2 readings"),
    ],
)
def test_predict_refuses_other_records(run, change, message):
    with pytest.raises(CohoraError, match=message):
        run.predict(read(EVENTS.with_columns(**change)))


def test_predict_refuses_a_few_patients_who_are_all_out_of_range(run):
    few = EVENTS.filter(WHO > "P145").with_columns(VALUE / 18)
    with pytest.raises(CohoraError, match="outside the range"):
        run.predict(read(few))


def test_suppression_changes_no_conclusion(run):
    split = run.patients["splits"]
    strict = study(labels=LABELS, split=split, set=QUICK | {"report.min_count": 40})
    for claim in ("patients fall into 2 groups", "That is better than the negative control"):
        assert claim in run.report
        assert claim in strict.report
    assert "The ROC curve is suppressed" in strict.report


@pytest.mark.slow
def test_several_labs_are_kept_apart_and_so_are_units():
    second = planted(60, seed=1).with_columns(code=pl.lit("Serum sodium"), value=VALUE + 120)
    converted = second.head(300).with_columns(unit=pl.lit("g/L"), value=VALUE / 100)
    with pytest.warns(CohoraWarning, match="300 readings in g/L go unused"):
        both = study(pl.concat([EVENTS, second, converted]), ["level,sodium"])
    alone = study(second, "serum sodium").patients["features"]
    features = both.patients["features"]
    assert features.shape == (150, 51)
    assert_frame_equal(features.select(alone.columns).drop_nulls(), alone)


@pytest.mark.parametrize(
    ("events", "options", "message"),
    [
        (EVENTS, {"lab": None}, "Name a test with --lab. The most measured are: =Level"),
        (EVENTS, {"lab": "glucose"}, "No patient has .* glucose"),
        (EVENTS.with_columns(code="Level " + WHO.str.tail(1)), {"lab": "level"}, "matches 10"),
        (EVENTS.head(300), {}, "too few patients: 10"),
        (EVENTS.with_columns(value=5), {}, "is always 5"),
        (EVENTS, {"labels": LABELS.with_columns(time=START)}, "too few patients"),
        (EVENTS, {"labels": LABELS.head(4)}, "No rows with a known outcome"),
        (EVENTS, {"labels": LABELS, "task": "mortality"}, "not both"),
    ],
)
def test_bad_input_is_refused(events, options, message):
    with pytest.raises(CohoraError, match=message):
        study(events, **options)


def test_features_for_train_come_from_each_history_alone():
    constant = EVENTS.with_columns(code=pl.lit("Ventilated"), value=pl.lit(1.0))
    records = read(pl.concat([EVENTS, constant]))
    settings = settle({"command": "train", "learned": ["trajectories"], "trajectories": OWN}, None)
    times = pl.DataFrame({"time": [START + timedelta(days) for days in (70, -1, 20, 100)]})
    index = records.patients.join(times, how="cross", maintain_order="left_right")
    model = TrajectoryModel.learn(records, index.filter(time=INDEX), settings)
    assert [lab.name for lab in model.labs] == [NAME]
    features = model.features(records, index)
    assert features.filter(index["time"] < START).null_count().row(0) == (150,) * 25
    for time in times["time"][[0, 2]]:
        cut = read(EVENTS.filter(time >= TIME, WHO > "P100"))
        rows = cut.patients.sort("patient_id", descending=True).with_columns(time=time)
        places = rows.join(index.with_row_index(), on=["patient_id", "time"], maintain_order="left")
        assert_frame_equal(model.features(cut, rows), features[places["index"]], check_exact=True)


def test_a_task_with_many_index_times(tmp_path):
    records = read(cohora.simulate(300))
    found = study(records, "creatinine", task="readmission", out=tmp_path / "run")
    first = found.patients["cohort"].group_by("patient_id").agg(first=TIME.min())
    described = found.patients["feature_times"].join(first, on="patient_id")
    assert found.patients["cohort"].height > first.height == described.height
    assert (described["time"] <= described["first"]).all()
    with pytest.warns(CohoraWarning, match="too few readings"):
        again = cohora.predict(tmp_path / "run", records)
    assert_frame_equal(again, found.patients["features"], check_exact=True)


def test_simulated_uric_acid_is_higher_and_sparser_in_gout():
    simulated = cohora.simulate(400, scenario="uric-acid")
    each = simulated["labs"].group_by("patient_id").agg(VALUE.mean(), readings=pl.len())
    each = each.join(simulated.truth["labels"], on="patient_id")
    assert each.height == 400
    assert 0.8 < roc_auc_score(each["label"], -each["value"]) < 0.95
    assert 0.6 < roc_auc_score(each["label"], each["readings"]) < 0.85


@pytest.mark.real
def test_uric_acid_as_in_the_paper(data_dir):
    simulated = cohora.simulate(4368, scenario="uric-acid", seed=5)
    found = cohora.trajectories(simulated, lab="uric acid", labels=simulated.truth["labels"])
    auroc = dict(
        found.tables["metrics"].filter(metric="auroc").select("model", "value").iter_rows()
    )
    assert auroc["learned"] > auroc["expert"] - 0.01 > auroc["mean"] + 0.02
    assert any("That is better than the negative control" in line for line in found.headline)
    shapes = found.tables["patterns"].filter(layer="layer 1")["shape"]
    assert {"ramp", "edge", "spot"} <= set(shapes.str.split(" ").list.last())


@pytest.mark.real
def test_coma_scale_foresees_death_in_physionet(data_dir):
    records = read(data_dir / "physionet-2012")
    set_b = pl.read_csv(data_dir / "physionet-2012/Outcomes-b.txt")["RecordID"].cast(str)
    part = pl.when(WHO.is_in(set_b.implode())).then(pl.lit("test")).otherwise(pl.lit("train"))
    split = records.patients.select("patient_id", split=part)
    found = cohora.trajectories(records, lab="GCS", task="mortality", split=split)
    assert found.tables["metrics"].filter(model="learned", metric="auroc")["value"].item() >= 0.76
    assert 0.93 <= found.tables["curve_check"]["coverage"].item() <= 0.97


@pytest.mark.real
def test_records_without_dates_are_refused(run, data_dir):
    records = read(data_dir / "uci-diabetes")
    for call in (lambda: study(records), lambda: run.predict(records)):
        with pytest.raises(CohoraError, match="no dates"):
            call()
