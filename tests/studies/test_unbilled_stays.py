"""The models of `rare` and `multisite` give right risks for unbilled stays, or none."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import cohora
from cohora import CohoraError, CohoraWarning
from cohora.numerics import scheduler
from cohora.studies.multisite.parties import Coordinator, Site

pytestmark = pytest.mark.filterwarnings("ignore::cohora.CohoraWarning")

KEY = ["patient_id", "visit_id"]
RARE_SETTINGS = {
    "rare.folds": 3,
    "rare.inner_folds": 2,
    "rare.shares": [],
    "rare.prior_weight": [0.1],
    "rare.parent_weight": [10],
    "evaluation.resamples": 50,
}
SITE_SETTINGS = {
    "multisite": {"weight": 1, "ridge": 3, "folds": 2},
    "evaluation": {"resamples": 50},
}
COMMON_CODES = ["401.9", "250.00", "272.4", "428.0", "496", "311"]
IS_SECOND = pl.col("visit_id").str.ends_with("-1")


def make_tables(patient_count, seed):
    """Three stays each. A lymphoma or a biopsy at one makes an embolism likely at the next."""
    rng, visits, diagnoses, procedures, labels = np.random.default_rng(seed), [], [], [], []
    for patient in range(patient_count):
        has_embolism = False
        for number in range(3):
            ids = f"p{patient}", f"v{patient}-{number}"
            day = date(2012, 1, 1) + timedelta(100 * number + patient % 50)
            visits.append((*ids, day, day + timedelta(3), "ab"[patient % 2]))
            has_lymphoma, has_biopsy = rng.random(2) < 0.25
            codes = [str(rng.choice(COMMON_CODES)), *["200.00"] * int(has_lymphoma)]
            diagnoses += [(*ids, code, "icd9") for code in codes + ["415.19"] * int(has_embolism)]
            procedures.append((*ids, "40.11" if has_biopsy else "99.04", "icd9"))
            has_embolism = rng.random() < 0.03 + 0.5 * has_lymphoma + 0.2 * has_biopsy
            labels.append((*ids, int(has_embolism)))
    visit_columns = [*KEY, "admit_time", "discharge_time", "site"]
    tables = {
        "visits": pl.DataFrame(visits, visit_columns, orient="row"),
        "diagnoses": pl.DataFrame(diagnoses, [*KEY, "code", "system"], orient="row"),
        "procedures": pl.DataFrame(procedures, [*KEY, "code", "system"], orient="row"),
    }
    return tables, pl.DataFrame(labels, [*KEY, "label"], orient="row")


TABLES, LABELS = make_tables(500, seed=0)
BILLED = {
    name: table.filter(~pl.col("visit_id").str.ends_with("-2")) for name, table in TABLES.items()
}
UNBILLED = BILLED | {name: BILLED[name].filter(~IS_SECOND) for name in ("diagnoses", "procedures")}
SECOND_STAYS = BILLED["visits"].filter(IS_SECOND).select(KEY)


def compute_mean_ratio(run, needs_index_times=False):
    """The mean risk of unbilled stays over that of billed ones, over all second and third stays."""
    predictions = []
    for is_billed in (False, True):
        risks = []
        for last in (1, 2):
            number = pl.col("visit_id").str.tail(1).cast(int)
            tables = {
                name: table.filter(number < last + (is_billed or name == "visits"))
                for name, table in TABLES.items()
            }
            at = tables["visits"].filter(number == last).select(KEY) if needs_index_times else None
            risks.append(run.predict(tables, at=at).filter(number == last))
        predictions.append(pl.concat(risks))
    both = predictions[0].join(predictions[1], on=KEY, suffix="_billed")
    assert both.height > 500
    return both["risk"].mean() / both["risk_billed"].mean()


@pytest.fixture(scope="module")
def forecast(tmp_path_factory):
    directory = tmp_path_factory.mktemp("forecast") / "run"
    cohora.rare(TABLES, directory, condition="vte", set=RARE_SETTINGS)
    return cohora.load(directory)


def test_a_forecast_is_calibrated_for_an_unbilled_stay(forecast):
    assert compute_mean_ratio(forecast) == pytest.approx(1, abs=0.05)
    with_codes, without_codes = forecast.tables["billing"].filter(metric="auroc")["value"]
    assert with_codes > without_codes + 0.1


def test_a_forecast_refuses_procedures_in_the_other_icd(forecast):
    code = pl.col("code").replace_strict({"40.11": "07B10ZX", "99.04": "30233N1"})
    procedures = TABLES["procedures"].with_columns(code, system=pl.lit("icd10"))
    with pytest.raises(CohoraError, match="does not recognise the procedures"):
        forecast.predict(TABLES | {"procedures": procedures})


@pytest.mark.slow
def test_a_rare_model_of_timed_labels_asks_for_index_times():
    run = cohora.rare(TABLES, labels=LABELS, set=RARE_SETTINGS)
    with pytest.raises(CohoraError, match="--at"):
        run.predict(TABLES)


@pytest.mark.slow
def test_find_gives_an_unbilled_stay_no_score():
    run = cohora.rare(TABLES, condition="vte", find=True, set=RARE_SETTINGS)
    with pytest.warns(CohoraWarning, match="not yet billed: 500"):
        assert run.predict(UNBILLED).filter(IS_SECOND).is_empty()


@pytest.mark.slow
def test_multisite_is_calibrated_for_an_unbilled_stay(tmp_path):
    settings = {f"multisite.{key}": value for key, value in SITE_SETTINGS["multisite"].items()}
    settings["evaluation.resamples"] = 50
    cohora.multisite(TABLES, tmp_path / "run", labels=LABELS, set=settings)
    run = cohora.load(tmp_path / "run")
    assert compute_mean_ratio(run, needs_index_times=True) == pytest.approx(1, abs=0.05)
    explained = run.predict(UNBILLED, at=SECOND_STAYS.head(4), explain=True)
    assert explained["risk"].equals(run.predict(UNBILLED, at=SECOND_STAYS.head(4))["risk"])


@pytest.mark.slow
def test_a_sites_model_is_calibrated_and_the_shared_one_refuses():
    site = Site("a", TABLES, labels=LABELS)
    coordinator = Coordinator(SITE_SETTINGS, ["a"])
    for _ in scheduler.run(
        coordinator, ["a"], lambda _, ask: site.answer(ask), scheduler.Network()
    ):
        pass
    assert compute_mean_ratio(site.run, needs_index_times=True) == pytest.approx(1, abs=0.05)
    assert coordinator.run.predict(BILLED, at=SECOND_STAYS).height == 500
    with pytest.raises(CohoraError, match="No index stay has a diagnosis yet"):
        coordinator.run.predict(UNBILLED, at=SECOND_STAYS)
    with pytest.raises(CohoraError, match="--at"):
        coordinator.run.predict(BILLED)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["rare", "multisite"])
def test_a_record_that_ends_with_the_outcome_earns_no_claim(command):
    number = pl.col("patient_id").str.slice(1).cast(int)
    is_case = number % 3 == 0
    is_kept = ~is_case | pl.col("visit_id").str.ends_with("-0")
    tables = {name: table.filter(is_kept) for name, table in TABLES.items()}
    labels = LABELS.select("patient_id", label=is_case.cast(int)).unique()
    settings = RARE_SETTINGS if command == "rare" else {"evaluation.resamples": 50}
    run = getattr(cohora, command)(tables, labels=labels, set=settings)
    assert "The record's extent alone explains" in " ".join(run.headline)
