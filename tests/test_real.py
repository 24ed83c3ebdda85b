"""The main job on the public data sets."""

import pandas as pd
import polars as pl
import pytest
from hospital import assert_valid_store, events, read
from polars.testing import assert_frame_equal

import cohora

pytestmark = [pytest.mark.real, pytest.mark.filterwarnings("ignore::cohora.CohoraWarning")]


@pytest.fixture(scope="module")
def uci_table(data_dir):
    return pl.read_csv(data_dir / "uci-diabetes/diabetic_data.csv.gz", infer_schema=False)


@pytest.fixture(scope="module")
def uci_run(data_dir, uci_table):
    is_test = pl.col("patient_nbr").cast(int) % 5 == 0
    split = uci_table.select(
        patient_id="patient_nbr",
        split=pl.when(is_test).then(pl.lit("test")).otherwise(pl.lit("train")),
    )
    records = read(data_dir / "uci-diabetes")
    assert_valid_store(records)
    return cohora.train(records, task="readmission", split=split)


@pytest.mark.parametrize("folder", ["mimic-iv-demo", "mimic-iv-demo-meds"])
def test_the_mimic_demo_has_247_episodes_and_45_readmitted(data_dir, folder):
    records = read(data_dir / folder)
    assert_valid_store(records)
    assert (records.info.patients, records.info.visits, records.info.time) == (100, 275, "shifted")
    cohort = cohora.cohort(records, task="readmission").patients["cohort"]
    assert (cohort.height, cohort["label"].sum()) == (247, 45)


def test_mimic_labs_are_known_when_stored(data_dir):
    raw = pl.read_csv(
        data_dir / "mimic-iv-demo/hosp/labevents.csv.gz",
        try_parse_dates=True,
        infer_schema_length=None,
    ).filter(itemid=50912)
    stored = events(read(data_dir / "mimic-iv-demo"), "LAB/50912")
    assert stored["time"].sort().equals(raw["storetime"].fill_null(raw["charttime"]).sort())
    assert stored["numeric_value"].sum() == pytest.approx(raw["valuenum"].sum())


def test_the_uci_cohort_is_the_tables_own(uci_run, uci_table):
    alive = uci_table.filter(
        ~pl.col("discharge_disposition_id").cast(int).is_in([11, 13, 14, 19, 20, 21])
    )
    expected = alive.select(
        "patient_nbr", "encounter_id", (pl.col("readmitted") == "<30").cast(int)
    )
    assert expected.height == 99_343
    assert set(uci_run.patients["cohort"].select("patient_id", "visit_id", "label").rows()) == set(
        expected.rows()
    )


def test_uci_reaches_its_target_and_shows_no_sign_of_a_leak(uci_run):
    aurocs = uci_run.tables["metrics"].filter(metric="auroc")
    assert aurocs.filter(model=uci_run.model.card.model)["value"].item() >= 0.685
    assert aurocs["value"].max() < 0.72
    assert "gaps between stays are unknown" in uci_run.report


def test_uci_risks_need_no_label_and_no_later_stay(uci_run, uci_table, tmp_path):
    some = uci_table.filter(pl.col("patient_nbr").cast(int) % 100 == 0)
    whole = uci_run.predict(some)
    early = some.filter(pl.col("encounter_id").cast(int) < 150_000_000).drop("readmitted").reverse()
    early.write_csv(tmp_path / "raw.csv")
    pd.read_csv(tmp_path / "raw.csv").to_csv(tmp_path / "new-stays.csv", index=False)
    risks = uci_run.predict(tmp_path / "new-stays.csv")
    assert risks.height > 300
    expected = whole.join(risks, on="visit_id", how="semi", maintain_order="left")
    # A network's float32 sums round differently in batches of other sizes.
    assert_frame_equal(risks, expected, rel_tol=0, abs_tol=1e-6)


def test_uci_mean_risk_holds_without_billing_codes(uci_run, uci_table):
    patients = uci_table.filter(pl.col("patient_nbr").cast(int) % 35 == 0)
    encounter, diagnoses = pl.col("encounter_id").cast(int), ["diag_1", "diag_2", "diag_3"]
    is_last = encounter == encounter.max().over("patient_nbr")
    in_last_stays = pl.col("visit_id").is_in(patients.filter(is_last)["encounter_id"].implode())
    expected = uci_run.predict(patients).filter(in_last_stays)["risk"].mean()
    for unbilled in (
        patients.with_columns(pl.when(~is_last).then(pl.col(diagnoses))),
        patients.drop(*diagnoses, "number_diagnoses"),
    ):
        risks = uci_run.predict(unbilled).filter(in_last_stays)["risk"]
        assert risks.mean() == pytest.approx(expected, rel=0.05)
    aurocs = uci_run.tables["billing"].filter(metric="auroc", model="without billing codes")
    assert aurocs["value"].item() > 0.65
