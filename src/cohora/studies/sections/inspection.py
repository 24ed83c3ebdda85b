"""The sections of an inspection, and its summary in plain words."""

import polars as pl

from cohora.records import Info, Records
from cohora.report import Block, Bullets, Figure, Figures, Section, Table, Text
from cohora.report.disclosure import format_count, hide_counts
from cohora.studies.sections import inspection_codes, inspection_labs, inspection_time
from cohora.studies.sections.inspection_counts import titled
from cohora.studies.sections.inspection_tasks import tasks
from cohora.studies.sections.inspection_visits import patients, visits
from cohora.studies.sections.records import describe_problem
from cohora.studies.settings import Study

_PROBLEMS_IN_SUMMARY = 3


def findings(records: Records, study: Study) -> tuple[list[str], list[Section]]:
    """The headline for the terminal, and the report's sections up to that on the input."""
    info, min_count = records.info, study.report.min_count
    if info.patients < min_count:
        lead = (
            f"The records hold fewer than {min_count} patients, too few to describe without "
            "showing individuals. To see them anyway, add --set report.min_count=1."
        )
        summary: list[Block] = [Text(lead, lead=True), Bullets(_faults(info, min_count))]
        return [lead], [Section("Summary", summary)]

    covered = inspection_time.spans(records)
    counted = inspection_codes.code_counts(records)
    ranges = inspection_labs.lab_ranges(records, counted, min_count)
    possible = tasks(records, study, counted, covered["days"])
    sizes = {"patients": info.patients, "visits": info.visits, "events": info.events}
    shown = {name: hide_counts([size], min_count)[0] for name, size in sizes.items() if size}
    lead = f"The records hold {_listed([f'{n:,} {name}' for name, n in shown.items() if n])}."
    uses, faults = _uses(possible), _faults(info, min_count)
    summary = [
        Text(lead, lead=True),
        Figures([Figure(format_count(n), name.capitalize()) for name, n in shown.items()]),
        Bullets([*_contents(counted, ranges, min_count), uses, *faults]),
    ]
    answers = possible.with_columns(pl.col("supported").replace_strict({True: "yes", False: "no"}))
    naming = (
        f"A code is named only if {min_count} patients or more have it. Its count of patients is "
        "hidden if nearly all do."
    )
    commonest = inspection_codes.commonest(counted, info.patients, min_count)
    return [lead, uses, faults[0]], [
        Section("Summary", summary),
        Section("Over time", inspection_time.over_time(records, covered, min_count)),
        Section("Patients and visits", patients(records, min_count) + visits(records, min_count)),
        Section("Commonest codes", [Text(naming), *commonest]),
        Section("Labs and measurements", inspection_labs.labs(ranges, min_count)),
        Section("Tasks", [Table("tasks", possible, display=titled(answers))]),
    ]


def _contents(counted: pl.DataFrame, ranges: pl.DataFrame, min_count: int) -> list[str]:
    named = counted.filter(pl.col("patients") >= min_count)
    lines = []
    if top := named.filter(kind="diagnoses")["name"].unique(maintain_order=True)[:3].to_list():
        lines.append(f"Commonest diagnoses: {'; '.join(top)}.")
    if all(named["code"].str.starts_with(system).any() for system in ("ICD9CM/", "ICD10CM/")):
        lines.append("Diagnoses come in both ICD-9 and ICD-10.")
    kinds = ["medicines", inspection_codes.LABS]
    if inspection_codes.SNOMED not in counted["kind"]:
        kinds = ["diagnoses", "procedures", *kinds]
    if missing := [kind for kind in kinds if kind not in counted["kind"]]:
        lines.append(f"No codes were recognised as {_listed(missing, 'or')}.")
    if mixed := ranges.filter("mixed_units")["name"].unique(maintain_order=True).to_list():
        more = f"; and {len(mixed) - 3} more" if len(mixed) > 3 else ""
        lines.append(f"Tests in more than one unit: {'; '.join(mixed[:3])}{more}.")
    return lines


def _uses(possible: pl.DataFrame) -> str:
    if not (names := possible.filter("supported")["task"].to_list()):
        return "The records support no built-in task. Give your own outcomes with --labels."
    return f"The records support the {_listed(names)} task{'s' * (len(names) > 1)}."


def _faults(info: Info, min_count: int) -> list[str]:
    """A sentence on all that was wrong, then the commonest problems."""
    # No total of the rows left out is given: less the listed counts, it would uncover the rest.
    tables = sum(any(table.excluded.values()) for table in info.tables)
    rows = f"Rows were left out of {tables} of the {len(info.tables)} input tables"
    kinds, other = len(info.problems), "other " if tables else ""
    found = (
        f"{kinds} {other}kinds of problem were"
        if kinds > 1
        else f"{'one' if kinds else 'no'} {other}problem was"
    )
    lines = [f"{rows if tables else 'Every input row was stored'}, and {found} found."]
    worst = sorted(info.problems, key=lambda problem: -problem.count)[:_PROBLEMS_IN_SUMMARY]
    described = (describe_problem(problem, info, min_count) for problem in worst)
    return lines + [f"{text}: {count:,}; {action}." for text, count, action in described if count]


def _listed(items: list[str], word: str = "and") -> str:
    return f" {word} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
