"""Who was studied: the cohort's flow, its outcomes and its baseline table."""

import polars as pl

from cohora.report import Block, Figure, Figures, Flow, Section, Table, Text
from cohora.report.disclosure import baseline_table, format_count, hide_attrition, hide_counts
from cohora.studies.setup import Setup


def summary(setup: Setup) -> list[Block]:
    rows, _, cases = sizes(setup)
    words = setup.wording
    if not rows:
        finding = f"{'No' if rows == 0 else 'Too few'} {words.units} are left to describe."
    elif cases is None:
        finding = (
            f"The cohort has {rows:,} {words.units}. Too few patients had {words.outcome}, or too "
            "few were spared it, for the number to be shown."
        )
    else:
        finding = f"Of {rows:,} {words.units}, {cases:,} ({cases / rows:.1%}) had {words.outcome}."
    return [Text(finding, lead=True), Figures(figures(setup))]


def figures(setup: Setup) -> list[Figure]:
    rows, patients, cases = sizes(setup)
    rate = f"{cases / rows:.1%}" if rows and cases is not None else format_count(None)
    return [
        Figure(
            format_count(rows),
            setup.wording.units.capitalize(),
            f"of {format_count(patients)} patients",
        ),
        Figure(rate, "Had the outcome", f"{format_count(cases)} {setup.wording.units}"),
    ]


def sections(setup: Setup) -> list[Section]:
    words, min_count = setup.wording, setup.study.report.min_count
    flow: list[Block] = [
        Text(
            f"The prediction is made {words.moment}, from what was known then. {words.definition}"
        ),
        Flow(hide_attrition(setup.cohort.attrition(), min_count)),
    ]
    if not sizes(setup)[0]:
        return [Section("Cohort flow", flow)]
    # Beside the test patients' number, a site's would give away how many of its rows went unused.
    by_site = setup.study.evaluation.hold_out == "site"
    people = setup.people.drop(["Site"] * by_site, strict=False)
    return [
        Section("Cohort flow", [*flow, _outcomes(setup)]),
        Section(
            "Baseline characteristics",
            [baseline_table(people, outcome="the outcome", min_count=min_count)],
        ),
    ]


def sizes(setup: Setup) -> tuple[int | None, int | None, int | None]:
    """The cohort's rows, its patients and its rows with the outcome, where they may be shown."""
    labelled, min_count = setup.cohort.labelled, setup.study.report.min_count
    patients = labelled["patient_id"].n_unique()
    groups = [labelled.filter(label=label) for label in (1, 0)]
    cases, _ = hide_counts(
        [group.height for group in groups], min_count, [g["patient_id"].n_unique() for g in groups]
    )
    (rows,) = hide_counts([labelled.height], min_count, [patients])
    return rows, None if rows is None else patients, cases


def _outcomes(setup: Setup) -> Table:
    counts = (
        setup.cohort.labelled.group_by("label", "outcome")
        .agg(count=pl.len(), patients=pl.col("patient_id").n_unique())
        .sort("label", "outcome", descending=[True, False])
    )
    shown: list[int | None] = [None] * counts.height
    if sizes(setup)[2] is not None:
        # Each label's total is published, so small counts are hidden within each label.
        shown = [
            count
            for part in counts.partition_by("label")
            for count in hide_counts(
                part["count"].to_list(), setup.study.report.min_count, part["patients"].to_list()
            )
        ]
    frame = counts.select(
        "outcome", pl.col("label").cast(pl.Int64), count=pl.Series(shown, dtype=pl.Int64)
    )
    display = frame.select(
        pl.col("outcome").alias("What followed"),
        pl.col("label").replace_strict({1: "yes", 0: "no"}).alias("Counts as the outcome"),
        pl.col("count").alias(setup.wording.units.capitalize()),
    )
    return Table("outcomes", frame, display=display)
