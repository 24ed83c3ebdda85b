"""Which codes each history holds: the 0-or-1 matrix that a phenotype tree grows from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl
from pydantic import BaseModel
from scipy import sparse

from cohora import codes
from cohora.cohorts.conditions import is_covered
from cohora.cohorts.histories import Histories, histories
from cohora.features import abnormal
from cohora.features import demographics as people
from cohora.features.named import COUNT, feature_code
from cohora.features.naming import feature_names
from cohora.records import Records
from cohora.records import events as ev
from cohora.records.concepts import CODING, Domain, get_domain
from cohora.records.concepts import SCHEMA as CONCEPT_SCHEMA

Kind = Literal["diagnoses", "procedures", "drugs", "labs", "demographics", "other"]

_DOMAINS: dict[Kind, Domain] = {
    "diagnoses": "diagnosis",
    "procedures": "procedure",
    "drugs": "drug",
    "labs": "measurement",
}
_DEMOGRAPHICS = f"{people.CODES}|^{ev.AGE}//"
_FINDING = f"//({'|'.join(sorted(set(abnormal.FLAGS.values())))})$"
_NO_CONCEPTS = pl.DataFrame(schema=CONCEPT_SCHEMA)
_NOT_ABOUT_HEALTH = f"^(?:{ev.SITE}|ICU_|MEDS_|{CODING})"
_CODE = pl.col("code")
# The sign that joins the codes of a path cannot be part of one.
_JOINER, _ESCAPED = ">", "%3E"
_PAIRS = pl.Schema({"row": pl.UInt32(), "code": pl.String()})


def is_kind(kind: Kind, concepts: pl.DataFrame = _NO_CONCEPTS) -> pl.Expr:
    """Whether `code`, or a column made of it, is of `kind`: by `concepts`, else by its prefix."""
    if kind == "demographics":
        return _CODE.str.contains(_DEMOGRAPHICS)
    domain = get_domain(concepts, _CODE.str.replace(_FINDING, "")).fill_null("")
    if kind != "other":
        return domain == _DOMAINS[kind]
    return (
        ~domain.is_in(list(_DOMAINS.values()))
        & ~_CODE.str.contains(f"{_DEMOGRAPHICS}|{_NOT_ABOUT_HEALTH}")
        & ~_CODE.is_in(ev.SPECIAL_CODES)
    )


class Coding(BaseModel):
    """How events become columns. It is fixed on the training patients, and saved."""

    include: list[Kind]
    level: Literal["code"] | codes.Level
    revision: Literal["ICD9CM", "ICD10CM"] | None
    age_bands: list[int]
    ranges: list[tuple[str, str, float, float]] = []
    who_hierarchy: bool = True
    by_domain: bool = False
    """Whether a code's kind is its declared domain. Older trees were grown by prefix alone."""

    def is_kind(self, kind: Kind, records: Records) -> pl.Expr:
        return is_kind(kind, records.concepts if self.by_domain else _NO_CONCEPTS)

    @property
    def usual_ranges(self) -> pl.DataFrame:
        return pl.DataFrame(self.ranges, abnormal.RANGES, orient="row")

    def columns(self, records: Records) -> pl.DataFrame:
        """`code, column`: the column that each of the records' plain codes counts towards."""
        kinds = [kind for kind in self.include if kind not in ("labs", "demographics")]
        plain = [self.is_kind(kind, records) for kind in kinds]
        written = records.codes.filter(pl.any_horizontal(False, *plain)).select("code")
        column = written.select(feature_code(_CODE)).to_series()
        # Translation comes first: a category alone often has no one counterpart.
        if self.revision is not None:
            column = codes.translate(column, self.revision)
        if self.level != "code":
            column = codes.roll_up(column, self.level, self.who_hierarchy)
        return written.with_columns(column=_escaped(column))


@dataclass(frozen=True)
class Presence:
    matrix: sparse.csr_array
    """(histories, codes)"""
    codes: list[str]

    def rows(self, which: np.typing.NDArray[np.bool_]) -> "Presence":
        return replace(self, matrix=self.matrix[which])


def presence(
    records: Records, index: pl.DataFrame, coding: Coding, only: Sequence[str] | None = None
) -> Presence:
    """A row for each `subject_id, time`; the columns are `only`, or else all that occur."""
    pairs = pl.concat([pl.DataFrame(schema=_PAIRS), *_pairs(records, index, coding, only)])
    names = pairs["code"].unique().sort().to_list() if only is None else list(only)
    pairs = pairs.with_columns(_CODE.cast(pl.Enum(names), strict=False).to_physical()).drop_nulls()
    at = tuple(column.cast(pl.Int32).to_numpy() for column in pairs)
    matrix = sparse.csr_array((np.ones(pairs.height), at), shape=(index.height, len(names)))
    matrix.data[:] = 1
    return Presence(matrix, names)


def having(records: Records, index: pl.DataFrame, conditions: Sequence[str]) -> pl.Series:
    """Whether each history has every one of `conditions`, or a code under it."""
    has = pl.repeat(True, index.height, eager=True)
    for condition in conditions:
        found = np.zeros(index.height, dtype=bool)
        for cut in histories(records, index, is_covered([condition], records)):
            found[cut.index["row"].to_numpy()] = cut.stop > cut.first
        has &= pl.Series(found)
    return has


def column_names(columns: Sequence[str], records: Records) -> list[str]:
    """Each column in a clinician's words, without its code."""
    written = pl.DataFrame({"code": columns}, {"code": pl.String}).with_columns(
        _CODE.str.replace_all(_ESCAPED, _JOINER)
    )
    is_lab = is_kind("labs") | is_kind("labs", records.concepts)
    described = written.select(
        code=pl.when(is_lab).then(_CODE.str.replace(_FINDING, "")).otherwise(_CODE),
        detail=pl.when(is_lab).then(_CODE.str.extract(_FINDING)).fill_null(""),
        statistic=pl.lit(COUNT),
    )
    names = codes.names(written["code"], records.codes["code"]).fill_null(
        feature_names(described, records.codes)
    )
    return names.str.strip_prefix("DIAGNOSIS/").to_list()


def _pairs(
    records: Records, index: pl.DataFrame, coding: Coding, only: Sequence[str] | None
) -> Iterator[pl.DataFrame]:
    columns = coding.columns(records)
    if only is not None:
        columns = columns.filter(pl.col("column").is_in(only))
    # A code of no known kind that carries a number is a measurement, not a condition.
    unmeasured = pl.col("numeric_value").is_null()
    is_other = coding.is_kind("other", records)
    measurable = columns.filter(is_other | _CODE.str.starts_with("SNOMED/"))["code"]
    plain = _CODE.is_in(columns["code"].implode()) & (
        unmeasured | ~_CODE.is_in(measurable.implode())
    )
    for cut in histories(records, index, plain) if columns.height else ():
        yield _held(cut, cut.events["code"].replace_strict(*columns, return_dtype=pl.String))
    if "labs" in coding.include:
        labs = records.codes.filter(coding.is_kind("labs", records))["code"]
        for cut in histories(records, index, _CODE.is_in(labs.implode())):
            yield _held(cut, _escaped(abnormal.findings(cut, coding.usual_ranges)))
    if "demographics" in coding.include:
        for facts in people.demographics(records, index, coding.age_bands):
            found = _escaped(f"{facts.name.upper()}//" + facts).to_frame("code")
            yield found.with_row_index("row").drop_nulls()


def _held(cut: Histories, column: pl.Series) -> pl.DataFrame:
    """`row, code`, given each event's column."""
    events = cut.events.select("subject_id").with_columns(code=column)
    first = _CODE.is_not_null() & pl.struct("subject_id", "code").is_first_distinct()
    seen = replace(cut, events=events).spread(first).drop_nulls("code")
    return seen.select(row=cut.index["row"].gather(seen["history"]), code="code")


def _escaped(column: pl.Series) -> pl.Series:
    return column.str.replace_all(_JOINER, _ESCAPED, literal=True)
