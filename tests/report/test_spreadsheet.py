import csv
from datetime import datetime

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from cohora.errors import CohoraError
from cohora.report.spreadsheet import read_csv, write_csv

TEXT = st.text("'=+-@\t\r\n\",. 05eé", max_size=5)
VALUES = {
    pl.String(): TEXT,
    pl.Categorical(): TEXT,
    pl.Enum(["-", "a"]): st.sampled_from(["-", "a"]),
    pl.Int64(): st.integers(-(2**63), 2**63 - 1),
    pl.Float64(): st.floats(),
    pl.Float32(): st.floats(width=32),
    pl.Boolean(): st.booleans(),
    pl.Date(): st.dates(),
    pl.Time(): st.times(),
    pl.Datetime("us"): st.datetimes(),
    pl.Datetime("us", "Europe/Oslo"): st.datetimes(datetime(1970, 1, 1), datetime(2200, 1, 1)),
    pl.Null(): st.none(),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table [1].csv"


def written(frame, path):
    write_csv(frame, path)
    with path.open(encoding="utf-8", newline="") as file:
        return [row[0] for row in csv.reader(file)]


def test_formulas_are_escaped_and_negative_numbers_are_not(path):
    formulas = ["=cmd()", "+1", "-1+2", "-", "@SUM(A1)", "\tx", "\rx", "-5\n=1"]
    plain = ["-5123", "-0.5", "-1e-07", "a=b", "'quoted'", "007"]
    cells = written(pl.DataFrame({"=name": formulas + plain}), path)
    assert cells == ["'=name", *(f"'{one}" for one in formulas), *plain]
    assert written(pl.DataFrame({"x": [-1.5]}), path) == ["x", "-1.5"]


def test_times_have_a_fraction_only_if_there_is_one(path):
    times = [datetime(2020, 1, 31, 14, 5), datetime(2020, 1, 31, 14, 5, 0, 250000)]
    cells = written(pl.DataFrame({"time": times}), path)
    assert cells[1:] == ["2020-01-31 14:05:00", "2020-01-31 14:05:00.250"]


@given(st.data())
def test_reading_undoes_writing(path, data):
    names = st.sampled_from(["a", "*", "^a$", "=b", 'c,"d"', "-1", "é"])
    height = data.draw(st.integers(0, 5))
    columns = []
    for name in data.draw(st.lists(names, min_size=1, max_size=4, unique=True)):
        dtype = data.draw(st.sampled_from(list(VALUES)))
        values = data.draw(st.lists(st.none() | VALUES[dtype], min_size=height, max_size=height))
        columns.append(pl.Series(values, dtype=dtype).alias(name))
    frame = pl.DataFrame(columns)
    write_csv(frame, path)
    assert_frame_equal(read_csv(path, frame.schema), frame, check_exact=True)


def test_what_cannot_be_held_or_read_is_refused(path):
    with pytest.raises(CohoraError, match="'codes' is List"):
        write_csv(pl.DataFrame({"codes": [["a"]]}), path)
    with pytest.raises(CohoraError, match="could not be read"):
        read_csv(path, {"a": pl.Int64()})
    write_csv(pl.DataFrame({"a": ["x"]}), path)
    with pytest.raises(CohoraError, match="could not be read"):
        read_csv(path, {"a": pl.Int64()})
    with pytest.raises(CohoraError, match="has the columns a, not b"):
        read_csv(path, {"b": pl.String()})
