"""Uric acid in two kinds of patient: like gout, and like acute leukaemia.

Either kind has clinic tests and spells in hospital with daily ones, so neither the level nor the
testing alone tells them apart.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from cohora.simulation.clock import DAY, END, YEAR, Floats, calendar
from cohora.simulation.scenarios import Scenario

_CODE, _UNIT = "Uric acid", "mg/dL"
_ASSAY_ERROR = 0.05
# Drifts about a patient's own level: the days that each lasts, and its size on the log scale.
_DRIFTS = ((400, 0.1), (4, 0.08))


class Kind(NamedTuple):
    level: float
    """Typical, in mg/dL, when untreated."""
    variety: float
    """The spread of patients' own levels, on the log scale."""
    years: float
    """Typical follow-up."""
    clinic_tests: float
    """A year."""
    spells: float
    """In hospital, on average."""
    spell_days: float
    surge: float
    """How far it rises early in a spell, on the log scale."""
    trough: float
    """How far it then falls."""
    lowered: float
    """The share who start a lasting treatment."""
    age: float
    men: float


_KINDS = {
    "gout": Kind(8.3, 0.21, 3.5, 1.6, 0.45, 5, 0.15, 0.08, 0.55, 62, 0.75),
    "leukaemia": Kind(5.2, 0.27, 1.2, 3.0, 2.0, 9, 0.45, 0.55, 0.15, 50, 0.55),
}


def scenario(rng: np.random.Generator, sites: int) -> Scenario:
    planted = {"lab": _CODE, "label 1": "leukaemia"}
    return Scenario(planted | {name: kind._asdict() for name, kind in _KINDS.items()}, _draw)


def _draw(
    rng: np.random.Generator, patients: int, first_patient: int, first_visit: int
) -> dict[str, pl.DataFrame]:
    ids, label = np.arange(patients) + first_patient, rng.integers(2, size=patients)
    kinds = [list(_KINDS.values())[one] for one in label]
    days, values = zip(*(_history(rng, kind) for kind in kinds), strict=True)
    begins = rng.random(patients) * (END - DAY * np.array([own[-1] for own in days]))
    age = np.clip(rng.normal([kind.age for kind in kinds], 14), 18, 95)
    counts = [len(own) for own in days]
    minutes = np.repeat(begins, counts) + DAY * np.concatenate(days)
    labs = {"patient_id": np.repeat(ids, counts), "time": minutes.astype(np.int64)}
    people = {"patient_id": ids, "birth": (begins - age * YEAR).astype(np.int64)}
    male = rng.random(patients) < [kind.men for kind in kinds]
    return {
        "patients": pl.DataFrame(people).select(
            "patient_id",
            birth_date=calendar("birth").dt.date(),
            sex=pl.Series(np.where(male, "male", "female")),
        ),
        "labs": pl.DataFrame(labs).with_columns(
            time=calendar("time"),
            code=pl.lit(_CODE),
            value=np.concatenate(values),
            unit=pl.lit(_UNIT),
        ),
        "truth/labels": pl.DataFrame({"patient_id": ids, "label": label}),
    }


def _history(rng: np.random.Generator, kind: Kind) -> tuple[Floats, Floats]:
    """One patient's days of testing, from 0, and the results."""
    span = min(365 * kind.years * rng.lognormal(0, 0.7), 0.95 * END / DAY)
    tests = rng.poisson(kind.clinic_tests * rng.gamma(3, 1 / 3) * span / 365)
    starts = span * rng.beta(1, 2, rng.poisson(kind.spells * rng.gamma(2, 1 / 2)))
    lengths = np.minimum(2 + rng.poisson(kind.spell_days * rng.gamma(3, 1 / 3, len(starts))), 60)
    daily = [start + np.arange(length) for start, length in zip(starts, lengths, strict=True)]
    days = np.concatenate([[0, span], rng.uniform(0, span, tests), *daily])
    days = np.sort(days + rng.uniform(0, 0.2, len(days)))

    level = np.log(kind.level) + rng.normal(0, kind.variety) + _drift(rng, days)
    if rng.random() < kind.lowered:
        treated = np.maximum(days - rng.uniform(0, span), 0)
        level -= rng.uniform(0.15, 0.55) * -np.expm1(-treated / 15)
    for start in starts:
        since = days - start
        surge, trough = rng.gamma(2, 1 / 2), rng.gamma(4, 1 / 4)
        level += kind.surge * surge * np.exp(-(((since - 1) / 1.5) ** 2))
        fallen = np.maximum(since - 1, 0) / 5
        level -= kind.trough * trough * fallen * np.exp(1 - fallen)
    readings = np.exp(level + rng.normal(0, _ASSAY_ERROR, len(days)))
    return days, np.maximum(readings.round(1), 0.1)


def _drift(rng: np.random.Generator, days: Floats) -> Floats:
    """A smooth random curve, as a sum of waves."""
    lasts, size = np.repeat(np.array(_DRIFTS), 8, axis=0).T
    angles = np.outer(days, rng.normal(0, 1 / lasts)) + rng.uniform(0, 2 * np.pi, len(lasts))
    return np.asarray(np.cos(angles) @ size / 2)
