"""Each patient's run of admissions, until death or the end of the extract."""

import numpy as np
import polars as pl

from cohora.simulation.clock import DAY, END, HOUR, NEVER, YEAR, Ints, midnight, wait
from cohora.simulation.episode import draw_episodes
from cohora.simulation.labs import Laboratory
from cohora.simulation.planted import READMISSION_DAYS, REMEMBERED_STAYS, Departures
from cohora.simulation.population import Population

# Readmissions are commonest in the first days.
_BY_DAY = np.exp(-np.arange(READMISSION_DAYS) / 20)


def draw_lives(
    rng: np.random.Generator,
    people: Population,
    laboratory: Laboratory,
    departures: dict[str, Departures],
) -> tuple[pl.DataFrame, Ints]:
    """Every episode, and each patient's time of death, which is after `END` for a survivor."""
    n = len(people)
    # The first days are left free for the clinic visit that opens each record.
    now = people.entry + 4 * DAY
    death = np.full(n, NEVER)
    readmission = np.full(n, NEVER)
    earlier = np.full((n, REMEMBERED_STAYS), -NEVER)
    episodes = []
    while len(who := np.flatnonzero((now < END) & (death == NEVER))):
        times = _next_events(rng, people, who, now[who], earlier[who, 0])
        # A readmission, once drawn, overrides all else: the planted risk is then exact.
        due = readmission[who] < NEVER
        times[:, due] = NEVER
        times[0, due] = readmission[who[due]]
        event, now[who] = times.argmin(axis=0), times.min(axis=0)
        death[who[event == 2]] = now[who[event == 2]]

        admitted = (event < 2) & (now[who] < END)
        who, planned = who[admitted], event[admitted] == 1
        drawn = draw_episodes(
            rng, people, laboratory, who, now[who], planned, earlier[who], departures
        )
        episodes.append(drawn)
        discharge = drawn["discharge"].to_numpy()
        earlier[who] = np.column_stack([discharge, earlier[who, :-1]])
        readmission[who], death[who] = _aftermath(rng, drawn)
        # A death on the day of discharge would read as a death in hospital.
        now[who] = midnight(discharge, 1)
    return pl.concat(episodes), death


def _next_events(
    rng: np.random.Generator, people: Population, who: Ints, now: Ints, discharged: Ints
) -> Ints:
    """Competing times (4, len(who)): unplanned stay, planned stay, death, and a year's passing.

    The last renews the rates of those to whom nothing happens, as they age and fall ill.
    """
    burden, decades = people.burden(who, now), (people.age(who, now) - 65) / 10
    after_window = np.maximum(now, midnight(discharged, READMISSION_DAYS + 1))
    unplanned = after_window + wait(rng, 0.16 * np.exp(0.65 * burden + 0.08 * decades))
    booked = now + wait(rng, 0.045 * np.exp(0.3 * burden))
    planned = midnight(booked, 1) + rng.integers(6 * HOUR, 10 * HOUR, len(who))
    death = now + wait(rng, 0.005 * np.exp(0.7 * burden + 0.6 * decades))
    return np.stack([unplanned, planned, death, now + YEAR])


def _aftermath(rng: np.random.Generator, episodes: pl.DataFrame) -> tuple[Ints, Ints]:
    """The readmission and the death that each discharge settles; `NEVER` where it settles none."""
    n = len(episodes)
    discharge, disposition = episodes["discharge"].to_numpy(), episodes["disposition"].to_numpy()
    day = 1 + rng.choice(READMISSION_DAYS, n, p=_BY_DAY / _BY_DAY.sum())
    # A stay on the day after a transfer would be part of the same episode.
    day[(day == 1) & (disposition == "transfer")] = 2
    back = midnight(discharge, day) + rng.integers(DAY - 1, size=n)
    in_hospice = midnight(discharge, 1) + wait(rng, np.full(n, 18.0))
    death = np.select(
        [disposition == "died", disposition == "hospice"], [discharge, in_hospice], NEVER
    )
    return np.where(rng.random(n) < episodes["readmission"].to_numpy(), back, NEVER), death
