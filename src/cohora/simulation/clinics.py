"""Outpatient and observation visits, between the stays."""

import numpy as np
import polars as pl

from cohora.simulation.clock import DAY, END, HOUR, OPENS, YEAR, Ints, midnight
from cohora.simulation.population import Population
from cohora.simulation.reasons import draw_reasons


def draw_clinic_visits(
    rng: np.random.Generator, people: Population, episodes: pl.DataFrame, death: Ints
) -> pl.DataFrame:
    everyone = np.arange(len(people))
    # Visits are proposed at the rate of the very ill, and thinned by health on the day, so that how
    # often somebody comes never depends on what happens later.
    keenness = rng.gamma(3, 1 / 3, len(people))
    routine = np.repeat(everyone, rng.poisson(3.5 * keenness * (END - people.entry) / YEAR))
    time = rng.integers(people.entry[routine], END)
    comes = rng.random(len(time)) < 0.3 + 0.25 * people.burden(routine, time)

    followed = episodes.filter(pl.Series(rng.random(len(episodes)) < 0.5))
    follow_up = followed["discharge"].to_numpy() + rng.integers(5, 22, len(followed)) * DAY

    who = np.concatenate([everyone, routine[comes], followed["patient"].to_numpy()])
    day = _working_day(np.concatenate([people.entry, time[comes], follow_up]))
    admit = day + 8 * HOUR + 15 * rng.integers(32, size=len(who))
    observed = rng.random(len(who)) < 0.02
    minutes = np.where(observed, 7 * HOUR, 15 * rng.integers(1, 5, len(who)))
    visits = pl.DataFrame(
        {
            "patient": who,
            "day": day,
            "admit": admit,
            "discharge": admit + minutes,
            "type": np.where(observed, "observation", "outpatient"),
            "site": people.site[who],
            "reason": draw_reasons(rng, "clinic", people.has(who, admit)),
        }
    ).filter(pl.col("discharge") < np.minimum(death[who], END))
    in_hospital = episodes.select(
        "patient", day=pl.int_ranges(pl.col("admit") // DAY * DAY, pl.col("discharge") + 1, DAY)
    ).explode("day")
    return (
        visits.join(in_hospital, on=["patient", "day"], how="anti", maintain_order="left")
        .unique(["patient", "day"], keep="first", maintain_order=True)
        .drop("day")
    )


def _working_day(time: Ints) -> Ints:
    weekday = (time // DAY + OPENS.weekday()) % 7
    return midnight(time, np.where(weekday >= 5, 2, 0))
