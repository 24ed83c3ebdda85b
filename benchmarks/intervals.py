"""How often the 95% interval covers an AUROC that is known."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from scipy.special import expit, ndtri

from cohora.evaluation import evaluate


def coverage(auroc: float, rate: float, visits: int, patients: int, trials: int) -> float:
    """Scores are normal in each class. A patient's rows share their label and half their noise."""
    rng, gap, covered = np.random.default_rng(0), 2**0.5 * ndtri(auroc), 0
    patient = np.repeat(np.arange(patients), visits)
    for trial in range(trials):
        label = (rng.random(patients) < rate)[patient]
        noise = (rng.normal(size=patients)[patient] + rng.normal(size=len(patient))) / 2**0.5
        rows = {
            "patient_id": patient,
            "model": "m",
            "label": label,
            "risk": expit(gap * label + noise),
        }
        metrics = evaluate(pl.DataFrame(rows), reference="m", resamples=1000, seed=trial).metrics
        low, high = metrics.filter(metric="auroc")["low", "high"].row(0)
        covered += low <= auroc <= high
    return covered / trials


def measure() -> Iterator[dict]:
    for auroc, rate, visits, patients in (
        (0.7, 0.15, 1, 1000),
        (0.85, 0.1, 3, 1000),
        (0.75, 0.1, 1, 200),
    ):
        way = f"AUROC {auroc}; {patients:,} patients of {visits} rows, {rate:.0%} with the outcome"
        share = coverage(auroc, rate, visits, patients, trials=500)
        yield {"work": "Share of 500 intervals that cover", "way": way, "value": share, "unit": ""}
