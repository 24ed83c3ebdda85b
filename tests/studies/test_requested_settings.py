"""A requested setting is applied, or refused by name."""

import hashlib
import json
import shutil
import tomllib
from pathlib import Path

import pytest

from cohora import CohoraError
from cohora.models import CATALOGUE, Forest, LightGBM
from cohora.models.tuning import candidates
from cohora.studies.saved import load_model
from cohora.studies.settings import settle

SAVED = Path(__file__).parents[1] / "formats/version-2"


@pytest.mark.parametrize("name", CATALOGUE)
def test_fifty_trials_are_fifty_distinct_valid_candidates(name):
    model_class = CATALOGUE[name].load()
    changes = candidates(model_class(), 50)
    settings = [model_class(**change)._check_settings() for change in changes]
    assert len({json.dumps(values) for values in settings}) == 51
    assert changes[0] == {}
    assert changes == candidates(model_class(), 50)


def test_fixed_hyperparameters_are_not_searched():
    changes = candidates(LightGBM(leaves=5), 50, ["penalty"])
    assert not {"leaves", "penalty"} & {name for change in changes for name in change}
    with pytest.raises(CohoraError, match=r"tuning\.trials is 50, but Forest has only 7"):
        candidates(Forest(), 50, ["leaf_rows"])
    assert candidates(Forest(), 1, ["leaf_rows", "encounters"]) == [{}]


@pytest.mark.parametrize(
    ("provided", "overrides", "message"),
    [
        ({"models": "logistic"}, ["lightgbm.trees=5"], "lightgbm.trees is set, but this study"),
        ({}, ["gru.hidden=8"], "does not run gru"),
        ({"command": "subtypes"}, ["tlstm.hidden=8"], "does not run tlstm"),
        ({"command": "cohort"}, ["logistic.penalty=1"], "does not run logistic"),
        ({"models": "logistic"}, ["tuning.trials=50"], "tuning.trials is 50"),
        ({"models": "logistic", "tuning": {"trials": 50}}, [], "tuning.trials is 50"),
        ({}, ["tuning.models=gru"], "tuning.models has gru"),
        ({"command": "phenotypes"}, ["tuning.trials=5"], "only train reads it"),
    ],
)
def test_a_setting_without_effect_is_refused(provided, overrides, message):
    with pytest.raises(CohoraError, match=message):
        settle({"command": "train"} | provided, overrides)


def test_a_saved_study_may_list_models_that_are_not_run():
    saved = tomllib.loads((SAVED / "logistic/study.toml").read_text(encoding="utf-8"))
    assert settle(saved, None).tuning.models == ["lightgbm"]
    assert settle(saved, ["models=lstm"]).models == ["lstm"]


def add_key(directory, filename, table):
    """Add a key to a saved JSON file and update the digests, as a later version would."""
    content = json.loads((directory / filename).read_bytes())
    (content[table] if table else content)["added_later"] = 1
    (directory / filename).write_text(json.dumps(content), encoding="utf-8")
    card = json.loads((directory / "model.json").read_bytes())
    card["sha256"][filename] = hashlib.sha256((directory / filename).read_bytes()).hexdigest()
    del card["sha256"]["model.json"]
    card["sha256"]["model.json"] = hashlib.sha256(json.dumps(card).encode()).hexdigest()
    (directory / "model.json").write_text(json.dumps(card), encoding="utf-8")


@pytest.mark.parametrize(
    ("run", "filename", "table"),
    [
        *(("logistic", "model.json", table) for table in ("", "features", "task_settings")),
        ("logistic", "model.json", "calibration"),
        ("logistic", "0-logistic/estimator.json", ""),
        ("logistic", "0-logistic/estimator.json", "settings"),
        ("phenotypes", "model.json", "coding"),
        ("subtypes", "model.json", "facts"),
        ("subtypes", "encoder-0/estimator.json", "settings"),
        ("rare", "model.json", "graph"),
        ("multisite", "model.json", ""),
    ],
)
def test_an_unknown_key_of_an_intact_model_is_named(run, filename, table, tmp_path):
    directory = shutil.copytree(SAVED / run / "model", tmp_path / "model")
    add_key(directory, filename, table)
    with pytest.raises(CohoraError, match="added_later") as raised:
        load_model(directory)
    assert "damaged" not in str(raised.value)
