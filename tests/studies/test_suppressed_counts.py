"""No suppressed count can be solved from a risk model's published numbers and figures."""

import numpy as np
import polars as pl
import pytest
from count_solver import find_recovered_counts, read_table
from sklearn.metrics import roc_auc_score

import cohora

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::cohora.CohoraWarning")]

# For each split: (cases, controls). In "small subgroup", a few test cases have ethnicity C.
SCENARIOS = {
    "small test set": {"train": (60, 140), "test": (7, 47)},
    "few test controls": {"train": (140, 60), "test": (46, 7)},
    "small validation set": {"train": (60, 140), "validation": (6, 40), "test": (29, 83)},
    "small training set": {"train": (10, 140), "test": (29, 83)},
    "small subgroup": {"train": (120, 280), "test": (71, 211)},
}


def train_scenario(sizes, out, min_count=11):
    rows = [
        (split, label)
        for split, counts in sizes.items()
        for label, count in zip((1, 0), counts, strict=True)
        for _ in range(count)
    ]
    rng = np.random.default_rng(0)
    people = pl.DataFrame(rows, ["split", "label"], orient="row").with_row_index("patient_id")
    is_rare = (pl.int_range(pl.len()).over("split", "label") < 4) | (rng.random(len(rows)) < 0.02)
    ethnicity = pl.when(is_rare).then(pl.lit("C")).otherwise(rng.choice(["A", "B"], len(rows)))
    tables = {
        "patients": people.select("patient_id", ethnicity=ethnicity),
        "events": people.select(
            "patient_id",
            time=pl.lit("2020-01-01"),
            code=pl.lit("marker"),
            value=1.5 * pl.col("label") + rng.normal(size=len(rows)),
        ),
    }
    return cohora.train(
        tables,
        out,
        labels=people.select("patient_id", "label"),
        split=people.select("patient_id", "split"),
        models="logistic",
        set={"evaluation.resamples": 50, "evaluation.folds": 1, "report.min_count": min_count},
    )


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_solver_recovers_no_suppressed_count(scenario, tmp_path):
    run = train_scenario(SCENARIOS[scenario], tmp_path / "run")
    assert find_recovered_counts(run.folder, run.patients["predictions"]) == []
    is_published = scenario in ("small validation set", "small subgroup")
    assert (read_table(run.folder, "metrics")["value"].count() > 0) == is_published
    assert ("roc" in run.figures) == is_published
    auroc = roc_auc_score(*run.patients["predictions"]["label", "risk"])
    assert f"{auroc:.3f}" in " ".join(run.headline)
    assert (
        f"{auroc:.3f}" in run.report or f"{auroc:.0%} of the time" in run.report
    ) == is_published


@pytest.mark.parametrize(
    ("scenario", "kind"), [("small test set", "test set"), ("small subgroup", "band")]
)
def test_the_solver_succeeds_without_the_policy(scenario, kind, tmp_path):
    run = train_scenario(SCENARIOS[scenario], tmp_path / "run", min_count=1)
    assert kind in dict(find_recovered_counts(run.folder, run.patients["predictions"]))
