"""Cross-validation, tuning, stacking, and the questions of the readmission study."""

import numpy as np
import polars as pl
import pytest
from hospital import read
from planted import select_settings
from scipy import sparse
from scipy.special import expit
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import RandomForestClassifier

import cohora
from cohora import CohoraError
from cohora.features.embedding import fit_projection
from cohora.models import Forest, LightGBM, trees
from cohora.models.stacking import held_out_logits, stack_weights
from cohora.models.tuning import candidates
from cohora.nn.sequences import Sequences
from cohora.numerics.losses import log_loss

pytestmark = pytest.mark.filterwarnings("ignore::cohora.CohoraWarning")

QUICK = {"evaluation.resamples": 50, "evaluation.folds": 1, "lightgbm.trees": 40, "lstm.epochs": 3}


@pytest.fixture(scope="module")
def records():
    return read(cohora.simulate(900, seed=6))


def train(records, models, **more):
    changes = {key.replace("__", "."): value for key, value in more.items()}
    return cohora.train(
        records, task="readmission", models=models, set=select_settings(QUICK, models) | changes
    )


def test_the_stack_recovers_planted_weights():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(30_000, 3))
    labels = (rng.random(len(logits)) < expit(logits @ [0.8, 0.4, -0.3])).astype(float)
    assert stack_weights(logits, labels) == pytest.approx([0.8, 0.4, 0], abs=0.05)


def test_a_stack_is_not_scored_on_the_rows_that_set_its_weights():
    rng = np.random.default_rng(0)
    logits, labels = rng.normal(size=(400, 30)), rng.integers(2, size=400).astype(float)
    flattered = log_loss(labels, logits @ stack_weights(logits, labels))
    assert flattered < np.log(2) < log_loss(labels, held_out_logits(logits, labels, np.arange(400)))


@pytest.mark.parametrize("wins", [True, False])
@pytest.mark.slow
def test_the_stack_is_kept_only_if_it_wins(records, monkeypatch, tmp_path, wins):
    def judged(logits, labels, patients):
        return labels if wins else -labels

    monkeypatch.setattr("cohora.studies.validation.held_out_logits", judged)
    run = train(records, "logistic,lightgbm,stack")
    assert ("stack" in run.tables["metrics"]["model"]) == (run.model.card.model == "stack") == wins
    assert cohora.load(run.save(tmp_path / "run")).predict(records).equals(run.predict(records))


@pytest.mark.slow
def test_repeated_cross_validation_averages_its_fits_and_predict_gives_what_was_tested(records):
    part = pl.when(pl.col("subject_id") % 4 == 0).then(pl.lit("test")).otherwise(pl.lit("train"))
    plan = select_settings(QUICK, "logistic") | {"evaluation.folds": 3, "evaluation.repeats": 2}
    split = records.patients.select("patient_id", split=part)
    run = cohora.train(records, task="readmission", models="logistic", split=split, set=plan)
    assert [member.weight for member in run.model.members] == [1 / 6] * 6
    both = run.patients["predictions"].join(run.predict(records), on=["patient_id", "time"])
    assert both.height == run.patients["predictions"].height
    assert both["risk"].to_numpy() == pytest.approx(both["risk_right"].to_numpy())


@pytest.mark.slow
def test_tuning_keeps_the_best_trial_and_leaves_the_users_settings(records):
    assert all("leaves" not in change for change in candidates(LightGBM(leaves=5), 9))
    run = train(records, "lightgbm", tuning__trials=2)
    best = run.tables["tuning"].sort("validation_loss")["settings"]
    assert len(best) == 3
    chosen = run.model.members[0].estimator.get_params()
    assert best[0] == "as set" or best[0].split(", ")[0] in [f"{k}={v}" for k, v in chosen.items()]


def test_the_embedding_is_two_rounds_of_svd():
    rng = np.random.default_rng(0)
    steps = (rng.random((400, 130)) < 0.1).astype(np.float32)
    codes = pl.Series(
        [f"LAB/{n}" for n in range(70)] + [f"ICD9CM/{n}" for n in range(50)] + ["AGE"] * 10
    )
    projection, kept = fit_projection(sparse.csr_array(steps), codes)
    parts = [
        TruncatedSVD(n, random_state=0).fit(sparse.csr_array(steps[:, at]))
        for n, at in ((50, slice(70)), (25, slice(70, 120)))
    ]
    joined = np.hstack(
        [parts[0].transform(steps[:, :70]), parts[1].transform(steps[:, 70:120]), steps[:, 120:]]
    )
    last = TruncatedSVD(50, random_state=0).fit(joined)
    ours, theirs = steps @ projection[:-1] + projection[-1], last.transform(joined)
    assert ours == pytest.approx(
        (theirs - theirs.mean(axis=0)) / theirs.std(axis=0) ** 0.5, abs=1e-2
    )
    expected = [svd.explained_variance_ratio_.sum() for svd in (*parts, last)]
    assert kept["variance_kept"].to_list() == pytest.approx(expected, abs=1e-3)


def test_trees_as_arrays_equal_scikit_learns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 5)).astype(np.float32)
    forest = RandomForestClassifier(7, random_state=0).fit(X[:200], X[:200, 0] > X[:200, 1])
    arrays = trees.as_arrays(
        forest.estimators_, [t.tree_.value[:, 0, 1] / 7 for t in forest.estimators_]
    )
    assert trees.total(arrays, X) == pytest.approx(forest.predict_proba(X)[:, 1])


def test_a_sequence_is_flattened_latest_first_and_padded():
    steps = sparse.csr_array(np.arange(1, 6, dtype=np.float32)[:, None])
    first, stop, tail = np.array([[0, 0, 1, 2], [4, 1, 2, 2], [-1, -1, 4, -1]])
    flat = Forest(encounters=3)._flat(Sequences(steps, np.zeros(5, np.float32), first, stop, tail))
    assert flat.tolist() == [[4, 3, 2], [1, 0, 0], [5, 2, 0], [0, 0, 0]]


@pytest.mark.slow
def test_the_readmission_study(records, tmp_path):
    run = train(
        records,
        "lstm,adaboost",
        features__representation="svd",
        sweep__encounters="1,4",
        sweep__labs=["2160-0"],
    )
    assert {"embedding", "sweep_encounters", "sweep_labs", "predictors"} <= set(run.figures)
    assert run.tables["embedding"]["variance_kept"].is_between(0.5, 1).all()
    assert run.tables["sweep_encounters"].select("model", "setting").n_unique() == 4
    labs = run.tables["sweep_labs"].filter(model="adaboost")
    (whole,) = run.tables["metrics"].filter(model="adaboost", metric="auroc")["value"]
    assert labs["value"][0] == whole != labs["value"][1]
    assert cohora.load(run.save(tmp_path / "run")).predict(records).equals(run.predict(records))


@pytest.mark.parametrize(
    ("models", "changes", "message"),
    [
        ("logistic", {"sweep__encounters": [1]}, "needs a model of sequences"),
        ("logistic", {"sweep__labs": "ICD9CM/428"}, "no lab in these records"),
        ("stack", {}, "at least one model"),
    ],
)
def test_a_question_that_cannot_be_asked(records, models, changes, message):
    with pytest.raises(CohoraError, match=message):
        train(records, models, **changes)
