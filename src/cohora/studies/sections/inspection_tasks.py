"""Which of the built-in tasks the records can support."""

import polars as pl

from cohora.cohorts.onset import Onset
from cohora.cohorts.task import Task
from cohora.disclosure.text import strip_quoted_values
from cohora.errors import CohoraError
from cohora.records import Records
from cohora.studies.settings import TASKS, Study


def tasks(records: Records, study: Study, counted: pl.DataFrame, days: pl.Series) -> pl.DataFrame:
    """`task, supported, note`. `counted` is from `code_counts`; `days` is each record's length.

    It gives no counts: beside those of the visits, they would uncover small groups.
    """
    rows = []
    for name in TASKS:
        task: Task = getattr(study, name)
        try:
            if isinstance(task, Onset):
                note = _onset(task, records, counted, days, study.report.min_count)
            else:
                note = _built(task, records, study.report.min_count)
        except CohoraError as refusal:
            rows.append((name, False, _describe_refusal(refusal, name, study.report.min_count)))
        else:
            rows.append((name, True, note))
    return pl.DataFrame(rows, ["task", "supported", "note"], orient="row")


class _TooFewPatientsError(CohoraError):
    """A refusal worded in this module, which quotes nothing from the records."""


def _describe_refusal(refusal: CohoraError, task_name: str, min_count: int) -> str:
    message = str(refusal)
    if min_count == 1 or isinstance(refusal, _TooFewPatientsError):
        return message
    # The map lines that settle a refusal follow a blank line, and quote the records.
    published = strip_quoted_values(message.partition("\n\n")[0])
    if published.split() == message.split():
        return message
    return (
        f"{published} Details that quote the records are suppressed: cohora cohort --task "
        f"{task_name} prints them."
    ).lstrip()


def _built(task: Task, records: Records, min_count: int) -> str:
    labelled, words = task.build(records).labelled, task.wording(records)
    if any(labelled.filter(label=label)["patient_id"].n_unique() < min_count for label in (0, 1)):
        raise _TooFewPatientsError(
            f"Too few patients had {words.outcome}, or too few were spared it. "
            f"cohora cohort --task {task.name} shows who is left out."
        )
    return f"Predicts {words.outcome}, {words.moment}."


def _onset(
    task: Onset, records: Records, counted: pl.DataFrame, days: pl.Series, min_count: int
) -> str:
    # Its cohort depends on the diagnosis asked for, so only what any diagnosis needs is checked.
    if task.name in records.info.refusals:
        raise CohoraError(records.info.refusals[task.name])
    task.check(records)
    if (days > task.history_days).sum() < min_count:
        raise _TooFewPatientsError(
            f"Too few patients have the {task.history_days} days of history that it needs. "
            "The setting onset.history_days shortens that."
        )
    if counted.filter(pl.col("patients") >= min_count).is_empty():
        raise _TooFewPatientsError("No code is common enough to predict.")
    return f"Predicts a first diagnosis within {task.days} days. Name it, as in onset:CODE."
