"""`rare` finds nothing in noise, and its report claims only what exceeds the negative control."""

import re

import numpy as np
import polars as pl
import pytest

import cohora
from cohora.studies.rare.fitting import dealt
from cohora.studies.sections.control_margin import compute_margin, is_positive
from cohora.studies.sections.tested import Estimate

pytestmark = pytest.mark.filterwarnings("ignore::cohora.CohoraWarning")

SETTINGS = {
    "rare.folds": 3,
    "rare.inner_folds": 2,
    "rare.shares": [],
    "rare.prior_weight": [0.1],
    "rare.parent_weight": [100],
    "evaluation.resamples": 200,
}
NO_FINDING = "These data do not show"


def mark_slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture(scope="module")
def tables():
    simulation = cohora.simulate(1000)
    return {name: simulation[name] for name in ("patients", "visits", "diagnoses", "procedures")}


def code_random_stays(tables, position, seed):
    """Write pulmonary embolism into a tenth of the stays, at random, in the given `position`."""
    stays = tables["visits"].filter(pl.col("type").is_in(["inpatient", "elective", "emergency"]))
    chosen = stays["visit_id"].sample(fraction=0.1, seed=seed).implode()
    index, last = pl.int_range(pl.len()).over("visit_id"), pl.len().over("visit_id") - 1
    target = {"last": last, "second": pl.min_horizontal(1, last)}.get(position, 0)
    is_target = pl.col("visit_id").is_in(chosen) & (index == target)
    code = pl.col("system").replace_strict({"icd9": "415.19", "icd10": "I26.99"})
    diagnoses = tables["diagnoses"]
    if position == "appended":
        diagnoses = pl.concat([diagnoses, diagnoses.filter(is_target).with_columns(code=code)])
    else:
        diagnoses = diagnoses.with_columns(code=pl.when(is_target).then(code).otherwise("code"))
    return tables | {"diagnoses": diagnoses}


def get_estimate(run, name):
    return run.tables["negative_control"].filter(estimate=name)["value"].item()


def get_lead(run):
    return re.search(r'class="lead">(.*?)<', run.report, re.DOTALL)[1]


@pytest.mark.parametrize(
    ("position", "seed", "base"),
    [
        ("first", 0, "lr"),
        mark_slow("first", 1, "rf"),
        mark_slow("first", 2, "pca-lr"),
        mark_slow("second", 3, "lr"),
        mark_slow("last", 4, "lr"),
        mark_slow("appended", 5, "lr"),
    ],
)
def test_find_cannot_detect_a_displaced_code(tables, position, seed, base):
    run = cohora.rare(
        code_random_stays(tables, position, seed),
        condition="vte",
        find=True,
        seed=seed,
        set=SETTINGS | {"rare.base": base, "rare.trees": 10},
    )
    aurocs = run.tables["metrics"].filter(metric="auroc")["value"].to_numpy()
    assert aurocs == pytest.approx(0.5, abs=0.08)
    assert get_estimate(run, "permutation control") == pytest.approx(0.5, abs=0.08)
    assert NO_FINDING in " ".join(run.headline)
    assert get_lead(run).startswith(NO_FINDING)
    assert "would find" not in run.report


def test_the_forecast_claims_nothing_on_noise(tables):
    run = cohora.rare(code_random_stays(tables, "first", 0), condition="vte", set=SETTINGS)
    assert NO_FINDING in " ".join(run.headline)
    assert get_estimate(run, "permutation control") == pytest.approx(0.5, abs=0.1)


@pytest.fixture(scope="module")
def kidney_run(tables):
    """Acute kidney failure is always the principal diagnosis, and follows kidney disease."""
    settings = SETTINGS | {"rare.prior_weight": [0], "rare.code_weight": [1e-6]}
    return cohora.rare(tables, condition="ICD9CM/584", find=True, set=settings)


def test_find_detects_the_risk_factor_and_not_the_missing_principal_diagnosis(kidney_run):
    assert 0.62 < get_estimate(kidney_run, "saved model") < 0.8
    assert NO_FINDING not in " ".join(kidney_run.headline)
    assert kidney_run.patients["uncoded"]["codes"].head(30).str.contains("(?i)kidney").all()


def test_the_headline_is_the_saved_models(kidney_run):
    assert kidney_run.model.fitted.calibration is None
    auroc = kidney_run.tables["metrics"].filter(model="lr", metric="auroc")["value"].item()
    assert get_estimate(kidney_run, "saved model") == auroc
    (line,) = [line for line in kidney_run.headline if "Logistic regression" in line]
    assert "graph" not in line
    assert f"AUROC {auroc:.3f}" in line
    uncoded = kidney_run.patients["uncoded"]
    assert uncoded["risk"].equals(uncoded["base_risk"])


def test_suppression_changes_no_conclusion(tables, kidney_run):
    settings = {"rare.prior_weight": [0], "rare.code_weight": [1e-6], "report.min_count": 400}
    run = cohora.rare(tables, condition="ICD9CM/584", find=True, set=SETTINGS | settings)
    assert get_lead(run) == get_lead(kidney_run)
    assert "number to review are suppressed" in run.report
    assert "too few cases" not in run.report
    assert run.tables["shares"]["suppressed"].any()


def test_folds_have_both_labels_when_every_patient_is_sometimes_a_case():
    patients, labels = np.repeat(np.arange(6), 2), np.tile([0.0, 1.0], 6)
    assert np.bincount(dealt(patients, labels, 3, 0), labels).tolist() == [2, 2, 2]


def test_the_margin_counts_both_intervals_and_never_a_control_below_chance():
    estimate = Estimate(0.6, 0.57, 0.63)
    margin = compute_margin(estimate, Estimate(0.45, 0.41, 0.49), chance=0.5)
    assert margin == pytest.approx((0.1, 0.05, 0.15))
    assert not is_positive(compute_margin(estimate, Estimate(0.56, 0.52, 0.6), chance=0.5))
    assert not is_positive(compute_margin(estimate, Estimate(0.5, None, None), chance=0.5))
