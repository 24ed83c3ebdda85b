"""Every metric as a function of patient weights.

A bootstrap resample is a column of weights: how often each patient was drawn. The rows are sorted
and binned once, into sparse matrices that turn weights into weighted tallies, so that a resample
costs a few sparse products and no sort.
"""

import numpy as np
from scipy import sparse
from scipy.special import logit

from cohora.evaluation.logistic import fit_logistic
from cohora.evaluation.predictions import Floats, Indices, Scored

METRICS = ("auroc", "auprc", "brier", "calibration_slope", "calibration_intercept")

# A risk of exactly 0 or 1 has no logit. This is about the resolution of a float32 near 1.
_RISK_MARGIN = 1e-7


class WeightedMetrics:
    """Maps weights (patients, resamples) to ``METRICS`` (5, resamples), NaN where undefined.

    With ``knots``, the calibration fits share each row between the two nearest of about that many
    logits, which makes their cost independent of the number of rows. Without, they are exact.
    """

    def __init__(self, scored: Scored, knots: int | None = None) -> None:
        positive, negative = scored.label, 1 - scored.label

        def tally(bins: Indices, size: int, amount: Floats) -> sparse.csr_array:
            matrix = sparse.csr_array((amount, (bins, scored.patient)), (size, scored.patients))
            matrix.eliminate_zeros()
            return matrix

        # Both curves turn only at the risks of positive rows. From the highest risk down, even
        # bins hold the rows between two such risks and odd bins the rows tied with one.
        turns = np.unique(-scored.risk[positive == 1])
        above = np.searchsorted(turns, -scored.risk, "left")
        through = np.searchsorted(turns, -scored.risk, "right")
        self._positives = tally(np.minimum(above, len(turns)), len(turns) + 1, positive)[:-1]
        self._negatives = tally(above + through, 2 * len(turns) + 1, negative)
        self._squared_error = tally(np.zeros_like(above), 1, (scored.risk - positive) ** 2)

        logits = logit(np.clip(scored.risk, _RISK_MARGIN, 1 - _RISK_MARGIN))
        self._knots = _place_knots(logits, knots)
        size = len(self._knots)
        place = np.interp(logits, self._knots, np.arange(size))
        lower, upper = np.floor(place).astype(np.int64), np.ceil(place).astype(np.int64)
        self._knot_rows, self._knot_positives = (
            tally(lower, size, amount * (1 - place % 1)) + tally(upper, size, amount * (place % 1))
            for amount in (np.ones_like(positive), positive)
        )

    def __call__(self, weights: Floats) -> Floats:
        hits, misses = self._positives @ weights, self._negatives @ weights
        false_alarms = np.cumsum(misses, axis=0)
        found = np.cumsum(hits, axis=0)
        positives, negatives = hits.sum(axis=0), false_alarms[-1]
        both = (positives > 0) & (negatives > 0)
        pairs = np.where(both, positives * negatives, np.nan)

        discordant = np.einsum("kb,kb->b", hits, false_alarms[:-1:2])
        tied = np.einsum("kb,kb->b", hits, misses[1::2])
        concordant = pairs - discordant - tied
        precision = found / np.maximum(found + false_alarms[1::2], 1)

        rows, events = self._knot_rows @ weights, self._knot_positives @ weights
        ones = np.ones((len(self._knots), 1))
        # Unless some pairs are ranked rightly and some wrongly, the slope has no finite estimate.
        overlap = (concordant > 0) & (discordant > 0)
        line = np.column_stack([ones, self._knots - self._knots.mean()])
        return np.stack(
            [
                (concordant + tied / 2) / pairs,
                np.einsum("kb,kb->b", hits, precision) / np.where(both, positives, np.nan),
                (self._squared_error @ weights)[0] / (positives + negatives),
                fit_logistic(line, np.zeros_like(self._knots), rows, events, overlap)[:, 1],
                fit_logistic(ones, self._knots, rows, events, both)[:, 0],
            ]
        )


def _place_knots(logits: Floats, knots: int | None) -> Floats:
    distinct = np.unique(logits)
    if knots is None or len(distinct) <= knots:
        return distinct
    # Quantiles resolve where the rows are dense; even steps bound the gaps in the tails.
    steps = np.linspace(0, 1, knots // 2)
    return np.union1d(np.quantile(distinct, steps), np.interp(steps, [0, 1], distinct[[0, -1]]))
