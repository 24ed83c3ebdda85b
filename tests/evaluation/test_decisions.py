"""Decision curves and cut-offs, against dcurves and against counting."""

from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import precision_score, recall_score

from cohora import CohoraError
from cohora.evaluation import cut_offs, decision_curve


def test_decision_curves_agree_with_dcurves(predictions):
    from dcurves import dca

    thresholds = np.arange(0, 0.99, 0.02)  # 0.5 is one of the tied risks.
    risks = {name: own["risk"].to_numpy() for (name,), own in predictions.group_by("model")}
    labels = predictions.filter(model="true")["label"].to_numpy()
    theirs = dca(
        pd.DataFrame({"y": labels, **risks}), "y", list(risks), thresholds=list(thresholds)
    )
    ours = decision_curve(predictions, thresholds)
    names = {"all": "Flag everyone", "none": "Flag nobody"}
    assert len(theirs) == ours.height
    for name, curve in theirs.groupby("model"):
        own = ours.filter(model=names.get(name, name))["net_benefit"].to_numpy()
        assert own == pytest.approx(curve["net_benefit"].to_numpy(), abs=1e-12)


def test_a_published_curve_is_part_of_the_exact_one(predictions):
    exact, shown = decision_curve(predictions), decision_curve(predictions, min_count=11)
    assert 0 < shown.filter(model="true").height < exact.filter(model="true").height
    exact = decision_curve(predictions, shown["threshold"])
    assert shown.join(exact, on=shown.columns, how="anti").is_empty()


def test_a_threshold_of_one_is_refused(predictions):
    with pytest.raises(CohoraError, match="below 1"):
        decision_curve(predictions, [0.5, 1])


def test_cut_offs_are_those_of_counting(predictions):
    table = cut_offs(predictions)
    for row in table.iter_rows(named=True):
        own = predictions.filter(model=row["model"])
        label, flagged = own["label"].to_numpy(), (own["risk"] >= row["threshold"]).to_numpy()
        assert row["share_flagged"] == pytest.approx(flagged.mean())
        assert row["sensitivity"] == pytest.approx(recall_score(label, flagged))
        assert row["precision"] == pytest.approx(precision_score(label, flagged))
        assert row["specificity"] == pytest.approx(recall_score(label, flagged, pos_label=0))
        assert row["precision_low"] <= row["precision"] <= row["precision_high"]
    assert 0.1 in table.filter(model="true", rule="capacity")["share_flagged"]


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(40, 1500), st.integers(1, 3))
def test_no_two_cut_offs_differ_by_a_small_count(seed, size, digits):
    rng = np.random.default_rng(seed)
    risk = rng.beta(1, 4, size).round(digits)
    rows = pl.DataFrame(
        {"patient_id": rng.integers(size // 2, size=size), "model": "m", "risk": risk}
    ).with_columns(label=pl.Series(rng.binomial(1, risk)))
    cuts = sorted(set(cut_offs(rows, min_count=11)["threshold"]))
    for low, high in pairwise([0, *cuts, 2] if cuts else []):
        band = rows.filter(pl.col("risk").is_between(low, high, closed="left"))
        patients = band.group_by("label").agg(pl.col("patient_id").n_unique())["patient_id"]
        assert (patients >= 11).all()
