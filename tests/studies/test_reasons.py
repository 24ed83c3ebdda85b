"""`predict --explain` names what was planted, for every kind of model."""

import polars as pl
import pytest
from hospital import read
from planted import QUICK, clinic, select_settings
from polars.testing import assert_frame_equal
from scipy.special import logit

import cohora

SETTINGS = QUICK | {"lightgbm.trees": 80, "gru.epochs": 15, "forest.trees": 30}
REASONS = pl.concat_list("^reason_.*$")


@pytest.fixture(scope="module")
def hospital():
    tables, labels = clinic(1500)
    return read(tables), labels


@pytest.mark.parametrize("model", ["logistic", "lightgbm", "gru", "forest"])
@pytest.mark.slow
def test_reasons_are_the_planted_ones(hospital, model, tmp_path):
    run = cohora.train(
        hospital[0], labels=hospital[1], models=model, set=select_settings(SETTINGS, model)
    )
    tables, labels = clinic(100, seed=1)
    found = run.predict(tables, at=labels, out=tmp_path / "risks.csv", explain=True)
    assert found["risk"].equals(
        run.predict(tables, at=labels, out=tmp_path / "risks.csv", overwrite=True)["risk"]
    )

    ill = pl.col("patient_id").is_in(
        tables["diagnoses"].filter(code="428.0")["patient_id"].implode()
    )
    named = REASONS.list.eval(pl.element().str.contains("(?i)heart|428")).list.sum()
    assert found.filter(~ill).select(named.max()).item() == 0
    assert found.filter(ill).select(named.unique()).to_series().to_list() == [1]
    first = found.filter(ill, pl.col("reason_1") == "Congestive heart failure, unspecified [428.0]")
    assert first.height > 0.6 * found.filter(ill).height
    assert (first["effect_1"] > 0).all()

    high = (
        tables["labs"]
        .filter(pl.col("value") > 1.4, code="creatinine")
        .join(found.filter(~ill), on="patient_id")
    )
    assert high["reason_1"].to_list() == [f"creatinine = {value:g}" for value in high["value"]]

    who = first["patient_id"][0]
    alone = run.predict(
        {name: table.filter(patient_id=who) for name, table in tables.items()},
        at=labels.filter(patient_id=who),
        explain=True,
    )
    assert_frame_equal(alone, found.filter(patient_id=who), abs_tol=2e-3)


def test_an_effect_is_the_change_in_log_odds(hospital):
    run = cohora.train(hospital[0], labels=hospital[1], models="logistic", set=QUICK)
    tables, labels = clinic(100, seed=1)
    found = []
    for value in (1.6, 1.9):
        level = (
            pl.when(pl.col("code") == "creatinine", pl.col("patient_id") == "p0")
            .then(value)
            .otherwise("value")
        )
        row = run.predict(
            tables | {"labs": tables["labs"].with_columns(value=level)}, at=labels, explain=True
        ).row(0, named=True)
        place = next(place for place in range(1, 6) if "creatinine =" in row[f"reason_{place}"])
        found.append((logit(row["risk"]), row[f"effect_{place}"]))
    assert found[1][0] - found[0][0] == pytest.approx(found[1][1] - found[0][1], abs=2e-3)
    assert found[1][1] > found[0][1]


@pytest.mark.parametrize("tenth", ["I50.9", "I50.22"])
@pytest.mark.slow
def test_a_disease_coded_in_both_revisions_is_one_reason(hospital, tenth):
    run = cohora.train(hospital[0], labels=hospital[1], models="logistic", set=QUICK)
    tables, labels = clinic(100, seed=1)
    ninth = tables["diagnoses"].filter(code="428.0").unique("patient_id", maintain_order=True)
    recoded = ninth.head(5).with_columns(code=pl.lit(tenth))
    tables["diagnoses"] = pl.concat([tables["diagnoses"], recoded])
    found = run.predict(tables, at=labels, explain=True)
    named = REASONS.list.eval(pl.element().str.extract(r"\[((?:428|I50).*)\]").drop_nulls())
    listed = dict(found.select("patient_id", named).iter_rows())
    expected = [[tenth]] * 5 + [["428.0"]] * (ninth.height - 5)
    assert [listed[patient] for patient in ninth["patient_id"]] == expected
