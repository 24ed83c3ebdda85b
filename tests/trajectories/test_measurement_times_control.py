"""The trajectories study claims nothing that noise, or measurement times alone, can earn."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest

import cohora

pytestmark = pytest.mark.slow

SETTINGS = {"units": 10, "patches": 600, "iterations": 30, "mapped": 20}
QUICK = {f"trajectories.{key}": value for key, value in SETTINGS.items()}


def run_null_study(seed, values, timing, patient_count=200):
    """All values come from one process. `timing` is how the odd patients, the cases, differ."""
    rng, frames = np.random.default_rng(seed), []
    for patient in range(patient_count):
        is_case = patient % 2
        count = rng.integers(3, 6) if is_case and timing == "count" else rng.integers(15, 25)
        days = np.sort(rng.uniform(0, 20 if is_case and timing == "span" else 300, count))
        waves = sum(rng.normal() * np.sin(days / scale + rng.uniform(0, 7)) for scale in (10, 40))
        measurements = {
            "normal": rng.normal(20, 2, count),
            "skewed": rng.lognormal(0, 1, count),
            "discrete": rng.choice([3.0, 15.0], count),
            "smooth": 20 + rng.normal() + waves + rng.normal(0, 0.3, count),
        }[values]
        times = np.datetime64("2015-01-01", "us") + (days * 86_400e6).astype("timedelta64[us]")
        frames.append(pl.DataFrame({"patient_id": patient, "time": times, "value": measurements}))
    patients = np.arange(patient_count)
    labels = pl.DataFrame(
        {"patient_id": patients, "time": datetime(2016, 1, 1), "label": patients % 2}
    )
    events = pl.concat(frames).with_columns(code=pl.lit("marker"))
    settings = QUICK | {"evaluation.resamples": 100}
    return cohora.trajectories(events, lab="marker", labels=labels, seed=seed, set=settings)


def assert_no_finding(run):
    headline = " ".join(run.headline)
    assert "no groups of patients were found" in headline
    assert "These data do not show" in headline
    assert run.patients["groups"]["group"].n_unique() == 1
    assert run.tables["negative_control"].height


@pytest.mark.parametrize(
    ("seed", "values", "timing"),
    [
        (0, "normal", "count"),
        (1, "skewed", "count"),
        (2, "discrete", "count"),
        (3, "smooth", "count"),
        (4, "smooth", "span"),
    ],
)
def test_measurement_times_alone_earn_no_claim(seed, values, timing):
    run = run_null_study(seed, values, timing)
    assert_no_finding(run)
    assert run.tables["control_metrics"].filter(metric="auroc")["value"].item() > 0.95


@pytest.mark.parametrize("seed", range(5))
def test_noise_earns_no_claim(seed):
    assert_no_finding(run_null_study(seed, "normal", "equal", patient_count=150))
