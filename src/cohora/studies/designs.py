"""Who the test patients are: drawn at random, later in time, or at other sites."""

from dataclasses import dataclass, field, replace
from datetime import date

import polars as pl

from cohora.cohorts import holdouts
from cohora.cohorts.mortality import Mortality
from cohora.cohorts.sites import sites_of
from cohora.cohorts.splits import Mask, Split, split_patients
from cohora.errors import CohoraError
from cohora.records import Records
from cohora.records import events as ev
from cohora.studies.settings import Study
from cohora.studies.setup import Setup

_MOST_TURNS = 8


@dataclass(frozen=True)
class Design:
    split: Split
    tested: str
    """Who the test patients are, to follow "The test patients were"."""
    set_aside: str = ""
    """Which rows were used neither for training nor for testing."""
    turns: list[tuple[list[str], holdouts.Holdout]] = field(default_factory=list)
    """Sites to leave out in turn."""


def design(setup: Setup, index: pl.DataFrame) -> Design:
    study, way = setup.study, setup.study.evaluation.hold_out
    if way == "random":
        split = split_patients(
            index, study.evaluation, study.seed, setup.split, study.report.min_count
        )
        return Design(split, "drawn at random" if setup.split is None else "fixed beforehand")
    if setup.split is not None:
        raise CohoraError(
            f"--split and --hold-out {way} each choose the test patients. Give only one."
        )
    return _by_time(setup, index) if way == "time" else _by_site(setup, index)


def refuse_hold_out(study: Study) -> None:
    """For a study that has no `design`, and would otherwise pass over the setting."""
    if (way := study.evaluation.hold_out) != "random":
        raise CohoraError(
            f"evaluation.hold_out is {way!r}, which {study.command} does not take. Choose the test "
            "patients with --split."
        )


def _by_time(setup: Setup, index: pl.DataFrame) -> Design:
    settings, info = setup.study.evaluation, setup.records.info
    if info.time != "calendar":
        kind = "are shifted or relative" if info.time == "shifted" else "are missing"
        raise CohoraError(
            f"--hold-out time needs calendar dates, and those of these records ({info.source}) "
            f"{kind}. Hold out at random or by site."
        )
    if setup.whole_records:
        raise CohoraError("--hold-out time needs a time column in the labels file. Add one.")
    start = settings.test_from or holdouts.later_patients_from(index, settings.test_share)
    if (
        settings.test_from is None
        and (month := start.replace(day=1)) > index["time"].dt.date().sort()[0]
    ):
        start = month  # A round date is no patient's own.
    days = getattr(setup.task, "days", 0)
    holdout = holdouts.by_time(index, start, days)
    if is_mortality := isinstance(setup.task, Mortality):
        ended = _find_ended_stays(setup.records, index, start)
        holdout = replace(holdout, training=holdout.training & ended)
    has_window = bool(days) or is_mortality
    fix = f"Choose another evaluation.test_from than {start}."
    # Without a window, nothing says when an outcome became known.
    used = "outcomes that were known" if has_window else "index times from"
    return Design(
        holdout.split(index, settings, setup.study.seed, fix),
        f"those who entered the cohort from {start} on, and training used only {used} before "
        "then. They are new patients, with shorter histories than most",
        "earlier patients' rows " + ("whose outcome fell due " * has_window) + "from that day on",
    )


def _find_ended_stays(records: Records, index: pl.DataFrame, start: date) -> Mask:
    """Return whether each row's stay ended before `start`, so that its outcome was known."""
    is_discharge = pl.col("code").str.starts_with(ev.DISCHARGE)
    later = pl.concat(records.shards(is_discharge & (pl.col("time").dt.date() >= start)))
    stay = pl.struct("subject_id", "visit_id")
    return (
        index.select(~stay.is_in(later.select(stay).to_series().implode())).to_series().to_numpy()
    )


def _by_site(setup: Setup, index: pl.DataFrame) -> Design:
    settings, sites = setup.study.evaluation, sites_of(setup.records, index)
    groups = holdouts.site_groups(sites, _MOST_TURNS)
    if unknown := [site for site in settings.test_sites if site not in sites]:
        some = ", ".join(sites.drop_nulls().unique().sort().head(20))
        raise CohoraError(f"evaluation.test_sites names {unknown[0]!r}. The sites are: {some}.")
    turns = [(group, holdouts.by_site(index, sites, group)) for group in groups]
    left_out = (
        settings.test_sites
        or min(turns, key=lambda turn: abs(turn[1].test.mean() - settings.test_share))[0]
    )
    holdout = holdouts.by_site(index, sites, left_out)
    return Design(
        holdout.split(index, settings, setup.study.seed, "Choose other evaluation.test_sites."),
        f"those of the sites left out of training ({sites_in_words(left_out)})",
        "rows with no site, and those of patients who began on the other side",
        turns,
    )


def sites_in_words(sites: list[str]) -> str:
    return ", ".join(sites[:4]) + f" and {len(sites) - 4} more" * (len(sites) > 4)
