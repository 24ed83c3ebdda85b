"""Which revision each code belongs to, in a column that does not say."""

import polars as pl

from cohora.codes.hierarchy import is_us_code, known
from cohora.codes.spelling import normalise
from cohora.codes.systems import REVISIONS, Kind
from cohora.codes.tables import tree
from cohora.errors import CohoraError


class AmbiguousCodes(CohoraError):
    """`code` belongs to both revisions, and the rest of its column does not settle which."""

    def __init__(self, code: str) -> None:
        super().__init__(code)
        self.code = code

    def __str__(self) -> str:
        return (
            f"The code {self.code!r} exists in both ICD-9 and ICD-10, and the other codes in its "
            "column do not show which is meant. Add a column named system, holding icd9 or icd10."
        )


def judge(codes: pl.Series, kind: Kind) -> pl.Series:
    """The system of each bare code of one column; null for text that is no ICD code."""
    ninth, tenth = REVISIONS[kind]
    as_ninth, as_tenth = normalise(codes, ninth), normalise(codes, tenth)
    is_code = as_ninth.is_not_null() | as_tenth.is_not_null()
    # Negative for the ninth revision, positive for the tenth, zero while undecided.
    lean = _follow_column(_standing(as_tenth) - _standing(as_ninth))
    # In a mixed column, a code that can be billed is likelier than a heading spelt the same.
    lean = _follow_column(lean.zip_with(lean != 0, _billable(as_tenth) - _billable(as_ninth)))
    if len(undecided := codes.filter(is_code & (lean == 0))):
        raise AmbiguousCodes(str(undecided.sort()[0]).strip())
    system = pl.when(is_code).then(pl.when(lean < 0).then(pl.lit(ninth)).otherwise(pl.lit(tenth)))
    return pl.select(system.alias(codes.name)).to_series()


def _standing(full: pl.Series) -> pl.Series:
    """0: cannot be a code; 1: well formed; 2: its category is listed; 3: it is a listed US code."""
    in_category = known(full.str.extract(r"^([^.]*)"))
    return (
        full.is_not_null().cast(pl.Int8)
        + in_category.cast(pl.Int8)
        + is_us_code(full).cast(pl.Int8)
    )


def _billable(full: pl.Series) -> pl.Series:
    return full.is_in(tree().filter("billable")["code"].implode()).fill_null(False).cast(pl.Int8)


def _follow_column(lean: pl.Series) -> pl.Series:
    sides = lean.filter(lean != 0).sign().unique()
    return lean.replace(0, sides.item()) if len(sides) == 1 else lean
