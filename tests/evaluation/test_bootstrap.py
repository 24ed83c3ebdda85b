import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score

from cohora.errors import CohoraError
from cohora.evaluation import bootstrap, evaluate

pytestmark = pytest.mark.filterwarnings("error")


def oracle(label, risk):
    x = logit(risk)
    line = LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-10).fit(x[:, None], label)
    return [
        roc_auc_score(label, risk),
        average_precision_score(label, risk),
        brier_score_loss(label, risk),
        line.coef_[0, 0],
        brentq(lambda shift: (expit(x + shift) - label).sum(), -30, 30),
    ]


def score(label, risk, patient=None, resamples=100):
    patient = range(len(label)) if patient is None else patient
    frame = pl.DataFrame({"patient_id": patient, "label": label, "risk": risk})
    frame = frame.with_columns(model=pl.lit("m"))
    metrics = evaluate(frame, reference="m", resamples=resamples, seed=0).metrics
    return {row[1]: row[2:] for row in metrics.iter_rows()}


def test_values_and_intervals_equal_a_bootstrap_that_copies_rows(predictions):
    result = evaluate(predictions, reference="true", resamples=20, seed=3)
    ids = predictions.filter(model="true")["patient_id"].to_numpy()
    rows_of = [np.flatnonzero(ids == one) for one in np.unique(ids)]
    drawn = np.random.default_rng(3).integers(len(rows_of), size=(20, len(rows_of)))
    samples = [np.arange(len(ids)), *(np.concatenate([rows_of[p] for p in one]) for one in drawn)]
    draws = {
        model: np.array([oracle(*rows[s].select("label", "risk").to_numpy().T) for s in samples])
        for (model,), rows in predictions.group_by("model")
    }

    def check(frame, expected):
        np.testing.assert_allclose(frame["value"], expected[0], atol=1e-6)
        interval = np.quantile(expected[1:], [0.025, 0.975], axis=0).T
        np.testing.assert_allclose(frame.select("low", "high"), interval, atol=1e-3)
        np.testing.assert_allclose(frame.select("low", "high")[:3], interval[:3], atol=1e-12)

    for model, expected in draws.items():
        check(result.metrics.filter(model=model), expected)
        if model != "true":
            check(result.differences.filter(model=model), (expected - draws["true"])[:, :3])
    assert result.differences["model"].unique().sort().to_list() == ["overconfident", "tied"]


@given(st.lists(st.tuples(st.booleans(), st.sampled_from([0, 0.1, 0.5, 0.9, 1.0])), min_size=1))
def test_ties_and_extreme_risks(rows):
    label, risk = np.array(rows, dtype=float).T
    scores = score(label, risk, resamples=5)
    assert scores["brier"][0] == pytest.approx(np.mean((label - risk) ** 2))
    if 0 < label.mean() < 1:
        assert scores["auroc"][0] == pytest.approx(roc_auc_score(label, risk))
        assert scores["auprc"][0] == pytest.approx(average_precision_score(label, risk))
        assert scores["calibration_intercept"][0] is not None
    else:
        assert {name for name, one in scores.items() if one[0] is not None} == {"brier"}


def test_intervals_cover_the_truth_when_patients_repeat():
    # Five identical rows a patient: resampling rows would cover about 60% of the time.
    rng = np.random.default_rng(1)
    truth = {"auroc": ndtr(1 / np.sqrt(2)), "calibration_slope": 1, "calibration_intercept": 0}
    covered = []
    for _ in range(100):
        label = rng.binomial(1, 0.5, 150)
        risk = expit(rng.normal(label, 1) - 0.5)
        scores = score(label.repeat(5), risk.repeat(5), np.arange(150).repeat(5), resamples=200)
        covered.append([scores[name][1] <= true <= scores[name][2] for name, true in truth.items()])
    assert np.mean(covered, axis=0).min() >= 0.88
    assert np.mean(covered) < 0.99


def test_constant_risks_have_no_slope():
    scores = score([0, 0, 0, 1] * 25, [0.5] * 100)
    assert scores["auroc"] == (0.5, 0.5, 0.5)
    assert scores["calibration_slope"] == (None, None, None)
    assert scores["calibration_intercept"][0] == pytest.approx(logit(0.25))


@pytest.mark.parametrize("risk", [[0.1, 0.2, 0.3, 0.4], [0.1, 0.2, 0.2, 0.4], [0.4, 0.3, 0.2, 0.1]])
def test_separation_has_no_slope(risk):
    assert score([0, 0, 1, 1] * 10, risk * 10)["calibration_slope"] == (None, None, None)


@pytest.mark.parametrize("spread", [1e-4, 1, 8])
def test_a_steep_slope_is_found_at_any_scale(spread):
    label = np.repeat([0, 1, 0, 1], [49, 1, 1, 49])
    x = np.linspace(-1, 1, 100)
    slope = score(label, expit(x * spread))["calibration_slope"]
    assert slope[0] * spread == pytest.approx(oracle(label, expit(x))[3], rel=1e-4)
    assert slope[1:] == (None, None)


def test_no_interval_when_many_resamples_lack_an_outcome():
    scores = score([1] + [0] * 49, np.linspace(0.9, 0.1, 50))
    assert scores["auroc"] == (1, None, None)
    assert None not in scores["brier"]


def test_one_patient_gives_no_interval():
    assert score([0, 1], [0.2, 0.7], ["a", "a"])["auroc"] == (1, None, None)


def test_only_the_seed_changes_the_result(predictions, monkeypatch):
    def run(frame, seed=0):
        return evaluate(frame, reference="true", resamples=30, seed=seed).metrics

    expected = run(predictions)
    assert not expected.equals(run(predictions, seed=1))
    monkeypatch.setattr(bootstrap, "BATCH_CELLS", 10_000)
    order = np.random.default_rng(0).permutation(1200)
    assert_frame_equal(
        run(pl.concat(m[order] for m in predictions.partition_by("model"))), expected
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop("risk"), "no column 'risk'"),
        (lambda frame: frame.with_columns(risk=1.5), "holds 1.5"),
        (lambda frame: frame.with_columns(risk=float("nan")), "holds nan"),
        (lambda frame: frame.with_columns(label=2), "0 or 1"),
        (lambda frame: frame.with_columns(label=pl.lit("yes")), "holds 'yes'"),
        (lambda frame: frame.with_columns(patient_id=None), "empty cells"),
        (lambda frame: frame.head(-1), "different rows"),
        (lambda frame: frame.filter(model="tied"), "must be one of tied"),
        (lambda frame: frame.clear(), "no rows"),
    ],
)
def test_bad_predictions_are_refused(predictions, change, message):
    with pytest.raises(CohoraError, match=message):
        evaluate(change(predictions), reference="true", resamples=10, seed=0)


def test_importing_loads_no_model_library():
    code = "import sys, cohora.evaluation; assert not {'sklearn', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
