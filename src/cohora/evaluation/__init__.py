"""How well risks match outcomes: metrics with intervals, and curves that are safe to publish."""

from cohora.evaluation.bootstrap import Evaluation, evaluate
from cohora.evaluation.curves import (
    RiskGroup,
    RiskGroups,
    calibration_curve,
    precision_recall_curve,
    risk_groups,
    roc_curve,
)
from cohora.evaluation.decisions import cut_offs, decision_curve

__all__ = [
    "Evaluation",
    "RiskGroup",
    "RiskGroups",
    "calibration_curve",
    "cut_offs",
    "decision_curve",
    "evaluate",
    "precision_recall_curve",
    "risk_groups",
    "roc_curve",
]
