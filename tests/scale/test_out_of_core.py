"""Features on disk, and records in parts, give what one table in memory gives."""

import io
import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import cohora
from cohora.cohorts.readmission import Readmission
from cohora.cohorts.sites import sites_of
from cohora.features.baseline import characteristics
from cohora.features.lace import lace
from cohora.models import Logistic
from cohora.nn import stored
from cohora.nn.stored import StoredRows, blocks, write_rows
from cohora.records.parts import parts
from cohora.studies import supply

pytestmark = pytest.mark.filterwarnings("ignore::cohora.CohoraWarning")

QUICK = {"evaluation.folds": 1, "evaluation.resamples": 20, "tuning.trials": 0}
ON_DISK = {"features.memory_gb": 1e-4}


def on_disk(X):
    lengths = write_rows(X, file := io.BytesIO())
    starts = np.cumsum(lengths) - lengths
    return StoredRows(lambda: io.BytesIO(file.getvalue()), starts, lengths, X.shape[1])


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 99), st.floats(0, 1), st.lists(st.integers(0, 11)))
def test_any_rows_are_read_back_with_their_stored_zeros(seed, density, rows):
    X = sparse.random_array((12, 5), density=density, format="csr", dtype=np.float32, rng=seed)
    X.data[::3] = 0
    rows = np.array(rows, dtype=int)
    found, expected = on_disk(X)[rows].read(), X[rows]
    for part in ("data", "indices", "indptr"):
        assert np.array_equal(getattr(found, part), getattr(expected, part))


def test_streamed_logistic_regression_reaches_the_optimum_in_few_passes(monkeypatch):
    monkeypatch.setattr(stored, "_ENTRIES_AT_ONCE", 5000)
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(2000, 3)) @ rng.normal(size=(3, 30)) + rng.normal(0, 0.1, (2000, 30))
    X, y = sparse.csr_array(dense.astype(np.float32)), dense[:, 0] + rng.logistic(size=2000) > 0
    assert len(list(blocks(on_disk(X)))) > 10
    model = Logistic(penalty=2, patience=0, iterations=25).fit(on_disk(X), y)
    oracle = LogisticRegression(C=0.5, tol=1e-10, max_iter=5000).fit(dense, y)
    assert model.decision_function(on_disk(X)) == pytest.approx(
        oracle.decision_function(dense), abs=5e-3
    )


def test_what_is_known_of_each_row_does_not_depend_on_the_parts(sharded, in_parts):
    def known():
        rows = Readmission().build(sharded).labelled.sample(fraction=1, shuffle=True, seed=0)
        return [rows, *(find(sharded, rows) for find in (characteristics, lace, sites_of))]

    whole = known()
    in_parts()
    assert len(parts(sharded, light=True)) > 1
    assert all(one.equals(other) for one, other in zip(known(), whole, strict=True))


@pytest.mark.slow
def test_a_study_from_disk_is_the_study_from_memory(sharded, in_parts, tmp_path, monkeypatch):
    study = {
        "task": "readmission",
        "models": "logistic,lightgbm,tlstm,grud,forest",
        "learned": "phenotypes",
    }
    small = QUICK | {"tlstm.epochs": 2, "grud.epochs": 2, "lightgbm.trees": 30, "forest.trees": 5}
    small |= {"phenotypes.depth": 1, "sweep.encounters": [1]}
    whole = cohora.train(sharded, **study, set=small)
    risks = whole.predict(sharded, explain=True)
    in_parts()
    assert len(parts(sharded)) > 2
    assert whole.predict(sharded, explain=True).drop("risk").equals(risks.drop("risk"))
    assert whole.predict(sharded)["risk"].to_numpy() == pytest.approx(risks["risk"], abs=1e-6)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    streamed = cohora.train(sharded, **study, set=small | ON_DISK)
    assert "on disk" in streamed.report
    assert "on disk" not in whole.report
    one, other = whole.patients["predictions"], streamed.patients["predictions"]
    assert one.drop("risk").equals(other.drop("risk"))
    assert other["risk"].to_numpy() == pytest.approx(one["risk"], abs=1e-3)
    assert streamed.tables["training"]["steps"].equals(whole.tables["training"]["steps"])
    assert not list(tmp_path.glob("cohora-*"))


@pytest.mark.slow
def test_a_sample_of_training_patients_sets_the_scales_and_all_are_trained_on(
    sharded, in_parts, monkeypatch
):
    in_parts()
    monkeypatch.setattr(supply, "_FIRST_SAMPLE", 100)
    ids = sharded.patients.select("patient_id")
    split = ids.with_columns(split=np.where(np.arange(ids.height) % 4, "train", "test"))
    seen = []
    extracted = supply.Supply._extracted
    monkeypatch.setattr(
        supply.Supply,
        "_extracted",
        lambda self, rows: seen.append(self._index.filter(rows)) or extracted(self, rows),
    )
    run = cohora.train(
        sharded, task="readmission", models="logistic", split=split, set=QUICK | ON_DISK
    )
    sampled = {patient for rows in seen for patient in rows["patient_id"]}
    assert len(sampled) == run.model.card.patients == 100
    assert sampled.isdisjoint(split.filter(split="test")["patient_id"])
    rows = run.tables["splits"].filter(split="train")["rows"].item()
    assert run.tables["training"]["steps"][0] == rows
