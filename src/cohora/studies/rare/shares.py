"""The paper's table: each base model against its propagation, fold by fold, for each share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from cohora.evaluation import rates
from cohora.models.base import Floats
from cohora.report.disclosure import hide_counts
from cohora.studies.rare.bases import propagated

# A rate is fixed by the rows on the far side of its threshold, over all folds.
_LEAST_BEYOND = 5
_LEAST_CASES_A_FOLD = 3
_FIGURES = ("base_value", "propagated_value", *rates.Paired._fields)
_SCHEMA = {
    "share": pl.Float64,
    "base": pl.String,
    "metric": pl.String,
    **dict.fromkeys(_FIGURES, pl.Float64),
    "suppressed": pl.Boolean,
}


class Measure(NamedTuple):
    title: str
    of: Callable[[Floats, Floats], float]
    counted: int | None = None
    """The label of the rows that it is a share of."""
    fixed: float = 1
    """The share of the other rows that its threshold gets wrong."""


MEASURES = {
    "auroc": Measure("AUROC", lambda labels, risks: float(rates.placements(labels, risks).mean())),
    **{
        f"tpr_at_fpr_{rate}": Measure(
            f"TPR at FPR {rate}",
            partial(rates.true_positive_rate, false_positive_rate=rate),
            1,
            rate,
        )
        for rate in rates.FALSE_POSITIVE_RATES
    },
    **{
        f"tnr_at_fnr_{rate}": Measure(
            f"TNR at FNR {rate}",
            partial(rates.true_negative_rate, false_negative_rate=rate),
            0,
            rate,
        )
        for rate in rates.FALSE_NEGATIVE_RATES
    },
}


def enough(rows: pl.DataFrame, least: int) -> bool:
    """Whether so many patients have each label."""
    return all(rows.filter(label=label)["patient_id"].n_unique() >= least for label in (0, 1))


def is_suppressed(rows: pl.DataFrame, min_count: int) -> bool:
    """Whether the patients with either label are a small count, which any metric would reveal."""
    counts = (rows.filter(label=label)["patient_id"].n_unique() for label in (0, 1))
    return any(hide_counts([count], min_count) == [None] for count in counts)


def by_share(folds: pl.DataFrame, bases: Sequence[str], min_count: int) -> pl.DataFrame:
    """Means over the folds, and paired t-tests. Undefined and `suppressed` figures are null."""
    found = []
    testable = enough(folds, _LEAST_CASES_A_FOLD * folds["fold"].n_unique())
    for (share,), rows in folds.group_by("share", maintain_order=True):
        for base in bases:
            pair = [rows.filter(model=model) for model in (base, propagated(base))]
            plain, spread = (_measured(one, min_count) if testable else {} for one in pair)
            for name in MEASURES:
                figures: list[float | None] = [None] * len(_FIGURES)
                base_values, graph_values = plain.get(name), spread.get(name)
                if base_values is not None and graph_values is not None:
                    test = rates.paired_test(graph_values, base_values)
                    figures = [float(base_values.mean()), float(graph_values.mean()), *test]
                found.append((share, base, name, *figures, name in plain and figures[0] is None))
    return pl.DataFrame(found, _SCHEMA, orient="row")


def _measured(rows: pl.DataFrame, min_count: int) -> dict[str, Floats | None]:
    """Each fold's value of each measure that can be estimated; None if it is suppressed."""
    parts = [
        (part["label"].cast(pl.Float64).to_numpy(), part["risk"].to_numpy())
        for part in rows.sort("fold", maintain_order=True).partition_by("fold")
    ]
    found: dict[str, Floats | None] = {}
    shown = {0: 0.0, 1: 0.0}
    for name, measure in MEASURES.items():
        values = np.array([measure.of(*part) for part in parts])
        if measure.counted is not None:
            side = rows.filter(label=measure.counted)
            rate = float(values.mean())
            # The rate, its step from the last one shown and its remainder all stand for counts.
            least = min(rate - shown[measure.counted], 1 - rate) * side["patient_id"].n_unique()
            if measure.fixed * (rows.height - side.height) < _LEAST_BEYOND:
                continue
            if hide_counts([max(int(least), 1)], min_count) == [None]:
                found[name] = None
                continue
            shown[measure.counted] = rate
        found[name] = None if is_suppressed(rows, min_count) else values
    return found
