"""Patients, visits and events over time, on whatever clock the records have."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from cohora.records import Info, Records
from cohora.records import events as ev
from cohora.report import Block, Chart, Data, Text
from cohora.report.charts import counts as charts
from cohora.studies.sections.inspection_counts import add_up, out_of, parts, tally

_FEW_PERIODS, _MOST_PERIODS = 12, 60
_HOURS = {"Hours": 1, "Days": 24, "Months": 730.5, "Years": 8766}
_NOTES = {
    "calendar": "A step or a gap often marks a change of system, or a part of the extract lost.",
    "shifted": "Dates are shifted or relative, so time runs from each patient's own first event.",
    "order": "The records have no dates, so stays are counted by their place in each record.",
}


@dataclass(frozen=True)
class Clock:
    """Period `n` holds the moments from `n * step`. The first and last take in all beyond them."""

    title: str
    step: float
    label: Callable[[int], str] = str


def spans(records: Records) -> pl.DataFrame:
    """Each patient's `first` and `last` moment, and the `days` that their longest record covers."""
    when = pl.col("time")
    return pl.concat(
        _moments(shard, records.info)
        .with_columns(days=ev.days_between(when.min(), when).over("subject_id", "span"))
        .group_by("subject_id")
        .agg(first=pl.min("moment"), last=pl.max("moment"), days=pl.max("days"))
        for shard in records.shards(ev.is_care())
    )


def over_time(records: Records, covered: pl.DataFrame, min_count: int) -> list[Block]:
    """`covered` is the records' `spans`."""
    info = records.info
    if covered.height < min_count:
        return [Text("Too few patients have dated events for these to be shown over time.")]
    # The axis reaches only as far as enough patients do, so that it gives away nobody's date.
    start = covered["first"].sort()[min_count - 1]
    end = max(start, covered["last"].sort()[-min_count])
    # Few patients need wide periods, or most counts would be hidden.
    most = min(max(covered.height // min_count, _FEW_PERIODS), _MOST_PERIODS)
    clock = _clock(info, end - start, most)
    first, last = int(start // clock.step), int(end // clock.step)
    if info.time == "calendar":
        first = max(first, last - _MOST_PERIODS + 1)
    elif info.time == "order":
        # Two neighbouring bars differ by the patients who have just so many stays.
        rare = covered["last"].value_counts().filter(pl.col("count") < min_count)["last"]
        last = int(min(last, _MOST_PERIODS, *rare))
    period = (pl.col("moment") // clock.step).clip(first, last).cast(pl.Int64).alias("period")
    visits = pl.col("subject_id").filter(ev.is_start())
    counted = add_up(
        (
            tally(_moments(shard, info), period, visits=visits.len(), visitors=visits.n_unique())
            for shard in records.shards(ev.is_care())
        ),
        "period",
    )
    periods = pl.DataFrame({"period": range(first, last + 1)})
    counted = periods.join(counted, on="period", how="left", maintain_order="left").fill_null(0)
    labels = [clock.label(n) for n in periods["period"]]
    if (covered["first"] // clock.step < first).any():
        labels[0] = "\N{LESS-THAN OR EQUAL TO}" + labels[0]
    if (covered["last"] // clock.step > last).any():
        labels[-1] = "\N{GREATER-THAN OR EQUAL TO}" + labels[-1]
    frame = pl.DataFrame(
        {
            "period": labels,
            "patients": out_of(counted["patients"], info.patients, min_count),
            "visits": parts(counted.with_columns(patients="visitors"), min_count, "visits"),
            "events": parts(counted, min_count),
        }
    )
    if info.time == "order":
        # Each patient has one stay of each number, so the two counts would uncover each other.
        frame = frame.drop("visits")
    titles = {"patients": "Patients with any event", "visits": "Visits begun", "events": "Events"}
    return [
        Text(_NOTES[info.time]),
        *(
            Chart(
                f"{name}_over_time",
                charts.columns(frame.select(label="period", count=name), title, clock.title),
                charts.columns_caption(frame[name]),
            )
            for name, title in titles.items()
            if name in frame and frame[name].sum()
        ),
        Data("over_time", frame.with_columns(clock=pl.lit(clock.title))),
    ]


def _moments(care: pl.DataFrame, info: Info) -> pl.DataFrame:
    """Add `moment`: the calendar month, the hours since the first event, or the stay's number."""
    when = pl.col("time")
    days = ev.days_between(pl.lit(ev.RELATIVE_ORIGIN), when)
    span = (days / info.separate_days).round() if info.separate_days else pl.lit(0)
    care = care.select("subject_id", "time", "code", span=span)
    if info.time == "calendar":
        moment = when.dt.year() * 12 + when.dt.month() - 1
    elif info.time == "shifted":
        moment = (when - when.min().over("subject_id", "span")).dt.total_hours()
    else:
        begun = ev.is_start().cum_sum().over("subject_id")
        care = care.with_columns(begun=begun)
        moment = pl.col("begun").max().over("subject_id", "time").clip(1)
    return care.with_columns(moment=moment.cast(pl.Int64))


def _clock(info: Info, length: int, most: int) -> Clock:
    if info.time == "order":
        return Clock("Patient's stay number", 1)
    if info.time == "calendar":
        if length < most:
            return Clock("Month", 1, lambda month: f"{month // 12}-{month % 12 + 1:02}")
        return Clock("Year", 12)
    unit = next((u for u, hours in _HOURS.items() if length / hours < most), "Years")
    origin = "the stay's" if info.separate_days else "the patient's"
    return Clock(f"{unit} since {origin} first event", _HOURS[unit])
