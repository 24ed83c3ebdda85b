"""Which tests a study follows, and in which unit."""

import warnings
from collections.abc import Sequence

import polars as pl

from cohora import codes
from cohora.errors import CohoraError, CohoraWarning
from cohora.features.lab_series import KEY, Lab, census
from cohora.features.naming import feature_names
from cohora.records import Records
from cohora.records import events as ev
from cohora.records.concepts import is_auxiliary, is_domain

_MOST_LISTED = 8
_NOT_TESTS = f"{ev.MEDICINES}|^{ev.AGE}$|^OUTCOME/"


def need_dates(records: Records) -> None:
    if records.info.time == "order":
        raise CohoraError(
            f"These records ({records.info.source}) give the order of visits but no dates, and a "
            "trajectory needs the time of each reading. Use records with dates."
        )


def most_measured(records: Records, index: pl.DataFrame) -> list[Lab]:
    """Every test that someone has at two times, the one with the most such patients first."""
    found = census(records, index, None).filter(
        pl.col("courses") > 0, ~pl.col("code").str.contains(_NOT_TESTS)
    )
    return _labs(records, found.unique("code", keep="first", maintain_order=True))


def named(records: Records, index: pl.DataFrame, asked: Sequence[str]) -> list[Lab]:
    """The tests that the user means, each in the unit in which most patients have a course."""
    present = _present(records)
    wanted = list(dict.fromkeys(code for text in asked for code in _resolved(text, present)))
    found = census(records, index, wanted)
    if not wanted or (absent := [code for code in wanted if code not in found["code"]]):
        fault = (
            f"No patient has a dated, numeric result of {absent[0]} that the study could use."
            if wanted
            else "Name a test with --lab."
        )
        others = [lab.name for lab in most_measured(records, index)[:_MOST_LISTED]]
        raise CohoraError(
            f"{fault} The most measured are: {'; '.join(others)}."
            if others
            else f"{fault} No test in these records has results at two times for any patient."
        )
    return _labs(records, pl.concat(found.filter(code=code).head(1) for code in wanted))


def in_other_units(
    records: Records, index: pl.DataFrame, labs: Sequence[Lab], max_unused_fraction: float = 1
) -> pl.DataFrame:
    """The `census` of the readings that go unused, with their test's `name`. Warns of them.

    Raises if they are `max_unused_fraction` or more of a test's readings.
    """
    found = census(records, index, [lab.code for lab in labs])
    others = []
    for lab in labs:
        own = found.filter(code=lab.code)
        other = own.filter(pl.col("unit") != lab.unit).with_columns(name=pl.lit(lab.name))
        units = ", ".join(unit or "no unit" for unit in other["written_unit"])
        known = f"{lab.name} is followed in {lab.written_unit or 'no unit'}"
        if other.height and other["readings"].sum() >= max_unused_fraction * float(
            own["readings"].sum()
        ):
            raise CohoraError(
                f"{known}, but these records give it in {units}. Convert the values and give "
                "their unit, or run the study on these records."
            )
        if other.height:
            warnings.warn(
                f"{known}; {other['readings'].sum():,} readings in {units} go unused. "
                "Convert them to use them.",
                CohoraWarning,
                stacklevel=4,
            )
        others.append(other)
    return pl.concat(others)


def _present(records: Records) -> pl.DataFrame:
    """One spelling of each code that may be a test, and its name."""
    other = pl.col("code").str.contains(f"{ev.DIAGNOSES}|{ev.PROCEDURES}|{_NOT_TESTS}")
    is_declared = pl.col("code").is_in(records.concepts["code"].implode())
    other |= is_declared & is_domain(records.concepts, "diagnosis", "procedure", "drug")
    other |= is_auxiliary()
    own = records.codes.filter(~other).group_by(key=KEY).agg(pl.col("code").min()).sort("key")
    return own.select("code", description=_names(records, own["key"]))


def _resolved(text: str, present: pl.DataFrame) -> list[str]:
    """The tests in `text`. Its commas part them, unless it is all one test's code or name."""
    spellings = [
        present["code"],
        present["code"].str.replace("^[^/]*/+", ""),
        present["description"],
    ]
    whole = text.strip().lower() in pl.concat(spellings).str.to_lowercase()
    found = []
    for part in filter(None, map(str.strip, [text] if whole else text.split(","))):
        try:
            found.append(codes.resolve(part, present))
        except CohoraError as error:
            # A list of rival tests helps. Advice on diagnosis codes does not.
            if any(f"  {code}  " in str(error) for code in present["code"]):
                raise
            found.append(part)
    return pl.DataFrame({"code": found}, {"code": pl.String}).select(KEY).to_series().to_list()


def _names(records: Records, keys: pl.Series) -> pl.Series:
    columns = pl.DataFrame({"code": keys}).with_columns(statistic=pl.lit("last"), detail=pl.lit(""))
    return feature_names(columns, records.codes)


def _labs(records: Records, found: pl.DataFrame) -> list[Lab]:
    name = pl.col("name")
    found = found.with_columns(name=_names(records, found["code"])).with_columns(
        pl.when(name.is_duplicated())
        .then(pl.format("{} [{}]", name, "code"))
        .otherwise(name)
        .alias("name")
    )
    return [Lab(*row) for row in found.select(Lab._fields).iter_rows()]
