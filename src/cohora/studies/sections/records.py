"""What a reader must know about the records: their limits, and what was wrong with them."""

from collections.abc import Callable, Sequence

import polars as pl

from cohora.cohorts.cohort import Cohort
from cohora.disclosure.text import strip_quoted_values
from cohora.records import Info, Problem
from cohora.report import Block, Bullets, Section, Table, Text
from cohora.report.disclosure import hide_attrition, hide_counts
from cohora.studies.setup import Opened, Setup

_MAX_VALUES = 10


def caveats(setup: Setup, more: Sequence[str] = ()) -> list[Block]:
    info = setup.records.info
    items = list(more)
    if info.time == "order":
        items.append(
            "These records give the order of each patient's stays but no dates, so the gaps "
            "between stays are unknown and no model could use them."
        )
    if info.time == "shifted" and setup.task is not None and setup.task.name != "mortality":
        items.append(
            "Dates are shifted or relative, so the records have no common end. Where no "
            "observation period says otherwise, follow-up is taken as complete, and an outcome "
            "after the records stop is missed."
        )
    if setup.whole_records:
        items.append(
            "The labels have no times, so each patient's whole record was used. If the outcome "
            "itself, or its treatment, is in the record, the figures describe recognising it, not "
            "foreseeing it. A time column in the labels file prevents that."
        )
    if setup.task is not None and setup.task.name != "mortality" and info.time != "order":
        items.append("Only care in these records counts: an outcome at another hospital is missed.")
    if any(set(table.excluded) - {"blank"} for table in info.tables):
        items.append("Some input rows could not be used; the next section says which.")
    return [Bullets(items or ["The records describe past care at their own sites only."])]


def section(opened: Opened, cohort: Cohort) -> Section:
    min_count = opened.study.report.min_count
    start = hide_attrition(cohort.attrition(), min_count)["remaining"][0]
    patients = cohort.labelled["patient_id"].n_unique()

    def gives_away(stored: int) -> bool:
        """Whether a table's size, less a figure of the cohort's, may be a small count."""
        return start is None or any(0 < stored - shown < min_count for shown in (start, patients))

    return Section("The records", quality(opened.records.info, min_count, gives_away))


def quality(
    info: Info, min_count: int, gives_away: Callable[[int], bool] = lambda stored: False
) -> list[Block]:
    """What became of the input rows, and each problem with what was done about it."""
    fates = []
    for table in info.tables:
        counts = hide_counts([table.stored, *table.excluded.values()], min_count)
        counts[0] = None if gives_away(table.stored) else counts[0]
        names = ["stored", *(f"left out: {reason}" for reason in table.excluded)]
        fates += [(table.table, name, count) for name, count in zip(names, counts, strict=True)]
    rows = pl.DataFrame(
        fates, {"table": pl.String, "fate": pl.String, "rows": pl.Int64}, orient="row"
    )
    problems = pl.DataFrame(
        [describe_problem(problem, info, min_count) for problem in info.problems],
        {"problem": pl.String, "count": pl.Int64, "action": pl.String},
        orient="row",
    )
    blocks: list[Block] = [
        Table("input", rows, "Every input row is stored, or left out for a reason.", _titled(rows))
    ]
    if problems.is_empty():
        return [*blocks, Text("No other problem was found in the records.")]
    return [*blocks, Table("problems", problems, "Oddities, and what was done.", _titled(problems))]


def describe_problem(problem: Problem, info: Info, min_count: int) -> tuple[str, int | None, str]:
    """Return the publishable text, count and action of `problem`."""
    text = problem.problem
    if info.format_version == 1 and min_count > 1:
        # Format 1 has record values inside the text, with no count of their patients.
        text = strip_quoted_values(text) or "A problem whose description is suppressed"
    shared = sorted(value for value, count in problem.values.items() if count >= min_count)
    if shared:
        listed = shared[:_MAX_VALUES] + ["others"] * (
            len(problem.values) > len(shared[:_MAX_VALUES])
        )
        text += f" ({', '.join(listed)})"
    # The values' patients may overlap, so only the largest count is sure to be distinct patients.
    patient_count = max(problem.values.values(), default=min(problem.count, info.patients))
    return text, hide_counts([problem.count], min_count, [patient_count])[0], problem.action


def _titled(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.rename(str.capitalize)
