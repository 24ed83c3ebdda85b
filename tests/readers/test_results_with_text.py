"""A number, its unit and its flag are parsed apart; other text never becomes a number."""

from types import SimpleNamespace

import polars as pl
import pytest

from cohora.readers.cells.column import Column, Conventions
from cohora.readers.cells.numbers import results


def parse_results(values):
    notes = []
    column = Column(
        name="value",
        values=pl.Series(values),
        positions=pl.Series(range(len(values))),
        table=SimpleNamespace(numbers_as_text=False, decimal_comma_likely=False),
        conventions=Conventions(decimal="."),
        whole=lambda: iter([pl.Series(values)]),
        siblings=lambda: iter([]),
        note=lambda problem, count, action: notes.append(count),
    )
    return results(column).select("number", "unit", "flag", "text").rows(), notes


NUMBERS = {
    "5.9 mmol/L H": (5.9, "mmol/L", "H"),
    "5.9 mmol / L": (5.9, "mmol / L", None),
    "2.9 mmol/L L": (2.9, "mmol/L", "L"),
    "2.9 L": (2.9, None, "L"),
    "2.9L": (2.9, None, "L"),
    "2.9 (L)": (2.9, None, "L"),
    "2.9 [H]": (2.9, None, "H"),
    "2 L/min": (2, "L/min", None),
    "12 h": (12, "h", None),
    "6.1 (slightly haemolysed, repeat)": (6.1, None, "slightly haemolysed, repeat"),
    "6.1 hemolyzed": (6.1, None, "hemolyzed"),
    "6.1 mEq/L (H) (hemolyzed)": (6.1, "mEq/L", "H, hemolyzed"),
    "6.1 (mmol/L)": (6.1, "mmol/L", None),
    "6.1 H (3.5-5.1)": (6.1, None, "H"),
    "7.2 High": (7.2, None, "High"),
    "7.2 LOW": (7.2, None, "LOW"),
    "7.2 mg/dL, critical high": (7.2, "mg/dL", "critical high"),
    "7.2*": (7.2, None, "*"),
    "7,2 ↑": (7.2, None, "↑"),
    "-3.5 mmol/L L": (-3.5, "mmol/L", "L"),
    "<0.01 ng/mL": (0.01, "ng/mL", None),
    "11.5 10^9/L": (11.5, "10^9/L", None),
    "11.5 x 10^9/L H": (11.5, "x 10^9/L", "H"),
    "11.5x10E9/L": (11.5, "x10E9/L", None),
    "11.5 10*3/uL": (11.5, "10*3/uL", None),
    "250 10⁹/L": (250, "10^9/L", None),
    "250 109/L": (250, "10^9/L", None),
    "18 /min": (18, "/min", None),
    "18/min": (18, "/min", None),
    "18 breaths per minute": (18, "breaths per minute", None),
    "120 mm Hg": (120, "mm Hg", None),
    "120 mm[Hg] H": (120, "mm[Hg]", "H"),
    "40 [IU]/L": (40, "[IU]/L", None),
    ">60 mL/min/1.73 m²": (60, "mL/min/1.73 m2", None),
    "37.5 °C": (37.5, "°C", None),
    "45% H": (45, "%", "H"),
    "3 widgets": (3, "widgets", None),
}
TEXTS = [
    *("1:160", "1/160", "1 in 160", "3-5", "3 - 5 /hpf", "3 to 5", "2+", "2+ (moderate)", "2 plus"),
    *("120/80", "120/80 mmHg", "120 / 80 (H)", "120 (80)", "5 ft 10 in", "3x4", "2nd", "10:30"),
    *("2021-03-04", "4/3/2021", "4 Mar 2021", "04MAR2021", "4/Mar/2021", "4 March", "10 am"),
    *("(3.5)", "3.5-", "3.5 -", "3.5 (-)", "(3.5) mmol/L", "3.5- mmol/L", "2 samples were lost"),
]


def test_number_unit_and_flag_are_separated():
    rows, notes = parse_results(list(NUMBERS))
    assert dict(zip(NUMBERS, rows, strict=True)) == {
        cell: (*expected, None) for cell, expected in NUMBERS.items()
    }
    assert notes == []


def test_other_text_stays_text():
    assert parse_results(TEXTS)[0] == [(None, None, None, text) for text in TEXTS]


@pytest.mark.parametrize(
    "values",
    [
        ["1.5", "inf", "-Infinity", "1e308", "1E999 mg/dL", "NaN", None],
        [1.5, float("inf"), float("-inf"), 1e308, -1e39, float("nan"), None],
    ],
)
def test_infinite_values_are_missing_and_counted(values):
    rows, notes = parse_results(values)
    assert rows == [(1.5, None, None, None), *[(None,) * 4] * 6]
    assert notes == [4]
