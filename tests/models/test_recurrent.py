from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.metrics import roc_auc_score

from cohora.errors import CohoraError
from cohora.models import GRUD, LSTM, RETAIN, TLSTM, BiGRU, Transformer
from cohora.nn import Sequences

both = pytest.mark.parametrize("model", [LSTM, TLSTM])


def patients(count, seed=0):
    """Arrays of 1 to 4 steps, in which feature 0 of the last step gives the label."""
    rng = np.random.default_rng(seed)
    arrays = [rng.normal(size=(length, 5)) for length in rng.integers(1, 5, count)]
    return arrays, np.array([array[-1, 0] > 0.3 for array in arrays], dtype=int)


def each_visit(lengths):
    """A history for each visit, with nothing in the steps but a constant."""
    visits = lengths.sum()
    return Sequences(
        steps=sparse.csr_array(np.ones((visits, 1), dtype=np.float32)),
        gaps=np.zeros(visits, dtype=np.float32),
        first=np.repeat(np.cumsum(lengths) - lengths, lengths),
        stop=np.arange(visits) + 1,
        tail=np.full(visits, -1),
    )


@both
def test_defaults_learn_from_sixty_patients(model):
    fitted = model().fit(*patients(60))
    arrays, labels = patients(300, seed=1)
    assert roc_auc_score(labels, fitted.decision_function(arrays)) > 0.85
    assert abs(fitted.contributions(arrays)).sum(axis=0).argmax() == 0


def test_signal_in_the_gaps_is_learned_by_tlstm_alone():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=1000)
    arrays = [rng.random((length, 8)) < 0.3 for length in rng.integers(3, 6, len(labels))]
    gaps = [
        np.r_[0, rng.exponential(200 if label else 3, len(array) - 1)]
        for array, label in zip(arrays, labels, strict=True)
    ]
    X = Sequences.from_arrays(arrays, gaps)

    def auroc(model):
        return roc_auc_score(
            labels[600:], model.fit(X[:600], labels[:600]).decision_function(X[600:])
        )

    assert auroc(TLSTM()) > 0.95
    assert auroc(LSTM()) < 0.6


def test_every_label_counts_equally_whatever_its_batch():
    # First visits look alike, so the best risk for one is the rate over all first visits: 20%.
    lengths = np.repeat([1, 2, 12], [400, 400, 200])
    labels = np.repeat(lengths == 12, lengths)
    X = each_visit(lengths)
    fitted = LSTM(hidden=8, batch_size=32, epochs=20, patience=0).fit(X, labels)
    assert fitted.predict_proba(X[:1])[0, 1] == pytest.approx(0.2, abs=0.04)
    assert {epoch.steps for epoch in fitted.history_} == {lengths.sum()}


def test_early_stopping_holds_out_whole_patients():
    X = each_visit(np.full(40, 5))
    fitted = LSTM(epochs=1).fit(X, np.arange(len(X)) % 2)
    assert fitted.history_[0].steps == 34 * 5


def test_early_stopping_keeps_the_best_epoch_and_refit_trains_as_long():
    arrays, _ = patients(200)
    noise = np.random.default_rng(7).integers(2, size=200)
    fitted = TLSTM().fit(arrays[:100], noise[:100], validation=(arrays[100:], noise[100:]))
    best = min(fitted.history_, key=lambda epoch: epoch.validation_loss)
    assert best.epoch < len(fitted.history_) < fitted.epochs
    again = fitted.for_refit().fit(arrays[:100], noise[:100])
    assert len(again.history_) == best.epoch
    np.testing.assert_array_equal(again.decision_function(arrays), fitted.decision_function(arrays))


@both
def test_the_seed_alone_decides_the_result(model):
    arrays, labels = patients(40)
    results = []
    for global_seed, seed in enumerate([3, 3, 4]):
        state = torch.manual_seed(global_seed).get_state()
        fitted = model(epochs=2, random_state=seed).fit(arrays, labels)
        results.append(fitted.decision_function(arrays))
        assert torch.equal(torch.get_rng_state(), state)
    assert np.array_equal(results[0], results[1])
    assert not np.array_equal(results[0], results[2])


def test_unused_step_rows_have_no_influence():
    arrays, labels = patients(40)
    arrays[3] = arrays[3][:0]
    junk = np.full((2, 5), np.nan)
    spaced = Sequences.from_arrays([each for array in arrays for each in (array, junk)])[::2]
    plain, padded = (TLSTM(epochs=2).fit(X, labels).decision_function(X) for X in (arrays, spaced))
    np.testing.assert_array_equal(plain, padded)


def test_a_feature_that_training_never_met_changes_nothing():
    arrays, labels = patients(40)
    without = [array * [1, 1, 1, 1, 0] for array in arrays]
    fitted = LSTM(epochs=2).fit(without, labels)
    np.testing.assert_allclose(fitted.decision_function(arrays), fitted.decision_function(without))


@both
def test_a_saved_model_gives_the_same_risks(model, tmp_path):
    arrays, labels = patients(40)
    fitted = model(epochs=2, hidden=5).fit(arrays, labels)
    fitted.save(tmp_path)
    state = torch.get_rng_state()
    loaded = model.load(tmp_path)
    assert torch.equal(torch.get_rng_state(), state)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}
    assert loaded.for_refit().get_params() == fitted.for_refit().get_params()
    np.testing.assert_array_equal(loaded.predict_proba(arrays), fitted.predict_proba(arrays))


@pytest.mark.parametrize("model", [BiGRU, RETAIN, Transformer])
def test_only_the_window_is_read(model):
    X = each_visit(np.array([30, 30]))
    X.steps.data[:] = np.random.default_rng(0).normal(size=60)
    fitted = model(window=4, epochs=1, patience=0).fit(X, np.arange(60) % 2)
    assert fitted.history_[0].steps <= 4 * 60
    last = [X.steps[rows].toarray() for rows in (slice(26, 30), slice(27, 30))]
    whole, (four, three) = fitted.decision_function(X)[29], fitted.decision_function(last)
    assert whole == pytest.approx(four, abs=1e-6)
    assert whole != pytest.approx(three, abs=1e-6)


def test_grud_chooses_measurements_from_training_rows_and_each_test_before_any_twin():
    arrays, labels = patients(40)
    for at, array in enumerate(arrays):
        array[:, 0] = 1  # A count; then twins, a rarer test, and one that only others have.
        array[:, 3:] *= [at % 2, at >= 30]
    X = Sequences.from_arrays(arrays)
    for limit, expected in [(2, [1, 3]), (9, [1, 2, 3]), (0, [])]:
        fitted = GRUD(measurements=limit, epochs=1, patience=0).fit(X[:30], labels[:30])
        assert fitted.network_.measured.tolist() == expected


@pytest.mark.parametrize("model", [TLSTM, GRUD, BiGRU, RETAIN, Transformer])
def test_histories_that_are_all_empty_get_the_base_rate(model):
    arrays = [np.zeros((0, 3))] * 100
    fitted = model(epochs=3).fit(arrays, np.arange(100) < 20)
    np.testing.assert_allclose(fitted.predict_proba(arrays)[:, 1], 0.2, atol=0.02)


def test_divergence_is_a_clear_error():
    with pytest.raises(CohoraError, match="Training diverged"):
        LSTM(weight_decay=1e30, patience=0).fit(*patients(40))


def test_bad_input_is_refused():
    arrays, labels = patients(20)
    X = Sequences.from_arrays(arrays)
    with pytest.raises(CohoraError, match=r"History 0 has .* negative gap"):
        TLSTM().fit(replace(X, gaps=X.gaps - 1), labels)
    with pytest.raises(CohoraError, match="no such GPU"):
        TLSTM(device="cuda:99").fit(X, labels)
    with pytest.raises(CohoraError, match="decay is 'linear'"):
        TLSTM(decay="linear").fit(X, labels)
    with pytest.raises(CohoraError, match=r"\(length, features\)"):
        TLSTM().fit(np.ones((20, 5)), labels)
    with pytest.raises(CohoraError, match="multiple of heads"):
        Transformer(hidden=10).fit(X, labels)
    arrays[7][-1, 2] = np.nan
    with pytest.raises(CohoraError, match="History 7 has a missing"):
        TLSTM().fit(arrays, labels)


def test_the_thread_count_is_given_back_and_changes_nothing():
    arrays, labels = patients(200)
    results = []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        fitted = TLSTM(batch_size=8, epochs=2, patience=0).fit(arrays, labels)
        assert torch.get_num_threads() == threads
        results.append(fitted.network_.state_dict())
    torch.set_num_threads(1)
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_memorising_ends_the_wait_for_a_plateau_and_keeps_the_same_weights(monkeypatch):
    rng = np.random.default_rng(0)
    X, y = list(rng.normal(size=(120, 3, 200))), rng.random(120) < 0.5
    brief = LSTM().fit(X, y)
    monkeypatch.setattr("cohora.nn.training.MEMORISING", 0)
    patient = LSTM().fit(X, y)
    assert len(brief.history_) < len(patient.history_) / 2
    assert np.array_equal(brief.predict_proba(X), patient.predict_proba(X))
