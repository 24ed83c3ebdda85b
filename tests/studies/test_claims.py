"""A risk report claims only what exceeds its negative control, and every sentence is true."""

import numpy as np
import polars as pl
import pytest
from hospital import read
from planted import QUICK, clinic
from scipy.special import expit, logit

import cohora
from cohora.studies import turns
from cohora.studies.sections.calibration import describe_calibration
from cohora.studies.sections.tested import Tested as HeldOut
from cohora.studies.setup import set_up

pytestmark = pytest.mark.filterwarnings("ignore::cohora.CohoraWarning")

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))]
CLAIM = "exceeds its negative control:"
FEW = {"evaluation.resamples": 50}


def train(tables, labels, settings=None, **options):
    options = {"models": "logistic"} | options
    return cohora.train(tables, labels=labels, set=QUICK | (settings or {}), **options)


def make_noise(seed, stops_at_event):
    """Random codes on random days, and a coin toss as each patient's label."""
    rng, patients, visits = np.random.default_rng(seed), 600, 20
    label = rng.integers(2, size=patients)
    days = np.sort(rng.integers(2500, size=(patients, visits)))
    last_day = np.where(label * stops_at_event, rng.integers(2500, size=patients), 2500)
    patient, visit = np.nonzero(days <= np.maximum(last_day, days[:, 0])[:, None])
    events = pl.DataFrame(
        {
            "patient_id": patient,
            "time": np.datetime64("2010-01-01") + days[patient, visit],
            "code": rng.choice(list("abcdefgh"), len(patient)),
        }
    )
    return events, pl.DataFrame({"patient_id": range(patients), "label": label})


@pytest.mark.parametrize("seed", SEEDS)
def test_records_that_stop_at_the_event_are_explained_by_their_extent(seed):
    run = train(*make_noise(seed, stops_at_event=True))
    assert run.tables["metrics"].filter(metric="auroc")["value"].item() > 0.8
    assert "extent alone explains this result" in " ".join(run.headline)
    assert "extent alone explains this result" in run.report
    assert "The model exceeds" not in run.report
    if seed == 0:
        events, labels = make_noise(9, stops_at_event=True)
        assert (
            "extent alone explains" in cohora.validate(run, events, labels=labels, set=FEW).report
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_is_claimed_on_noise(seed):
    run = train(*make_noise(seed, stops_at_event=False))
    assert "do not show that the model predicts" in " ".join(run.headline)
    assert "should not be used for decisions" in run.report


def get_answer(run, item):
    return run.tables["tripod"].filter(pl.col("item").str.ends_with(item))["from_this_run"].item()


def test_a_planted_signal_is_claimed_and_tripod_names_only_its_predictors():
    tables, labels = clinic(1200)
    run = train({"labs": tables["labs"]}, labels)
    assert f"The model {CLAIM}" in run.report
    control = run.tables["negative_control"].filter(model="extent baseline", metric="auroc")
    assert control["low"].item() < 0.5 < control["high"].item()
    predictors = get_answer(run, " Predictors")
    assert "lab results" in predictors
    assert not [word for word in ("sex", "age", "diagnoses", "ethnicity") if word in predictors]
    assert get_answer(run, "Fairness") == (
        "No groups of test patients were large enough to compare. "
        "The model has no demographic predictor."
    )
    assert "billing" not in run.tables


def test_suppression_changes_no_conclusion():
    tables, labels = clinic(400)
    shown, suppressed = (train(tables, labels, {"report.min_count": count}) for count in (1, 60))
    for run in (shown, suppressed):
        assert "predicts the labelled outcome" in run.report
        assert f"The model {CLAIM}" in run.report
    assert "figures are suppressed" in suppressed.report
    assert "figures are suppressed" not in shown.report
    assert "include age and sex." in get_answer(shown, "Fairness")


@pytest.mark.parametrize(
    ("distortion", "expected"),
    [(0.0, "agree with the observed rates"), (0.35, "are miscalibrated")],
)
def test_calibration_is_judged_on_the_curve(distortion, expected):
    count = 6000
    risks = expit(np.linspace(-2.5, 1.5, count))
    # The distortion is a wave, which leaves the slope and the intercept ideal.
    rates = expit(logit(risks) + distortion * np.cos(np.linspace(0, 4 * np.pi, count)))
    label = np.diff(np.floor(np.r_[0, rates.cumsum()])).astype(int)
    ids = pl.Series("patient_id", [f"{number:04}" for number in range(count)])
    events = ids.to_frame().with_columns(time=pl.date(2020, 1, 1), code=pl.lit("a"))
    given = {"command": "train", "data": events, "labels": ids.to_frame().with_columns(label=label)}
    setup = set_up(given, FEW, None, False)
    tested = HeldOut.of(setup, np.ones(count, dtype=bool), {"m": risks}, "m", {"m": "M"})
    assert tested.metric("calibration_slope").value == pytest.approx(1, abs=0.1)
    assert expected in describe_calibration(tested)


def test_each_site_is_tested_with_the_selected_model_fitted_without_it(monkeypatch):
    tables, labels = clinic(600)
    learned_from, hyperparameters, fit = [], [], turns.Validation.fit

    def record_fit(self, name, X, fixed=None):
        hyperparameters.append(fixed)
        return fit(self, name, X, fixed)

    def record_learning(records, training, study):
        learned_from.append(set(training["patient_id"]))
        return []

    monkeypatch.setattr(turns.Validation, "fit", record_fit)
    monkeypatch.setattr(turns, "learn", record_learning)
    monkeypatch.setattr("cohora.studies.fitting.learn", lambda *arguments: [])
    monkeypatch.setattr(
        "cohora.studies.validation.candidates", lambda *_: [{"trees": 1}, {"trees": 25}]
    )
    settings = {"evaluation.test_sites": "B"}
    run = train(tables, labels, settings, models="lightgbm", learned="phenotypes")
    assert hyperparameters == [None, {"trees": 25}, {"trees": 25}]
    for site, patients in zip("AC", learned_from, strict=True):
        assert patients == set(tables["visits"].filter(pl.col("site") != site)["patient_id"])
    at_b = run.tables["sites_left_out"].filter(left_out="B", metric="auroc")["value"]
    # A site's published AUROC is rounded to two digits.
    expected = run.tables["metrics"].filter(metric="auroc")["value"].item()
    assert at_b.item() == pytest.approx(expected, abs=0.005)


@pytest.fixture(scope="module")
def split_set(tmp_path_factory):
    tables, labels = clinic(600)
    records = read(tables, out=tmp_path_factory.mktemp("meds") / "store")
    is_held_out = pl.col("patient_id").str.contains("[0-2]$")
    split = pl.when(is_held_out).then(pl.lit("held_out")).otherwise(pl.lit("train"))
    splits = records.patients.select("subject_id", split=split)
    splits.write_parquet(records.folder / "metadata/subject_splits.parquet")
    held_out = {name: table.filter(is_held_out) for name, table in tables.items()}
    return records.folder, labels, held_out


@pytest.mark.slow
def test_a_sources_held_out_patients_are_a_valid_test(split_set):
    directory, labels, held_out = split_set
    run = train(directory, labels)
    for data in (directory, held_out):
        result = cohora.validate(run, data, labels=labels, set=FEW)
        assert "<h1>Validation on held-out patients" in result.report
        assert result.patients["predictions"]["risk"].to_list() == pytest.approx(
            run.patients["predictions"]["risk"].to_list()
        )
    del run.settings["provenance"]["source_split"]
    assert "held-out patients:" in cohora.validate(run, directory, labels=labels, set=FEW).report


def test_hold_out_replaces_a_sources_split(split_set):
    directory, labels, held_out = split_set
    run = train(directory, labels, hold_out="time")
    assert run.patients["predictions"]["time"].dt.year().min() >= 2018
    assert "This is no validation" in cohora.validate(run, held_out, labels=labels, set=FEW).report
