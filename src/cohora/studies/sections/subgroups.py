"""Whether a model serves each kind of patient, and each site, alike."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from cohora.cohorts.sites import sites_of
from cohora.report import Block, Chart, Section, Table, Text
from cohora.report.cells import HIDDEN, format_count
from cohora.report.charts import risk as charts
from cohora.report.disclosure import hide_counts, hide_crosstab
from cohora.report.disclosure.baseline import NOT_RECORDED, OTHER
from cohora.studies.sections.tested import Estimate, Tested

_AGES = {
    "Under 18": 0,
    "18 to 44": 18,
    "45 to 64": 45,
    "65 to 74": 65,
    "75 to 84": 75,
    "85 or over": 85,
}
_MOST_GROUPS = 12
_REST = "All the rest"
_METRICS = ("auroc", "calibration_intercept", "calibration_slope")
_SCHEMA = {
    **dict.fromkeys(["characteristic", "group"], pl.String),
    **dict.fromkeys(["rows", "with_outcome"], pl.Int64),
    "metric": pl.String,
    **dict.fromkeys(["value", "low", "high"], pl.Float64),
}
# Many groups are looked at, so a gap is named only if it matters and is well beyond chance.
_WORTH_NAMING = {"auroc": 0.05, "calibration_intercept": 0.2}
_BEYOND_CHANCE = 1.4


def section(tested: Tested) -> Section:
    title = "By age, sex, ethnicity and site"
    if tested.test_rate is None:
        text = "The comparison of groups is suppressed, as it would rest on too few test patients."
        return Section(title, [Text(text)])
    kinds = _characteristics(tested)
    rows = [row for kind in kinds for row in _measured(tested, kind)]
    table = pl.DataFrame(rows, _SCHEMA, orient="row")
    compared = table.drop_nulls("value")["characteristic"].unique().to_list()
    lacking = [kind.name.lower() for kind in kinds if kind.name not in compared]
    blocks: list[Block] = []
    if (table := table.filter(pl.col("characteristic").is_in(compared))).height:
        caption = (
            "Test patients, with 95% intervals. An intercept above 0 means that the risks run too "
            "low in that group. Groups with too few outcomes are pooled, or hidden."
        )
        aurocs = table.filter(metric="auroc").drop_nulls("value")
        aurocs = aurocs.with_columns(
            name=pl.Series(map(_named, aurocs["characteristic"], aurocs["group"]), dtype=pl.String)
        )
        blocks += [
            Text(_verdict(tested, table)),
            Table("subgroups", table, caption, _display(tested, table)),
            Chart(
                "subgroups",
                charts.forest(aurocs, "AUROC by group", tested.metric("auroc").value),
                "The dashed line is the AUROC of all test patients.",
            ),
        ]
    if lacking:
        blocks.append(
            Text(f"Not compared, for want of two large enough groups: {', '.join(lacking)}.")
        )
    return Section(title, blocks)


def _characteristics(tested: Tested) -> list[pl.Series]:
    setup = tested.setup
    people = setup.people
    absent = pl.repeat(None, people.height, dtype=pl.String, eager=True)
    years = people.get_column("Age, years", default=absent).cast(pl.Float64)
    bands = [pl.when(years >= start).then(pl.lit(name)) for name, start in reversed(_AGES.items())]
    return [
        pl.select(Age=pl.coalesce(bands)).to_series(),
        *(people.get_column(name, default=absent).alias(name) for name in ("Sex", "Ethnicity")),
        sites_of(setup.records, setup.cohort.labelled).alias("Site"),
    ]


def _measured(tested: Tested, kind: pl.Series) -> Iterator[tuple[Any, ...]]:
    least, group = tested.min_count, pl.col("group")
    everyone = tested.setup.cohort.labelled.with_columns(group=kind.fill_null(NOT_RECORDED))
    own = tested.own.with_columns(everyone["group"].filter(tested.rows))
    behind = {
        label: pl.col("patient_id").filter(pl.col("label") == label).n_unique() for label in (1, 0)
    }
    sizes = own.group_by("group").agg(size=pl.min_horizontal(behind.values()))
    large = sizes.filter(pl.col("size") >= least).sort("size", "group", descending=[True, False])
    kept = set(large["group"].head(_MOST_GROUPS)) - {OTHER, _REST}
    order = [*(one for one in _AGES if one in kept), *sorted(kept - {*_AGES}), _REST]
    pooled = pl.when(group.is_in(kept)).then(group).otherwise(pl.lit(_REST))
    own = own.with_columns(group=pooled)
    parts = {name: part for name in order if (part := own.filter(group=name)).height}
    if len(parts) < 2:
        return
    cells = [[part.filter(label=label) for label in (1, 0)] for part in parts.values()]
    patients = [part["patient_id"].n_unique() for part in parts.values()]
    shown, totals, _ = hide_crosstab(
        [[cell.height for cell in pair] for pair in cells],
        least,
        [[cell["patient_id"].n_unique() for cell in pair] for pair in cells],
        row_patients=patients,
    )
    if _beside_baseline(tested, everyone, kind.name, kept):
        shown, totals = [[None, None]] * len(parts), [None] * len(parts)
    for (name, part), (cases, _), total, pair in zip(
        parts.items(), shown, totals, cells, strict=True
    ):
        # A metric gives away no count, so a group hidden only to cover for another keeps its own.
        enough = all(
            hide_counts([cell.height], least, [cell["patient_id"].n_unique()])[0] for cell in pair
        )
        metrics = tested.evaluated(part).metrics if enough else None
        for metric in _METRICS:
            found = (None,) * 3 if metrics is None else Estimate.of(metrics, tested.model, metric)
            yield (kind.name, name, total, cases, metric, *found)


def _beside_baseline(tested: Tested, everyone: pl.DataFrame, kind: str, kept: set[str]) -> bool:
    """Whether the groups' counts, taken from those of the baseline table, leave a small one."""
    group, patients = pl.col("group"), pl.col("patient_id").n_unique()
    # That table counts the whole cohort, and so gives the patients who were not tested.
    untested = everyone.filter(~tested.rows).group_by(
        pl.when(group.is_in(kept)).then(group), "label"
    )
    if (untested.agg(patients)["patient_id"] < tested.min_count).any():
        return True
    # If all were tested, it may also tell apart the groups that are pooled here. It has no ages.
    pool = everyone.filter(~group.is_in(kept))
    if kind == "Age":
        pool = pool.with_columns(group == NOT_RECORDED)
    sizes = pool.group_by("group", "label").agg(patients)
    small = (sizes["patient_id"] < tested.min_count).any()
    return bool(tested.rows.all() and sizes["group"].n_unique() > 1 and small)


def _named(kind: str, group: str) -> str:
    return group if group.lower().startswith(f"{kind.lower()} ") else f"{kind}: {group}"


def _display(tested: Tested, table: pl.DataFrame) -> pl.DataFrame:
    rows, before = [], None
    for (kind, name), own in table.group_by("characteristic", "group", maintain_order=True):
        auroc, intercept, slope = (Estimate(*row) for row in own["value", "low", "high"].rows())
        figures = (
            [auroc.text(), intercept.text(2), slope.text(2)]
            if auroc.value is not None
            else [HIDDEN] * 3
        )
        counts = map(format_count, own["rows", "with_outcome"].row(0))
        rows.append(["" if kind == before else kind, name, *counts, *figures])
        before = kind
    headings = [" ", "Group", tested.setup.wording.units.capitalize(), "With the outcome", "AUROC"]
    return pl.DataFrame(
        rows, [*headings, "Calibration intercept", "Calibration slope"], orient="row"
    )


def _verdict(tested: Tested, table: pl.DataFrame) -> str:
    faults = []
    for row in (
        table.filter(pl.col("metric").is_in(_WORTH_NAMING)).drop_nulls("low").iter_rows(named=True)
    ):
        is_auroc = row["metric"] == "auroc"
        gap = row["value"] - (tested.metric("auroc").value if is_auroc else 0)
        chance = _BEYOND_CHANCE * (row["high"] - row["low"]) / 2
        if abs(gap) > max(chance, _WORTH_NAMING[row["metric"]]) and not (is_auroc and gap > 0):
            fault = (
                "ranks less well"
                if is_auroc
                else f"gives risks that are too {'low' if gap > 0 else 'high'}"
            )
            kind, name = row["characteristic"].lower(), row["group"]
            whom = f"the pooled {kind} groups" if name == _REST else f"{kind} {name}"
            faults.append(f"{fault} for {name if _named(kind, name) == name else whom}")
    if faults:
        return f"The model {'; '.join(faults)}. Look at those groups before it is used on them."
    return (
        "No group stands out as clearly worse served. Where intervals are wide, a real difference "
        "may have been missed."
    )
