"""The model beside the LACE index, which a ward can work out by hand."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl
from scipy.special import logit

from cohora.cohorts.readmission import Readmission
from cohora.features.lace import lace, lace_lacks
from cohora.models.base import Floats
from cohora.models.calibration import Calibration
from cohora.report import Block, Section, Table, Text
from cohora.studies.negative_control import Folds
from cohora.studies.sections.tested import Estimate, Tested

LACE = "lace"
TITLE = "LACE index"
_SECTION = "Beside the LACE index"
# Only where the fit starts: about what a point is worth in the index's own paper.
_LOG_ODDS_A_POINT = 0.15
_MIN_RATE = 1e-6


@dataclass(frozen=True)
class Yardstick:
    sections: list[Section]
    predictions: pl.DataFrame | None = None
    patients: dict[str, pl.DataFrame] = field(default_factory=dict)


def yardstick(tested: Tested, folds: Folds) -> Yardstick:
    """Points become risks by a logistic curve, fitted in `folds` of the cohort's rows."""
    setup, index = tested.setup, tested.setup.cohort.labelled
    if not isinstance(setup.task, Readmission):
        return Yardstick([])
    if lacks := lace_lacks(setup.records):
        text = Text(f"The LACE index cannot be worked out, as these records lack {lacks}.")
        return Yardstick([Section(_SECTION, [text])])
    points, labels = lace(setup.records, index), index["label"].to_numpy().astype(np.float64)
    score = points["lace"].to_numpy().astype(np.float64)
    predictions = tested.own.with_columns(
        model=pl.lit(LACE), risk=_predict(score, labels, folds)[tested.rows]
    )
    both = tested.evaluated(pl.concat([tested.own, predictions]))
    gap = Estimate.of(both.differences, LACE, "auroc")
    if gap.allows(0) or gap.value is None or (gap.value < 0 and not tested.beats_chance):
        verdict = "These data cannot tell the model apart from it."
    else:
        verdict = (
            f"The model ranks discharges {'better' if gap.value < 0 else 'worse'} than it does."
        )
    rows = {
        tested.titles[tested.model]: (both.metrics, tested.model),
        TITLE: (both.metrics, LACE),
        f"{TITLE} minus the model": (both.differences, LACE),
    }
    display = pl.DataFrame(
        {
            " ": title,
            "AUROC": Estimate.of(*where, "auroc").text(),
            "AUPRC": Estimate.of(*where, "auprc").text(),
            "Brier score": Estimate.of(*where, "brier").text(),
        }
        for title, where in rows.items()
    )
    differences = both.differences.drop("reference").with_columns(
        model=pl.lit(f"{LACE} minus {tested.model}")
    )
    blocks: list[Block] = [
        Text(
            "LACE adds up points for the length of the stay, an acute admission, comorbidity and "
            f"recent emergency visits. {verdict}"
        ),
        Table(
            LACE,
            pl.concat([both.metrics.filter(model=LACE), differences]),
            "On the same test patients, with 95% intervals.",
            display,
        ),
    ]
    listed = predictions.select("patient_id", "visit_id", "time", "label", "risk")
    return Yardstick(
        [Section(_SECTION, blocks)], predictions, {LACE: listed.hstack(points.filter(tested.rows))}
    )


def _predict(score: Floats, labels: Floats, folds: Folds) -> Floats:
    risks = np.full(len(score), np.nan)
    for training, test in folds:
        rate = np.clip(labels[training].mean(), _MIN_RATE, 1 - _MIN_RATE)
        logits = logit(rate) + _LOG_ODDS_A_POINT * (score - score[training].mean())
        risks[test] = Calibration.fit(logits[training], labels[training]).risks(logits[test])
    return risks
