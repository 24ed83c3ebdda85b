"""The risks that a model should find: logistic in things that the record shows."""

from collections.abc import Mapping

import numpy as np

from cohora.simulation.clock import DAY, Flags, Floats, Ints
from cohora.simulation.conditions import CONDITIONS
from cohora.simulation.labs import result

READMISSION_DAYS = 30
MORTALITY_HOURS = 48
REMEMBERED_STAYS = 3

READMISSION = {
    "intercept": -2.72,
    "decades over 65": 0.08,
    "heart failure": 0.55,
    "kidney disease": 0.3,
    "copd": 0.7,
    "diabetes": 0.3,
    "cirrhosis": 0.8,
    "depression": 0.35,
    "heart failure and kidney disease": 0.6,
    "last hemoglobin, g/dL under 12": 0.22,
    "discharges in the 365 days before admission, up to 3": 0.15,
    "exp(-days from last discharge to admission / 60)": 0.6,
}
MORTALITY = {
    "intercept": -4.3,
    "decades over 65": 0.35,
    "log first lactate": 1.3,
    "log(first urea nitrogen / 20)": 0.6,
    "first albumin, g/dL under 3.5": 0.7,
}


# In the scenario of different sites: the standard deviation over sites of these coefficients.
SPREADS = {
    "readmission": {
        "decades over 65": 0.35,
        **dict.fromkeys(["heart failure", "kidney disease", "copd", "diabetes", "depression"], 0.7),
        "last hemoglobin, g/dL under 12": 0.3,
    },
    "mortality": {
        "decades over 65": 0.4,
        "log first lactate": 0.8,
        "log(first urea nitrogen / 20)": 0.8,
        "first albumin, g/dL under 3.5": 0.8,
    },
}
Departures = Mapping[str, Floats]
"""What is added to some coefficients, for each site or each episode."""


def draw_departures(rng: np.random.Generator, sites: int) -> dict[str, Departures]:
    """Evenly spread about zero and dealt at random, so that even two sites differ."""
    even = np.arange(sites) - (sites - 1) / 2
    return {
        task: {name: rng.permutation(even) * sd / (even.std() or 1) for name, sd in terms.items()}
        for task, terms in SPREADS.items()
    }


def readmission_risk(
    age: Floats, has: Flags, last_labs: Floats, since: Ints, departures: Departures
) -> Floats:
    """`since` (episodes, 3) holds the minutes from earlier discharges, latest first."""
    present = dict(zip(CONDITIONS, has.T, strict=True))
    terms = {
        **present,
        "decades over 65": (age - 65) / 10,
        "heart failure and kidney disease": present["heart failure"] & present["kidney disease"],
        "last hemoglobin, g/dL under 12": 12 - result(last_labs, "hemoglobin"),
        "discharges in the 365 days before admission, up to 3": (since <= 365 * DAY).sum(axis=1),
        "exp(-days from last discharge to admission / 60)": np.exp(-since[:, 0] / DAY / 60),
    }
    return _logistic(READMISSION, terms, departures)


def mortality_risk(age: Floats, first_labs: Floats, departures: Departures) -> Floats:
    terms = {
        "decades over 65": (age - 65) / 10,
        "log first lactate": np.log(result(first_labs, "lactate")),
        "log(first urea nitrogen / 20)": np.log(result(first_labs, "urea nitrogen") / 20),
        "first albumin, g/dL under 3.5": 3.5 - result(first_labs, "albumin"),
    }
    return _logistic(MORTALITY, terms, departures)


def _logistic(
    coefficients: Mapping[str, float], terms: Mapping[str, Floats], departures: Departures
) -> Floats:
    logit = np.sum([b * terms[name] for name, b in coefficients.items() if name != "intercept"], 0)
    logit += sum(departure * terms[name] for name, departure in departures.items())
    risk: Floats = 1 / (1 + np.exp(-coefficients["intercept"] - logit))
    return risk
