import numpy as np
import polars as pl
import pytest
from centralised import Centralised, planted
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from cohora import CohoraError, CohoraWarning
from cohora.models import MultiSite
from cohora.numerics.coupling import shrink_singular_values
from cohora.numerics.scheduler import Network

X, SCORE, SITE = planted(sites=4, rows=40, features=8)
MIXED = [True, False, True, False]
Y = np.where(np.take(MIXED, SITE), SCORE > 0, SCORE)
LOSS = {k: "logistic" if one else "squared" for k, one in enumerate(MIXED)}
ROUGH = Network(5, 10, "pareto", {0: 10}, seed=12)


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("penalty", ["trace", "l21", "graph"])
def test_every_variant_reaches_the_centralised_optimum(penalty, shared):
    graph = [(0, 1), (1, 2)] * (penalty == "graph")
    oracle = Centralised(X, Y, SITE, MIXED, 4, 2, penalty, shared, graph)
    weights, intercepts = oracle.solve()
    problem = MultiSite(
        loss=LOSS, weight=4, ridge=2, penalty=penalty, shared_model=shared, graph=graph
    )
    for update in ("solve", "gradient"):
        for way in ({}, {"asynchronous": False}, {"dynamic_step": True}):
            fit = clone(problem).set_params(update=update, **way).fit(X, Y, SITE, network=ROUGH)
            assert fit.coef_ == pytest.approx(weights, abs=1e-4)
            assert fit.intercept_ == pytest.approx(intercepts, abs=1e-4)
            assert fit.objective_ == pytest.approx(oracle.objective(weights, intercepts), rel=1e-7)


@settings(max_examples=15)
@given(st.integers(1, 6), st.integers(1, 6), st.floats(0.01, 4), st.integers(0, 99))
def test_singular_values_shrink_as_by_a_full_svd(rows, columns, by, seed):
    matrix = np.random.default_rng(seed).normal(size=(rows, columns))
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    assert shrink_singular_values(matrix, by) == pytest.approx(
        left * np.maximum(values - by, 0) @ right, abs=1e-7
    )


def test_no_weight_is_each_site_alone_with_dense_or_sparse_features():
    thin = X * (np.random.default_rng(0).random(X.shape) < 0.1)
    for features in (X, sparse.csr_matrix(thin)):
        fit = MultiSite(loss=LOSS, weight=0, ridge=2).fit(features, Y, SITE)
        first, second = SITE == 0, SITE == 1
        logistic = LogisticRegression(C=1 / 2, tol=1e-10).fit(features[first], Y[first])
        ridge = Ridge(2, tol=1e-10).fit(features[second], Y[second])
        assert fit.predict_proba(features[first], SITE[first]) == pytest.approx(
            logistic.predict_proba(features[first]), abs=1e-4
        )
        assert fit.predict(features[second], SITE[second]) == pytest.approx(
            ridge.predict(features[second]), abs=1e-4
        )


def test_a_lost_site_leaves_the_optimum_of_the_others_and_gets_their_model():
    network = Network(1, 1, failures={3: 4.0})
    fit = MultiSite(weight=4, ridge=2).fit(X, SCORE, SITE, network=network)
    left = SITE < 3
    weights, _ = Centralised(X[left], SCORE[left], SITE[left], False, 4, 2).solve()
    assert fit.coef_[:3] == pytest.approx(weights, abs=1e-4)
    assert fit.predict(X, [3] * len(X)) == pytest.approx(fit.predict(X, ["new"] * len(X)))
    with pytest.raises(CohoraError, match="Every site was lost"):
        fit.fit(X, SCORE, SITE, network=Network(failures=dict.fromkeys(range(4), 2.0)))


def test_the_chosen_weight_beats_both_ends_of_the_path():
    features, y, site = planted(sites=12, rows=130, features=15)
    train = np.arange(len(y)) % 130 < 30

    def error(**options):
        fit = MultiSite(**options).fit(features[train], y[train], site[train])
        return np.mean((fit.predict(features, site) - y)[~train] ** 2)

    assert error() < 0.85 * min(error(weight=0), error(weight=1e9))
    assert error(shared_model=False) < 0.9 * error(weight=0)


def test_the_default_is_quicker_than_waiting_and_than_the_papers_update():
    features, y, site = planted(sites=10)
    y = y > 0
    best = MultiSite(weight=5, ridge=1).fit(features, y, site).objective_

    def reached(network=None, **options):
        model = MultiSite(weight=5, ridge=1, **options)
        fits = model.staged_fit(features, y, site, network=network)
        return next(fit for fit in fits if fit.objective() < best * (1 + 1e-4))

    slow = Network(slowness={0: 10})
    assert reached(slow, asynchronous=False).seconds_ > 1.4 * reached(slow).seconds_
    assert reached(update="gradient").messages_ > 5 * reached().messages_


def test_the_same_seed_gives_the_same_run():
    first, second = (MultiSite().fit(X, SCORE, SITE, network=ROUGH) for _ in range(2))
    assert first.seconds_ == second.seconds_
    assert np.array_equal(first.coef_, second.coef_)


def test_a_site_with_one_class_gets_the_shared_model():
    with pytest.warns(CohoraWarning, match="only one class"):
        fit = MultiSite().fit(X, (SCORE > 0) & (SITE > 0), SITE)
    assert fit.predict_proba(X, [0] * len(X)) == pytest.approx(fit.predict_proba(X))


def test_stopping_early_is_said():
    with pytest.warns(ConvergenceWarning):
        MultiSite(weight=4, ridge=2, rounds=2).fit(X, SCORE, SITE)


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        ({"weight": -1}, (X, Y, SITE), "weight"),
        ({"loss": "logistic"}, (X, Y, SITE), "0 or 1"),
        ({"loss": {0: "squared"}}, (X, Y, SITE), "does not name the site 1"),
        ({"graph": [(0, 1)]}, (X, Y, SITE), "penalty"),
        ({"graph": [(0, 9)], "penalty": "graph"}, (X, Y, SITE), "names 9"),
        ({}, (X, Y, SITE[1:]), "one for each"),
        ({}, (X, Y, [None, *SITE[1:]]), "missing"),
        ({}, (X * np.nan, Y, SITE), "NaN"),
        ({}, (X, 0 * Y, SITE), "both classes"),
        ({}, (X, [np.nan, *Y[1:]], SITE), "y contains NaN"),
        ({}, (X, [None, *Y[1:]], SITE), "y contains NaN"),
        ({}, (X, ["unknown", *Y[1:]], SITE), "y must hold numbers"),
        ({}, (X, [-1, *(SCORE[1:] > 0)], SITE), "must be 0 or 1"),
        ({}, (X, 1 + (SCORE > 0), SITE), "must be 0 or 1"),
    ],
)
def test_bad_input_is_named(options, rows, message):
    with pytest.raises(CohoraError, match=message):
        MultiSite(**options).fit(*rows)


def test_reordered_columns_and_retyped_sites_are_refused():
    frame = pl.DataFrame(X)
    model = MultiSite(weight=4, ridge=2).fit(frame, SCORE, SITE)
    with pytest.raises(CohoraError, match="same order"):
        model.predict(frame.select(frame.columns[::-1]), SITE)
    with pytest.raises(CohoraError, match="same type"):
        model.predict(frame, SITE.astype(str))
