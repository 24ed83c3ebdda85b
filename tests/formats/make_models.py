"""Writes one saved model of each remaining kind: `python tests/formats/make_models.py models-2`.

Run it with the release that wrote the format. The samples are never written again.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import polars as pl

import cohora
from cohora import models

NETWORKS = ["lstm", "tlstm2", "mf1lstm", "mf2lstm", "gru", "dmgrn", "bigru", "retain"]
NETWORKS += ["transformer"]
COMMON = {"features.max_features": 60, "evaluation.folds": 1, "evaluation.resamples": 20}
ESTIMATORS = {
    "classifier": models.SequenceClassifier,
    "regressor": models.SequenceRegressor,
    "forecaster": models.SequenceForecaster,
}


def make_tables(patient_count, seed):
    """Simulated tables, with dispositions, a unit and a code spelled as hospitals spell them."""
    tables = dict(cohora.simulate(patient_count, seed=seed))
    wording = {0: "home", 1: "Home or Self Care", 2: "Skilled Nursing Facility"}
    home = (pl.col("visit_id").cast(pl.Int64) % 3).replace_strict(wording)
    tables["visits"] = tables["visits"].with_columns(
        disposition=pl.when(pl.col("disposition") == "home").then(home).otherwise("disposition")
    )
    tables["labs"] = tables["labs"].with_columns(pl.col("unit").replace("10*3/uL", "K/uL"))
    tables["diagnoses"] = tables["diagnoses"].with_columns(pl.col("code").replace("I10", "I10X"))
    return tables


def make_arrays():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 6, 2)).round(3)
    gaps = rng.exponential(3, size=(30, 6)).round(3)
    gaps[:, 0] = 0
    return X, gaps


def get_settings(names):
    sizes = {"hidden": 4, "embedding": 4, "epochs": 3}
    settings = {f"{n}.{key}": size for n in names if n in NETWORKS for key, size in sizes.items()}
    return COMMON | settings | {"tuning.trials": 0}


def write_runs(directory):
    (directory / "records").mkdir(parents=True)
    for name, table in make_tables(12, seed=1).items():
        table.write_csv(directory / "records" / f"{name}.csv")
    store = cohora.read(directory / "records", directory / "store")
    training = cohora.read(make_tables(400, seed=2))
    runs = {name: ([name], {}) for name in NETWORKS}
    runs["mlp"] = (["mlp"], {"mlp.hidden": 4})
    runs["adaboost"] = (["adaboost"], {"adaboost.epochs": 3})
    runs["stack"] = (["logistic", "lightgbm", "gru", "stack"], {"lightgbm.trees": 10})
    for name, (names, extra) in runs.items():
        # A study keeps the stack only if it wins on validation patients.
        for seed in range(20):
            settings = get_settings(names) | extra
            run = cohora.train(training, task="readmission", models=names, seed=seed, set=settings)
            if run.model.card.model == name:
                break
        assert run.model.card.model == name
        run.model.save(directory / name / "model")
        run.predict(store, out=directory / f"{name}.csv")


def write_study(directory):
    """A `study.toml` with every table of the default models, and its cohort."""
    make = cohora.simulate(150, directory / "scratch/records", seed=4)
    assert make["visits"].height
    run = cohora.train(directory / "scratch/records", task="readmission", set=COMMON)
    run.settings["data"] = "records"
    run.save(directory / "scratch/run")
    shutil.move(directory / "scratch/run/study.toml", directory / "study.toml")
    run.patients["predictions"].write_csv(directory / "study-predictions.txt")
    shutil.rmtree(directory / "scratch")


def write_estimators(directory):
    X, gaps = make_arrays()
    targets = {"classifier": X[:, -1, 0] > 0, "regressor": X[:, -1, 1], "forecaster": X[:, :2, 0]}
    for name, estimator in ESTIMATORS.items():
        fitted = estimator(models.TLSTM(hidden=4, embedding=4, epochs=3)).fit(
            X, targets[name], gaps
        )
        fitted.save(directory / name)
        predict = fitted.predict_proba if name == "classifier" else fitted.predict
        np.savetxt(directory / f"{name}.txt", predict(X, gaps), fmt="%.7f")


if __name__ == "__main__":
    output_directory = Path(__file__).parent / sys.argv[1]
    write_estimators(output_directory / "arrays")
    write_runs(output_directory)
    write_study(output_directory)
