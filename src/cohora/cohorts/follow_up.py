"""The follow-up rule: the days on which the records would show a patient's outcome."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from weakref import WeakKeyDictionary

import polars as pl

from cohora.cohorts.conditions import is_covered
from cohora.records import Records, coverage
from cohora.records import events as ev
from cohora.records.concepts import get_domain, is_auxiliary
from cohora.records.parts import by_part
from cohora.records.periods import has_derived_periods

_NEVER = 10**7
_EPOCH = date(1970, 1, 1)
# A declared last day stands unless the outcome's table stops this long before it.
_MAX_DECLARED_GAP_DAYS = 90
_MAX_START_GAP_DAYS = 30


@dataclass(frozen=True)
class FollowUp:
    """Days are counted from 1970. Both are None if the records have no common calendar."""

    first_day: int | None
    """The first day of the table that carries the outcome, if it is known."""
    last_day: int | None
    """The last day on which an outcome would be recorded."""
    uses_periods: bool
    """Whether patients' observation periods bound their follow-up."""

    def add_bounds(self, rows: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
        """Add `observed_until`, the last day of the observation period that holds each `time`.

        It is null for a patient without periods. `events` holds the periods of these patients.
        """
        periods = _merge_periods(events if self.uses_periods else events.clear())
        rows = (
            rows.with_columns(day=ev.day("time"))
            .sort("day")
            .join_asof(
                periods.sort("first_day", "last_day"),
                left_on="day",
                right_on="first_day",
                by="subject_id",
                check_sortedness=False,
            )
        )
        has_periods = pl.col("subject_id").is_in(periods["subject_id"].implode())
        until = pl.when(has_periods).then(pl.col("last_day").fill_null(-_NEVER))
        return rows.with_columns(observed_until=until).drop("first_day", "last_day")

    def add_followed(self, rows: pl.DataFrame, events: pl.DataFrame, days: int) -> pl.DataFrame:
        """Add `followed`: whether the records cover `days` days after each row's `time`.

        A `death` completes the follow-up that an observation period would cut short. It does not
        rescue a time too near `last_day`: keeping only those who died would bias the rate.
        """
        horizon = pl.col("day") + days
        died = (ev.day("death") <= horizon).fill_null(False)
        followed = died | (pl.col("observed_until").fill_null(_NEVER) >= horizon)
        if self.last_day is not None:
            followed &= horizon <= self.last_day
        if self.first_day is not None:
            followed &= pl.col("day") >= self.first_day
        return self.add_bounds(rows, events).with_columns(followed=followed.fill_null(False))

    def get_end(self, observed_until: pl.Expr) -> pl.Expr:
        """The last moment of follow-up, given `add_bounds`' column; null if nothing bounds it."""
        day = pl.min_horizontal(observed_until, pl.lit(self.last_day, pl.Int32))
        day = pl.when(day < _NEVER).then(day.clip(-100_000)).cast(pl.Int32)
        return day.cast(pl.Date).cast(ev.TIME) + ev.END_OF_DAY

    def describe_end(self) -> str:
        """A sentence for the report."""
        if self.last_day is None:
            if self.uses_periods:
                return "Follow-up ends with each patient's observation period."
            return "The records have no common end, so follow-up is taken as complete."
        day = _EPOCH + timedelta(self.last_day)
        sooner = ", or with the patient's observation period if that is sooner"
        return f"Follow-up ends on {day.isoformat()}{sooner if self.uses_periods else ''}."


_CACHE: WeakKeyDictionary[Records, dict[Hashable, FollowUp]] = WeakKeyDictionary()


def find_stay_follow_up(records: Records) -> FollowUp:
    """Follow-up for an outcome that is an admission."""

    def find_days(limit: int) -> tuple[int | None, int]:
        marks = _count_days(records, ev.is_start() | ev.is_end())
        if marks.patient_count < coverage.MIN_PATIENTS:
            return None, _find_last_day(records, marks, limit)
        # An extract that is selected by admission date holds discharges from after its end.
        for prefixes in ([ev.ADMISSION, ev.VISIT_START], [ev.ADMISSION]):
            starts = [code for code in ev.STARTS if code.startswith(tuple(prefixes))]
            table = _count_days(records, pl.col("code").is_in(starts))
            if table.patient_count >= coverage.MIN_PATIENTS:
                limit = _find_last_day(records, table, limit)
        return None, limit

    return _find_follow_up(records, "stays", find_days)


def find_code_follow_up(records: Records, condition: tuple[str, ...]) -> FollowUp:
    """Follow-up for an outcome that is one of the codes under `condition`."""

    def find_days(limit: int) -> tuple[int | None, int]:
        table = _count_days(records, _select_table(records, condition))
        if table.patient_count >= coverage.MIN_PATIENTS:
            first_day = table.counts.select(pl.min("day")).item() - _MAX_START_GAP_DAYS
            return first_day, _find_last_day(records, table, limit)
        is_only_table = len(records.info.tables) == 1
        return None, limit if is_only_table else _find_last_day(records, table, limit)

    return _find_follow_up(records, condition, find_days)


def find_death_follow_up(records: Records) -> FollowUp:
    """Follow-up for death. A death registry may run on past the last care, or lag behind it."""

    def find_days(limit: int) -> tuple[int | None, int]:
        deaths = _count_days(records, pl.col("code") == ev.DEATH)
        if "end" in records.info.map or deaths.counts.is_empty():
            return None, limit
        if deaths.patient_count < coverage.MIN_PATIENTS:
            # So few deaths cannot show which is stray, so they count only beside stated periods.
            has_periods = ev.OBSERVED_UNTIL in records.codes["code"]
            last_death = int(deaths.counts.select(pl.max("day")).item())
            return None, max(limit, last_death) if has_periods else limit
        last_day = coverage.find_last_day(deaths.counts)
        return None, last_day if last_day > limit else coverage.find_last_day(deaths.counts, limit)

    return _find_follow_up(records, "death", find_days)


@dataclass(frozen=True)
class _TableDays:
    counts: pl.DataFrame
    patient_count: int


def _find_follow_up(
    records: Records, outcome: Hashable, find_days: Callable[[int], tuple[int | None, int]]
) -> FollowUp:
    cached = _CACHE.setdefault(records, {})
    if outcome not in cached:
        end = records.info.end
        first_day, last_day = (None, None) if end is None else find_days((end.date() - _EPOCH).days)
        has_periods = ev.OBSERVED_UNTIL in records.codes["code"]
        cached[outcome] = FollowUp(
            first_day, last_day, has_periods and not has_derived_periods(records)
        )
    return cached[outcome]


def _select_table(records: Records, condition: tuple[str, ...]) -> pl.Expr:
    """Whether `code` is in the same kind of table as one of the codes under `condition`."""
    vocabulary = pl.col("code").str.extract("^([^/]*)/").fill_null("")
    table = pl.coalesce(get_domain(records.concepts), vocabulary)
    codes = records.codes.select("code", table=table).filter(
        ~pl.col("code").is_in(ev.SPECIAL_CODES)
    )
    outcomes = pl.concat(
        [
            codes.filter(is_covered(condition, records), ~is_auxiliary())["table"],
            pl.DataFrame({"code": condition}).select(table=table)["table"],
        ]
    )
    return pl.col("code").is_in(
        codes.filter(pl.col("table").is_in(outcomes.implode()))["code"].implode()
    )


def _find_last_day(records: Records, table: _TableDays, limit: int) -> int:
    is_declared = "end" in records.info.map
    if table.patient_count >= coverage.MIN_PATIENTS:
        last_day = coverage.find_last_day(table.counts, limit)
        return limit if is_declared and limit - last_day <= _MAX_DECLARED_GAP_DAYS else last_day
    if is_declared or table.counts.is_empty():
        return limit
    return min(limit, int(table.counts.select(pl.max("day")).item()))


def _count_days(records: Records, selection: pl.Expr) -> _TableDays:
    count = partial(_count_part_days, selection=selection & pl.col("time").is_not_null())
    parts = [table for tables in by_part(records, count, light=True) for table in tables]
    return _TableDays(
        pl.concat(part.counts for part in parts), sum(part.patient_count for part in parts)
    )


def _count_part_days(records: Records, selection: pl.Expr) -> list[_TableDays]:
    return [
        _TableDays(coverage.count_patient_days(shard), shard["subject_id"].n_unique())
        for shard in records.shards(selection, ["subject_id", "time"])
    ]


def _merge_periods(events: pl.DataFrame) -> pl.DataFrame:
    """`subject_id, first_day, last_day`, with periods that touch or overlap made one."""
    opens = pl.col("opens")
    marks = (
        events.filter(pl.col("code").is_in([ev.OBSERVED_FROM, ev.OBSERVED_UNTIL]))
        .select("subject_id", day=ev.day("time"), opens=pl.col("code") == ev.OBSERVED_FROM)
        # A period lasts through its last day, so the next day's start comes before its end.
        .sort("subject_id", pl.col("day") + ~opens, ~opens)
        .with_columns(ends=(2 * opens.cast(pl.Int32) - 1).cum_sum().over("subject_id") <= 0)
    )
    return marks.group_by(
        "subject_id", period=pl.col("ends").shift(fill_value=False).cum_sum()
    ).agg(
        first_day=pl.col("day").filter(opens).min().fill_null(-_NEVER),
        last_day=pl.col("day").filter("ends").max().fill_null(_NEVER),
    )
