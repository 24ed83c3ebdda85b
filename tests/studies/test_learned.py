"""Phenotypes and lab trajectories as features of `train`."""

import polars as pl
import pytest
from planted import QUICK, clinic

import cohora
from cohora import CohoraError

SMALL = {"units": 5, "patches": 300, "iterations": 10, "kernel": "squared_exponential"}
SETTINGS = {
    "phenotypes": {"phenotypes.depth": 2, "phenotypes.branching": 3},
    "trajectories": {f"trajectories.{key}": value for key, value in SMALL.items()}
    | {"trajectories.lab": "creatinine", "trajectories.mapped": 20},
}


@pytest.fixture(scope="module")
def hospital():
    tables, labels = clinic(200)
    earlier = tables["labs"].with_columns(pl.col("time").dt.offset_by("-1d"), pl.col("value") * 0.9)
    shuffled = earlier.with_columns(pl.col("value").shuffle(0).over("code"))
    return tables | {"labs": pl.concat([tables["labs"], shuffled])}, labels


@pytest.mark.parametrize("kind", SETTINGS)
@pytest.mark.slow
def test_by_name_or_from_a_saved_run_and_only_from_the_past(kind, hospital, tmp_path):
    tables, labels = hospital
    options = {"labels": labels, "models": "logistic"}
    named = cohora.train(
        tables, tmp_path / "named", learned=kind, set=QUICK | SETTINGS[kind], **options
    )
    assert named.model.scalers["matrix"].columns["code"].str.starts_with("LEARNED//").any()

    getattr(cohora, kind)(tables, tmp_path / "saved", set=SETTINGS[kind])
    lent = cohora.train(tables, learned=tmp_path / "saved", set=QUICK, **options)
    assert lent.patients["predictions"].equals(named.patients["predictions"])

    risks = named.predict(tables, at=labels, explain=True)
    later = tables["labs"].with_columns(pl.col("time").dt.offset_by("9d"), pl.col("value") * 1.1)
    more = tables | {"labs": pl.concat([later, tables["labs"]])}
    again = cohora.predict(tmp_path / "named", more, at=labels[:50], explain=True)
    again = risks.join(again, on="patient_id")
    assert again["risk_right"].to_list() == pytest.approx(again["risk"].to_list(), abs=1e-6)
    assert again["reason_1_right"].equals(again["reason_1"])


def test_what_cannot_be_had(hospital):
    tables, labels = hospital
    with pytest.raises(CohoraError, match="trajectories does not take"):
        cohora.trajectories(
            tables, lab="creatinine", labels=labels, set={"evaluation.hold_out": "site"}
        )
