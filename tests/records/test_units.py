"""Spellings of one unit share a key, and different units never do."""

import polars as pl
import pytest
from planted import QUICK, clinic
from polars.testing import assert_frame_equal

import cohora
from cohora.records.events import unit_key
from cohora.records.units import _load_table, canonicalize_unit, format_unit

SPELLINGS = {
    "10^9/L": "K/uL;10*3/uL;x10E9/L;/nL;thou/mm3;10⁹/L;X10(3)/MCL;10*9/L;x 10^3 cells/µL;Gpt/l",
    "10^12/L": "M/uL;m/uL;10*6/uL;x10E12/L;mill/cumm;/pL;T/L",
    "/uL": "cells/mm3;{cells}/uL;#/uL;10^6/L;per microliter",
    "mmHg": "mm[Hg];mm Hg;MMHG",
    "°C": "Cel;degC;Deg. C;℃;ºC",
    "°F": "[degF];deg F",
    "U/L": "[IU]/L;IU/l;units/L;[iU]/L",
    "mIU/L": "uIU/mL;m[IU]/L;mU/L;µIU/ml",
    "/min": "bpm;{beats}/min;1/min;breaths per minute;insp/min",
    "ng/mL": "ug/L;mcg/L;µg/l;NG/ML",
    "mg/dL": "mg/dl;MG/DL;mg/100mL;mg%",
    "mL/min/1.73m2": "mL/min/{1.73_m2};ml/min/1.73 m²;mL/min/1.73",
    "mEq/L": "meq/L",
    "mmol/L": "MMOL/L",
    "umol/L": "µmol/L",
    "g/L": "G/L",
    "g/dL": "gm/dL",
    "mg/L": "ug/mL",
    "mm/h": "mm/hr",
    "%": "percent",
}


@pytest.mark.parametrize("usual", SPELLINGS)
def test_spellings_share_a_key_that_is_shown_in_its_usual_case(usual):
    written = pl.DataFrame({"unit": [usual, *SPELLINGS[usual].split(";")]})
    assert {format_unit(key) for key in written.select(unit_key()).to_series()} == {usual}


def test_annotations_that_change_the_quantity_are_kept():
    units = ["ng{FEU}/mL", "ng{DDU}/mL", "ng/mL", "K", "10^3", "", "1", "widgets"]
    assert len(set(map(canonicalize_unit, units))) == len(units)


def test_a_missing_unit_has_the_empty_key():
    assert pl.DataFrame({"unit": [None]}).select(unit_key()).item() == ""


def test_every_declared_key_is_canonical():
    table = _load_table()
    for spelling, key in table.identities.items():
        assert canonicalize_unit(spelling) == canonicalize_unit(key) == key


def test_a_model_gives_the_same_risks_for_another_spelling():
    def with_unit(tables, unit):
        return tables | {"labs": tables["labs"].with_columns(unit=pl.lit(unit))}

    tables, labels = clinic(300)
    run = cohora.train(with_unit(tables, "K/uL"), labels=labels, models="logistic", set=QUICK)
    tables, labels = clinic(40, seed=1)
    expected, actual = (
        run.predict(with_unit(tables, unit), at=labels, explain=True)
        for unit in ("K/uL", "10*3/uL")
    )
    assert_frame_equal(actual, expected)
    assert actual["reason_1"].str.starts_with("creatinine (10^9/L) = ").any()
    with pytest.raises(cohora.CohoraError, match="another unit"):
        run.predict(with_unit(tables, "10*6/uL"), at=labels)
