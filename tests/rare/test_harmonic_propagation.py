"""The solver and the forecasts, against dense algebra on a graph built edge by edge."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score, roc_curve

from cohora import CohoraError
from cohora.evaluation import rates
from cohora.models import GraphPropagation
from cohora.models.forest import MatrixForest
from cohora.numerics.harmonic import LOOSE

CODES = 7
SEEDS = st.integers(0, 10**6)


def problem(seed, records=14):
    rng = np.random.default_rng(seed)
    y = rng.choice([0, 1, np.nan, np.nan], records)
    y[:2] = 0, 1
    arrays = {
        "X": rng.random((records, CODES)) < 0.3,
        "y": y,
        "priors": rng.random(records),
        "patients": rng.integers(5, size=records),
        "parents": np.array([rng.integers(-1, code) for code in range(CODES)]),
    }
    kinds = ("parent_weight", "patient_weight", "next_weight", "prior_weight")
    weights = {kind: rng.choice([0, 0.3, 1, 8]) for kind in kinds}
    model = GraphPropagation(
        **weights, code_weight=rng.uniform(0.5, 2), smoothing=rng.uniform(0.1, 3), tolerance=1e-13
    )
    return model, arrays


def dense(model, X, y, priors, patients, parents, rate):
    """A, S and y of the paper's formula."""
    n = len(X)
    A = np.zeros((n + CODES + 5,) * 2)
    for record in range(n):
        A[record, n + np.flatnonzero(X[record])] = model.code_weight
        A[record, n + CODES + patients[record]] = model.patient_weight
        if later := [r for r in range(record + 1, n) if patients[r] == patients[record]]:
            A[record, later[0]] = model.next_weight
    for code, parent in enumerate(parents):
        if parent >= 0:
            A[n + code, n + parent] = model.parent_weight
    S, target = np.full(len(A), LOOSE), np.full(len(A), rate)
    for record in range(n):
        if not np.isnan(y[record]):
            S[record], target[record] = 1 / model.smoothing, y[record]
        elif model.prior_weight:
            S[record], target[record] = model.prior_weight, priors[record]
    return A + A.T, S, target


def closed_form(A, S, f, free):
    """`f`, with its `free` nodes solved for and the others held."""
    D = np.diag(A.sum(axis=1))
    system, free, f = D @ (np.eye(len(A)) + np.diag(S)) - A, free & (A.sum(axis=1) > 0), f.copy()
    pull = (D @ (S * f))[free] - system[free][:, ~free] @ f[~free]
    f[free] = np.linalg.solve(system[free][:, free], pull)
    return f


@given(SEEDS)
@settings(max_examples=60)
def test_it_is_the_closed_form_and_nothing_nearby_has_less_energy(seed):
    model, arrays = problem(seed)
    model.fit(**arrays)
    A, S, target = dense(model, **arrays, rate=np.nanmean(arrays["y"]))
    f = closed_form(A, S, target, np.ones(len(A), dtype=bool))
    found = np.r_[model.values_, model.code_values_]
    assert found == pytest.approx(f[: len(found)], abs=1e-7)

    def energy(f):
        return A.sum(axis=1) * S @ (f - target) ** 2 + (A * np.subtract.outer(f, f) ** 2).sum() / 2

    f[: len(found)] = found
    steps = np.random.default_rng(seed).normal(size=(30, len(f))) * np.logspace(-5, 0, 30)[:, None]
    assert all(energy(f + step) > energy(f) for step in steps)


@given(SEEDS, st.booleans())
@settings(max_examples=40)
def test_a_forecast_solves_the_graph_of_its_own_past(seed, hindsight):
    model, arrays = problem(seed)
    model.fit(**arrays)
    _, new = problem(seed + 1)
    found = model.forecast(new["X"], new["priors"], new["patients"], hindsight)
    for record, value in enumerate(found):
        n = len(found) if hindsight else record + 1
        seen = new["X"][:n], np.full(n, np.nan), new["priors"], new["patients"], [], model.rate_
        A, S, f = dense(model, *seen)
        f[n : n + CODES] = model.code_values_
        free = ~np.isin(np.arange(len(A)), n + np.arange(CODES))
        assert value == pytest.approx(closed_form(A, S, f, free)[record], abs=1e-7)


@given(SEEDS, st.integers(1, 13))
@settings(max_examples=40)
def test_later_records_do_not_change_a_forecast(seed, kept):
    model, arrays = problem(seed)
    new = [problem(seed + 1)[1][name] for name in ("X", "priors", "patients")]
    whole = model.fit(**arrays).forecast(*new)
    assert np.array_equal(model.forecast(*(one[:kept] for one in new)), whole[:kept])


def test_a_code_that_nobody_labelled_learns_from_its_sibling():
    X = sparse.csr_array(np.eye(6)[[0, 0, 1, 3, 3, 4]])
    model = clone(GraphPropagation()).fit(X, [1, 1, -1, 0, 0, -1], parents=[2, 2, -1, 5, 5, -1])
    assert model.values_[[2, 5]] == pytest.approx([1, 0], abs=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.full(14, 2)}, "y must hold"),
        ({"y": np.full(14, np.nan)}, "some labels"),
        ({"y": np.tile([-1, 1], 7)}, "needs both 0 and 1"),
        ({"y": ["yes", "no"] * 7}, "y must hold numbers"),
        ({"patients": [None, "a"] * 7}, "missing values"),
        ({"y": [0, 1]}, "14 rows, but y"),
        ({"priors": np.full(14, 1.5)}, "probabilities"),
        ({"parents": [1, 0, -1, -1, -1, -1, -1]}, "its own ancestor"),
        ({"parents": [0, -1, -1, -1, -1, -1, -1]}, "its own ancestor"),
        ({"parents": [9] * CODES}, "a column of X"),
        ({"X": np.full((14, CODES), np.nan)}, "NaN"),
    ],
)
def test_bad_arrays_are_refused(change, message):
    with pytest.raises(CohoraError, match=message):
        GraphPropagation().fit(**problem(0)[1] | change)


def test_reordered_columns_are_refused():
    model, arrays = problem(0)
    frame = pl.DataFrame(arrays["X"])
    expected = model.fit(**arrays).forecast(arrays["X"])
    assert model.fit(**arrays | {"X": frame}).forecast(frame) == pytest.approx(expected)
    with pytest.raises(CohoraError, match="same order"):
        model.forecast(frame.select(frame.columns[::-1]))


def test_it_does_not_stop_silently_at_the_cap():
    with pytest.raises(CohoraError, match="not converged"):
        GraphPropagation(iterations=2).fit(**problem(0)[1])


@given(SEEDS)
@settings(max_examples=20)
def test_rates_and_tests_agree_with_scikit_learn_and_scipy(seed):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(337) < 43).astype(float)
    risks = np.round(rng.normal(size=337) + labels, 1)
    fpr, tpr, _ = roc_curve(labels, risks, drop_intermediate=False)
    for rate in (0.001, 0.01, 0.1):
        found = rates.true_positive_rate(labels, risks, rate)
        assert found == pytest.approx(np.interp(rate, fpr, tpr))
        found = rates.true_negative_rate(labels, risks, rate)
        assert found == pytest.approx(1 - np.interp(1 - rate, tpr, fpr))
    assert rates.placements(labels, risks).mean() == pytest.approx(roc_auc_score(labels, risks))
    first, second = rng.random((2, 10))
    oracle = stats.ttest_rel(first, second)
    expected = (np.mean(first - second), *oracle.confidence_interval(), oracle.pvalue)
    assert rates.paired_test(first, second) == pytest.approx(expected)
    assert rates.paired_test(first, first).p_value == 1


def test_the_forest_is_scikit_learns_and_survives_saving(tmp_path):
    rng = np.random.default_rng(0)
    X = sparse.csr_array((rng.random((600, 20)) < 0.15).astype(np.float32))
    y = rng.random(600) < 0.2 + 0.6 * X[:, 3].toarray()
    MatrixForest(trees=10).fit(X, y).save(tmp_path)
    model = MatrixForest.load(tmp_path)
    oracle = RandomForestClassifier(10, min_samples_leaf=10, max_samples=600, random_state=0)
    assert model.predict_proba(X) == pytest.approx(oracle.fit(X, y).predict_proba(X))
    assert abs(model.contributions(X)).sum(axis=0).argmax() == 3
