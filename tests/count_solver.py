"""Tries to recover suppressed counts from the shareable files of a risk model's run."""

import re
from decimal import Decimal
from itertools import pairwise

import numpy as np
import polars as pl

# Coordinates have three decimals, on axes of about 300 pixels.
SVG_TOLERANCE = 5e-6
MAX_ROWS = 700


def read_table(directory, name):
    path = directory / f"tables/{name}.csv"
    return pl.read_csv(path, infer_schema_length=None) if path.exists() else pl.DataFrame()


def read_roc_points(directory, model):
    """Return the (false-positive rate, true-positive rate) vertices of the line of `model`."""
    if not (path := directory / "figures/roc.svg").exists():
        return np.zeros((0, 2))
    lines = re.findall(r'class="mark-line[^>]*><path[^>]* d="M([^"]+)"', path.read_text("utf-8"))
    models = read_table(directory, "metrics")["model"].unique(maintain_order=True).to_list()
    diagonal, curve = (
        np.array([vertex.split(",") for vertex in line.split("L")], dtype=float)
        for line in (lines[0], lines[1 + models.index(model)])
    )
    return (curve - diagonal[0]) / (diagonal[1] - diagonal[0])


def get_tolerance(value):
    """Return how far the exact value may be from `value`, which has two decimals or more."""
    return max(0.5 * 10.0 ** min(Decimal(str(value)).as_tuple().exponent, -2), 1e-12)


def is_multiple(value, denominator, tolerance):
    return np.abs(value * denominator - np.round(value * denominator)) <= tolerance * denominator


def list_hypotheses(auroc, row_count, case_count=None):
    """Return each (cases, controls) that agrees with the published AUROC and counts."""
    cases, controls = (grid.ravel() for grid in np.mgrid[1:MAX_ROWS, 1:MAX_ROWS])
    agrees = np.ones(len(cases), dtype=bool)
    if row_count is not None:
        agrees &= cases + controls == row_count
    if case_count is not None:
        agrees &= cases == case_count
    if auroc is not None:
        agrees &= is_multiple(auroc, 2 * cases * controls, get_tolerance(auroc))
    return cases[agrees], controls[agrees]


def solve_test_counts(directory, model, row_count=None):
    """Return the (cases, controls) of the test set that agree with every published number."""
    metrics = read_table(directory, "metrics").filter(model=model, metric="auroc")
    case_count = None
    if (splits := read_table(directory, "splits")).height and "with_outcome" in splits:
        published_rows, case_count = splits.filter(split="test")["rows", "with_outcome"].row(0)
        row_count = published_rows or row_count
    cases, controls = list_hypotheses(metrics["value"].item(), row_count, case_count)
    agrees = np.ones(len(cases), dtype=bool)
    if (curve := read_table(directory, "decision_curve")).height:
        rate = curve.filter(model="Flag everyone", threshold=0)["net_benefit"].item()
        agrees &= np.abs(cases / (cases + controls) - rate) <= get_tolerance(rate)
    for false_positive_rate, true_positive_rate in read_roc_points(directory, model):
        agrees &= is_multiple(false_positive_rate, controls, SVG_TOLERANCE)
        agrees &= is_multiple(true_positive_rate, cases, SVG_TOLERANCE)
    return set(zip(cases[agrees].tolist(), controls[agrees].tolist(), strict=True))


def solve_subgroup_counts(directory, case_count, control_count):
    """Map each subgroup with hidden counts and a published AUROC to its possible case counts."""
    if (table := read_table(directory, "subgroups")).is_empty():
        return {}
    solutions = {}
    for (name,), groups in table.filter(metric="auroc").group_by("characteristic"):
        shown = groups.drop_nulls(["rows", "with_outcome"]).cast({"rows": int, "with_outcome": int})
        max_cases = case_count - shown["with_outcome"].sum()
        max_controls = control_count - (shown["rows"] - shown["with_outcome"]).sum()
        hidden = groups.filter(pl.col("with_outcome").is_null()).drop_nulls("value")
        for group, row_count, auroc in hidden["group", "rows", "value"].rows():
            cases, controls = list_hypotheses(auroc, row_count and int(row_count))
            is_possible = (cases <= max_cases) & (controls <= max_controls)
            solutions[name, group] = set(cases[is_possible & (np.minimum(cases, controls) >= 11)])
    return solutions


def solve_cut_points(directory, model, case_count, control_count):
    """Return each (false positives, true positives) that a published curve or table determines."""
    row_count = case_count + control_count
    points = {(0, 0), (control_count, case_count)}
    vertices = np.round(read_roc_points(directory, model) * [control_count, case_count]).astype(int)
    points |= set(map(tuple, vertices.tolist()))
    if (table := read_table(directory, "thresholds")).height:
        for specificity, sensitivity in table["specificity", "sensitivity"].rows():
            points.add((round((1 - specificity) * control_count), round(sensitivity * case_count)))
    if (curve := read_table(directory, "decision_curve")).height:
        false_positives, true_positives = np.mgrid[: control_count + 1, : case_count + 1]
        for threshold, benefit in curve.filter(model=model)["threshold", "net_benefit"].rows():
            expected = (true_positives - false_positives * threshold / (1 - threshold)) / row_count
            if len(matches := np.argwhere(np.abs(expected - benefit) < 1e-12)) == 1:
                points.add(tuple(matches[0].tolist()))
    return sorted(points)


def find_recovered_counts(directory, predictions):
    """List the suppressed counts that can be solved. `predictions` are one model's test rows.

    The solver is told the number of test rows, even where the report hides it.
    """
    model, case_count = predictions["model"][0], int(predictions["label"].sum())
    control_count = predictions.height - case_count
    splits, recovered = read_table(directory, "splits"), []
    is_hidden = min(case_count, control_count) < 11 or (
        "with_outcome" in splits and splits.filter(split="test")["with_outcome"].has_nulls()
    )
    solutions = solve_test_counts(directory, model, predictions.height)
    # An AUROC cannot tell the cases from the controls, so two solutions are one.
    if is_hidden and len(solutions) <= 2:
        recovered.append(("test set", sorted(solutions)))
    for group, candidates in solve_subgroup_counts(directory, case_count, control_count).items():
        if len(candidates) <= 2:
            recovered.append((group, sorted(map(int, candidates))))
    if min(case_count, control_count) >= 11:
        for before, after in pairwise(
            solve_cut_points(directory, model, case_count, control_count)
        ):
            if any(0 < count < 11 for count in np.subtract(after, before)):
                recovered.append(("band", (before, after)))
    return recovered
