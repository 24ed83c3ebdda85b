"""Numbers that stand for "no result"."""

import numpy as np
import polars as pl
from hospital import count_problem, events, read


def read_values(tests):
    """The stored numbers of each test, given `{code: values}` or `{(code, unit): values}`."""
    tables = []
    for name, values in tests.items():
        code, unit = name if isinstance(name, tuple) else (name, "u")
        columns = {"patient_id": np.arange(len(values)), "value": np.array(values, dtype=float)}
        tables.append(pl.DataFrame(columns).with_columns(code=pl.lit(code), unit=pl.lit(unit)))
    records = read({"labs": pl.concat(tables).with_columns(time=pl.lit("2021-03-01 08:10"))})
    missing = events(records).group_by("code").agg(pl.col("numeric_value").null_count())
    return records, {code.removeprefix("LAB/"): count for code, count in missing.iter_rows()}


def test_repeated_impossible_values_are_missing_and_counted():
    creatinine = np.random.default_rng(0).lognormal(0, 0.4, 200).round(2)
    sentinels = [9999999, 99999, 9999, 999, 99, 999.9, 8888, -999, -99, -1, 123456, 2147483647]
    tests = {f"with {value}": [*creatinine, *[value] * 16] for value in sentinels}
    tests["several"] = [*creatinine, *[9999999] * 8, *[-999] * 8]
    records, missing = read_values(tests)
    assert missing == dict.fromkeys(tests, 16)
    assert count_problem(records, "Placeholder results") == 16 * len(tests)


def test_a_lone_sentinel_is_missing_in_a_file_of_one_patient():
    tests = {"alone": [9999999], "few": [1.1, 9999, 0.9], "negative": [140, -999]}
    tests |= {"infinite": [np.inf], "huge": [1e308], "large": [1e30]}
    assert read_values(tests)[1] == dict.fromkeys(tests, 1)


def test_possible_values_are_kept():
    rng = np.random.default_rng(0)
    tests = {
        "saturation": [*rng.integers(88, 101, 200), *[99] * 40],
        "platelets": [*rng.integers(20, 700, 200), 999, 999, 999],
        "base excess": [*rng.integers(-12, 8, 200), *[-1, -9] * 10],
        "viral load": [*10 ** rng.uniform(1, 7, 200), *[10_000_000] * 9, 9999999],
        "kinase": [*rng.integers(30, 300, 200), 48211],
        "heparin": [10] * 300 + [5000] * 100,
        "culture": [0, 1000] * 50 + [100_000] * 20,
        "hCG": [*rng.uniform(1, 4, 100), *[10_000] * 5],
        "one glucose": [99],
        ("two units", "K/uL"): rng.integers(150, 400, 200),
        ("two units", "/uL"): [250_000] * 5,
    }
    assert not any(read_values(tests)[1].values())
