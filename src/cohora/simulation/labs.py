"""Laboratory tests, and what they read in a given patient at a given time."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from cohora.simulation.clock import DAY, Flags, Floats, Ints
from cohora.simulation.conditions import weights
from cohora.simulation.population import Population


@dataclass(frozen=True)
class Lab:
    """Log-normal about `typical`. `acute`, `male` and `given` shift it by so many `spread`s."""

    loinc: str
    unit: str
    typical: float
    spread: float
    decimals: int
    # The chance that it is ordered on admission, later in a stay, and at a clinic's blood test.
    ordered: tuple[float, float, float]
    acute: float = 0.0
    male: float = 0.0
    given: Mapping[str, float] = field(default_factory=dict)


# fmt: off
LABS = {
    "creatinine": Lab("2160-0", "mg/dL", 0.8, 0.2, 2, (1, 1, 0.9), 0.8, 1.0,
                      {"kidney disease": 4, "heart failure": 0.5}),
    "urea nitrogen": Lab("3094-0", "mg/dL", 14, 0.28, 0, (1, 0.3, 0.3), 1.0, 0.3,
                         {"kidney disease": 2.2, "heart failure": 0.8}),
    "sodium": Lab("2951-2", "mmol/L", 140, 0.018, 0, (1, 0.6, 0.5), -0.7, 0,
                  {"heart failure": -0.7, "cirrhosis": -1.6}),
    "potassium": Lab("2823-3", "mmol/L", 4.1, 0.09, 1, (1, 0.6, 0.5), 0.2, 0,
                     {"kidney disease": 1.1}),
    "hemoglobin": Lab("718-7", "g/dL", 13.0, 0.085, 1, (1, 1, 0.6), -0.5, 0.9,
                      {"anemia": -2, "kidney disease": -0.7, "lung cancer": -0.8}),
    "leukocytes": Lab("6690-2", "10*3/uL", 6.9, 0.26, 1, (1, 0.5, 0.5), 1.3, 0, {"smoking": 0.5}),
    "glucose": Lab("2345-7", "mg/dL", 96, 0.16, 0, (0.9, 0.3, 0.5), 0.8, 0, {"diabetes": 2.8}),
    "albumin": Lab("1751-7", "g/dL", 4.1, 0.08, 1, (1, 0.05, 0.2), -1.2, 0,
                   {"cirrhosis": -2.8, "lung cancer": -1.2, "dementia": -0.6}),
    "lactate": Lab("2524-7", "mmol/L", 1.0, 0.3, 1, (1, 0.05, 0), 1.7, 0, {"cirrhosis": 0.8}),
    "hemoglobin a1c": Lab("4548-4", "%", 5.3, 0.07, 1, (0.15, 0, 0.4), 0, 0,
                          {"diabetes": 4.8, "obesity": 0.6}),
    "bnp": Lab("30934-4", "pg/mL", 35, 0.65, 0, (0.35, 0.03, 0.05), 0.6, 0,
               {"heart failure": 3.2, "atrial fibrillation": 0.8, "kidney disease": 0.6}),
    "ldl cholesterol": Lab("13457-7", "mg/dL", 102, 0.23, 0, (0.1, 0, 0.4), 0, 0,
                           {"hyperlipidemia": 1.3}),
}
# fmt: on


class Laboratory:
    """Holds each patient's own set points, so that repeated results resemble one another."""

    def __init__(self, rng: np.random.Generator, people: Population) -> None:
        self._rng = rng
        self._people = people
        self._acute = np.array([lab.acute for lab in LABS.values()])
        self._given = np.array([weights(lab.given) for lab in LABS.values()]).T
        self._own = (
            rng.normal(0, 0.7, (len(people), len(LABS)))
            + np.outer(people.male, [lab.male for lab in LABS.values()])
            + np.outer(0.2 * people.frailty, self._acute)
        )

    def measure(self, who: Ints, time: Ints, severity: Floats) -> Floats:
        """Every test's result, rounded as reported: (len(who), labs)."""
        shift = (
            self._own[who]
            + self._people.has(who, time) @ self._given
            + np.outer(severity, self._acute)
            + self._rng.normal(0, 0.65, (len(who), len(LABS)))
        )
        return np.column_stack(
            [
                (lab.typical * np.exp(lab.spread * column)).round(lab.decimals)
                for lab, column in zip(LABS.values(), shift.T, strict=True)
            ]
        )


def course(on_arrival: Floats, dies: Flags, minutes_in: Ints) -> Floats:
    """Severity during a stay.

    The dying worsen only after 48 hours, so that nothing before then says more about death than
    the planted risk does.
    """
    days = minutes_in / DAY
    return on_arrival * np.exp(-days / 3) + dies * np.clip(days - 2, 0, 2)


def result(panels: Floats, name: str) -> Floats:
    """One test's column of `Laboratory.measure`."""
    return panels[:, list(LABS).index(name)]
