import numpy as np
import polars as pl
import pytest
from browsing import browser  # noqa: F401
from scipy.special import expit

from cohora import evaluation
from cohora.report import (
    Bullets,
    Chart,
    Data,
    Figure,
    Figures,
    Flow,
    Report,
    Section,
    Table,
    Text,
)
from cohora.report.charts import risk as charts
from cohora.report.disclosure import baseline_table, hide_attrition

LONG_NAME = (
    "Hypertensive heart and chronic kidney disease with heart failure and stage 1 through "
    "stage 4 disease (I13.0)"
)


def build_report(extra: str) -> Report:
    """A whole risk report, with ``extra`` in every place that can hold a user's text."""
    rng = np.random.default_rng(0)
    rows = 3000
    patient, signal = rng.integers(2000, size=rows), rng.normal(-2, 0.9, rows)
    label = rng.binomial(1, expit(signal))
    noises = {"Logistic regression": 0.8, "LightGBM": 0.3, "LSTM": 0.6, f"T-LSTM{extra}": 0.5}
    predictions = pl.concat(
        pl.DataFrame(
            {"patient_id": patient, "label": label, "risk": expit(rng.normal(signal, noise))}
        ).with_columns(model=pl.lit(model))
        for model, noise in noises.items()
    )
    result = evaluation.evaluate(predictions, reference="LSTM", resamples=50, seed=0)
    text = pl.format("{} ({} to {})", *(pl.col(c).round(3) for c in ("value", "low", "high")))
    comparison = result.metrics.with_columns(text=text).pivot(
        "metric", index="model", values="text"
    )
    auroc = result.metrics.filter(metric="auroc")
    people = pl.DataFrame(
        {
            "patient_id": patient,
            "label": label,
            "Age, years": rng.normal(66, 14, rows),
            "Sex": rng.choice(["Female", f"Male{extra}"], rows),
            f"Admitted from{extra}": rng.choice(
                ["Emergency", "Referral", "Transfer"], rows, p=[0.7, 0.285, 0.015]
            ),
            "Heart failure": rng.random(rows) < 0.2,
        }
    )
    removed = [0, 150, 5, 4, 3, 0]
    attrition = pl.DataFrame(
        {
            "step": [
                "Hospital stays",
                f"Died in hospital{extra}",
                "Discharged to a hospice",
                "Under 18 at admission",
                "Records end less than 30 days after discharge, so the outcome is unknown",
                "No discharge time",
            ],
            "removed": removed,
            "remaining": rows + sum(removed) - np.cumsum(removed),
            "removed_patients": removed,
        }
    )
    predictors = pl.DataFrame(
        {
            "name": [f"Stays in the past year{extra}", LONG_NAME, LONG_NAME.upper(), "Age", "Age"],
            "importance": [0.31, 0.2, 0.12, 0.15, 0.02],
            "direction": ["raises risk", "raises risk", "lowers risk", "mixed", "mixed"],
        }
    )
    roc = evaluation.roc_curve(predictions, min_count=11)
    recall = evaluation.precision_recall_curve(predictions, min_count=11)
    calibration = evaluation.calibration_curve(predictions, min_count=11)
    finding = [
        Text(
            "Among the fifth of stays rated highest, about a third ended in readmission, "
            f"against one in twenty among the fifth rated lowest.{extra}",
            lead=True,
        ),
        Figures(
            [
                Figure("0.72", "AUROC", "95% interval 0.69 to 0.75"),
                Figure("3,000", "Stays"),
                Figure(f"15%{extra}", f"Readmitted{extra}", f"within 30 days{extra}"),
            ]
        ),
    ]
    cohort = [
        Flow(hide_attrition(attrition, 11)),
        baseline_table(people, outcome=f"readmission{extra}", min_count=11),
    ]
    models = [
        Table("metrics", result.metrics, f"On test patients.{extra}", comparison, highlight=1),
        Chart("auroc", charts.intervals(auroc.reverse(), f"AUROC{extra}"), "Higher is better."),
        Data("differences", result.differences),
        Chart("roc", charts.roc(roc), f"The dotted line is a model that guesses.{extra}"),
        Chart("recall", charts.precision_recall(recall, label.mean()), "Higher is better."),
        Chart("calibration", charts.calibration(calibration), "Closer to the line is better."),
        Chart("predictors", charts.predictors(predictors), "Associations, not causes."),
    ]
    return Report(
        f"Readmission within 30 days{extra}",
        f"3,000 stays at one hospital{extra}",
        [
            Section("Finding", finding),
            Section("Who was studied", cohort),
            Section("How the models compare", models),
            Section(f"Caveats{extra}", [Bullets(["One hospital.", f"No outside stays.{extra}"])]),
        ],
        banner=f"These data are simulated.{extra}",
        footer=f"Made by cohora.{extra}",
    )


@pytest.fixture(scope="session")
def report() -> Report:
    return build_report("")


@pytest.fixture(scope="session")
def hostile_text() -> str:
    return """</text></svg><script>alert(1)</script><img src=x onerror=alert(2)>"'&{{7*7}}\\"""


@pytest.fixture(scope="session")
def hostile_report(hostile_text: str) -> Report:
    return build_report(hostile_text)
