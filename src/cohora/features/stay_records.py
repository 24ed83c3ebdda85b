"""Each stay as a record of codes, in a chain with the same patient's earlier stays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from cohora import codes
from cohora.cohorts.conditions import is_withheld
from cohora.cohorts.histories import Histories, histories
from cohora.features.ranges import Readings, summarise
from cohora.features.stays import age
from cohora.records import Records
from cohora.records import events as ev
from cohora.records.concepts import get_domain, is_domain

Revision = Literal["icd9", "icd10", "both"]
Indices = NDArray[np.int64]

PERSONAL = f"^(?:{ev.SEX}|{ev.ETHNICITY})"
# A grouper or a clerk worked these out from the stay's diagnoses.
_DERIVED = "^(?:MS)?DRG/|^ADMITTING/"
_CODE = pl.col("code")


@dataclass(frozen=True)
class StayRecords:
    """A patient's records are together, in order of time."""

    patients: Indices
    previous: Indices
    """The row of the record before each; -1 for none."""
    codes: pl.Series
    own: sparse.csr_array
    """(records, codes): 1 for each code since the record before, and for sex and ethnicity."""
    summed: sparse.csr_array
    """(records, codes): how often each code was written up to and including the record."""
    ages: NDArray[np.float64]
    family: pl.DataFrame
    """`column, member, parent`: each code itself and then its ancestors, each with its parent."""
    domains: pl.Series
    """The domain of each of `codes`; null for sex, ethnicity and derived codes."""

    @property
    def is_clinical(self) -> NDArray[np.bool_]:
        """Whether each of `codes` is a diagnosis or a procedure, and so a node of the graph."""
        return self.domains.is_in(["diagnosis", "procedure"]).fill_null(False).to_numpy()

    def rows(self, which: NDArray[np.bool_]) -> Self:
        """`which` holds all of a patient's records or none."""
        place, previous = np.cumsum(which) - 1, self.previous[which]
        return replace(
            self,
            patients=self.patients[which],
            previous=np.where(previous < 0, -1, place[previous]),
            own=self.own[which],
            summed=self.summed[which],
            ages=self.ages[which],
        )

    def spread(self, members: pl.Series, pairs: pl.DataFrame) -> sparse.csr_array:
        """(codes, members): 1 for each `column, member` of `pairs`."""
        found = pairs.join(members.to_frame("member").with_row_index("place"), on="member")
        at = found.select("column", "place").cast(pl.Int32).to_numpy().T
        ones = np.ones(found.height, dtype=np.float32)
        return sparse.csr_array((ones, tuple(at)), shape=(len(self.codes), len(members)))

    def patients_with(self, values: sparse.csr_array) -> Indices:
        """How many patients have each column of `values`, which has a row for each record."""
        owner = np.unique(self.patients, return_inverse=True)[1]
        owners = sparse.csr_array((np.ones(len(owner)), (owner, np.arange(len(owner)))))
        return np.bincount((owners @ values).indices, minlength=values.shape[1])


def chained(stays: pl.DataFrame, asked: pl.DataFrame) -> pl.DataFrame:
    """`row, subject_id, time, previous` for each distinct moment of `stays` and `asked`.

    Only a stay comes before another record, so that one question never changes another's answer.
    """
    moments = pl.concat(
        frame.select("subject_id", "time", stay=pl.lit(frame is stays)) for frame in (stays, asked)
    )
    return (
        moments.drop_nulls("time")
        .group_by("subject_id", "time")
        .agg(pl.col("stay").any())
        .sort("subject_id", "time")
        .with_row_index("row")
        .with_columns(
            previous=pl.when("stay").then("row").forward_fill().shift().over("subject_id")
        )
        .select("subject_id", "time", pl.col("row", "previous").cast(pl.Int64).fill_null(-1))
    )


def stay_records(
    records: Records,
    chain: pl.DataFrame,
    revision: Revision,
    without: Sequence[str] | None = None,
    by_domain: bool = False,
    who_hierarchy: bool = True,
) -> StayRecords:
    """The records of `chain`. With `without`, nothing is read that those codes had a part in.

    With `by_domain`, diagnoses and procedures are selected by their declared domain, not by prefix.
    """
    concepts = records.concepts if by_domain else records.concepts.clear()
    pattern = PERSONAL if without else f"{PERSONAL}|{_DERIVED}"
    is_derived = _CODE.str.contains(_DERIVED)
    is_clinical = is_domain(concepts, "diagnosis", "procedure") & ~is_derived
    written = records.codes.select("code").filter(is_clinical | _CODE.str.contains(pattern))
    names = written["code"]
    if revision != "both":
        names = codes.translate(names, "ICD9CM" if revision == "icd9" else "ICD10CM")
    meanings = written.with_columns(name=names)
    if without:
        for _ in range(2):  # As written, and as translated.
            meanings = meanings.filter(~is_withheld(without, records, meanings["code"]))
            meanings = meanings.select(code="name", name="code")
    vocabulary = meanings["name"].unique().sort()
    meanings = meanings.with_columns(column=vocabulary.search_sorted(meanings["name"]))
    summed, ages = _summed(records, chain, meanings, len(vocabulary))
    previous = chain["previous"].to_numpy()
    if records.info.separate_days:
        previous = np.full_like(previous, -1)
    earlier = summed[np.maximum(previous, 0)].multiply(previous[:, None] >= 0)
    # Most sources give a patient's sex once, and it holds at every stay.
    earlier = earlier.multiply(~vocabulary.str.contains(PERSONAL).to_numpy())
    own = sparse.csr_array(summed > earlier, dtype=np.float32)
    patients = chain["subject_id"].to_numpy()
    domains = vocabulary.to_frame("code").select(pl.when(~is_derived).then(get_domain(concepts)))
    family = _family(vocabulary, who_hierarchy)
    return StayRecords(patients, previous, vocabulary, own, summed, ages, family, domains[:, 0])


def _summed(
    records: Records, chain: pl.DataFrame, meanings: pl.DataFrame, width: int
) -> tuple[sparse.csr_array, NDArray[np.float64]]:
    # The visits' ends are read so that a stay without any code still has a history.
    only = _CODE.is_in([*meanings["code"], ev.AGE, ev.BIRTH, *ev.ENDS])
    blocks, ages = [sparse.csr_array((1, width), dtype=np.float32)], np.full(chain.height, np.nan)
    place, filled = np.zeros(chain.height, dtype=np.int64), 1
    for cut in histories(records, chain, only):
        column = cut.events["code"].replace_strict(
            meanings["code"], meanings["column"], default=-1, return_dtype=pl.Int32
        )
        zeros = np.zeros(len(column))
        readings = Readings(column.to_numpy().copy(), zeros.astype(np.float32), zeros)
        blocks.append(summarise(cut.first, cut.stop, readings, width, ("count",)))
        rows = cut.index["row"].to_numpy()
        ages[rows], place[rows] = _ages(cut), filled + np.arange(len(rows))
        filled += len(rows)
    summed = sparse.vstack(blocks, format="csr")[place]
    summed.sort_indices()
    return summed, ages


def _ages(cut: Histories) -> NDArray[np.float64]:
    stated = (
        cut.spread(_CODE == ev.AGE).group_by("history").agg(stated=pl.col("numeric_value").last())
    )
    index = cut.index.with_row_index("history")
    known = index.join(stated, on="history", how="left", maintain_order="left")
    years = pl.coalesce(age(pl.col("birth"), pl.col("time")), "stated").cast(pl.Float64)
    return known.select(years).to_series().to_numpy()


def _family(vocabulary: pl.Series, who_hierarchy: bool) -> pl.DataFrame:
    selves = vocabulary.to_frame("code").with_row_index("column")
    above = selves.join(
        codes.ancestors(vocabulary, who_hierarchy), on="code", maintain_order="right"
    )
    return (
        pl.concat(
            [selves.select("column", member="code"), above.select("column", member="ancestor")]
        )
        .sort("column", maintain_order=True)
        .with_columns(parent=pl.col("member").shift(-1).over("column"))
    )
