"""Estimators refuse mismatched feature names and invalid labels, as scikit-learn's do."""

import numpy as np
import polars as pl
import pytest

from cohora import CohoraError, models
from cohora.nn import Sequences

pytestmark = pytest.mark.filterwarnings("error:X does not have valid feature names")

RNG = np.random.default_rng(0)
FRAME = pl.DataFrame(RNG.normal(size=(60, 3)), ["age", "sodium", "urea"])
FRAMES = [pl.DataFrame(RNG.normal(size=(4, 3)), FRAME.columns) for _ in range(60)]
SERIES = [pl.DataFrame({"day": np.arange(12.0), "value": RNG.normal(size=12)}) for _ in range(60)]
Y = np.arange(60) % 2
NETWORK = models.GRU(epochs=1, hidden=4)
CASES = [
    (models.Logistic(), FRAME, Y, "predict_proba"),
    (models.LightGBM(trees=2), FRAME, Y, "decision_function"),
    (models.Forest(trees=2), FRAMES, Y, "predict"),
    (NETWORK, FRAMES, Y, "predict_proba"),
    (models.SequenceClassifier(NETWORK), FRAMES, Y, "predict_proba"),
    (models.SequenceRegressor(NETWORK), FRAMES, Y, "predict"),
    (models.SequenceForecaster(NETWORK, horizon=1), FRAMES, None, "predict"),
    (models.SequenceAutoEncoder(updates=1, hidden=4), FRAMES, None, "transform"),
    (models.StableClusters(max_k=2), FRAME, None, "predict"),
    (models.StableClusters(max_k=2), [FRAME, FRAME.select("age", "urea")], None, "transform"),
    (models.ConvexSparsePCA(n_nonzero=2), FRAME, None, "transform"),
    (models.PopulationGP(), SERIES, None, "log_likelihood"),
    (models.TrajectoryFeatures(units=2, iterations=2, patches=100), SERIES, None, "transform"),
]


def reverse_columns(frame):
    return frame.select(reversed(frame.columns))


def rename_columns(frame):
    return frame.rename(str.upper)


@pytest.mark.parametrize(("estimator", "X", "y", "method"), CASES)
def test_reordered_or_renamed_columns_are_refused(estimator, X, y, method, tmp_path):
    fitted = [estimator.fit(X, y)]
    if hasattr(estimator, "save"):
        estimator.save(tmp_path / "saved")
        fitted.append(type(estimator).load(tmp_path / "saved"))
    for model in fitted:
        getattr(model, method)(X)
        for change in (reverse_columns, rename_columns):
            changed = list(map(change, X)) if isinstance(X, list) else change(X)
            with pytest.raises(ValueError, match="feature names should match"):
                getattr(model, method)(changed)


def test_refitting_on_an_array_forgets_the_names():
    model = models.Logistic().fit(FRAME, Y)
    assert model.feature_names_in_.tolist() == FRAME.columns
    assert not hasattr(model.fit(FRAME.to_numpy(), Y), "feature_names_in_")


@pytest.mark.parametrize("estimator", [NETWORK, models.SequenceClassifier(NETWORK)])
def test_every_frame_of_a_list_and_of_validation_is_checked(estimator):
    with pytest.raises(CohoraError, match=r"X\[59\] has the columns"):
        estimator.fit([*FRAMES[:-1], reverse_columns(FRAMES[-1])], Y)
    with pytest.raises(CohoraError, match="feature names should match"):
        estimator.fit(FRAMES, Y, validation=(list(map(reverse_columns, FRAMES)), Y))
    with pytest.raises(CohoraError, match="label 2"):
        estimator.fit(FRAMES, Y, validation=(FRAMES, Y + 1))


@pytest.mark.parametrize(
    "labels",
    [
        np.where(Y, 1, np.nan),
        np.where(Y, np.inf, 0),
        [1, None] * 30,
        ["yes", float("nan")] * 30,
        pl.Series([True, False, None] * 20),
        pl.Series(["yes", None] * 30),
    ],
)
def test_missing_labels_are_refused(labels):
    with pytest.raises(CohoraError, match=r"^y contains \d+ missing"):
        models.Logistic().fit(FRAME, labels)
    with pytest.raises(CohoraError, match=r"validation y contains \d+ missing"):
        models.Logistic().fit(FRAME, Y, validation=(FRAME, labels))


@pytest.mark.parametrize("patience", [0, 1])
@pytest.mark.parametrize("labels", [2 * Y - 1, Y.astype(str)])
def test_an_unknown_validation_class_is_refused(labels, patience):
    with pytest.raises(CohoraError, match=r"classes of the training data are \[0, 1\]"):
        models.Logistic(patience=patience).fit(FRAME, Y, validation=(FRAME, labels))


@pytest.mark.parametrize("model_class", [models.TLSTM, models.GRUD, models.Transformer])
def test_a_network_fitted_with_gaps_refuses_arrays_without_them(model_class, tmp_path):
    arrays = [frame.to_numpy() for frame in FRAMES]
    timed = Sequences.from_arrays(arrays, [[0, 3, 30, 9]] * 60)
    model_class(epochs=1, hidden=4).fit(timed, Y).save(tmp_path)
    with pytest.raises(CohoraError, match="fitted with gaps"):
        model_class.load(tmp_path).predict(arrays)
    assert len(models.GRU(epochs=1, hidden=4).fit(timed, Y).predict(arrays)) == 60


def test_continuous_labels_are_refused():
    with pytest.raises(CohoraError, match="continuous"):
        models.Logistic().fit(FRAME, Y + 0.25)
