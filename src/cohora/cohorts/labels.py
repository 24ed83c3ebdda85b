"""Index times and outcomes that the user gives."""

import polars as pl

from cohora.cohorts.cohort import Cohort, Rule, in_order, reason
from cohora.cohorts.task import Wording, with_death
from cohora.errors import CohoraError
from cohora.records import Records
from cohora.records import events as ev

_RULES = [
    Rule("Repeats another row", pl.col("repeat")),
    Rule("Patient is not in the records", pl.col("subject_id").is_null()),
    Rule("No such visit, or nothing dated in the record", pl.col("time").is_null()),
    Rule("After the day of the patient's death", pl.col("dead")),
    Rule("Label is blank", pl.col("label").is_null(), about_outcome=True),
]
_UNDATED = Rule("Nothing dated in the record", pl.col("time").is_null())


def wording(timed: bool) -> Wording:
    return Wording(
        "the labelled outcome",
        "labelled times" if timed else "records",
        "at the times in the labels file" if timed else "at the end of each patient's record",
        "The outcome is the label in the labels file.",
    )


def given_cohort(records: Records, given: pl.DataFrame | None) -> Cohort:
    """The cohort of `given`: `patient_id`, and maybe `time` or `visit_id`, and `label`.

    Without a time or a visit, the index time is the end of the patient's record. Without `given`,
    that goes for every patient.
    """
    given = records.patients.select("patient_id") if given is None else given
    if "time" in given and records.info.time == "order":
        raise CohoraError(
            f"These records ({records.info.source}) have no dates, so a time means nothing in "
            "them. In place of the time column, give the visit_id to predict after."
        )
    if "label" not in given:
        given = given.with_columns(label=pl.lit(None, pl.Int8))
    moment = [name for name in given.columns if name != "label"]
    rows = (
        given.sort(*moment, "label", nulls_last=True)
        .with_columns(repeat=~pl.struct(moment).is_first_distinct())
        .join(records.patients, on="patient_id", how="left")
    )
    marks = pl.concat(records.shards(ev.is_start() | ev.is_end() | (pl.col("code") == ev.DEATH)))
    visits = ev.visits(marks)
    if "visit_id" in given:
        ends = visits.select("subject_id", "visit_id", time="end")
        rows = rows.join(ends, on=["subject_id", "visit_id"], how="left")
    else:
        if "time" not in given:
            care = records.events().filter(ev.is_care())
            ends = care.group_by("subject_id").agg(pl.col("time").max()).collect()
            rows = rows.join(ends, on="subject_id", how="left")
        rows = _with_visit(rows, visits)
    outcome = pl.col("label").replace_strict({1: "Label 1", 0: "Label 0"}, default=None)
    dead = (ev.day("death") < ev.day("time")) & ("time" in given)
    rows = with_death(rows, marks).with_columns(outcome=outcome, dead=dead)
    rows = rows.with_columns(reason=reason(_RULES))
    return Cohort(in_order(rows), "Rows of the labels file", _RULES)


def whole_records(records: Records, moments: pl.DataFrame | None = None) -> Cohort:
    """`given_cohort` for a study that needs no outcome."""
    rules = [rule for rule in _RULES if not rule.about_outcome]
    kept = pl.col("reason").is_in([rule.reason for rule in rules])
    rows = given_cohort(records, moments).candidates.with_columns(pl.when(kept).then("reason"))
    if moments is not None:
        return Cohort(rows, "Rows of the file", rules)
    rows = rows.with_columns(
        pl.when(pl.col("reason").is_not_null()).then(pl.lit(_UNDATED.reason)).alias("reason")
    )
    return Cohort(rows, "Patients in the records", [_UNDATED])


def _with_visit(rows: pl.DataFrame, visits: pl.DataFrame) -> pl.DataFrame:
    """Add the `visit_id` of the latest visit, if it lasted into the day of the index time."""
    latest = rows.sort("time").join_asof(
        visits.sort("start", maintain_order=True).select("subject_id", "visit_id", "start", "end"),
        left_on="time",
        right_on="start",
        by="subject_id",
        check_sortedness=False,
    )
    over = (ev.day("end") < ev.day("time")).fill_null(False)
    return latest.with_columns(visit_id=pl.when(~over).then("visit_id"))
