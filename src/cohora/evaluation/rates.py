"""Rates at the far ends of the ROC curve, and paired tests of them across folds."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from cohora.evaluation.predictions import Floats

FALSE_POSITIVE_RATES = (0.001, 0.01, 0.1)
FALSE_NEGATIVE_RATES = (0.01, 0.05)


class Paired(NamedTuple):
    """A mean difference, its 95% interval and its two-sided p-value."""

    difference: float
    low: float
    high: float
    p_value: float


def true_positive_rate(labels: Floats, risks: Floats, false_positive_rate: float) -> float:
    """The height of the ROC curve. Tied risks are flagged at random, which is a straight line."""
    _, group = np.unique(-risks, return_inverse=True)
    found, wrong = (np.r_[0, np.bincount(group, one).cumsum()] for one in (labels, 1 - labels))
    allowed = false_positive_rate * wrong[-1]
    at = min(int(np.searchsorted(wrong, allowed + 1e-9, "right")), len(wrong) - 1)
    return float(np.interp(allowed, wrong[at - 1 : at + 1], found[at - 1 : at + 1]) / found[-1])


def true_negative_rate(labels: Floats, risks: Floats, false_negative_rate: float) -> float:
    return true_positive_rate(1 - labels, -risks, false_negative_rate)


def placements(labels: Floats, risks: Floats) -> Floats:
    """For each case, the share of the others that it outranks. Their mean is the AUROC."""
    others, cases = np.sort(risks[labels == 0]), risks[labels == 1]
    below = np.searchsorted(others, cases, "left") + np.searchsorted(others, cases, "right")
    return np.asarray(below / (2 * len(others)))


def paired_test(first: Floats, second: Floats) -> Paired:
    """Student's paired t-test of `first` minus `second`, which have a value for each fold."""
    gaps = first - second
    mean, error = float(gaps.mean()), float(gaps.std(ddof=1) / np.sqrt(len(gaps)))
    if error == 0:
        return Paired(mean, mean, mean, float(mean == 0))
    student = stats.t(len(gaps) - 1)
    half = float(student.ppf(0.975)) * error
    return Paired(mean, mean - half, mean + half, float(2 * student.sf(abs(mean) / error)))
