"""Stores and runs of every released format still open, and give the risks that they gave."""

import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from formats import make_models
from hospital import assert_valid_store, read
from polars.testing import assert_frame_equal

import cohora
from cohora.studies import saved

HERE = Path(__file__).parent
MODELS = HERE / "models-2"


@pytest.mark.parametrize("version", sorted(HERE.glob("version-*")), ids=lambda path: path.name)
def test_the_store_and_the_run_open_whole(version):
    records = cohora.read(version / "store")
    assert_valid_store(records)
    assert records.events().collect().height == records.info.events
    run = cohora.load(version / "logistic")
    assert set(run.tables) == {path.stem for path in version.glob("logistic/tables/*")}
    assert run.patients["predictions"].height > 0


@pytest.mark.filterwarnings("ignore::cohora.CohoraWarning")
@pytest.mark.parametrize(
    "results",
    sorted(HERE.glob("version-*/*.csv")),
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_a_saved_model_gives_the_same_results(results, tmp_path):
    cohora.predict(results.with_suffix(""), results.parent / "store", tmp_path / "found.csv")
    expected = pl.read_csv(results)
    assert expected["risk" if "risk" in expected else expected.columns[1]].n_unique() > 1
    assert_frame_equal(pl.read_csv(tmp_path / "found.csv"), expected, abs_tol=1e-5)


def test_the_latest_version_has_every_kind_of_model():
    cards = HERE.glob(f"version-{saved.FORMAT_VERSION}/*/model/model.json")
    assert {json.loads(card.read_bytes())["kind"] for card in cards} == set(saved._KINDS)


@pytest.mark.filterwarnings("ignore::cohora.CohoraWarning")
@pytest.mark.parametrize("name", sorted(path.stem for path in MODELS.glob("*.csv")))
def test_other_models_give_the_same_risks_from_store_and_raw_records(name, records_and_store):
    expected = pl.read_csv(MODELS / f"{name}.csv")
    assert expected["risk"].n_unique() > 1
    for records in records_and_store:
        risks = cohora.predict(MODELS / name, records)
        assert risks["visit_id"].cast(int).equals(expected["visit_id"])
        assert risks["risk"].to_list() == pytest.approx(expected["risk"].to_list(), abs=1e-5)


@pytest.fixture(scope="module")
def records_and_store():
    return [read(MODELS / name) for name in ("records", "store")]


@pytest.mark.parametrize("name", make_models.ESTIMATORS)
def test_array_estimators_give_the_same_predictions(name):
    estimator = make_models.ESTIMATORS[name].load(MODELS / "arrays" / name)
    predict = estimator.predict_proba if name == "classifier" else estimator.predict
    expected = np.loadtxt(MODELS / f"arrays/{name}.txt")
    np.testing.assert_allclose(predict(*make_models.make_arrays()), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::cohora.CohoraWarning")
def test_released_study_file_repeats(tmp_path):
    cohora.simulate(150, tmp_path / "records", seed=4)
    run = cohora.run(shutil.copy(MODELS / "study.toml", tmp_path))
    released = tomllib.loads((MODELS / "study.toml").read_text(encoding="utf-8"))["provenance"]
    for key in ("fingerprint", "cohort"):
        assert run.settings["provenance"][key] == released[key]
    # Training a network does not repeat exactly on another processor.
    expected = pl.read_csv(MODELS / "study-predictions.txt").filter(model="logistic")
    predictions = run.patients["predictions"].filter(model="logistic")
    assert predictions["visit_id"].cast(int).equals(expected["visit_id"])
    assert predictions["risk"].to_list() == pytest.approx(expected["risk"].to_list(), abs=1e-3)
