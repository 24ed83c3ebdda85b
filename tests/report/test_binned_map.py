import numpy as np
import polars as pl
import pytest

from cohora.report import Chart
from cohora.report.charts.maps import POOLED, binned_map
from cohora.report.svg import draw


def mapped(sizes):
    names = pl.Series(np.repeat(list("abc")[: len(sizes)], sizes))
    points = np.random.default_rng(0).normal(size=(len(names), 2))
    return points, names, *binned_map(points, names, 11, "Patients")


@pytest.mark.parametrize("sizes", [(11, 21, 22), (500, 37), (9000, 12)])
def test_no_group_has_more_bins_than_its_patients_can_fill(sizes):
    _, _, frame, spec = mapped(sizes)
    assert frame["patients_at_least"].min() >= 11
    filled = frame.group_by("group").agg(pl.sum("patients_at_least")).sort("group")[:, 1]
    assert all(least <= size < 2 * least for least, size in zip(filled, sizes, strict=True))
    assert draw([Chart("map", spec, "")])["map"].startswith("<svg")


def test_a_small_group_is_pooled_with_the_one_that_covers_for_it():
    assert set(mapped((100, 40, 3))[2]["group"]) == {"a", POOLED}
    assert mapped((4, 5))[2].is_empty()


def test_the_order_of_patients_changes_nothing():
    points, names, frame, _ = mapped((80, 50))
    assert binned_map(points[::-1], names.reverse(), 11, "Patients")[0].equals(frame)
