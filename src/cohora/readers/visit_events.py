"""The rows of a visits table as events: their type, their two ends and their disposition."""

from collections.abc import Iterator
from datetime import timedelta

import polars as pl

from cohora.readers import terminology
from cohora.readers.cells.numbers import numbers
from cohora.readers.cells.terms import format_map_table, resolve_terms
from cohora.readers.midnights import IS_CLOCK, is_midnight, to_end_of_day
from cohora.readers.rows import Rows
from cohora.records import events as ev
from cohora.records.time_zones import OFFSET, to_utc

NOT_UNDERSTOOD = "not understood"
"""The text value of an event that holds a disposition or a visit type with no known meaning."""
VISIT_TYPE = "VISIT_TYPE//"

_BARE_CODE = r"^(?:-?[\d.]+|[a-z]{1,3}|[a-z]{0,2}[ .-]?\d{1,4}[a-z]?)$"
# UB-04 reserves these for the states, so they say nothing for it.
_STATE_CODES = r"^(?:2[2-9]|3[1-9])$"
_UNUSUAL_CODES = ["02", "07", "20", "30", "40", "41", "42", "43", "50", "51", "66"]
_STRAY_CODE_FRACTION = 0.01
_MIN_HOME_FRACTION = 0.2
_MIN_JUDGED_VISITS = 20
_MAX_STAY = timedelta(days=3653)
_MIN_OVERNIGHT = timedelta(hours=12)
_MAX_REVERSAL = timedelta(days=366)
_START, _END, _TYPE, _MEANING = pl.col("start"), pl.col("end"), pl.col("type"), pl.col("meaning")


def name_visit(start: pl.Expr) -> pl.Expr:
    """A visit that has no id is known by when it starts."""
    return pl.col("visit_id").fill_null(start.dt.to_string("%Y-%m-%dT%H:%M:%S"))


def build_visit_events(rows: Rows) -> Iterator[pl.DataFrame]:
    visits = _read_periods(rows)
    visits = visits.hstack(_resolve_types(rows, visits)).hstack(_resolve_dispositions(rows))
    stay = _TYPE.is_in(ev.STAY_TYPES)
    end_of_day = _START.dt.truncate("1d") + ev.END_OF_DAY
    # A discharge at the midnight that begins the day of admission can only be a date.
    is_date = is_midnight() & (_END < _START) & (ev.day(_END) == ev.day(_START))
    visits = visits.with_columns(time=_END).with_columns(
        to_end_of_day(is_date).alias("end"), pl.when(~is_date.fill_null(False)).then("end_offset")
    )
    is_reversed = pl.coalesce(
        to_utc(_END, pl.col("end_offset")) < to_utc(_START, pl.col(OFFSET)), _END < _START
    )
    visits = visits.with_columns(
        visit_id=name_visit(_START),
        end=pl.when(_END.is_null() & ~stay).then(end_of_day).otherwise(_END),
        reason=pl.when(_START.is_null())
        .then(pl.lit("no admission time"))
        .when(is_reversed)
        .then(pl.lit("discharge before admission")),
    )
    starts = visits.with_columns(time=_START).drop(IS_CLOCK)
    yield from _build_start_events(rows, starts)
    if "site" in rows:
        yield starts.with_columns(code=ev.SITE + pl.col("site"))
    if "age" in rows:
        ages = starts.with_columns(code=pl.lit(ev.AGE), numeric_value=numbers(rows.column("age")))
        yield ages.drop_nulls("numeric_value")
    ended = visits.drop_nulls("end").with_columns(pl.col("end_offset").alias(OFFSET), time=_END)
    disposition = pl.col("disposition")
    yield ended.with_columns(
        code=pl.when(stay).then(ev.DISCHARGE + disposition).otherwise(ev.VISIT_END + _TYPE)
    )
    # With no time of their own, these are dated at the end of their visit.
    details = ended.drop("time", OFFSET, IS_CLOCK)
    yield _build_wording_events(details)
    yield details.filter(~stay, disposition == "died").with_columns(code=pl.lit(ev.DEATH))


def build_admission_events(rows: Rows) -> Iterator[pl.DataFrame]:
    """For a source that gives a stay's two ends in rows of their own."""
    visits = _read_periods(rows)
    visits = visits.hstack(_resolve_types(rows, visits))
    starts = visits.with_columns(visit_id=name_visit(_START), time=_START).drop(IS_CLOCK)
    yield from _build_start_events(rows, starts)


def build_discharge_events(rows: Rows) -> Iterator[pl.DataFrame]:
    """The counterpart of `build_admission_events`."""
    ends = _read_periods(rows).hstack(_resolve_dispositions(rows))
    ends = ends.with_columns(pl.col("end_offset").alias(OFFSET), time=_END)
    yield ends.with_columns(code=ev.DISCHARGE + pl.col("disposition"))
    yield _build_wording_events(ends)


def _build_wording_events(ends: pl.DataFrame) -> pl.DataFrame:
    return ends.drop_nulls("wording").with_columns(
        code=ev.DISCHARGED_TO + pl.col("wording"),
        text_value=pl.when(~pl.col("is_understood")).then(pl.lit(NOT_UNDERSTOOD)),
    )


def _build_start_events(rows: Rows, visits: pl.DataFrame) -> Iterator[pl.DataFrame]:
    stay = _TYPE.is_in(ev.STAY_TYPES)
    yield visits.with_columns(
        code=pl.when(stay).then(ev.ADMISSION + _TYPE).otherwise(ev.VISIT_START + _TYPE)
    )
    yield visits.filter("is_birth").with_columns(code=pl.lit(ev.BIRTH_STAY))
    yield visits.drop_nulls("unknown_type").with_columns(
        code=VISIT_TYPE + pl.col("unknown_type"), text_value=pl.lit(NOT_UNDERSTOOD)
    )


def _read_periods(rows: Rows) -> pl.DataFrame:
    starts = rows.parse_timestamps("admit_time", "start")
    ends = rows.parse_timestamps("discharge_time", "fact")
    is_placeholder = _find_placeholder_ends(starts["time"], ends["time"])
    rows.note("Discharges years from their admission", int(is_placeholder.sum()), "read as blank")
    return pl.DataFrame(
        {
            "position": rows.positions,
            "patient_id": rows.id("patient_id"),
            "visit_id": rows.id("visit_id"),
            "site": rows.id("site"),
            "start": starts["time"],
            OFFSET: starts[OFFSET],
            "end": ends["time"].set(is_placeholder, None),
            "end_offset": ends[OFFSET],
            IS_CLOCK: ends[IS_CLOCK],
        }
    )


def _find_placeholder_ends(starts: pl.Series, ends: pl.Series) -> pl.Series:
    """Ends far from their starts, and any day that mostly ends visits of over a year."""
    length = _END - _START
    is_long = length > _MAX_REVERSAL
    is_open_end = ((is_long.sum() >= 3) & (is_long.mean() >= 0.5)).over(ev.day(_END))
    is_placeholder = (-length > _MAX_REVERSAL) | (length > _MAX_STAY) | is_open_end
    periods = pl.DataFrame({"start": starts, "end": ends})
    return periods.select(is_placeholder.fill_null(False)).to_series()


def resolve_visit_types(rows: Rows) -> pl.DataFrame:
    """`value`, `is_birth`, `type` (null if blank or not understood) and `untyped_stay`.

    The last is the type that the row's priority gives it if it has none and is a stay. `is_worded`
    marks a type that rests on wording alone; "emergency" can also name the department.
    """
    types = resolve_terms(rows, "type", "visit_type")
    priorities = resolve_terms(rows, "priority", "priority")
    is_unknown = priorities["value"].is_not_null() & priorities["meaning"].is_null()
    is_unknown &= types["meaning"].is_in(ev.STAY_TYPES).fill_null(True)
    rows.note(
        "Admission priorities with no known meaning",
        int(is_unknown.sum()),
        "read as neither planned nor emergency; a map's [priorities] table can define them",
    )
    priority = pl.lit(priorities["meaning"].replace("inpatient", None))
    takes_priority = _MEANING.is_in(ev.STAY_TYPES) & ~pl.col("is_mapped")
    takes_priority |= _MEANING == "inpatient"
    resolved = pl.when(takes_priority).then(pl.coalesce(priority, _MEANING)).otherwise(_MEANING)
    return types.select(
        "value",
        type=resolved.replace("newborn", "inpatient"),
        is_birth=resolved.eq_missing("newborn"),
        is_worded=~pl.col("is_mapped")
        & (~pl.col("is_standard") | (pl.col("value") == "emergency"))
        & _MEANING.is_not_null(),
        untyped_stay=priority.fill_null("inpatient"),
    )


def _resolve_types(rows: Rows, visits: pl.DataFrame) -> pl.DataFrame:
    types = resolve_visit_types(rows)
    is_unknown = types["value"].is_not_null() & types["type"].is_null()
    if is_unknown.any() and "type_meaning" not in rows:
        _refuse_types(rows, is_unknown)
    if "type_meaning" not in rows and types["is_worded"].any():
        contradicted = rows.judge_table("contradicted types", lambda: _find_contradicted(rows))
        rows.column("type").refuse(
            types["value"].is_in(contradicted),
            "reads as a hospital stay, but its visits end on the day they begin, or the reverse. "
            "Complete this map, save it as map.toml and add --map map.toml.\n\n"
            + format_map_table("visit_type", dict.fromkeys(contradicted)),
        )
    is_untyped = types["value"].is_null() & types["type"].is_null()
    is_stay = pl.lit(True)
    if is_untyped.any() and rows.judge_table("mostly same-day", lambda: _is_mostly_same_day(rows)):
        is_stay = pl.lit(visits.select(_is_overnight().fill_null(False)).to_series())
        rows.note(
            "Visits with no type, most of which end on the day they begin",
            int(is_untyped.sum()),
            "read as hospital stays if they last overnight, and otherwise as outpatient visits",
        )
    untyped = pl.when(is_stay & ~is_unknown).then("untyped_stay").otherwise(pl.lit("outpatient"))
    resolved = pl.coalesce(_TYPE, untyped)
    return types.select(
        type=resolved.replace("newborn", "inpatient"),
        is_birth=pl.col("is_birth") | (resolved == "newborn"),
        unknown_type=pl.when(is_unknown).then("value"),
    )


def _refuse_types(rows: Rows, is_unknown: pl.Series) -> None:
    """Guessing would turn clinic visits into readmissions, or lose real ones."""
    values: set[str] = set()
    for batch in rows.scan_table():
        values.update(resolve_visit_types(batch).filter(_TYPE.is_null())["value"].drop_nulls())
    table = format_map_table("visit_type", dict.fromkeys(sorted(values)[:50]))
    rows.column("type").fail(
        is_unknown,
        "is not a type of visit. Complete this map, save it as map.toml and add --map map.toml."
        f"\n\n{table}",
    )


def _find_contradicted(rows: Rows) -> list[str]:
    """The worded types whose visits are plainly not as long as their meaning says."""
    is_stay = _TYPE.is_in(ev.STAY_TYPES)
    lengths = (
        pl.concat(
            _read_periods(batch).select("start", "end").hstack(resolve_visit_types(batch))
            for batch in rows.scan_table()
        )
        .drop_nulls(["start", "end", "type"])
        .group_by("value", "is_worded", is_stay.alias("is_stay"))
        .agg(
            visit_count=pl.len(),
            overnight=_is_overnight().mean(),
            long=(ev.day(_END) - ev.day(_START) >= 2).mean(),
        )
    )
    is_stay, overnight = pl.col("is_stay"), pl.col("overnight")
    is_short_stay = is_stay & (overnight < 0.2) & (is_stay & (overnight > 0.5)).any()
    is_contradicted = is_short_stay | (~is_stay & (pl.col("long") > 0.7))
    is_contradicted &= pl.col("is_worded") & (pl.col("visit_count") >= _MIN_JUDGED_VISITS)
    return sorted(lengths.filter(is_contradicted)["value"])


def _is_overnight() -> pl.Expr:
    is_long = (_END - _START >= _MIN_OVERNIGHT) | (_END.dt.truncate("1d") == _END)
    return (ev.day(_END) > ev.day(_START)) & is_long


def _is_mostly_same_day(rows: Rows) -> bool:
    untyped = pl.concat(
        _read_periods(batch)
        .hstack(resolve_visit_types(batch))
        .filter(pl.col("value").is_null(), _TYPE.is_null())
        .select("patient_id", "start", "end")
        for batch in rows.scan_table()
    )
    # A visit with no end cannot be under way if the patient has a later one.
    is_earlier = _START.max().over("patient_id") > _START
    is_same_day = (ev.day(_END) == ev.day(_START)).fill_null(is_earlier)
    return bool(untyped.select(is_same_day.sum() * 2 > pl.len()).item())


def _resolve_dispositions(rows: Rows) -> pl.DataFrame:
    """`disposition`, `is_understood`, and the `wording` of a value that is not a standard one."""
    terms = resolve_terms(rows, "disposition", "disposition")
    value = pl.col("value")
    is_bare = _MEANING.is_null() & value.str.contains(_BARE_CODE)
    meaning = _MEANING
    if terms.select(is_bare.any()).item() and rows.judge_table("UB-04", lambda: _is_ub04(rows)):
        meaning = pl.coalesce(_MEANING, terminology.lookup_code("disposition", "ub04", value))
        rows.note(
            "Dispositions that are bare numbers",
            terms.select(is_bare.sum()).item(),
            "read as UB-04 patient discharge status codes",
        )
    return terms.select(
        disposition=pl.coalesce(
            meaning, pl.when(is_bare).then(pl.lit(ev.UNKNOWN_DISPOSITION)), pl.lit("other")
        ),
        is_understood=meaning.is_not_null() & (meaning != ev.UNKNOWN_DISPOSITION),
        wording=pl.when(~pl.col("is_standard")).then(value),
    )


def _is_ub04(rows: Rows) -> bool:
    """Whether a table's bare numbers show that they are UB-04 codes, and no other country's."""
    batches = (resolve_terms(batch, "disposition", "disposition") for batch in rows.scan_table())
    is_number = _MEANING.is_null() & pl.col("value").str.contains(r"^\d+$")
    values = pl.concat([terms.filter(is_number)["value"] for terms in batches])
    codes = values.str.zfill(2)
    is_listed = codes.is_in(list(terminology.get_codes("disposition", "ub04")))
    is_listed &= ~codes.str.contains(_STATE_CODES)
    if (~is_listed).sum() > _STRAY_CODE_FRACTION * len(codes):
        return False
    is_padded = values.str.starts_with("0").any()
    has_high_code = codes.is_in(["50", "51", "61", "62", "63", "65"]).any()
    if (codes == "01").sum() < _MIN_HOME_FRACTION * len(codes):
        # A source may give codes only for the dispositions that its vocabulary lacks.
        return is_padded and "20" in codes and codes.is_in(_UNUSUAL_CODES).all()
    return (is_padded + has_high_code + ("20" in codes)) >= 2
