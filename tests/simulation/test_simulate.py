import json
from datetime import datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from cohora.codes import normalise, system_named
from cohora.codes.tables import tree
from cohora.errors import CohoraError
from cohora.simulation import simulate, simulator


@pytest.fixture(scope="module")
def sim():
    return simulate()


def assert_coherent(sim):
    visits = sim["visits"].join(sim["patients"], on="patient_id", maintain_order="left")
    admit, discharge = pl.col("admit_time"), pl.col("discharge_time")
    assert sim["patients"]["patient_id"].is_unique().all()
    assert visits["visit_id"].is_unique().all()
    assert set(visits["patient_id"]) == set(sim["patients"]["patient_id"])
    died_that_day = (pl.col("death_time").dt.date() == discharge.dt.date()).fill_null(False)
    is_stay = ~pl.col("type").is_in(["outpatient", "observation"])
    for wrong in [
        discharge <= admit,
        admit <= discharge.shift().over("patient_id"),
        discharge > pl.col("death_time"),
        pl.max_horizontal(discharge, "death_time") >= datetime(2020, 1, 1),
        is_stay & (died_that_day != (pl.col("disposition") == "died")),
    ]:
        assert visits.filter(wrong).is_empty()
    for name in ("diagnoses", "procedures", "labs", "medications"):
        rows = sim[name].drop_nulls().join(visits, on=["patient_id", "visit_id"])
        assert len(rows) == len(sim[name])
        if "time" in rows.columns:
            assert rows.select(pl.col("time").is_between(admit, discharge).all()).item()
        else:
            tenth = rows["discharge_time"] >= datetime(2015, 10, 1)
            assert (tenth == (rows["system"] == "icd10")).all()


def assert_same(one, other):
    assert list(one) == list(other)
    for name in one:
        assert_frame_equal(one[name], other[name])


def test_the_tables_are_the_plain_ones(sim):
    measured = "patient_id time code value unit visit_id"
    assert {name: " ".join(table.columns) for name, table in sim.items()} == {
        "patients": "patient_id birth_date sex ethnicity death_time",
        "visits": "patient_id visit_id admit_time discharge_time type disposition site",
        "diagnoses": "patient_id visit_id code system",
        "procedures": "patient_id visit_id code system",
        "labs": measured,
        "medications": measured,
    }
    assert sim["visits"]["type"].n_unique() == sim["visits"]["disposition"].n_unique() == 5
    assert_coherent(sim)


@settings(max_examples=20)
@given(st.integers(1, 30), st.integers(0, 2**70), st.integers(1, 6))
def test_any_small_simulation_is_coherent(patients, seed, sites):
    assert_coherent(simulate(patients, seed=seed, sites=sites))


@pytest.mark.parametrize(
    ("name", "kind"), [("diagnoses", "diagnosis"), ("procedures", "procedure")]
)
def test_codes_are_real_and_billable(sim, name, kind):
    billable = set(tree().filter("billable")["code"])
    for (system,), rows in sim[name].group_by("system"):
        assert set(normalise(rows["code"].unique(), system_named(system, kind))) <= billable


def test_codes_suit_the_sex(sim):
    coded = sim["diagnoses"].join(sim["patients"], on="patient_id")
    assert set(coded.filter(pl.col("code").str.contains("^(600|N40)"))["sex"]) == {"male"}
    assert set(coded.filter(pl.col("code").str.contains("^(174|C50)"))["sex"]) == {"female"}


def test_a_seed_fixes_everything():
    assert_same(simulate(100, seed=3), simulate(100, seed=3))
    assert not simulate(100, seed=3)["visits"].equals(simulate(100, seed=4)["visits"])


def test_written_batches_equal_those_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(simulator, "_BATCH", 40)
    out = tmp_path / "sim [1]"
    written, held = simulate(100, out), simulate(100)
    assert_coherent(written)
    assert_same(written, held)
    assert_same(written.truth, held.truth)
    planted = json.loads((out / "truth" / "planted.json").read_text(encoding="utf-8"))
    assert planted["readmission"]["heart failure"] > 0
    with pytest.raises(CohoraError, match="--overwrite"):
        simulate(5, out)
    assert len(simulate(5, out, overwrite=True)["patients"]) == 5


@pytest.mark.parametrize(
    ("name", "value"),
    [("patients", 0), ("patients", 2.5), ("patients", True), ("seed", -1), ("sites", 1001)],
)
def test_bad_arguments_are_named_and_leave_nothing(tmp_path, name, value):
    with pytest.raises(CohoraError, match=f"{name} must be .* got {value}"):
        simulate(out=tmp_path / "sim", **{name: value})
    assert not list(tmp_path.iterdir())
