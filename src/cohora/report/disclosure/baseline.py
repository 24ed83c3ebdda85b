"""The baseline table: who is in the cohort, in all and by outcome."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
import polars as pl

from cohora.disclosure.counts import hide_counts
from cohora.disclosure.crosstab import hide_crosstab
from cohora.disclosure.identifiers import refuse_identifiers
from cohora.errors import CohoraError
from cohora.report.blocks import Table
from cohora.report.cells import HIDDEN, UNDEFINED, format_count, format_number

OTHER, NOT_RECORDED = "Other", "Not recorded"

_GROUPS = ("all", "with_outcome", "without_outcome")
_SCHEMA = {
    "characteristic": pl.String,
    "category": pl.String,
    "group": pl.String,
    "count": pl.Int64,
    "percent": pl.Float64,
    "mean": pl.Float64,
    "sd": pl.Float64,
}


@dataclass(frozen=True)
class _Cell:
    text: str
    count: int | None = None
    percent: float | None = None
    mean: float | None = None
    sd: float | None = None


_Rows = dict[str, list[_Cell]]
"""For each category, a cell for each of the groups."""


def baseline_table(people: pl.DataFrame, *, outcome: str, min_count: int) -> Table:
    """Summarise ``people``: a row for each index time, ``patient_id``, ``label`` and the rest.

    Every other column is a characteristic, captioned by its name. ``outcome`` is a noun, such as
    "readmission", for the headings.
    """
    names = _characteristics(people)
    rows = people.select("patient_id", pl.col("label").cast(pl.Int8))
    groups = _groups(rows)
    counts, patients = [len(one) for one in groups], [_patients(one) for one in groups]
    totals = hide_counts(counts[:1], min_count, patients[:1])
    totals += hide_counts(counts[1:], min_count, patients[1:])

    summaries = [("Total", {"": [_Cell(format_count(total), total) for total in totals]})]
    for name in names:
        summaries.append((name, _summarise(rows, people[name], totals, min_count)))

    exported = [
        (name, category or None, group, *astuple(cell)[1:])
        for name, summary in summaries
        for category, cells in summary.items()
        for group, cell in zip(_GROUPS, cells, strict=True)
    ]
    shown = [
        ("" if position else name, category, *(cell.text for cell in cells))
        for name, summary in summaries
        for position, (category, cells) in enumerate(summary.items())
    ]
    headings = ["Characteristic", " ", "All", f"With {outcome}", f"Without {outcome}"]
    return Table(
        "baseline",
        pl.DataFrame(exported, _SCHEMA, orient="row"),
        "Number (% of the column), or mean (standard deviation) of the recorded values.",
        pl.DataFrame(shown, dict.fromkeys(headings, pl.String), orient="row"),
    )


def _characteristics(people: pl.DataFrame) -> list[str]:
    for name in ("patient_id", "label"):
        if name not in people.columns or people[name].has_nulls():
            raise CohoraError(f"The baseline table needs a {name!r} in every row.")
    if wrong := set(people["label"].unique()) - {0, 1}:
        raise CohoraError(f"Column 'label' holds {wrong.pop()!r}. It must be 0 or 1.")
    names = [name for name in people.columns if name not in ("patient_id", "label")]
    refuse_identifiers(names, "The baseline table")
    return names


def _groups(rows: pl.DataFrame) -> list[pl.DataFrame]:
    return [rows, rows.filter(label=1), rows.filter(label=0)]


def _patients(rows: pl.DataFrame) -> int:
    return rows["patient_id"].n_unique()


def _summarise(
    rows: pl.DataFrame, values: pl.Series, totals: Sequence[int | None], min_count: int
) -> _Rows:
    def count(categories: pl.Series, order: Sequence[str]) -> _Rows:
        labelled = rows.with_columns(value=categories.cast(pl.String).fill_null(NOT_RECORDED))
        return _counts(labelled, [*order, NOT_RECORDED], totals, min_count)

    if values.dtype.is_numeric():
        values = values.cast(pl.Float64)
        values = values.set(~values.is_finite().fill_null(False), None)
        means = _means(rows.with_columns(value=values).drop_nulls(), totals, min_count)
        recorded = count(values.is_not_null().replace_strict({True: "Yes", False: None}), ["Yes"])
        recorded.pop("Yes", None)
        return {"Mean (SD)": means, **recorded}
    if values.dtype == pl.Boolean:
        answers = count(values.replace_strict({True: "Yes", False: "No"}), ["Yes", "No"])
        # "No" is the rest, and only lengthens the table.
        return {"Yes": answers["Yes"]} if list(answers) == ["Yes", "No"] else answers
    if not isinstance(values.dtype, pl.String | pl.Enum | pl.Categorical | pl.Null):
        raise CohoraError(
            f"Characteristic {values.name!r} is {values.dtype}. Use text, Booleans or numbers."
        )
    # A rare category's very name can point to a patient. Order is never by size, which would
    # narrow down the hidden counts.
    sized = (
        rows.with_columns(value=values.cast(pl.String))
        .group_by("value")
        .agg(pl.col("patient_id").n_unique())
    )
    common = set(sized.filter(pl.col("patient_id") >= min_count)["value"])
    common -= {None, OTHER, NOT_RECORDED}
    order = values.dtype.categories if isinstance(values.dtype, pl.Enum) else sorted(common)
    kept = [category for category in order if category in common]
    text = values.cast(pl.String).fill_null(NOT_RECORDED)
    return count(text.set(~text.is_in([*kept, NOT_RECORDED]), OTHER), [*kept, OTHER])


def _counts(
    rows: pl.DataFrame, order: Sequence[str], totals: Sequence[int | None], min_count: int
) -> _Rows:
    parts = rows.partition_by("value", as_dict=True)
    present = {one: _groups(parts[one,]) for one in order if (one,) in parts}
    if not present:
        return {}
    counts = np.array([[len(one) for one in groups] for groups in present.values()])
    patients = np.array([[_patients(one) for one in groups] for groups in present.values()])
    cells, overall, _ = hide_crosstab(
        counts[:, 1:],
        min_count,
        patients[:, 1:],
        row_patients=patients[:, 0].tolist(),
        column_patients=[_patients(one) for one in _groups(rows)[1:]],
    )
    return {
        category: [_count(*pair) for pair in zip([whole, *split], totals, strict=True)]
        for category, whole, split in zip(present, overall, cells, strict=True)
    }


def _count(count: int | None, total: int | None) -> _Cell:
    if count is None or total is None:
        return _Cell(HIDDEN)
    if not total:
        return _Cell(format_count(count), count)
    percent = round(100 * count / total, 1)
    return _Cell(f"{format_count(count)} ({percent:.1f}%)", count, percent)


def _means(rows: pl.DataFrame, totals: Sequence[int | None], min_count: int) -> list[_Cell]:
    groups = _groups(rows)
    safe = [
        total is not None and _can_average(group, min_count)
        for group, total in zip(groups, totals, strict=True)
    ]
    # Any two of the three means give the third, so the outcome groups show together or not at all.
    shown = [safe[0], all(safe), all(safe)]
    return [
        _mean(group["value"]) if show else _Cell(HIDDEN)
        for group, show in zip(groups, shown, strict=True)
    ]


def _can_average(rows: pl.DataFrame, min_count: int) -> bool:
    """Whether enough patients have a value, and not just a few depart from the usual one.

    The mean of a column that is 0 for all but three patients is a small count in disguise.
    """
    if rows.is_empty():
        return True
    unusual = rows.filter(pl.col("value") != pl.col("value").mode().min())
    return all(not 0 < _patients(one) < min_count for one in (rows, unusual))


def _mean(values: pl.Series) -> _Cell:
    if values.is_empty():
        return _Cell(UNDEFINED)
    # Sorted, so that the sum does not depend on row order; rounded, as full precision would give
    # away how many values there were.
    numbers = values.sort().to_numpy()
    mean = float(f"{numbers.mean():.4g}")
    sd = float(f"{numbers.std(ddof=1):.4g}") if len(numbers) > 1 else None
    return _Cell(f"{format_number(mean)} ({format_number(sd)})", mean=mean, sd=sd)
