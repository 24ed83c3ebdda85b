"""A row of features for each history."""

from datetime import timedelta

import numpy as np
import polars as pl

from cohora.cohorts.histories import Histories, Positions
from cohora.features.diagnoses import comorbidity_scores
from cohora.features.named import EARLIER, EVER, UNDATED, VALUE, VISIT, Named
from cohora.features.settings import FeatureSettings
from cohora.features.stays import stay_facts
from cohora.features.steps import Steps, steps
from cohora.features.summaries import Summaries
from cohora.records.events import days_between

_USUAL = ("last", "mean", "min", "max", "change")
_FINE = (*_USUAL, "first", "sum", "sd", "slope")
# Inside a stay, the last few steps say where the patient is heading.
_RECENT_STEPS = (2, 6)


def matrix(cut: Histories, summaries: Summaries, settings: FeatureSettings, dated: bool) -> Named:
    windows = sorted(set(settings.windows)) if dated else []
    facts, visits = stay_facts(cut, windows, dated), steps(cut)
    latest = visits.latest
    if dated:
        facts = facts.hstack(_pace(cut, visits))
    # The latest visit reaches back to the start of an episode that was still under way.
    began = cut.times(np.where(latest < cut.stop, latest, -1))
    under_way = (pl.col("discharged") >= began).fill_null(True)
    visit = np.minimum(latest, cut.since(facts.select(pl.when(under_way).then("admitted"))[:, 0]))
    ranges: dict[str, tuple[Positions, Positions, tuple[str, ...]]] = {
        UNDATED: (cut.first, cut.dated, ("last",)),
        VISIT: (visit, cut.stop, _FINE if settings.hours_a_step else _USUAL),
        EARLIER: (cut.dated, visit, ("last", "mean", "max")),
        EVER: (cut.dated, cut.stop, _USUAL),
    }
    now = cut.index["time"]
    for days in windows:
        ranges[f"{days} days"] = (
            cut.since(now - timedelta(days)),
            cut.stop,
            ("mean", "min", "max"),
        )
    for hours in (
        settings.hours_a_step * count for count in _RECENT_STEPS if settings.hours_a_step
    ):
        ranges[f"{hours:g} hours"] = (cut.since(now - timedelta(hours=hours)), cut.stop, _FINE[1:])
    blocks = [Named.of_table(facts.drop("admitted", "discharged"), VALUE)]
    for window, (start, stop, statistics) in ranges.items():
        counts = summaries.counts(start, stop, grouped=True)
        blocks += [
            counts.within(window),
            summaries.measurements(start, stop, statistics).within(window),
        ]
        if window in (VISIT, EVER) and (scores := comorbidity_scores(counts, settings)).width:
            blocks.append(Named.of_table(scores, VALUE).within(window))
    return Named.beside(blocks)


def _pace(cut: Histories, visits: Steps) -> pl.DataFrame:
    """How often the patient is seen, at visits of any kind and on days with other events."""
    count = np.searchsorted(visits.start, cut.stop) - visits.first
    times = pl.DataFrame(
        {
            "count": count,
            "now": cut.index["time"],
            "first": cut.times(np.where(count > 0, cut.dated, -1)),
            "before": cut.times(np.where(count > 1, visits.latest - 1, -1)),
            "latest": cut.times(np.where(count > 0, visits.latest, -1)),
            "last": cut.times(np.where(count > 0, cut.stop - 1, -1)),
        }
    )
    count_of, first, latest, now = pl.col("count"), pl.col("first"), pl.col("latest"), pl.col("now")
    return times.select(
        NUMBER_OF_VISITS=count_of,
        DAYS_OF_RECORD=days_between(first, now),
        DAYS_BETWEEN_THE_LAST_TWO_VISITS=days_between(pl.col("before"), latest),
        MEAN_DAYS_BETWEEN_VISITS=pl.when(count_of > 1).then(
            days_between(first, latest) / (count_of - 1)
        ),
        DAYS_SINCE_THE_LAST_EVENT=days_between(pl.col("last"), now),
    )
