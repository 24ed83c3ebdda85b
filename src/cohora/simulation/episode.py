"""One spell in hospital, from admission to discharge, for many patients at once."""

import numpy as np
import polars as pl

from cohora.simulation.clock import END, HOUR, Flags, Ints, midnight
from cohora.simulation.labs import Laboratory, course
from cohora.simulation.planted import Departures, mortality_risk, readmission_risk
from cohora.simulation.population import Population
from cohora.simulation.reasons import REASONS, draw_reasons

_SEVERITY = np.array([reason.severity for reason in REASONS])


def draw_episodes(
    rng: np.random.Generator,
    people: Population,
    laboratory: Laboratory,
    who: Ints,
    admit: Ints,
    planned: Flags,
    earlier: Ints,
    departures: dict[str, Departures],
) -> pl.DataFrame:
    """A row for each of `who`. `earlier` holds their last discharge times, latest first."""
    n = len(who)
    own = {
        task: {
            name: by_site[people.site[who]] for name, by_site in departures.get(task, {}).items()
        }
        for task in ("mortality", "readmission")
    }
    has, age, burden = people.has(who, admit), people.age(who, admit), people.burden(who, admit)
    reason = np.where(
        planned, draw_reasons(rng, "planned", has), draw_reasons(rng, "unplanned", has)
    )
    severity = np.clip(_SEVERITY[reason] + rng.normal(0, np.where(planned, 0.2, 0.6)), 0, 3.2)
    first_labs = laboratory.measure(who, admit, severity)
    mortality = mortality_risk(age, first_labs, own["mortality"])
    dies = rng.random(n) < mortality

    # Length of stay ignores `dies`, or still being there at 48 hours would change the risk. For the
    # same reason, only a death well after that time may fall at any hour.
    nights = np.ceil(rng.lognormal(0.75 + 0.35 * severity + 0.1 * burden, 0.6)).astype(np.int64)
    hour = np.where(dies & (nights > 2), rng.uniform(0, 24, n), rng.uniform(10, 18, n))
    discharge = midnight(admit, nights) + (hour * HOUR).astype(np.int64)
    # A stay that would outlast the extract is shortened. Dropping it could hide a readmission.
    discharge = np.where(discharge > END, rng.integers((admit + END + 1) // 2, END + 1), discharge)
    last_labs = laboratory.measure(who, discharge, course(severity, dies, discharge - admit))

    chance = rng.random((3, n))
    disposition = np.select(
        [
            dies,
            chance[0] < 0.004 * np.exp(0.7 * burden + 0.03 * (age - 65)),
            chance[1] < 0.012 * np.exp(-0.03 * (age - 65)) * ~planned,
            chance[2] < 0.02,
        ],
        ["died", "hospice", "against advice", "transfer"],
        "home",
    )
    unplanned = np.where(rng.random(n) < 0.8, "emergency", "inpatient")
    return pl.DataFrame(
        {
            "patient": who,
            "admit": admit,
            "discharge": discharge,
            "type": np.where(planned, "elective", unplanned),
            "disposition": disposition,
            "site": people.site[who],
            "reason": reason,
            "severity": severity,
            "first_labs": first_labs,
            "last_labs": last_labs,
            "mortality": mortality,
            "readmission": readmission_risk(
                age, has, last_labs, admit[:, None] - earlier, own["readmission"]
            ),
        }
    )


def split_transfers(rng: np.random.Generator, episodes: pl.DataFrame, sites: int) -> pl.DataFrame:
    """A row for each stay: some episodes move to another site within their first day."""
    n = len(episodes)
    leaves = episodes["admit"] + rng.integers(3 * HOUR, 20 * HOUR, n)
    table = episodes.with_columns(
        begun="admit",
        leaves=leaves,
        arrives=leaves + rng.integers(HOUR, 3 * HOUR, n),
        receiver=(episodes["site"] + rng.integers(1, max(sites, 2), n)) % sites,
        moves=(pl.col("discharge") - pl.col("admit") > 72 * HOUR)
        & (pl.col("type") != "elective")
        & (pl.Series(rng.random(n)) < 0.06 * pl.col("severity")),
    )
    moved = table.filter("moves")
    first = moved.with_columns(discharge="leaves", disposition=pl.lit("transfer"))
    second = moved.with_columns(admit="arrives", site="receiver", type=pl.lit("inpatient"))
    stays = [
        table.filter(~pl.col("moves")),
        first.drop("last_labs", "mortality", "readmission"),
        second.drop("first_labs"),
    ]
    return pl.concat(stays, how="diagonal").drop("leaves", "arrives", "receiver", "moves")
