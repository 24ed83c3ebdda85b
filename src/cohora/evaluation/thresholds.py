"""What flagging the highest risks would find, at thresholds that single out no few cases."""

import numpy as np
import polars as pl

from cohora.evaluation.predictions import Scored, by_model

_MOST = 30
_SCHEMA = {
    "model": pl.String,
    **dict.fromkeys(
        ["share_flagged", "true_positive_rate", "false_positive_rate", "number_to_review"],
        pl.Float64,
    ),
}


def thresholds(predictions: pl.DataFrame, *, min_count: int) -> pl.DataFrame:
    """A row for each model and threshold, from the highest risks down to flagging everyone.

    Between one threshold and the next lie at least `min_count` patients with the outcome and as
    many without it. `number_to_review` is the rows flagged for each case found.
    """
    rows = []
    for model, scored in by_model(predictions).items():
        ranked = scored.take(np.lexsort((scored.patient, -scored.risk)))
        found, total = np.cumsum(ranked.label), len(ranked.label)
        for end in _ends(ranked, min_count):
            hits, cases = found[end - 1], found[-1]
            rows.append(
                (model, end / total, hits / cases, (end - hits) / (total - cases), end / hits)
            )
    return pl.DataFrame(rows, _SCHEMA, orient="row")


def _ends(ranked: Scored, min_count: int) -> list[int]:
    sides = [np.flatnonzero(ranked.label == label) for label in (1, 0)]
    cases, falling = len(sides[0]), -ranked.risk
    ends, start = list[int](), 0
    while True:
        reach = []
        for rows in sides:
            left = rows[rows >= start]
            newcomers = np.sort(np.unique(ranked.patient[left], return_index=True)[1])
            if len(newcomers) < min_count:
                # What is left is too little for a step of its own, so the last step takes it.
                return [*ends[:-1], len(falling)] if ends else []
            reach.append(left[newcomers[min_count - 1]])
        # Steps are short at both ends of the curve, which log axes stretch.
        done = int(np.searchsorted(sides[0], start))
        stride = min(done // 3, (cases - done) // 4, 2 * cases // _MOST)
        last = max(*reach, sides[0][done + stride])
        start = int(np.searchsorted(falling, falling[last], "right"))
        ends.append(start)
