import numpy as np
import polars as pl
import pytest

from cohora.errors import CohoraError
from cohora.report.disclosure import baseline_table

ROW = np.arange(200)


def table(values, label=ROW % 4 == 0, patient=ROW):
    people = pl.DataFrame({"patient_id": patient, "label": label, "X": values})
    return baseline_table(people, outcome="death", min_count=11)


def shown(*args, **kwargs):
    return {row[1]: row[2:] for row in table(*args, **kwargs).display.rows()[1:]}


def test_numbers_show_mean_and_sd():
    result = table(ROW.astype(float))
    assert result.display.columns[2:] == ["All", "With death", "Without death"]
    assert result.display.row(0)[2:] == ("200", "50", "150")
    groups = [ROW, ROW[ROW % 4 == 0], ROW[ROW % 4 != 0]]
    expected = [(one.mean(), one.std(ddof=1)) for one in groups]
    found = result.frame.filter(characteristic="X").select("mean", "sd")
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_missing_numbers_are_counted():
    rows = shown(np.where(ROW < 80, np.nan, 5.0))
    assert rows["Mean (SD)"][0] == "5.00 (0)"
    assert rows["Not recorded"] == ("80 (40.0%)", "20 (40.0%)", "60 (40.0%)")


def test_rare_categories_are_pooled_and_never_named():
    values = ["Ward"] * 100 + [None] * 52 + [f"rare {n // 2}" for n in range(48)]
    rows = shown(values)
    assert list(rows) == ["Ward", "Other", "Not recorded"]
    assert rows["Other"] == ("48 (24.0%)", "12 (24.0%)", "36 (24.0%)")


def test_enums_and_booleans_keep_their_order():
    bands = pl.Series(["young"] * 100 + ["old"] * 100, dtype=pl.Enum(["young", "unused", "old"]))
    assert list(shown(bands)) == ["young", "old"]
    assert list(shown([False] * 80 + [None] * 60 + [True] * 60)) == ["Yes", "No", "Not recorded"]


@pytest.mark.parametrize("values", [ROW.astype(float), ROW < 100])
@pytest.mark.parametrize(
    ("label", "patient"),
    [(ROW % 50 == 0, ROW), (ROW % 4 == 0, np.where(ROW % 4 == 0, 4 * (ROW % 7), ROW))],
    ids=["few rows", "many rows of few patients"],
)
def test_few_outcomes_hide_both_outcome_columns(values, label, patient):
    frame = table(values, label, patient).frame
    figures = pl.col("count", "percent", "mean", "sd").is_not_null()
    assert frame.filter(pl.any_horizontal(figures))["group"].unique().to_list() == ["all"]


@pytest.mark.parametrize(
    "values", [np.where(ROW < 5, ROW, np.nan), (ROW < 3).astype(int)], ids=["recorded", "not 0"]
)
def test_a_mean_that_rests_on_few_patients_is_hidden(values):
    assert shown(values)["Mean (SD)"] == ("hidden",) * 3


def test_a_hidden_mean_cannot_be_had_from_the_other_two():
    values = np.where((ROW % 4 == 0) & (ROW > 8), np.nan, ROW)
    assert shown(values)["Mean (SD)"][1:] == ("hidden", "hidden")


def test_empty_columns_and_groups():
    assert shown([None] * 200)["Not recorded"][0] == "200 (100.0%)"
    assert shown(pl.Series([None] * 200, dtype=pl.Float64))["Mean (SD)"] == ("\N{EN DASH}",) * 3
    assert shown(ROW < 100, label=ROW * 0)["Yes"] == ("100 (50.0%)", "0", "100 (50.0%)")


def test_bad_people_are_refused():
    with pytest.raises(CohoraError, match="0 or 1"):
        table(ROW, label=ROW)
    with pytest.raises(CohoraError, match="'X' is Date"):
        table(pl.Series(ROW).cast(pl.Date))
    people = pl.DataFrame({"patient_id": ROW, "label": ROW % 2, "visit_id": ROW})
    with pytest.raises(CohoraError, match="visit_id"):
        baseline_table(people, outcome="death", min_count=11)
