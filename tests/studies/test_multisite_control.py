"""The multi-site study claims only what exceeds its negative control, within sites."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import cohora
from cohora import CohoraWarning
from cohora.evaluation.within_sites import WITHIN_SITES, evaluate_permuted, evaluate_within_sites
from cohora.numerics import scheduler
from cohora.studies.multisite.fits import predict_pooled
from cohora.studies.multisite.parties import Coordinator, Site

SETTINGS = {"evaluation.resamples": 200}
RATES = {"north": 0.1, "south": 0.3, "west": 0.6}
NO_GAIN = "no gain is claimed"


def make_site(site, seed, slope=0.0, patient_count=400, scale=1.0):
    """Two lab results, of which `alpha` has the given log odds ratio, and the site's own rate."""
    rng = np.random.default_rng([seed, *site.encode()])
    alpha, beta = rng.normal(size=(2, patient_count))
    ids = pl.DataFrame({"patient_id": [f"{site}-{index}" for index in range(patient_count)]})
    day = pl.datetime(2020, 1, 1)
    return {
        "visits": ids.with_columns(
            visit_id=pl.col("patient_id"),
            admit_time=day,
            discharge_time=pl.datetime(2020, 1, 3),
            site=pl.lit(site),
        ),
        "labs": pl.concat(
            ids.with_columns(time=day, code=pl.lit(code), value=values)
            for code, values in (("alpha", 10 + alpha), ("beta", scale * (10 + beta)))
        ),
        "labels": ids.with_columns(
            label=1 * (rng.random(patient_count) < expit(logit(RATES[site]) + slope * alpha))
        ),
    }


def run_study(sites, **options):
    tables = {name: pl.concat(site[name] for site in sites) for name in sites[0]}
    return cohora.multisite(tables, labels=tables.pop("labels"), set=SETTINGS, **options)


def run_federation(tables_by_site):
    sites = {
        name: Site(name, {key: tables[key] for key in ("visits", "labs")}, labels=tables["labels"])
        for name, tables in tables_by_site.items()
    }
    coordinator = Coordinator({"evaluation": {"resamples": 200}}, list(sites))
    for _ in scheduler.run(
        coordinator, list(sites), lambda name, ask: sites[name].answer(ask), scheduler.Network()
    ):
        pass
    return coordinator, sites


def get_value(run, model, metric):
    return run.tables["metrics"].filter(model=model, metric=metric)["value"].item()


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3, 4))]
)
def test_outcome_rates_alone_earn_no_gain(seed):
    run = run_study([make_site(site, seed) for site in RATES], seed=seed)
    assert NO_GAIN in " ".join(run.headline)
    assert "better than" not in " ".join(run.headline)
    assert get_value(run, "joint", WITHIN_SITES) == pytest.approx(0.5, abs=0.12)
    joint, pooled = (get_value(run, model, "auroc") for model in ("joint", "pooled"))
    assert pooled == pytest.approx(joint, abs=0.03)
    control = dict(run.tables["negative_control"].select("estimate", "value").rows())
    assert control["permutation control"] == pytest.approx(0.5, abs=0.02)
    assert control["permutation control, across sites"] == pytest.approx(joint, abs=0.05)
    assert joint > 0.65


def test_a_shared_effect_is_found_but_is_no_gain_over_pooling():
    run = run_study([make_site(site, 0, slope=1.5) for site in RATES])
    assert "not clearly different from pooling" in " ".join(run.headline)
    assert get_value(run, "pooled", WITHIN_SITES) > 0.75


@pytest.mark.parametrize("slope", [0, 1.5])
@pytest.mark.slow
def test_every_report_of_a_federation_has_the_control(slope):
    coordinator, sites = run_federation(
        {site: make_site(site, 0, slope) for site in ("south", "west")}
    )
    for run in (coordinator.run, sites["west"].run):
        assert (NO_GAIN in " ".join(run.headline)) == (slope == 0)
        control = run.tables["negative_control"].filter(estimate="permutation control")
        assert control["low"].item() < 0.5 < control["high"].item()


def test_the_coordinator_calls_suppressed_figures_suppressed():
    coordinator, _ = run_federation(
        {"west": make_site("west", 0, 1.5), "south": make_site("south", 0, 1.5, patient_count=40)}
    )
    assert "1 of the sites are suppressed" in coordinator.run.headline[-1]


def test_a_lab_in_an_undeclared_unit_is_left_out():
    with pytest.warns(CohoraWarning, match="left out"):
        coordinator, _ = run_federation(
            {"south": make_site("south", 0, 1.5), "west": make_site("west", 0, 1.5, scale=18)}
        )
    measured = coordinator.features.frame().filter(pl.col("statistic") != "count")["code"]
    assert measured.str.contains("alpha").any()
    assert not measured.str.contains("beta").any()


def test_the_pooled_model_is_a_logistic_regression_with_site_intercepts():
    """The second feature differs between the sites, but has no effect within them."""
    rng = np.random.default_rng(0)
    sites = rng.integers(3, size=6000)
    X = rng.normal(size=(6000, 2)) + np.outer(sites, [0, 2])
    labels = 1 * (rng.random(6000) < expit(X[:, 0] + 1.5 * sites - 2))
    rows = pl.DataFrame({"site": sites, "label": labels, "fold": np.arange(6000) % 5})
    design = np.column_stack([X, np.eye(3)[sites]])
    expected = LogisticRegression(C=100).fit(design, labels).predict_proba(design)[:, 1]
    risks = predict_pooled(sparse.csr_array(X), rows.with_columns(split=pl.lit("train")), 5)
    assert risks == pytest.approx(expected, abs=0.02)


def test_the_auroc_within_sites_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    sites = rng.integers(6, size=500)
    labels = (rng.random(500) < sites / 5) * 1  # The first and last sites have one class each.
    predictions = pl.DataFrame(
        {
            "patient_id": rng.integers(300, size=500),
            "site": sites.astype(str),
            "model": "joint",
            "label": labels,
            "risk": ((labels + sites + 3 * rng.random(500)) / 9).round(1),
        }
    )
    mixed = [rows for rows in predictions.partition_by("site") if rows["label"].n_unique() == 2]
    expected = np.average(
        [roc_auc_score(rows["label"], rows["risk"]) for rows in mixed],
        weights=[rows["label"].sum() for rows in mixed],
    )
    evaluation = evaluate_within_sites(predictions, reference="joint", resamples=100, seed=0)
    value, low, high = evaluation.metrics.select("value", "low", "high").row(0)
    assert value == pytest.approx(expected)
    assert low < value < high
    one_class = predictions.filter(pl.col("site").is_in(["0", "5"]))
    assert evaluate_permuted(one_class, seed=0)["value"].to_list() == [None, 1.0]
