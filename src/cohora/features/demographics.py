"""Sex, ethnicity and age band at each index time."""

from collections.abc import Sequence
from itertools import pairwise

import polars as pl

from cohora.cohorts.histories import histories
from cohora.features.stays import age
from cohora.records import Records
from cohora.records import events as ev

CODES = f"^(?:{ev.SEX}|{ev.ETHNICITY}|{ev.AGE}$|{ev.BIRTH}$)"
_SCHEMA = {"row": pl.UInt32, "sex": pl.String, "ethnicity": pl.String, "age": pl.Float64}


def age_bands(starts: Sequence[int]) -> list[str]:
    middle = [f"{start} to {following - 1}" for start, following in pairwise(starts)]
    return [f"under {starts[0]}", *middle, f"{starts[-1]} and over"]


def demographics(records: Records, index: pl.DataFrame, starts: Sequence[int]) -> pl.DataFrame:
    """`sex, ethnicity, age` for each row of `index`, as words; age bands begin at `starts`."""
    code = pl.col("code")
    found = [pl.DataFrame(schema=_SCHEMA)]
    for cut in histories(records, index, code.str.contains(CODES)):
        facts = cut.spread(code.is_not_null())
        people = cut.index.with_row_index("history")
        for name, prefix in (("sex", ev.SEX), ("ethnicity", ev.ETHNICITY), ("stated", ev.AGE)):
            value = pl.col("numeric_value") if prefix == ev.AGE else code.str.strip_prefix(prefix)
            latest = facts.filter(code.str.starts_with(prefix)).unique("history", keep="last")
            people = people.join(latest.select("history", value.alias(name)), "history", "left")
        years = pl.coalesce(age(pl.col("birth"), pl.col("time")), pl.col("stated").cast(pl.Float64))
        found.append(people.select("row", "sex", "ethnicity", age=years))
    band = pl.sum_horizontal(pl.col("age") >= start for start in starts)
    words = pl.when(pl.col("age").is_not_null()).then(
        band.replace_strict(dict(enumerate(age_bands(starts))), return_dtype=pl.String)
    )
    rows = index.with_row_index("row").select("row")
    known = rows.join(pl.concat(found), on="row", how="left", maintain_order="left")
    return known.select("sex", "ethnicity", age=words)
