"""Patches, the auto-encoder, the features, and the pieces that compare them."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from scipy.special import expit
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from cohora import CohoraError
from cohora.evaluation import bca
from cohora.features.expert import expert_features
from cohora.models import TrajectoryFeatures
from cohora.models.elastic_net import ElasticLogistic
from cohora.models.irregular import as_series
from cohora.numerics import elastic_net, shapes, sparse_autoencoder
from cohora.numerics.patches import Grid

SMALL = {"units": 16, "patches": 1000, "iterations": 50}


def sawtooth(patients, seed):
    """Slow rises and sudden falls, or the reverse: alike in level, spread and testing."""
    rng = np.random.default_rng(seed)
    labels, X = rng.integers(2, size=patients), []
    for label in labels:
        times = np.sort(rng.uniform(0, 100, 40))
        phase = (times * (1 if label else -1) / 30 + rng.random()) % 1
        X.append((times, 10 + rng.normal(0, 0.3) + 3 * phase + rng.normal(0, 0.15, 40)))
    return X, labels


@pytest.fixture(scope="module")
def fitted():
    return TrajectoryFeatures(**SMALL).fit(sawtooth(120, 0)[0])


def test_each_layer_sees_a_shape_that_the_mean_cannot(fitted):
    X, y = sawtooth(200, 1)
    features, folds = fitted.transform(X), [np.arange(100) % 4 == k for k in range(4)]

    def auroc(columns):
        model = ElasticLogistic().fit(columns[:100], y[:100].astype(float), folds)
        return roc_auc_score(y[100:], model.risks(columns[100:]))

    assert min(auroc(fitted.of_layer(features, layer)) for layer in (1, 2)) > 0.95
    assert auroc(np.array([[values.mean()] for _, values in X])) < 0.65
    assert min(fitted.restored_) > 0.7


def test_features_follow_their_definition(fitted):
    times, values = sawtooth(1, 2)[0][0]
    step = fitted.patch_ / 30
    centres = np.arange(times[-1], times[0], -5 * step)
    at = centres[:, None] + (np.arange(30) - 14.5) * step
    (band,) = fitted.gp_.predict([(times, values)], [at.ravel()])
    patches = fitted.gp_.scale_.standard(band.estimate).reshape(at.shape)
    level, spread = patches.mean(axis=1), patches.std(axis=1)[:, None]
    active, expected = (patches - level[:, None]) / np.maximum(spread, fitted.least_spread_), []
    for layer in fitted.layers_:
        active = expit(active @ layer.weights + layer.bias)
        expected += list((active * spread).max(axis=0))
    expected += [level.mean(), level.max(), level.min(), level.std(), np.ptp(level)]
    np.testing.assert_allclose(fitted.transform([(times, values)])[0], expected, atol=1e-9)
    assert len(fitted.get_feature_names_out()) == len(expected)


def test_awkward_patients_get_their_own_answer_in_any_company(fitted, tmp_path):
    rng, (times, values) = np.random.default_rng(0), sawtooth(1, 3)[0][0]
    X = [
        (times, values),
        (times, np.where(np.arange(40) == 7, 10 * values, values)),
        (np.delete(times, 7), np.delete(values, 7)),
        (np.arange(6000) * 0.3, rng.normal(11, 1, 6000)),
        ([0, 1, 40 * 365 * 24], [10, 11, 12]),
        (np.arange(9), np.full(9, 11.5)),
        ([3, 3], [10, 12]),
        ([], []),
    ]
    crowd = fitted.transform(X)
    assert np.isfinite(crowd[:6]).all()
    assert np.isnan(crowd[6:]).all()
    np.testing.assert_allclose(crowd[1], crowd[2], atol=1e-12)
    fitted.save(tmp_path / "saved")
    loaded = TrajectoryFeatures.load(tmp_path / "saved")
    np.testing.assert_allclose([loaded.transform([one])[0] for one in X], crowd, atol=1e-12)
    assert loaded.get_feature_names_out() == fitted.get_feature_names_out()


def test_a_clone_learns_the_same(fitted):
    X = sawtooth(120, 0)[0]
    assert np.array_equal(clone(fitted).fit_transform(X), fitted.transform(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stride": 31}, "skip readings"),
        ({"patch": 1000}, "longer than every series"),
        ({"patch": 1e-15}, "too short"),
        ({"units": 0}, "units is 0"),
    ],
)
def test_absurd_settings_are_refused(options, message):
    with pytest.raises(CohoraError, match=message):
        TrajectoryFeatures(**options).fit(sawtooth(5, 0)[0])


@settings(max_examples=60)
@given(st.lists(st.sets(st.integers(0, 400), min_size=1, max_size=6), min_size=1, max_size=4))
def test_grid_has_just_the_patches_near_a_reading(days):
    grid = Grid.of(as_series([(list(own), [0] * len(own)) for own in days]), 1.0, 10, 3)
    expected = [
        (number, centre)
        for number, own in enumerate(days)
        for centre in range(max(own), min(own) - 1, -3)[::-1]
        if min(abs(centre - day) for day in own) <= 10
    ]
    points = grid.starts[:, None] + np.arange(10)
    assert (
        list(zip(grid.owner[grid.starts], grid.times[points].mean(axis=1), strict=True)) == expected
    )
    assert (np.diff(grid.times[points]) == 1).all()


def test_auto_encoder_gradient_and_its_trust():
    rng = np.random.default_rng(0)
    inputs, trust = rng.normal(size=(30, 5)), rng.random((30, 5))
    penalties = sparse_autoencoder.Penalties(0.01, 0.1, 2.0)
    point, given = rng.normal(size=38), (inputs, trust, 3, penalties)
    slope = optimize.approx_fprime(point, lambda at: sparse_autoencoder.loss(at, *given)[0])
    np.testing.assert_allclose(sparse_autoencoder.loss(point, *given)[1], slope, atol=1e-5)

    # With one unit for two independent inputs, it keeps the one that is trusted.
    inputs = rng.normal(size=(500, 2))
    for trusted in (0, 1):
        trust = np.tile(np.where(np.arange(2) == trusted, 1.9, 0.1), (500, 1))
        layer, _ = sparse_autoencoder.train(inputs, trust, 1, penalties, 100, rng)
        assert np.abs(layer.weights[:, 0]).argmax() == trusted


def test_shapes_are_named():
    x = np.linspace(0, 1, 30)
    curves = {
        "rising ramp": x,
        "falling edge": 1.0 * (x < 0.3),
        "high spot": 1.0 * (abs(x - 0.6) < 0.1),
        "wave": np.sin(19 * x),
        "mixed": np.random.default_rng(0).normal(size=30),
        "flat": x / 1000,
    }
    assert shapes.named(np.array(list(curves.values()))) == list(curves)


def test_expert_features_by_hand():
    found = expert_features(as_series([([7], [1]), ([0, 1, 5], [0, 2, 1]), ([], [])]))
    expected = [3, 5, 0.6, 2, -0.25, 1.125, 0, 2, 1, np.std([0, 2, 1]), 1 / 3]
    np.testing.assert_allclose(found[1], expected)
    assert np.isnan(found[[0, 2]]).all()
    assert np.isnan(expert_features(as_series([([7], [1])]))).all()


def test_elastic_net_is_scikit_learns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 12)) + rng.normal(size=(200, 1))
    y = (rng.random(200) < expit(X[:, 0] - X[:, 1])).astype(float)
    penalties = np.array([elastic_net.strongest_penalty(X, y, 0.5) * 1.001, 0.05, 0.005])
    points = list(elastic_net.path(X, y, penalties, 0.5))
    assert not points[0][1:].any()
    for penalty, point in zip(penalties[1:], points[1:], strict=True):
        theirs = LogisticRegression(
            C=1 / (200 * penalty), l1_ratio=0.5, solver="saga", tol=1e-9, max_iter=9999
        ).fit(X, y)
        np.testing.assert_allclose(point, np.r_[theirs.intercept_, theirs.coef_[0]], atol=1e-3)


@pytest.mark.parametrize("groups", [1000, 40])
def test_bca_is_scipys(groups, monkeypatch):
    monkeypatch.setattr(bca, "_GROUPS", groups)
    rng = np.random.default_rng(3)
    label = (np.arange(120) % 4 == 0).astype(int)
    risk = expit(2.4 * label + rng.normal(size=120))

    def auroc(label, risk, axis):
        cases = label.sum(axis)
        ranks = (stats.rankdata(risk, axis=axis) * label).sum(axis)
        return (ranks - cases * (cases + 1) / 2) / cases / (label.shape[axis] - cases)

    theirs, plain = (
        stats.bootstrap((label, risk), auroc, paired=True, method=method, rng=0).confidence_interval
        for method in ("BCa", "percentile")
    )
    frame = pl.DataFrame({"patient_id": range(120), "model": "a", "label": label, "risk": risk})
    found = bca.evaluate_bca(frame, reference="a", resamples=10_000, seed=0).metrics.row(0)
    assert found[2] == pytest.approx(roc_auc_score(label, risk))
    assert found[3:] == pytest.approx(tuple(theirs), abs=0.005)
    assert plain.low - theirs.low > 0.01
