import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso
from sklearn.utils.estimator_checks import check_estimator

from cohora.errors import CohoraError
from cohora.models import ConvexSparsePCA
from cohora.numerics.sparse_pca import Covariance, Problem, with_nonzeros
from cohora.numerics.sparse_pca_resampling import recurrence

FIRST, SECOND = [3, 10, 11, 25, 26], [0, 7, 30, 31, 32]


def planted(patients=1500, codes=40, seed=0):
    rng = np.random.default_rng(seed)
    chance = np.tile(rng.uniform(0.02, 0.1, codes), (patients, 1))
    for columns, share, strength in ((FIRST, 0.4, 0.8), (SECOND, 0.25, 0.7)):
        chance[np.ix_(rng.random(patients) < share, columns)] = strength
    return sparse.csr_array((rng.random(chance.shape) < chance).astype(float))


def lasso_optimum(covariance, gamma):
    """The same problem as least squares, solved by scikit-learn."""
    values, vectors = np.linalg.eigh(covariance)
    target = vectors[:, -1] * np.sign(vectors[np.abs(vectors[:, -1]).argmax(), -1])
    root = linalg.cholesky(1.05 * values[-1] * np.eye(len(values)) - covariance)
    lasso = Lasso(gamma / len(values), fit_intercept=False, tol=1e-13, max_iter=100_000)
    return lasso.fit(root, linalg.solve(root.T, target)).coef_


def test_scikit_learns_checks():
    check_estimator(ConvexSparsePCA(), on_skip=None)


@pytest.mark.parametrize(
    ("solver", "within"), [("auto", 1e-7), ("fista", 1e-6), ("svrg", 1e-6), ("sgd", 1e-2)]
)
def test_every_solver_reaches_the_optimum_of_each_planted_component(solver, within):
    rows = planted()
    model = ConvexSparsePCA(n_components=2, n_nonzero=5, solver=solver).fit(rows)
    assert [np.flatnonzero(one).tolist() for one in model.components_] == [FIRST, SECOND]
    covariance = np.cov(rows.toarray().T, bias=True)
    for z, gamma, unit in zip(model.solutions_, model.gammas_, model.components_, strict=True):
        expected = lasso_optimum(covariance, gamma)
        assert np.abs(z - expected).max() < within * np.abs(expected).max()
        away = np.eye(len(unit)) - np.outer(unit, unit)
        covariance = away @ covariance @ away


@settings(max_examples=60)
@given(st.integers(0, 10_000), st.integers(2, 70), st.integers(1, 12))
def test_the_wanted_non_zeros_are_optimal_for_any_data(seed, codes, wanted):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(30, codes)) @ rng.normal(size=(codes, codes)) + 5
    model = ConvexSparsePCA(n_nonzero=wanted).fit(rows)
    assert np.count_nonzero(model.components_) == min(wanted, codes)
    expected = lasso_optimum(np.cov(rows.T, bias=True), model.gammas_[0])
    assert np.allclose(model.solutions_[0], expected, atol=1e-7 * np.abs(expected).max())


def test_sparse_and_dense_input_agree_on_many_columns():
    rows = planted(codes=300)
    thin, thick = (ConvexSparsePCA(n_components=2).fit(one) for one in (rows, rows.toarray()))
    assert np.allclose(thin.components_, thick.components_)
    scores = thin.transform(rows)
    assert np.allclose(scores, (rows.toarray() - rows.mean(axis=0)) @ thin.components_.T)
    assert thin.explained_variance_[0] == pytest.approx(scores[:, 0].var(ddof=1))
    top = np.linalg.eigvalsh(np.cov(rows.toarray().T))[-1]
    assert thin.variance_held_[0] == pytest.approx(thin.explained_variance_[0] / top)


def test_refitting_keeps_the_columns_and_gains_variance():
    plain, refitted = (ConvexSparsePCA(n_nonzero=3, refit=one).fit(planted()) for one in (0, 1))
    assert np.allclose(plain.components_, plain.solutions_ / np.linalg.norm(plain.solutions_))
    assert np.array_equal(plain.components_ != 0, refitted.components_ != 0)
    assert refitted.variance_held_ > plain.variance_held_


def test_twin_columns_enter_together():
    rows = planted().toarray()[:, [3, 3, 1, 2]]
    assert np.allclose(
        ConvexSparsePCA(n_nonzero=1).fit(rows).components_, [[0.5**0.5] * 2 + [0] * 2]
    )


def test_the_path_runs_from_no_column_to_many():
    rows = planted()
    path = ConvexSparsePCA().path(rows)
    assert (path.nonzeros[0], path.nonzeros[-1] > 10, path.variance_held[-1] > 0.99) == (0, 1, 1)
    expected = lasso_optimum(np.cov(rows.toarray().T, bias=True), path.gammas[20])
    assert np.allclose(path.solutions[20], expected, atol=1e-5)


def test_svrg_overtakes_sgd_and_a_solver_that_stops_short_warns():
    fitted = {}
    for solver in ("svrg", "sgd"):
        with pytest.warns(ConvergenceWarning, match="max_iter"):
            model = ConvexSparsePCA(solver=solver, max_iter=4, tol=1e-15).fit(planted())
        fitted[solver] = model.history_[0]["violation"]
    assert fitted["svrg"][-1] < fitted["sgd"][-1] / 10


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        ({"n_nonzero": 0}, np.eye(3), "n_nonzero is 0"),
        ({"n_components": 4}, np.eye(3), "only 3 feature"),
        ({"n_components": 3}, np.eye(3), "only 2 direction"),
        ({"gamma": 2}, np.eye(3), "no column"),
        ({}, np.full((7, 3), 0.1), "constant"),
        ({}, sparse.csr_array(np.full((7, 200), 0.1)), "constant"),
        ({}, sparse.csr_array((7, 200)), "constant"),
    ],
)
def test_bad_input_is_refused(options, rows, message):
    with pytest.raises(CohoraError, match=message):
        ConvexSparsePCA(**options).fit(rows)


def test_recurrence_agrees_with_a_plain_bootstrap():
    rows, rng = planted(600, 120), np.random.default_rng(1)

    def fit(sample):
        return with_nonzeros(Problem.of(Covariance.of(sample)), 10)[1] != 0

    chosen = np.flatnonzero(fit(rows))
    plain = np.mean([fit(rows[rng.integers(600, size=600)]) for _ in range(150)], axis=0)[chosen]
    quick = recurrence(Problem.of(Covariance.of(rows)), chosen, 10, 300, rng)
    assert plain.min() < 0.6
    assert np.abs(quick - plain).mean() < 0.06
