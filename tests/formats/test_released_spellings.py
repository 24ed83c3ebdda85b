"""A model keeps its results when a code or unit that it knows is now spelled differently."""

from pathlib import Path

import polars as pl
import pytest
from planted import QUICK, clinic
from polars.testing import assert_frame_equal

import cohora
from cohora.records import parts
from cohora.studies.migration import adapt_records

SAMPLES = Path(__file__).parent / "released-spellings"
RESULTS = sorted([*SAMPLES.glob("uk/*.csv"), *SAMPLES.glob("meds/*.csv")])

pytestmark = pytest.mark.filterwarnings("ignore::cohora.CohoraWarning")


@pytest.fixture(scope="module")
def imported():
    return {path.parent.name: cohora.read(path) for path in SAMPLES.glob("*/raw")}


def predict_sample(results, data, tmp_path):
    """Return what the model of `results` gives for `data`, and what it gave when it was saved."""
    cohora.predict(results.with_suffix(""), data, tmp_path / "actual.csv", overwrite=True)
    return pl.read_csv(tmp_path / "actual.csv"), pl.read_csv(results)


@pytest.mark.parametrize("results", RESULTS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_results_are_unchanged_from_the_old_store_and_from_raw_records(results, imported, tmp_path):
    for data in (results.parent / "store", imported[results.parent.name]):
        actual, expected = predict_sample(results, data, tmp_path)
        assert expected["risk" if "risk" in expected else expected.columns[1]].n_unique() > 1
        if results.stem == "trajectories":
            # It follows K/uL, and used to leave out the three patients whose unit is 10*3/uL.
            assert actual.height == expected.height + 3
            actual = actual.join(expected, on="patient_id", how="semi", maintain_order="left")
        assert_frame_equal(actual, expected, abs_tol=1e-5)


def test_the_raw_records_are_now_spelled_differently(imported):
    assert {"ICD10CM/I10", "ICD10CM/I64", "ICD10CM/F00.1"} <= set(imported["uk"].codes["code"])
    assert {"ICD10CM/I50.9", "LAB/51301", "ETHNICITY//white"} <= set(imported["meds"].codes["code"])


def test_spellings_reach_every_part_of_a_store(imported, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "parts", lambda whole, light: [parts.Part(whole, whole.info.shards)])
    records = imported["uk"]
    assert_frame_equal(
        *predict_sample(SAMPLES / "uk/logistic.csv", records, tmp_path), abs_tol=1e-5
    )


def test_a_model_with_two_spellings_of_a_code_gets_the_commoner(imported, tmp_path):
    results = SAMPLES / "mixed/logistic.csv"
    assert_frame_equal(*predict_sample(results, results.parent / "store", tmp_path), abs_tol=1e-5)
    both = predict_sample(results, imported["mixed"], tmp_path)
    # Every fourth patient's codes lack the filler.
    assert_frame_equal(
        *(table.filter(pl.col("patient_id") % 4 > 0) for table in both), abs_tol=1e-5
    )


def test_an_old_model_takes_any_spelling_of_its_unit(tmp_path):
    tables = {path.stem: pl.read_csv(path) for path in SAMPLES.glob("uk/raw/*.csv")}
    tables["labs"] = tables["labs"].with_columns(pl.col("unit").replace("K/uL", "x10E9/L"))
    assert_frame_equal(*predict_sample(SAMPLES / "uk/logistic.csv", tables, tmp_path), abs_tol=1e-5)


def test_a_new_model_does_not_take_a_nordic_subdivision_for_a_mark():
    tables, labels = clinic(300)
    danish = pl.col("code").replace("428.0", "DI509B")
    tables["diagnoses"] = tables["diagnoses"].with_columns(danish).drop("system")
    settings = QUICK | {"features.icd": "both"}
    run = cohora.train(tables, labels=labels, models="logistic", set=settings)
    tables["diagnoses"] = tables["diagnoses"].with_columns(pl.col("code").str.strip_suffix("B"))
    assert "ICD10CM/I50.9B" in run.model.scalers["matrix"].columns["code"]
    assert "ICD10CM/I50.9" in adapt_records(cohora.read(tables), run.model).codes["code"]
