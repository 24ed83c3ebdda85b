import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.stats import binomtest
from sklearn import metrics

from cohora.errors import CohoraError
from cohora.evaluation import (
    calibration_curve,
    cut_offs,
    decision_curve,
    precision_recall_curve,
    risk_groups,
    roc_curve,
)

CURVES = (roc_curve, precision_recall_curve, calibration_curve)


def one_model(patient, label, risk):
    frame = pl.DataFrame({"patient_id": patient, "label": label, "risk": risk})
    return frame.with_columns(model=pl.lit("m"))


@pytest.mark.parametrize("model", ["true", "tied"])
def test_points_lie_on_the_exact_curves(predictions, model):
    label, risk = predictions.filter(model=model).select("label", "risk")
    precision, recall, _ = metrics.precision_recall_curve(label, risk)
    exact = {
        roc_curve: np.column_stack(metrics.roc_curve(label, risk, drop_intermediate=False)[:2]),
        precision_recall_curve: np.column_stack([recall, precision]),
    }
    for curve, expected in exact.items():
        points = curve(predictions, min_count=11).filter(model=model).drop("model").to_numpy()
        assert 4 <= len(points) <= 51
        assert np.abs(points[:, None] - expected).sum(axis=2).min(axis=1).max() < 1e-12


@given(
    st.lists(st.tuples(st.integers(0, 25), st.integers(0, 1), st.integers(0, 30)), min_size=20),
    st.integers(1, 6),
)
def test_every_step_covers_enough_patients(rows, min_count):
    patient, label, level = np.array(rows).T
    curve = roc_curve(one_model(patient, label, level / 30), min_count=min_count)
    assert curve.is_empty() == any(len(set(patient[label == y])) < min_count for y in (0, 1))
    if curve.height:
        flagged = curve.drop("model").to_numpy() @ [(1 - label).sum(), label.sum()]
        ends = np.round(flagged).astype(int)
        assert (ends[0], ends[-1]) == (0, len(rows))
        for step in np.split(patient[np.argsort(-level)], ends[1:-1]):
            assert len(set(step)) >= min_count


@pytest.mark.parametrize("curve", CURVES)
def test_row_order_does_not_matter(predictions, curve):
    shuffled = predictions.sample(fraction=1, shuffle=True, seed=0)
    assert_frame_equal(
        curve(shuffled, min_count=11), curve(predictions, min_count=11), check_row_order=False
    )


@pytest.mark.parametrize("curve", CURVES)
def test_too_few_patients_give_an_empty_frame(predictions, curve):
    few = predictions.with_columns(pl.col("patient_id").str.tail(1))
    assert_frame_equal(curve(few, min_count=11), curve(predictions, min_count=11).clear())


@pytest.mark.parametrize("repeats", [1, 4])
def test_calibration_has_wilson_intervals_that_repeated_rows_do_not_narrow(repeats):
    rng = np.random.default_rng(0)
    risk = np.linspace(0.01, 0.99, 500)
    label = rng.binomial(1, risk)
    frame = pl.concat([one_model(range(500), label, risk)] * repeats)
    expected = [
        (r.mean(), y.mean(), *binomtest(y.sum(), 50).proportion_ci(method="wilson"))
        for r, y in zip(risk.reshape(10, 50), label.reshape(10, 50), strict=True)
    ]
    curve = calibration_curve(frame, min_count=1).drop("model")
    np.testing.assert_allclose(curve, expected, atol=1e-9)


def test_risk_groups_are_the_outer_fifths():
    label = np.zeros(100, dtype=int)
    label[[0, *range(40, 49), *range(85, 100)]] = 1
    frame = one_model(range(100), label, np.linspace(0, 1, 100))
    groups = risk_groups(frame, min_count=1)
    assert vars(groups.highest) == {"share": 0.2, "rate": 0.75, "share_of_outcomes": 0.6}
    assert vars(groups.lowest) == {"share": 0.2, "rate": 0.05, "share_of_outcomes": 0.04}
    # The lowest fifth has one outcome, so it is widened until it has min_count.
    groups = risk_groups(frame, min_count=3)
    assert groups.highest.share == 0.2
    assert groups.lowest.share_of_outcomes * 25 >= 3
    assert risk_groups(frame, min_count=11) is None
    assert risk_groups(frame.with_columns(risk=0.3), min_count=3) is None


@pytest.mark.parametrize("row_count", [150, 600, 3000])
def test_no_two_points_of_any_curves_differ_by_a_small_count(row_count):
    rng = np.random.default_rng(row_count)
    risk = np.sort(rng.beta(1, 3, row_count))[::-1]
    patient, label = rng.integers(row_count // 2, size=row_count), rng.binomial(1, risk)
    frame = one_model(patient, label, risk)
    # A recalibrated copy has the same ranking.
    both = pl.concat([frame.with_columns(model=pl.lit("copy"), risk=risk**2), frame])
    roc = roc_curve(both, min_count=11).drop("model").to_numpy()
    thresholds = decision_curve(frame, min_count=11).filter(model="m")["threshold"]
    cumulative_risk = np.r_[0, np.cumsum(risk)]
    cut_points = {
        *(roc @ [(1 - label).sum(), label.sum()]).round(),
        *(cut_offs(frame, min_count=11)["share_flagged"] * row_count).round(),
        *((risk >= threshold).sum() for threshold in thresholds),
    }
    start = 0
    for predicted in calibration_curve(frame, min_count=11)["predicted"].reverse():
        means = (cumulative_risk[start + 1 :] - cumulative_risk[start]) / np.arange(
            1, row_count - start + 1
        )
        start += 1 + np.abs(means - predicted).argmin()
        cut_points.add(start)
    assert len(cut_points) > 2
    for rows in np.split(np.arange(row_count), sorted(map(int, cut_points))):
        for outcome in (0, 1):
            assert not 0 < len(set(patient[rows][label[rows] == outcome])) < 11


def test_risk_groups_take_one_model(predictions):
    with pytest.raises(CohoraError, match="one model"):
        risk_groups(predictions, min_count=11)
