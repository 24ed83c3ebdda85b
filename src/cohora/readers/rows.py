"""A feed's rows, batch by batch, with each field of a part ready to be parsed."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

import polars as pl

from cohora.readers.ahead import ahead
from cohora.readers.cells.column import Column, Conventions, as_text, is_missing
from cohora.readers.cells.numbers import numbers
from cohora.readers.cells.times import Role, parse_times
from cohora.readers.cells.words import ids
from cohora.readers.declared import Feed, Field, Offset, Part
from cohora.readers.filling import filled_down
from cohora.readers.midnights import IS_CLOCK
from cohora.readers.tables import Table
from cohora.readers.tables.base import POSITION
from cohora.records.events import END_OF_DAY, TIME
from cohora.records.time_zones import OFFSET, to_utc

T = TypeVar("T")

_SECONDS = {
    "seconds": 1,
    "minutes": 60,
    "hours": 3600,
    "days": 86_400,
    "weeks": 604_800,
    "years": 31_557_600,
}
_BLANK = pl.lit(None, pl.String)
_TIME_FIELDS = ("time", "result_time", "admit_time", "discharge_time", "birth_date", "death_time")


class FeedReader:
    def __init__(
        self,
        feed: Feed,
        conventions: Conventions,
        note: Callable[[str, int, str], None] = lambda problem, count, action: None,
    ) -> None:
        self.feed, self.conventions, self.note = feed, conventions, note
        self._missing = list(dict.fromkeys([*feed.missing, *conventions.missing]))
        self.verdicts: defaultdict[tuple[int, int], dict[str, Any]] = defaultdict(dict)
        used = [*(e for part in feed.parts for e in part.expressions()), *feed.skip.values()]
        joined = {name for lookup in feed.lookups for name in lookup.frame.columns}
        names = [name for expression in used for name in expression.meta.root_names()]
        keys = [lookup.on for lookup in feed.lookups if lookup.on in feed.table]
        self.columns = list(
            dict.fromkeys([*(n for n in names if n not in joined and n != POSITION), *keys])
        )

    def batches(self) -> Iterator[pl.DataFrame]:
        """Batches with every column that a part uses, each read while the last is worked on."""
        return ahead(self._prepared())

    def records(self) -> Iterator[pl.DataFrame]:
        """The batches, without the rows that are left out."""
        return (batch.filter(self.reason_to_skip().is_null()) for batch in self.batches())

    def rows(self, part: Part) -> Iterator["Rows"]:
        """A pass over one part, for what must be known before the table is read."""
        return (Rows(self, part, batch, {}) for batch in self.records())

    def reason_to_skip(self) -> pl.Expr:
        """Why a row is left out before it is parsed; null for the rows that are not."""
        skip = {**self._non_records(), **self.feed.skip}
        return pl.coalesce(pl.when(which).then(pl.lit(why)) for why, which in skip.items())

    def whole(self, expression: pl.Expr, when: pl.Expr | None) -> Iterator[pl.Series]:
        for batch in self._prepared():
            records = batch.filter(self.reason_to_skip().is_null())
            yield _evaluate(records if when is None else records.filter(when), expression)

    def _non_records(self) -> dict[str, pl.Expr]:
        heading = self.feed.table.heading
        return {
            "blank": pl.all_horizontal(pl.col(name).is_null() for name in self.columns),
            "repeats the header": pl.all_horizontal(
                pl.col(name).cast(pl.String) == heading(name) for name in self.columns[:2]
            ),
        }

    def _prepared(self) -> Iterator[pl.DataFrame]:
        feed = self.feed
        batches = feed.table.batches(self.columns)
        if self._missing:
            batches = map(self._without_missing, batches)
        if filled := [name for name in self.columns if name in feed.fill_down]:
            ids = feed.parts[0].fields.get("patient_id")
            patient = next(iter(ids.meta.root_names()), None) if isinstance(ids, pl.Expr) else None
            is_record = ~pl.any_horizontal(self._non_records().values()).fill_null(False)
            batches = filled_down(batches, filled, patient, is_record)
        for batch in batches:
            for lookup in feed.lookups:
                known = lookup.frame.with_columns(_matchable(lookup.frame[lookup.on])).drop(
                    lookup.on
                )
                batch = batch.with_columns(_matchable(batch[lookup.on])).join(
                    known, on="#key", how="left", maintain_order="left"
                )
            yield batch

    def _without_missing(self, batch: pl.DataFrame) -> pl.DataFrame:
        return batch.with_columns(
            batch[name].set(as_text(batch[name]).is_in(self._missing).fill_null(False), None)
            for name in self.columns
        )


def _matchable(keys: pl.Series) -> pl.Series:
    """Keys that match whether or not a tool has turned their whole numbers into floats."""
    return as_text(keys).str.strip_suffix(".0").alias("#key")


class Rows:
    """The rows of one batch that a part applies to."""

    def __init__(
        self, reader: FeedReader, part: Part, batch: pl.DataFrame, parsed: dict[str, Any]
    ) -> None:
        """`parsed` holds the batch's ids and times, so that a wide table's parts share the work."""
        self._reader, self._part = reader, part
        self._batch = batch if part.when is None else batch.filter(part.when)
        self._parsed = parsed if part.when is None else {}
        self.positions = self._batch[POSITION]
        self.note, self.conventions = reader.note, reader.conventions

    def __len__(self) -> int:
        return self._batch.height

    def __contains__(self, field: str) -> bool:
        return field in self._part.fields

    def column(self, field: str) -> Column:
        """A field's cells; blanks if the part does not have it."""
        spec = self._part.fields.get(field, _BLANK)
        return self._column(spec.amount if isinstance(spec, Offset) else spec, field)

    def text(self, field: str) -> pl.Series:
        return as_text(self.column(field).values)

    def id(self, field: str) -> pl.Series:
        if field not in self:
            return self.text(field)
        return self._shared(field, "id", lambda: ids(self.column(field)))

    def time(self, field: str, role: Role) -> pl.Series:
        return self.parse_timestamps(field, role)["time"]

    def parse_timestamps(self, field: str, role: Role) -> pl.DataFrame:
        """A field's `time`, `utc_offset` and `is_clock`."""
        spec = self._part.fields.get(field)
        if isinstance(spec, pl.Expr):
            return self._shared(field, role, lambda: parse_times(self.column(field), role))
        if spec is None:
            times = self.column(field).values.cast(TIME).to_frame("time")
            return times.with_columns(
                pl.lit(None, pl.Int16).alias(OFFSET), pl.lit(False).alias(IS_CLOCK)
            )
        return self._parse_relative_times(spec, field, role)

    def parse_known_times(self) -> pl.DataFrame:
        """When each row became known: the later of its `time` and any `result_time`.

        A part gives `exact_time` in place of `time` if its midnights are never dates.
        """
        field, role = ("exact_time", "moment") if "exact_time" in self else ("time", "fact")
        times = self.parse_timestamps(field, cast(Role, role))
        if "result_time" not in self:
            return times
        results = self.parse_timestamps("result_time", "fact")
        instants = [
            frame.select(to_utc(pl.col("time"), pl.col(OFFSET))).to_series()
            for frame in (times, results)
        ]
        is_later = (instants[1] > instants[0]).fill_null(results["time"] > times["time"])
        # A result dated at the midnight that begins the day of its sample can only be a date.
        is_date = results[IS_CLOCK] & (results["time"] == times["time"].dt.truncate("1d"))
        is_date &= results["time"] < times["time"]
        end_of_day = results["time"].zip_with(
            ~is_date.fill_null(False), results["time"] + END_OF_DAY
        )
        results = results.with_columns(time=end_of_day)
        use_result = (is_later | is_date).fill_null(times["time"].is_null())
        return pl.DataFrame(
            results[name].zip_with(use_result, times[name]) for name in times.columns
        )

    def scan_table(self) -> Iterator["Rows"]:
        """The same part's rows in every batch of the table, without counting problems again."""
        return FeedReader(self._reader.feed, self.conventions).rows(self._part)

    def judge_table(self, question: str, judge: Callable[[], T]) -> T:
        """Settle a question about the part as a whole, once for all its batches."""
        verdicts = self._reader.verdicts[id(self._part), 0]
        if question not in verdicts:
            verdicts[question] = judge()
        return cast(T, verdicts[question])

    def unmeasured_codes(self, also: str) -> pl.Series:
        """The whole table's distinct codes that some row gives without a value, or fit `also`."""
        code, value = self._part.fields["code"], self._part.fields.get("value", _BLANK)
        assert isinstance(code, pl.Expr)
        assert isinstance(value, pl.Expr)
        blank = is_missing(value.cast(pl.String)) | code.cast(pl.String).str.contains(also)
        batches = self._reader.whole(pl.when(blank).then(code), self._part.when)
        return pl.concat([values.cast(pl.String).unique() for values in batches]).unique()

    def _parse_relative_times(self, spec: Offset, field: str, role: Role) -> pl.DataFrame:
        column = self.column(field)
        seconds = numbers(column) * _SECONDS[spec.unit] * (-1 if spec.backwards else 1)
        column.refuse(
            seconds.abs() > 190 * _SECONDS["years"],
            f"is too many {spec.unit} to be a time. Check the unit in the --map file.",
        )
        if isinstance(spec.origin, pl.Expr):
            origins = parse_times(self._column(spec.origin, field), "start")
            start, offset = pl.lit(origins["time"]), pl.lit(origins[OFFSET])
        else:
            start, offset = pl.lit(spec.origin), pl.lit(None, pl.Int16)
        elapsed = pl.duration(seconds=pl.lit(seconds).round().cast(pl.Int64), time_unit="us")
        time = pl.select(start + elapsed).to_series().cast(TIME)
        # Whole days are dates, and a date's facts are known at its end.
        if role in ("fact", "moment") and _SECONDS[spec.unit] >= _SECONDS["days"]:

            def all_whole() -> bool:
                amounts = (
                    numbers(replace(column, values=values, positions=values.is_null().cum_count()))
                    for values in column.whole()
                )
                return all((amount == amount.floor()).all() for amount in amounts)

            if (seconds % 86_400 == 0).all() and column.judged("whole days", all_whole):
                time, offset = time.dt.truncate("1d") + END_OF_DAY, pl.lit(None, pl.Int16)
        return time.to_frame("time").with_columns(
            offset.alias(OFFSET), pl.lit(False).alias(IS_CLOCK)
        )

    def _shared(self, field: str, how: str, parse: Callable[[], T]) -> T:
        spec = self._part.fields[field]
        if not (isinstance(spec, pl.Expr) and spec.meta.is_column()):
            return parse()
        name = f"{spec.meta.output_name()} as {how}"
        if name not in self._parsed:
            self._parsed[name] = parse()
        return cast(T, self._parsed[name])

    def _column(self, expression: pl.Expr, field: str) -> Column:
        reader, part = self._reader, self._part
        dates = [
            spec
            for other in reader.feed.parts
            for name, spec in other.fields.items()
            if name in _TIME_FIELDS and isinstance(spec, pl.Expr)
        ]
        # Of when(a).then(b), the cell is b's; an expression that starts with a literal has no name.
        roots, name = expression.meta.root_names(), expression.meta.output_name()
        return Column(
            name=name if name in roots else next(iter(roots), field),
            values=_evaluate(self._batch, expression),
            positions=self.positions,
            table=reader.feed.table,
            conventions=reader.conventions,
            whole=lambda: reader.whole(expression, part.when),
            siblings=lambda: (values for spec in dates for values in reader.whole(spec, None)),
            note=reader.note,
            verdicts=reader.verdicts[id(part), id(expression)],
        )


def read_rows(
    table: Table,
    conventions: Conventions | None = None,
    missing: Sequence[str] = (),
    /,
    **fields: Field,
) -> Rows:
    """All of a small table at once, without its blank rows and repeated headers."""
    part = Part("facts", **fields)
    reader = FeedReader(Feed(table, [part], missing=missing), conventions or Conventions())
    batch = pl.concat(
        list(reader.records()) or [table.read(reader.columns)], how="vertical_relaxed"
    )
    return Rows(reader, part, batch, {})


def _evaluate(batch: pl.DataFrame, expression: pl.Expr) -> pl.Series:
    if expression.meta.is_column():
        return batch[expression.meta.output_name()]
    return batch.with_columns(expression.alias("#value"))["#value"]
