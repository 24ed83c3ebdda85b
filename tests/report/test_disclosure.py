"""The export rule against a reader who solves for the hidden counts by linear programming."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.optimize import linprog

from cohora.errors import CohoraError
from cohora.report.disclosure import baseline_table, hide_attrition, hide_counts, hide_crosstab

LEAST = 11
COUNTS = st.sampled_from([0, 0, 1, 1, 2, 5, 9, 10, 11, 12, 20, 50, 300])


def room(target, sums, shown, least=0):
    """How far ``target @ x`` can move, given the ``sums @ x`` that are shown."""
    known = [(one, value) for one, value in zip(sums, shown, strict=True) if value is not None]
    if not known:
        return np.inf
    a, b = zip(*known, strict=True)
    bounds = [(one, None) for one in np.broadcast_to(least, len(target))]
    low, high = (linprog(sign * target, A_eq=a, b_eq=b, bounds=bounds) for sign in (1, -1))
    assert low.success, "what is shown contradicts itself"
    return -high.fun - low.fun if high.success else np.inf


def assert_no_small_sum_is_known(truth, sums, shown, targets, least=0):
    for one, value in zip(sums, shown, strict=True):
        assert value in (None, one @ truth)
    for target in targets:
        if 0 < target @ truth < LEAST:
            assert room(target, sums, shown, least) > 0.5, (target, shown)


def subsets(size):
    return [sum(some) for n in (1, 2, size) for some in combinations(np.eye(size), n)]


def grand_total(counts):
    return hide_counts([int(np.sum(counts))], LEAST)[0]


@given(st.lists(COUNTS, min_size=1, max_size=5))
def test_parts_of_a_total(counts):
    shown = hide_counts(counts, LEAST)
    sums = [*np.eye(len(counts)), np.ones(len(counts))]
    targets = subsets(len(counts))
    assert_no_small_sum_is_known(
        counts, sums, [*shown, grand_total(counts)], targets, np.sign(counts)
    )
    if not any(0 < count < LEAST for count in counts):
        assert shown == counts


@pytest.mark.parametrize(
    ("counts", "patients", "shown"),
    [
        ([3, 200, 0, 40], None, [None, 200, 0, None]),
        ([6, 6, 40], None, [None, None, 40]),
        ([30, 200, 40], [2, 150, 40], [None, 200, None]),
        ([1] * 11 + [40], None, [None] * 12),
        ([5, 0], None, [None, None]),
        ([], None, []),
    ],
)
def test_no_more_is_hidden_than_needed(counts, patients, shown):
    assert hide_counts(counts, LEAST, patients) == shown


def table_sums(rows, columns):
    """Cells, row totals, column totals and the grand total, as sums of the flattened cells."""
    across, down = np.kron(np.eye(rows), np.ones(columns)), np.kron(np.ones(rows), np.eye(columns))
    return [*np.eye(rows * columns), *across, *down, np.ones(rows * columns)]


@given(arrays(int, array_shapes(min_dims=2, max_dims=2, max_side=4), elements=COUNTS))
def test_crosstab(counts):
    cells, rows, columns = hide_crosstab(counts, LEAST)
    flat = [cell for row in cells for cell in row]
    shown, sums = [*flat, *rows, *columns, grand_total(counts)], table_sums(*counts.shape)
    hidden = np.array([cell is None for cell in flat])
    targets = sums + [one * hidden for one in sums[counts.size :]]
    assert_no_small_sum_is_known(counts.ravel(), sums, shown, targets)
    assert columns == hide_counts(counts.sum(axis=0), LEAST)
    assert hidden.any() == ((counts > 0) & (counts < LEAST)).any()


def test_a_cell_that_bridges_two_hidden_blocks_is_safe():
    # Two hidden cells in each row and column are not enough here: the 5 could be solved for.
    counts = np.array([[6, 6, 50, 50], [6, 6, 5, 50], [50, 50, 6, 6], [50, 50, 6, 6]])
    cells, rows, columns = hide_crosstab(counts, LEAST)
    shown = [*np.ravel(cells), *rows, *columns, counts.sum()]
    assert room(np.eye(16)[6], table_sums(4, 4), shown) >= LEAST


def test_crosstab_keeps_what_is_safe():
    cells, rows, columns = hide_crosstab([[3, 40], [20, 60], [90, 500]], LEAST)
    assert cells == [[None, None], [None, None], [90, 500]]
    assert (rows, columns) == ([43, 80, 590], [113, 600])


def attrition(removed, final, patients=None):
    removed = [0, *removed]
    return pl.DataFrame(
        {
            "step": [f"step {n}" for n in range(len(removed))],
            "removed": removed,
            "remaining": final + sum(removed) - np.cumsum(removed),
            "removed_patients": removed if patients is None else [0, *patients],
        }
    )


@given(st.lists(COUNTS, max_size=5), COUNTS)
def test_attrition(removed, final):
    shown = hide_attrition(attrition(removed, final), LEAST)
    truth = [*removed, final]
    sums = [*np.eye(len(truth))[:-1], *np.triu(np.ones((len(truth), len(truth))))]
    values = [*shown["removed"][1:], *shown["remaining"]]
    assert_no_small_sum_is_known(truth, sums, values, sums + subsets(len(truth)), np.sign(truth))
    if final >= LEAST:
        assert shown["remaining"][-1] == final
        assert (shown["remaining"][0] is None) == (0 < sum(removed) < LEAST)


def test_attrition_keeps_both_ends():
    shown = hide_attrition(attrition([15, 5, 4, 1, 3, 0], 247), LEAST)
    assert shown["removed"].to_list() == [0, 15, None, None, None, None, 0]
    assert shown["remaining"].to_list() == [275, 260, None, None, None, 247, 247]
    assert shown.dtypes == [pl.String, pl.Int64, pl.Int64]


def test_attrition_counts_patients_and_not_only_rows():
    shown = hide_attrition(attrition([40, 90], 500, patients=[2, 80]), LEAST)
    assert shown["remaining"].to_list() == [630, None, 500]
    few = attrition([40], 500).with_columns(remaining_patients=pl.Series([45, 5]))
    assert hide_attrition(few, LEAST)["remaining"].to_list() == [540, None]


@pytest.mark.parametrize(
    "call",
    [
        lambda: hide_counts([-1, 20], LEAST),
        lambda: hide_counts([1.5], LEAST),
        lambda: hide_counts([20], 0),
        lambda: hide_counts([20, 30], LEAST, [20]),
        lambda: hide_crosstab([20, 30], LEAST),
        lambda: hide_attrition(attrition([20], 50).with_columns(remaining=50), LEAST),
        lambda: hide_attrition(attrition([20], 50).drop("removed_patients"), LEAST),
    ],
)
def test_bad_counts_are_refused(call):
    with pytest.raises(CohoraError):
        call()


@given(arrays(int, (3, 2), elements=COUNTS))
def test_baseline_table(counts):
    label = np.tile([1, 0], 3).repeat(counts.ravel())
    ward = pl.Series(["A", "B", None]).gather(np.arange(3).repeat(counts.sum(axis=1)))
    people = pl.DataFrame({"patient_id": np.arange(len(label)), "label": label, "Ward": ward})
    frame = baseline_table(people, outcome="death", min_count=LEAST).frame
    assert frame.filter(pl.col("count").is_null())["percent"].is_null().all()

    rare = counts.sum(axis=1) < LEAST
    rows = {None: [1, 1, 1], "A": [1, 0, 0], "B": [0, 1, 0], "Not recorded": [0, 0, 1]}
    rows["Other"] = [*rare[:2], 0]
    columns = {"all": [1, 1], "with_outcome": [1, 0], "without_outcome": [0, 1]}
    sums = [np.kron(rows[c], columns[g]) for c, g in frame.select("category", "group").rows()]
    assert_no_small_sum_is_known(counts.ravel(), sums, frame["count"], table_sums(3, 2))
