"""Which stays are studied and which have a label: from the condition, a labels file, or both."""

import warnings
from dataclasses import replace

import polars as pl

from cohora.checks import checked
from cohora.cohorts.coded_stays import CodedStays
from cohora.cohorts.cohort import Cohort, Rule
from cohora.cohorts.conditions import PRESETS, check_detail, resolved
from cohora.cohorts.labels import given_cohort
from cohora.cohorts.next_stay import NextStay
from cohora.cohorts.onset import Onset
from cohora.cohorts.splits import SplitSettings
from cohora.errors import CohoraError, CohoraWarning
from cohora.models.propagation import GraphPropagation
from cohora.records import Records
from cohora.records import events as ev
from cohora.studies.rare.settings import BASELINES, Settings
from cohora.studies.setup import Opened, Setup, with_cohort

RareTask = NextStay | Onset | CodedStays

_LABEL, _GIVEN, _REASON = pl.col("label"), pl.col("given"), pl.col("reason")
_UNLISTED = Rule("Not in the labels file", _GIVEN.is_null(), about_outcome=True)


def task_of(condition: tuple[str, ...], find: bool, days: int | None) -> RareTask | None:
    """None if a labels file gives the index times."""
    if find:
        return CodedStays(codes=condition)
    if not condition:
        return None
    return Onset(codes=condition, days=days, history_days=0) if days else NextStay(codes=condition)


def set_up(opened: Opened) -> tuple[Setup, tuple[str, ...], pl.DataFrame | None]:
    """The study's cohort, the condition's full codes, and the stays that the labels file names."""
    own, has_labels = opened.study.own(Settings), opened.inputs["labels"] is not None
    _check(opened, own, has_labels)
    asked = [
        code
        for text in own.condition
        for code in (PRESETS[text.lower()].codes if text.lower() in PRESETS else [text])
    ]
    condition = resolved(asked, opened.records) if asked else ()
    check_detail(condition, opened.records)
    task = task_of(condition, own.find, own.days)
    setup = with_cohort(opened, task)
    if task is None or not has_labels:
        return setup, condition, None
    cohort = task.build(opened.records)
    stays = _with_given(cohort, opened, own.find)
    said = "Its codes are overruled by" if own.find else "Outcomes are those of"
    wording = setup.wording._replace(
        definition=setup.wording.definition + f" {said} the labels file." * bool(condition)
    )
    cohort = opened.within_split(_relabelled(cohort, stays, presumed=own.find and bool(condition)))
    reviewed = stays.drop_nulls("given").select("subject_id", "visit_id")
    return replace(setup, cohort=cohort, wording=wording), condition, reviewed


def _check(opened: Opened, own: Settings, has_labels: bool) -> None:
    if not own.condition and not has_labels:
        raise CohoraError("Give --condition (imv, vte or CODE,CODE), or --labels FILE, or both.")
    if own.days and (own.find or not own.condition):
        raise CohoraError("rare.days is a forecast's horizon. It needs --condition, and no --find.")
    if opened.study.task is not None:
        raise CohoraError("This study takes no task. Give --condition, and rare.days for onset.")
    for key, default in SplitSettings():
        if getattr(opened.study.evaluation, key) != default:
            raise CohoraError(f"evaluation.{key} has no say here. Set rare.folds, or give --split.")
    embedded = own.embeddings is not None or own.representation == "embeddings"
    if embedded and any(name.startswith("nmf") for name in own.bases):
        raise CohoraError("NMF cannot take embeddings, which are partly negative. Use PCA.")
    if embedded and not own.find and not any(name in BASELINES for name in own.bases):
        raise CohoraError(
            f"{own.base} reads the features of `train`, so it would not use the embeddings. "
            f"Leave them out, or choose rare.base from {', '.join(BASELINES)}."
        )
    for point in own.grid:
        checked(GraphPropagation.settings_model(), point, "The setting rare.")


def _with_given(cohort: Cohort, opened: Opened, find: bool) -> pl.DataFrame:
    """The candidates, and for each the label that the file has `given` it, if any."""
    rows, stays = opened.labels().drop_nulls("label"), cohort.candidates.with_row_index("stay")
    unknown = [rule.reason for rule in cohort.rules if rule.about_outcome]
    usable = stays.filter(_REASON.is_null() | _REASON.is_in(unknown))
    rows = rows.unique().sort(rows.columns).with_row_index("line").rename({"label": "given"})
    if "visit_id" in rows:
        matched = rows.join(usable, on=["patient_id", "visit_id"])
    elif "time" in rows:
        given_cohort(opened.records, rows.select("patient_id", "time").head(1))  # Needs dates.
        matched = _at_times(rows, stays, opened.records, find).join(usable, on="stay", how="semi")
    else:
        matched = _whole_patients(rows.join(usable, on="patient_id"), find)
    if lost := rows.height - matched["line"].n_unique():
        message = (
            f"{lost:,} of the {rows.height:,} labels fit no stay that is studied, and go unused. "
            "A label needs a stay that has ended"
        ) + (
            "; its visit_id, or a time within it, says which."
            if find
            else ", before the condition's first code; its visit_id says which."
        )
        if matched.is_empty():
            raise CohoraError(message)
        warnings.warn(message, CohoraWarning, stacklevel=5)
    given = matched.group_by("stay").agg(_GIVEN.max())
    return stays.join(given, on="stay", how="left", maintain_order="left").drop("stay")


def _at_times(
    rows: pl.DataFrame, stays: pl.DataFrame, records: Records, find: bool
) -> pl.DataFrame:
    """Each label's `stay`: for a verdict, one under way on its day; for a forecast, the last that
    was over by that day. A label of a stay that is not studied must not pass to another."""
    rows = rows.rename({"time": "at"}).with_columns(day=ev.day("at"))
    stays = stays.drop_nulls("time").with_columns(day=ev.day("time")).sort("time", "stay")
    if not find:
        return rows.sort("day").join_asof(stays, on="day", by="patient_id", check_sortedness=False)
    visits = ev.visits(pl.concat(records.shards(ev.is_start() | ev.is_end())))
    return (
        rows.join(stays.join(visits, on=["subject_id", "visit_id"]), on="patient_id")
        .filter(pl.col("day").is_between(ev.day("start"), ev.day("end")))
        .sort((pl.col("end") - pl.col("at")).abs(), "stay")
        .unique("line", keep="first")
    )


def _whole_patients(stays: pl.DataFrame, find: bool) -> pl.DataFrame:
    """A patient's 0 holds for all their stays. A 1 does not say when, so the codes must."""
    if not find:
        stays = stays.filter(_REASON.is_null())
    coded = (_LABEL == 1).any().over("patient_id")
    if find:
        return stays.filter((_GIVEN == 0) | ~coded | (_LABEL == 1))
    return stays.filter((_GIVEN == 0) | coded).with_columns(given=_GIVEN * _LABEL)


def _relabelled(cohort: Cohort, stays: pl.DataFrame, presumed: bool) -> Cohort:
    """With `presumed`, a stay that the file does not name keeps the label of its codes."""
    named = _GIVEN.is_not_null()
    stays = stays.with_columns(
        label=pl.coalesce(_GIVEN, _LABEL).cast(pl.Int8),
        outcome=pl.when(named).then(pl.format("Labelled {}", _GIVEN)).otherwise("outcome"),
        reason=pl.when(~named).then(_REASON),
    )
    relabelled = replace(cohort, candidates=stays)
    relabelled = relabelled if presumed else relabelled.without(_UNLISTED)
    return replace(relabelled, candidates=relabelled.candidates.drop("given"))
