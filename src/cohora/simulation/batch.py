"""One batch of patients, from birth to finished tables."""

import numpy as np
import polars as pl

from cohora.simulation import charting
from cohora.simulation.clinics import draw_clinic_visits
from cohora.simulation.clock import END, HOUR, Ints, calendar
from cohora.simulation.conditions import CONDITIONS
from cohora.simulation.episode import split_transfers
from cohora.simulation.labs import Laboratory
from cohora.simulation.lives import draw_lives
from cohora.simulation.planted import (
    MORTALITY,
    MORTALITY_HOURS,
    READMISSION,
    Departures,
    draw_departures,
)
from cohora.simulation.population import Population, Sites, draw_population, draw_sites
from cohora.simulation.scenarios import Scenario

_ETHNICITIES = {"White": 0.6, "Black": 0.15, "Hispanic": 0.14, "Asian": 0.07, "Other": 0.04}


def draw_batch(
    rng: np.random.Generator,
    patients: int,
    sites: Sites,
    first_patient: int,
    first_visit: int,
    departures: dict[str, Departures],
) -> dict[str, pl.DataFrame]:
    """The plain tables by name, and the truth's as `truth/<name>`."""
    people = draw_population(rng, patients, sites)
    laboratory = Laboratory(rng, people)
    episodes, death = draw_lives(rng, people, laboratory, departures)
    stays = split_transfers(rng, episodes, len(sites.share))
    visits = (
        pl.concat([stays, draw_clinic_visits(rng, people, episodes, death)], how="diagonal")
        .sort("patient", "admit")
        .with_columns(visit=pl.int_range(pl.len()))
        .with_columns(
            patient_id=pl.col("patient") + first_patient, visit_id=pl.col("visit") + first_visit
        )
    )

    def with_ids(rows: pl.DataFrame, *order: str) -> pl.DataFrame:
        rows = rows.sort("visit", *order, maintain_order=True)
        return visits.select("patient_id", "visit_id")[rows["visit"]].hstack(rows.drop("visit"))

    def timed(rows: pl.DataFrame) -> pl.DataFrame:
        return with_ids(rows, "time").select(
            "patient_id", calendar("time").alias("time"), "code", "value", "unit", "visit_id"
        )

    def risks(name: str, indexed: pl.Expr) -> pl.DataFrame:
        return visits.filter(indexed).select("patient_id", "visit_id", risk=name).drop_nulls()

    conditions = charting.addressed(rng, people, visits)
    length = pl.col("discharge") - pl.col("begun")
    return {
        "patients": _patients(rng, people, death, first_patient),
        "visits": visits.select(
            "patient_id",
            "visit_id",
            calendar("admit").alias("admit_time"),
            calendar("discharge").alias("discharge_time"),
            "type",
            pl.col("disposition").fill_null("home"),
            site=pl.format("Site {}", pl.col("site") + 1),
        ),
        "diagnoses": with_ids(charting.diagnoses(rng, people, visits, conditions)),
        "procedures": with_ids(charting.procedures(visits)),
        "labs": timed(charting.labs(rng, laboratory, visits)),
        "medications": timed(charting.medications(visits, conditions)),
        "truth/readmission": risks("readmission", pl.col("disposition") == "home"),
        "truth/mortality": risks("mortality", length > MORTALITY_HOURS * HOUR),
        "truth/conditions": _onsets(people, death, first_patient),
    }


def _patients(
    rng: np.random.Generator, people: Population, death: Ints, first_patient: int
) -> pl.DataFrame:
    ethnicity = rng.choice(list(_ETHNICITIES), len(people), p=list(_ETHNICITIES.values()))
    return pl.DataFrame({"birth": people.birth, "death": death}).select(
        patient_id=pl.int_range(pl.len()) + first_patient,
        birth_date=calendar("birth").dt.date(),
        sex=pl.Series(["female", "male"]).gather(people.male),
        ethnicity=pl.Series(ethnicity),
        death_time=pl.when(pl.col("death") <= END).then(calendar("death")),
    )


def _onsets(people: Population, death: Ints, first_patient: int) -> pl.DataFrame:
    who, condition = np.nonzero(people.onsets <= np.minimum(death, END)[:, None])
    return pl.DataFrame(
        {
            "patient_id": who + first_patient,
            "condition": pl.Series(list(CONDITIONS)).gather(condition),
            "onset": people.onsets[who, condition],
        }
    ).with_columns(onset=calendar("onset"))


def hospital(rng: np.random.Generator, sites: int) -> Scenario:
    return _scenario(draw_sites(rng, sites), {})


def different_sites(rng: np.random.Generator, sites: int) -> Scenario:
    """The same hospitals, but the risks' coefficients depend on the patient's own site."""
    return _scenario(draw_sites(rng, sites), draw_departures(rng, sites))


def _scenario(catchments: Sites, departures: dict[str, Departures]) -> Scenario:
    added = {
        f"{task}, added at each site": {name: by_site.tolist() for name, by_site in terms.items()}
        for task, terms in departures.items()
    }
    return Scenario(
        {"readmission": READMISSION, "mortality": MORTALITY, **added},
        lambda stream, size, patient, visit: draw_batch(
            stream, size, catchments, patient, visit, departures
        ),
    )
