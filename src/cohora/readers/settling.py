"""What can be decided only with a patient's whole record in hand."""

from collections.abc import Callable
from datetime import timedelta

import polars as pl

from cohora.errors import CohoraError
from cohora.readers.ledger import ROW, Ledger
from cohora.readers.spellings import check_visits
from cohora.records import events as ev

_VISIT = ["subject_id", "visit_id"]
# Past this, a stay without a discharge has lost it, and is not still under way.
_LONGEST_OPEN_STAY = timedelta(days=180)
_MAX_DEATH_LEAD = timedelta(days=731)


def settle(
    events: pl.DataFrame,
    ledger: Ledger,
    locate: Callable[[int], str],
    visit_ids: Callable[[pl.Series], pl.Series],
) -> pl.DataFrame:
    """Pair visits' starts and ends, date what is known at a visit's end, and sort.

    The result keeps each event's input row.
    `visit_id` holds numbers in the order of the ids, which `visit_ids` gives back.
    """
    is_mark = ev.is_start() | ev.is_end()
    has_time = pl.col("time").is_not_null()
    waits = pl.when(has_time).then("billed").otherwise(pl.col("visit_id").is_not_null())
    events = events.with_columns(special=is_mark | waits)
    special = events.filter("special")
    marks = _paired(special.filter(is_mark), ledger, locate, visit_ids)
    marks, under_way = _reopen_stays(marks, ledger)
    visits = ev.visits(marks.with_columns(pl.col("code").cast(pl.String)))
    visits = _bound_open_stays(visits)
    waiting = special.filter(~is_mark).join(visits[*_VISIT, "start", "end"], on=_VISIT, how="left")
    strays = waiting.filter(pl.col("start").is_null())
    if (named := strays.drop_nulls("visit_id")).height:
        named, listed = (rows.with_columns(visit_ids(rows["visit_id"])) for rows in (named, visits))
        check_visits(named, listed, locate)
    waiting = pl.concat([waiting.drop_nulls("start"), _placed_by_time(strays, visits, ledger)])
    settled = pl.concat([marks, under_way, _at_visit_end(waiting, ledger)])
    events = pl.concat([events.filter(~pl.col("special")), settled])
    events = _drop_unknown_patients(_drop_placeholder_deaths(events, visits, ledger), ledger)
    ledger.stored(events[ROW], events["subject_id"].is_in(visits["subject_id"].implode()))
    columns = [*ev.SCHEMA.names(), ROW]
    return events.select(columns).sort(columns)


def _drop_placeholder_deaths(
    events: pl.DataFrame, visits: pl.DataFrame, ledger: Ledger
) -> pl.DataFrame:
    """A death that lies years before all of the patient's visits stands for "not dead"."""
    first_visits = visits.group_by("subject_id").agg(pl.min("start"))
    deaths = events.filter(pl.col("code") == ev.DEATH).join(first_visits, on="subject_id")
    impossible = deaths.filter(pl.col("start") - pl.col("time") > _MAX_DEATH_LEAD)[ROW]
    if impossible.is_empty():
        return events
    ledger.warn("Deaths years before the patient's first visit", len(impossible), "read as blank")
    is_placeholder = (pl.col("code") == ev.DEATH) & pl.col(ROW).is_in(impossible.implode())
    return ledger.keep(events, pl.when(is_placeholder).then(pl.lit("placeholder date")))


def _drop_unknown_patients(events: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """Leave out a patient of whom there is nothing but diagnoses that have lost their dates."""
    is_lost = pl.col("time").is_null() & pl.col("billed")
    if not events.select(is_lost.any()).item():
        return events
    return ledger.keep(events, pl.when(is_lost.all().over("subject_id")).then(pl.lit("no time")))


def _reopen_stays(marks: pl.DataFrame, ledger: Ledger) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Take the end from each stay that is still under way, unless another stay continues it.

    Returns the remaining marks, and those ends as `STILL_IN_HOSPITAL` events.
    """
    code = pl.col("code")
    is_interim = code == ev.DISCHARGE + ev.CONTINUED
    if not marks.select(is_interim.any()).item():
        return marks, marks.clear()
    stays = ev.visits(marks.with_columns(code.cast(pl.String))).filter("stay")
    next_start = pl.col("start").shift(-1).over("subject_id")
    continued = stays.filter(ev.day(next_start) <= ev.day("end") + 1)
    ends = marks.filter(is_interim).join(continued, on=_VISIT, how="anti")
    ledger.note("Stays that are still under way", ends.height, "stored without a discharge")
    remaining = marks.join(ends, on=[*_VISIT, "code"], how="anti")
    return remaining, ends.with_columns(code=pl.lit(ev.STILL_IN_HOSPITAL, marks.schema["code"]))


def _bound_open_stays(visits: pl.DataFrame) -> pl.DataFrame:
    """A stay that has lost its discharge was over when the patient's next stay began."""
    next_stay = pl.when("stay").then("start").backward_fill().shift(-1).over("subject_id")
    start = pl.col("start")
    overdue = start + _LONGEST_OPEN_STAY
    is_seen_later = start.max().over("subject_id") > overdue
    bound = pl.min_horizontal(
        pl.when(ev.day(next_stay) > ev.day(start) + 1).then(next_stay),
        pl.when(is_seen_later).then(overdue),
    )
    return visits.with_columns(end=pl.coalesce("end", bound))


def _paired(
    marks: pl.DataFrame,
    ledger: Ledger,
    locate: Callable[[int], str],
    visit_ids: Callable[[pl.Series], pl.Series],
) -> pl.DataFrame:
    """One start for each visit, and at most one end, which is no sooner."""
    ordered = marks.sort("site", ROW, nulls_last=True)
    distinct = ordered.unique([*_VISIT, "code", "time"], keep="first", maintain_order=True)
    repeats = marks.join(distinct, on=[ROW, "code"], how="anti")
    ledger.keep(repeats, pl.lit("repeats another row"))
    ledger.note("Visits listed more than once", repeats.filter(ev.is_start()).height, "kept once")
    marks = _name_visits(distinct) if distinct["visit_id"].has_nulls() else distinct
    clashes = marks.drop_nulls("visit_id").filter(pl.len().over(*_VISIT, ev.is_start()) > 1)
    if clashes.height:
        first = clashes.sort(*_VISIT, ev.is_start(), ROW).head(2)
        raise CohoraError(
            f"{locate(first[ROW][0])} and {locate(first[ROW][1])} give visit "
            f"{visit_ids(first['visit_id'])[0]!r} different times, types or dispositions. "
            "Keep one row for each visit, or give each its own visit_id."
        )
    start = pl.col("time").filter(ev.is_start()).min().over(_VISIT)
    end = pl.col("time").filter(ev.is_end()).min().over(_VISIT)
    return ledger.keep(
        marks,
        pl.when(start.is_null())
        .then(pl.lit("discharge without an admission"))
        .when(end < start)
        .then(pl.lit("discharge before admission")),
    )


def _name_visits(marks: pl.DataFrame) -> pl.DataFrame:
    """An end without an id closes the latest visit that has no other end."""
    named = marks.drop_nulls("visit_id")
    starts = named.filter(ev.is_start() & ~ev.is_end().any().over(_VISIT)).sort("time", "visit_id")
    ends = marks.filter(pl.col("visit_id").is_null()).sort("time", "code")
    for name, exact in (("earlier", False), ("same", True)):
        ends = ends.join_asof(
            starts.select("subject_id", "time", pl.col("visit_id").alias(name)),
            on="time",
            by="subject_id",
            allow_exact_matches=exact,
            check_sortedness=False,
        )
    # At a moment with both a start and an end, the end belongs to the earlier visit if it is open.
    is_open = (
        pl.col("earlier").is_not_null() & pl.struct("subject_id", "earlier").is_first_distinct()
    )
    ends = ends.with_columns(visit_id=pl.when(is_open).then("earlier").otherwise("same"))
    ends = ends.with_columns(
        visit_id=pl.when(pl.struct(_VISIT).is_first_distinct()).then("visit_id")
    )
    return pl.concat([named, ends.select(marks.columns)])


def _placed_by_time(codes: pl.DataFrame, visits: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """Give codes that name no known visit the `start` and `end` of the stay that they fall in.

    Billing codes often carry the day of admission, and would tell a model how the stay went.
    """
    time, start, end = pl.col("time"), pl.col("start"), pl.col("end")
    # A code dated earlier on the day of admission was not known then, unless a visit explains it.
    is_explained = (ev.day("previous_end") >= ev.day(time)) & (time != time.dt.truncate("1d"))
    end_of_day = time.dt.truncate("1d") + ev.END_OF_DAY
    placed = (
        codes.drop("start", "end")
        .sort("time")
        .join_asof(
            visits.sort("start").select("subject_id", time="start", previous_end="end"),
            on="time",
            by="subject_id",
            check_sortedness=False,
        )
        .with_columns(latest=pl.when(is_explained).then(time).otherwise(end_of_day))
        .sort("latest")
        .join_asof(
            visits.filter("stay").sort("start", "end", nulls_last=True)[
                "subject_id", "start", "end"
            ],
            left_on="latest",
            right_on="start",
            by="subject_id",
            check_sortedness=False,
        )
    )
    during = time < end.fill_null(start + _LONGEST_OPEN_STAY)
    placed = placed.drop("latest", "previous_end")
    ledger.note(
        "Diagnoses and procedures dated during a stay, without its visit_id",
        placed.filter(during).height,
        "taken for billing codes, and known at that stay's discharge",
    )
    return placed.with_columns(start=pl.when(during).then(start), end=pl.when(during).then(end))


def _at_visit_end(joined: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """Date facts that have their visit's `start` and `end` beside them."""
    time, start, end = pl.col("time"), pl.col("start"), pl.col("end")
    orphan, still_open = start.is_null() & time.is_null(), start.is_not_null() & end.is_null()
    for problem, which in (
        ("Orphans: undated facts of a visit that is not in the records", orphan),
        ("Billing codes of a stay that has no discharge time", still_open),
    ):
        ledger.note(problem, joined.filter(which).height, "left out")
    joined = ledger.keep(
        joined,
        pl.when(orphan)
        .then(pl.lit("no time, and its visit is not in the records"))
        .when(still_open)
        .then(pl.lit("known at discharge, and its stay has no discharge time")),
    )
    dated_that_day = time == end.dt.truncate("1d") + ev.END_OF_DAY
    known = pl.when(dated_that_day).then(end).otherwise(pl.max_horizontal(time, end))
    return joined.with_columns(time=known).drop("start", "end")
