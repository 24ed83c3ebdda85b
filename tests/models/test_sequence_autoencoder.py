from typing import get_args

import numpy as np
import pytest
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from cohora.errors import CohoraError
from cohora.models.autoencoder import CellName, SequenceAutoEncoder
from cohora.nn.pooling import shortened
from cohora.nn.sequences import Sequences

TRUTH = np.arange(96) % 2


def drawn(slope=0.0, pace=1.0):
    rng = np.random.default_rng(0)
    X, gaps = [], []
    for group in TRUTH:
        length = rng.integers(4, 8)
        x = rng.normal(100, 3, (length, 3))
        x[:, 0] += slope * (2 * group - 1) * np.linspace(-1, 1, length)
        x[rng.random(length) < 0.2, 1] = np.nan
        x[:, 2] = rng.random(length) < 0.3
        X.append(x)
        gaps.append(np.r_[0, rng.gamma(8, pace**group, length - 1)])
    return X, gaps


def agreement(points):
    return adjusted_rand_score(TRUTH, KMeans(2, n_init=3, random_state=0).fit_predict(points))


def test_courses_show_a_rise_a_pace_and_nothing_in_noise():
    for planted in ({"slope": 15}, {"pace": 5}):
        X, gaps = drawn(**planted)
        model = SequenceAutoEncoder(updates=48).fit(X, gaps=gaps, codes=[2])
        assert model.persistent_
        assert agreement(model.courses(X, gaps)) > 0.9
    X, gaps = drawn()
    assert not SequenceAutoEncoder(updates=48).fit(X, gaps=gaps, codes=[2]).persistent_


@pytest.mark.parametrize("cell", get_args(CellName))
def test_every_cell_hands_its_states_to_the_decoder(cell, tmp_path):
    X, gaps = (part[:4] for part in drawn(slope=15))
    settings = {"cell": cell, "layers": 2, "hidden": 3, "embedding": "last", "updates": 1}
    model = SequenceAutoEncoder(**settings).fit(X, gaps=gaps)
    model.save(tmp_path)
    together = model.transform(X, gaps)
    assert together.shape == (4, 3)
    alone = SequenceAutoEncoder.load(tmp_path).transform(X[2:3], gaps[2:3])
    assert alone[0] == pytest.approx(together[2], abs=1e-5)


def test_targets_decide_what_is_kept():
    X, gaps = drawn(slope=15, pace=1)
    rng = np.random.default_rng(1)
    X = [np.column_stack([x, np.tile(rng.normal(size=6), (len(x), 1))]) for x in X]
    for y in ([0], [x[:, :1] * 2 for x in X]):
        model = SequenceAutoEncoder(updates=48).fit(X, y, gaps)
        assert model.network_.head.out_features == 2
        assert agreement(model.courses(X, gaps)) > 0.9


def test_shortening_averages_codes_over_steps_and_numbers_over_values():
    steps = sparse.csr_array(([1, 4, 0, 1, 1], ([0, 0, 2, 2, 3], [0, 1, 1, 0, 0])), (4, 2), "f4")
    gaps, ends = np.float32([0, 3, 1, 7]), np.array([0, 4, -1])[:, None]
    short = shortened(Sequences(steps, gaps, *ends), np.array([True, False]), 2)
    assert short.steps.toarray().tolist() == [[0.5, 4], [1, 0]]
    assert short.steps.nnz == 4
    assert short.gaps == pytest.approx([3, 3])


def test_bad_input_is_named():
    X, gaps = (part[:4] for part in drawn())
    model = SequenceAutoEncoder(updates=1)
    for arguments, message in (
        ({"codes": [0]}, "outside 0 to 1"),
        ({"codes": [3]}, "from 0 to 2"),
        ({"y": [x[1:] for x in X]}, "a row for each step"),
    ):
        with pytest.raises(CohoraError, match=message):
            model.fit(X, **arguments)
    model.fit(X, gaps=gaps)
    with pytest.raises(CohoraError, match="fitted with gaps"):
        model.transform(X)
    with pytest.raises(CohoraError, match="2 features"):
        model.transform([x[:, :2] for x in X], gaps)
