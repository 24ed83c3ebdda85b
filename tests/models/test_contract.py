"""What every model in the catalogue must do."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score

from cohora import CohoraError
from cohora.models import CATALOGUE, LightGBM, Logistic
from cohora.models.calibration import Calibration
from cohora.models.network import NetworkModel
from cohora.nn.sequences import Sequences

NETWORKS = [name for name, entry in CATALOGUE.items() if issubclass(entry.load(), NetworkModel)]
WEIGHTS = np.array([2.0, -1.5, 0, 0, 0, 0])


def planted(form, rows=600, seed=0):
    rng = np.random.default_rng(seed)
    histories = [rng.normal(size=(rng.integers(1, 5), 6)) for _ in range(rows)]
    last = np.array([history[-1] for history in histories])
    y = (rng.random(rows) < expit(last @ WEIGHTS)).astype(int)
    if form == "matrix":
        return sparse.csr_array(last), y
    gaps = [np.r_[0, rng.exponential(30, len(history) - 1)] for history in histories]
    return Sequences.from_arrays(histories, gaps), y


def quick(name):
    """The model as it comes, but a network with few epochs: there are a dozen to train."""
    model = CATALOGUE[name].load()()
    return model.set_params(epochs=4, hidden=16, learning_rate=0.02) if name in NETWORKS else model


@pytest.fixture(scope="module", params=CATALOGUE)
def fitted(request):
    model = quick(request.param)
    return model.fit(*planted(model.inputs)), *planted(model.inputs, 300, seed=1)


def test_it_finds_planted_signal_and_says_where(fitted):
    model, X, y = fitted
    assert roc_auc_score(y, model.predict_proba(X)[:, 1]) > 0.83
    assert set(np.argsort(-np.abs(model.contributions(X).toarray()).mean(axis=0))[:2]) == {0, 1}
    assert model.history_[0].steps > 0


def test_a_clone_with_the_same_seed_gives_the_same_risks(fitted):
    model, X, _ = fitted
    with pytest.raises(NotFittedError):
        clone(model).predict(X)
    again = clone(model).fit(*planted(model.inputs))
    assert np.array_equal(again.decision_function(X), model.decision_function(X))


def test_it_is_saved_without_pickle(fitted, tmp_path):
    model, X, _ = fitted
    model.save(tmp_path)
    assert {path.suffix for path in tmp_path.iterdir()} <= {".json", ".safetensors", ".txt"}
    assert np.array_equal(type(model).load(tmp_path).predict_proba(X), model.predict_proba(X))


def test_a_risk_does_not_depend_on_who_else_is_scored(fitted):
    model, X, _ = fitted
    alone = [model.decision_function(X[np.array([row])])[0] for row in range(8)]
    assert alone == pytest.approx(model.decision_function(X)[:8], abs=1e-5)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_risk_never_sees_the_future_of_a_shared_record(name):
    # One patient, scored before any visit, after each, and part-way through the second and third.
    rng = np.random.default_rng(0)
    steps = rng.normal(size=(8, 6)) * (rng.random((8, 6)) < 0.6)
    stop, tail = np.r_[0:7, 1, 2], np.r_[[-1] * 7, 6, 7]
    gaps = np.float32([0, 3, 40, 1, 900, 7, 3, 40])
    X = Sequences(sparse.csr_array(steps, dtype=np.float32), gaps, 0 * stop, stop, tail)
    model = quick(name).set_params(epochs=1, layers=2).fit(*planted("sequences", 8))
    together, effects = model.decision_function(X), model.contributions(X).toarray()
    for at in range(len(X)):
        rows = np.r_[0 : stop[at], tail[at : at + 1][: int(tail[at] >= 0)]]
        alone = Sequences.from_arrays([steps[rows]], [gaps[rows]])
        assert together[at] == pytest.approx(model.decision_function(alone)[0], abs=1e-5)
        assert effects[at] == pytest.approx(model.contributions(alone).toarray()[0], abs=1e-5)
    # Gradient times input is the slope of the log-odds as a feature's values grow in proportion.
    up, down = (
        model.decision_function(replace(X, steps=sparse.csr_array(X.steps * np.float32(factors))))
        for factors in ([1, 1.01, 1, 1, 1, 1], [1, 0.99, 1, 1, 1, 1])
    )
    assert effects[:, 1] == pytest.approx((up - down) / 0.02, abs=1e-3)


def test_a_refit_needs_no_validation_rows_and_is_as_good(fitted):
    model, X, y = fitted
    refit = model.for_refit().fit(*planted(model.inputs))
    assert all(epoch.validation_loss is None for epoch in refit.history_)
    assert (
        roc_auc_score(y, refit.decision_function(X))
        > roc_auc_score(y, model.decision_function(X)) - 0.02
    )


def test_errors_name_the_parameter_its_range_and_the_value(fitted):
    model, X, y = fitted
    with pytest.raises(CohoraError, match=r"patience is -1.*greater than or equal to 0"):
        clone(model).set_params(patience=-1).fit(X, y)
    with pytest.raises(CohoraError, match="two classes"):
        clone(model).fit(X, y * 0)


@pytest.mark.parametrize("penalty", [0.1, 30])
def test_logistic_equals_scikit_learn(penalty):
    X, y = planted("matrix")
    X = X.toarray().astype(np.float32) + 3
    ours = Logistic(penalty=penalty, patience=0).fit(X, y)
    theirs = LogisticRegression(C=1 / penalty, tol=1e-10, max_iter=5000).fit(X.astype(float), y)
    assert ours.predict_proba(X) == pytest.approx(theirs.predict_proba(X), abs=1e-3)


@pytest.mark.parametrize("model", [Logistic(), LightGBM(trees=100)])
def test_matrix_models_work_in_scikit_learn(model):
    X, y = planted("matrix")
    assert cross_val_score(model, X.toarray(), np.array(["no", "yes"])[y], cv=2).mean() > 0.75


def test_calibration_recovers_a_planted_distortion_but_never_flips_a_model():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=40_000)
    labels = (rng.random(len(logits)) < expit(0.5 * logits - 1)).astype(float)
    found = Calibration.fit(logits, labels)
    assert (found.intercept, found.slope) == pytest.approx((-1, 0.5), abs=0.04)
    assert 0.5 < Calibration.fit(logits[:12], (logits[:12] < 0).astype(float)).slope < 1
