"""Checks of the names, units and values of measurements."""

from collections.abc import Iterator, Sequence

import polars as pl

from cohora.features.named import COUNT, KEY, VALUE
from cohora.features.naming import feature_names
from cohora.records import Records
from cohora.records import events as ev
from cohora.studies.matching.diagnostics import MIN_PATIENTS, PREVALENT_FRACTION, Mismatch

_NEARLY_ALL = 0.8
_FAR = 3
_MAX_UNREAD_FRACTION = 0.05
_CODE, _STATISTIC = pl.col("code"), pl.col("statistic")
_IS_TEST = ~_STATISTIC.is_in([COUNT, VALUE]) & ~_CODE.str.contains(ev.MEDICINES)


def find_name_mismatches(
    trained: pl.DataFrame,
    found: pl.DataFrame,
    patients: int,
    records: Records,
    key_tests: Sequence[str],
) -> Iterator[Mismatch]:
    """Find prevalent tests that are absent, renamed or in another unit."""
    trained, found, test = trained.filter(_IS_TEST), found.filter(_IS_TEST), ["code", "detail"]
    usual = trained.filter("usual").unique("code", keep="first", maintain_order=True)
    found = found.group_by(test).agg(pl.col("patients").max()).sort(test)
    strange = found.join(trained, on=test, how="anti", maintain_order="left")
    familiar = found.join(trained, on=test, how="semi")["code"]
    absent = usual.filter(~_CODE.is_in(familiar.implode()))
    if (converted := absent.filter(_CODE.is_in(strange["code"].implode()))).height:
        here = strange.filter(_CODE.is_in(converted["code"].implode()))
        yield Mismatch(
            f"The model knows {format_names(converted, records)}, but these records give another "
            f"unit or none: {format_names(here, records)}. Convert the values and give their "
            "unit, or train a model on these.",
            is_fatal=True,
        )
        return
    if (mixed := strange.filter(_CODE.is_in(usual["code"].implode()))).height:
        unread = mixed.filter(_CODE.is_in(list(key_tests)))["patients"].sum()
        yield Mismatch(
            "Results in a unit that the model does not know go unused: "
            f"{format_names(mixed, records)}. Convert them to the training records' unit.",
            is_fatal=unread >= max(1, _MAX_UNREAD_FRACTION * patients),
        )
    new = strange.filter(~_CODE.is_in(trained["code"].implode()))
    enough = patients >= MIN_PATIENTS
    if absent.height and (enough or new.height):
        names = format_names(absent, records)
        message = f"Most training patients had {names}, and no patient here has."
        renamed = (
            new
            if absent.height == usual.height
            else new.filter(pl.col("patients") >= PREVALENT_FRACTION * patients)
        )
        if enough and renamed.height:
            yield Mismatch(
                f"{message} These have {format_names(renamed, records)}. Use the training records' "
                "names.",
                is_fatal=True,
            )
        elif enough and (2 * absent.height > usual.height or set(absent["code"]) & set(key_tests)):
            yield Mismatch(
                f"{message} Add those results, or train a model without them.", is_fatal=True
            )
        else:
            yield Mismatch(
                f"{message} If it has another name here, the risks are wrong until it is renamed."
            )


def find_value_mismatches(
    trained: pl.DataFrame, found: pl.DataFrame, records: Records
) -> Iterator[Mismatch]:
    """Find values outside the training range, as after an undeclared change of unit."""
    readings = (_IS_TEST & _STATISTIC.is_in(["last", "mean"])) | (_CODE == ev.AGE)
    known = trained.filter(readings, pl.col("patients") >= MIN_PATIENTS, _STATISTIC != COUNT)
    both = known.join(found, on=KEY.names(), suffix="_here", maintain_order="left")
    both = both.unique(["code", "detail"], keep="first", maintain_order=True)
    both = both.filter(pl.col("outside") >= _NEARLY_ALL)
    typical, low, high = pl.col("typical"), pl.col("low"), pl.col("high")
    many = pl.col("patients_here") >= MIN_PATIENTS
    far = (low > 0) & ~typical.is_between(low / _FAR, high * _FAR)
    for rows, is_fatal in ((both.filter(many), True), (both.filter(~many & far), False)):
        if rows.height:
            yield Mismatch(
                f"Nearly all values of {format_names(rows, records)} lie outside the range that "
                "the model was trained on. Convert them if their unit differs, or train a model on "
                "patients like these.",
                is_fatal,
            )


def format_names(tests: pl.DataFrame, records: Records) -> str:
    names = feature_names(tests.with_columns(statistic=pl.lit("last")), records.codes)
    return ", ".join(names.head(5)) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
