"""Every kind of target, on plain arrays."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

from cohora import CohoraError
from cohora.models import (
    CATALOGUE,
    DMGRN,
    GRU,
    GRUD,
    SequenceClassifier,
    SequenceForecaster,
    SequenceRegressor,
)
from cohora.models.network import NetworkModel
from cohora.report.memories import memory_spec, memory_svg

NETWORKS = [name for name, entry in CATALOGUE.items() if issubclass(entry.load(), NetworkModel)]
QUICK = {"hidden": 12, "embedding": 8, "dropout": 0, "learning_rate": 0.03, "epochs": 5}


def series(count, seed=0):
    """Two features far from unit scale, and their gaps."""
    rng = np.random.default_rng(seed)
    X = [rng.normal([500, 0], [100, 0.01], (length, 2)) for length in rng.integers(2, 6, count)]
    return X, [np.r_[0, rng.exponential(30, len(x) - 1)] for x in X]


def grades(x):
    return np.array(["low", "mid", "high"])[np.digitize(x[:, 0], [450, 550])]


def vectors(x):
    return np.column_stack([1e4 + 3 * x[:, 0], np.r_[0, x[:-1, 1]]])


KINDS = {
    "label": (SequenceClassifier, False, lambda x: x[-1, 1] > 0),
    "class": (SequenceClassifier, False, lambda x: grades(x)[-1]),
    "class at each step": (SequenceClassifier, True, grades),
    "labels at each step": (SequenceClassifier, True, lambda x: x > [500, 0]),
    "number": (SequenceRegressor, False, lambda x: vectors(x)[-1, 0]),
    "vector at each step": (SequenceRegressor, True, vectors),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_target_is_learned_and_saved(kind, tmp_path):
    estimator, per_step, target = KINDS[kind]
    (X, gaps), (new, new_gaps) = series(200), series(60, seed=1)
    fitted = estimator(GRU(**QUICK), per_step=per_step).fit(X, list(map(target, X)), gaps)
    assert fitted.score(new, list(map(target, new)), new_gaps) > 0.85
    predicted = fitted.predict(new, new_gaps)
    assert [np.shape(each) for each in predicted] == [np.shape(target(x)) for x in new]
    assert np.asarray(predicted[0]).dtype.kind in (np.asarray(target(new[0])).dtype.kind, "i")

    fitted.save(tmp_path)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}
    np.testing.assert_equal(estimator.load(tmp_path).predict(new, new_gaps), predicted)
    with pytest.raises(CohoraError, match="does not hold a saved SequenceForecaster"):
        SequenceForecaster.load(tmp_path)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_step_never_sees_later_ones(name):
    X, gaps = series(4)
    X[0][1, 0] = np.nan
    model = CATALOGUE[name].load()(hidden=8, layers=2, epochs=1)
    fitted = SequenceRegressor(model, per_step=True).fit(X, list(map(vectors, X)), gaps)
    cut = fitted.predict([x[:2] for x in X], [each[:2] for each in gaps])
    np.testing.assert_allclose([each[:2] for each in fitted.predict(X, gaps)], cut, rtol=1e-4)


def test_missing_targets_are_left_out_and_not_read_as_zero():
    X, _ = series(200)
    y = [np.column_stack([x[:, 0], x[:, 0]]) for x in X]
    for target in y[::2]:
        target[:, 1], target[0] = np.nan, np.nan
    fitted = SequenceRegressor(GRU(**QUICK), per_step=True).fit(X, y)
    assert fitted.score(X, [x[:, [0, 0]] for x in X]) > 0.95

    labels = [[np.nan, None, *grades(x)[2:]] for x in X]
    fitted = SequenceClassifier(GRU(**QUICK), per_step=True).fit(X, labels)
    assert fitted.classes_.tolist() == ["high", "low", "mid"]
    assert fitted.score(X, labels) > 0.85


@pytest.mark.parametrize("model", [GRU, GRUD])
def test_a_missing_input_differs_from_the_mean(model):
    y = np.arange(64) % 2
    X = [[[np.nan if label else 7.0, at % 3]] for at, label in enumerate(y)]
    assert SequenceClassifier(model(**QUICK)).fit(X, y).score(X, y) == 1


def test_a_forecast_is_learned_from_given_futures_or_from_the_series_itself():
    phases = np.random.default_rng(0).uniform(0, 7, (120, 1))
    waves = 50 + 9 * np.sin(phases + 0.7 * np.arange(10))[..., None]
    past, future = waves[:, :6], waves[:, 6:]
    given = SequenceForecaster(GRU(**QUICK)).fit(past[:90], pd.DataFrame(future[:90, :, 0]))
    assert given.score(past[90:], future[90:, :, 0]) > 0.9
    own = SequenceForecaster(GRU(**QUICK), horizon=4).fit(waves[:90])
    assert own.score(past[90:], future[90:]) > 0.9


def test_it_clones_takes_a_seed_and_works_in_a_grid_search():
    X, _ = series(8)
    y = [x[-1, 0] for x in X]
    estimator = SequenceRegressor(GRU(hidden=4, epochs=1), random_state=3)
    first, again, other = (
        clone(estimator).set_params(random_state=seed).fit(X, y).predict(X) for seed in (3, 3, 4)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    search = GridSearchCV(estimator, {"model__hidden": [2, 3]}, cv=2, error_score="raise")
    assert search.fit(X, y).best_estimator_.model_.hidden in (2, 3)
    with pytest.raises(NotFittedError):
        estimator.predict(X)


def test_early_stopping_uses_the_given_sequences():
    (X, gaps), (other, other_gaps) = series(8), series(5, seed=1)
    y, other_y = ([x[:, 0] for x in each] for each in (X, other))
    fitted = SequenceRegressor(GRU(epochs=1), per_step=True)
    (epoch,) = fitted.fit(X, y, gaps, validation=(other, other_y, other_gaps)).history_
    errors = np.concatenate(fitted.predict(other, other_gaps)) - np.concatenate(other_y)
    assert epoch.steps == sum(map(len, X))
    assert epoch.validation_loss == pytest.approx(
        np.mean(errors**2) / np.concatenate(y).var(), rel=1e-4
    )


def test_the_two_memories_can_be_read_drawn_and_predicted_from():
    X, _ = series(8)
    fitted = SequenceRegressor(DMGRN(hidden=6, epochs=1)).fit(X, [x[-1, 0] for x in X])
    short, long = fitted.memories(X)[0]
    assert short.shape == long.shape == (len(X[0]), 6)
    np.testing.assert_allclose(fitted.memories([X[0][:1]])[0].long, long[:1], atol=1e-6)
    # The two add up to the whole, but for the head's bias, which each of them has.
    twice = fitted.predict(X, memory="short") + fitted.predict(X, memory="long")
    assert np.ptp(twice - fitted.predict(X)) < 1e-3 < np.ptp(twice)
    assert memory_spec(short, long)["vconcat"][1]["data"]["values"][1]["value"] == round(
        long[0, 1], 3
    )
    assert "Long-term memory" in memory_svg(short, long)


TWO = [np.ones((2, 1)), np.zeros((3, 1))]


@pytest.mark.parametrize(
    ("estimator", "arguments", "message"),
    [
        (SequenceClassifier("logistic"), (TWO, [0, 1]), "one of lstm, tlstm"),
        (SequenceClassifier(GRU(hidden=0)), (TWO, [0, 1]), "hidden is 0"),
        (SequenceClassifier(), (TWO, [1, 1]), "two or more classes"),
        (SequenceClassifier(), (TWO, [0.5, 1]), "SequenceRegressor"),
        (SequenceClassifier(), (TWO, [0]), "each of the 2 sequences"),
        (SequenceClassifier(), (TWO, [[0, 1], [0, 1, 1]]), "per_step=True"),
        (SequenceRegressor(per_step=True), (TWO, [[0, 1], [0, 1]]), r"y\[1\] has shape \(2,\)"),
        (SequenceRegressor(), (TWO, [np.nan, np.nan]), "Every target"),
        (SequenceRegressor(), (TWO, ["a", "b"]), "only numbers"),
        (SequenceRegressor(), ([], []), "no arrays"),
        (SequenceRegressor(), ([np.ones(3)], [1]), r"\(length, features\)"),
        (SequenceRegressor(), ([[[np.inf]]], [1]), r"X\[0\] has an infinite"),
        (SequenceRegressor(), (TWO, [0, 1], [[0, 1], [0, -1, 1]]), "negative gap"),
        (SequenceForecaster(), (TWO,), "horizon is None"),
        (SequenceForecaster(horizon=0), (TWO,), "horizon is 0"),
        (SequenceForecaster(horizon=3), (TWO, np.ones((2, 2))), r"\(sequences, 3"),
    ],
)
def test_bad_training_input_is_refused(estimator, arguments, message):
    with pytest.raises(CohoraError, match=message):
        estimator.fit(*arguments)


def test_bad_input_to_predict_is_refused():
    gaps = [[0, 1], [0, 1, 1]]
    fitted = SequenceRegressor(GRU(epochs=1)).fit(TWO, [0, 1], gaps)
    with pytest.raises(CohoraError, match="fitted with gaps"):
        fitted.predict(TWO)
    with pytest.raises(CohoraError, match="has 2 features"):
        fitted.predict([np.ones((1, 2))], [[0]])
    with pytest.raises(CohoraError, match="Only dmgrn"):
        fitted.predict(TWO, gaps, memory="long")


def test_the_manual_runs():
    manual = Path(__file__).parents[2].joinpath("docs", "arrays.md").read_text(encoding="utf-8")
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), names)
    assert names["chances"].shape == (100, 2)
    assert names["future"].shape == names["trend"].shape == (60, 5, 1)
