"""Chronic conditions: who gets them, and when."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from cohora.simulation.clock import END, NEVER, YEAR, Floats, Ints

# An ICD-9 code, and the ICD-10 code that replaced it.
Coded = tuple[str, str]
# A medicine and its dose in mg.
Medicine = tuple[str, float]


@dataclass(frozen=True)
class Condition:
    """Rates are yearly, at age 65. Everything else that bears on onset is a log hazard ratio."""

    rate: float
    per_decade: float
    # A patient keeps one of these for life.
    codes: tuple[Coded, ...]
    medicine: Medicine | None = None
    after: Mapping[str, float] = field(default_factory=dict)
    # What being a woman, or a man, multiplies the rate by.
    by_sex: tuple[float, float] = (1.0, 1.0)
    # How much it adds to the need for care and to the risk of dying at home.
    burden: float = 0.1


# fmt: off
CONDITIONS = {
    "obesity": Condition(0.008, -0.1, (("278.00", "E66.9"), ("278.01", "E66.01"))),
    "hypertension": Condition(
        0.035, 0.3, (("401.9", "I10"),), ("lisinopril", 20), {"obesity": 0.7}),
    "hyperlipidemia": Condition(
        0.022, 0.2, (("272.4", "E78.5"), ("272.2", "E78.2")), ("atorvastatin", 40),
        {"obesity": 0.5, "diabetes": 0.7}, burden=0.0),
    "diabetes": Condition(
        0.010, 0.2, (("250.00", "E11.9"), ("250.02", "E11.65"), ("250.60", "E11.40")),
        ("metformin", 1000), {"obesity": 1.3, "hypertension": 0.4}, burden=0.2),
    "coronary disease": Condition(
        0.005, 0.4, (("414.01", "I25.10"),), ("aspirin", 81),
        {"hypertension": 0.6, "hyperlipidemia": 0.6, "diabetes": 0.6, "smoking": 0.6},
        (0.7, 1.4), 0.25),
    "atrial fibrillation": Condition(
        0.004, 0.6, (("427.31", "I48.91"), ("427.31", "I48.0")), ("warfarin", 5),
        {"hypertension": 0.5, "heart failure": 1.0}, (0.8, 1.2), 0.2),
    "heart failure": Condition(
        0.003, 0.4, (("428.0", "I50.9"), ("428.22", "I50.22"), ("428.32", "I50.32")),
        ("furosemide", 40),
        {"coronary disease": 1.3, "atrial fibrillation": 1.0, "hypertension": 0.6,
         "diabetes": 0.5, "kidney disease": 0.6}, burden=0.5),
    "kidney disease": Condition(
        0.004, 0.45, (("585.3", "N18.3"), ("585.4", "N18.4"), ("585.9", "N18.9")), None,
        {"diabetes": 1.2, "hypertension": 0.8, "heart failure": 0.8}, burden=0.35),
    "anemia": Condition(
        0.005, 0.2, (("285.9", "D64.9"), ("280.9", "D50.9")), ("ferrous sulfate", 325),
        {"kidney disease": 1.4, "colon cancer": 1.4, "cirrhosis": 1.0}, (1.3, 0.7)),
    "smoking": Condition(
        0.005, -0.3, (("305.1", "F17.210"),), None, {"alcohol dependence": 1.2}, (0.8, 1.2)),
    "copd": Condition(
        0.004, 0.4, (("496", "J44.9"), ("492.8", "J43.9")), ("tiotropium", 0.018),
        {"smoking": 2.0}, burden=0.4),
    "lung cancer": Condition(
        0.0006, 0.4, (("162.9", "C34.90"),), None, {"smoking": 1.8, "copd": 0.8}, burden=1.1),
    "colon cancer": Condition(0.0015, 0.4, (("153.9", "C18.9"),), burden=0.6),
    "breast cancer": Condition(
        0.004, 0.25, (("174.9", "C50.919"),), ("anastrozole", 1), by_sex=(1, 0), burden=0.3),
    "enlarged prostate": Condition(
        0.015, 0.6, (("600.00", "N40.0"),), ("tamsulosin", 0.4), by_sex=(0, 1), burden=0.0),
    "depression": Condition(
        0.006, -0.1, (("311", "F32.9"), ("296.30", "F33.9")), ("sertraline", 50),
        {"anxiety": 1.3, "alcohol dependence": 0.9}, (1.3, 0.7)),
    "anxiety": Condition(
        0.004, -0.15, (("300.00", "F41.9"), ("300.02", "F41.1")), None, {"depression": 1.5},
        (1.3, 0.7)),
    "alcohol dependence": Condition(
        0.0018, -0.2, (("303.90", "F10.20"),), ("thiamine", 100), {"depression": 0.9},
        (0.5, 1.5), 0.25),
    "cirrhosis": Condition(
        0.0008, 0.1, (("571.5", "K74.60"),), ("spironolactone", 100),
        {"alcohol dependence": 2.8, "obesity": 0.5}, burden=0.6),
    "osteoarthritis": Condition(
        0.012, 0.45, (("715.90", "M19.90"), ("715.36", "M17.9")), ("acetaminophen", 650),
        {"obesity": 0.7}, (1.2, 0.8), 0.0),
    "dementia": Condition(
        0.002, 1.1, (("294.20", "F03.90"), ("331.0", "G30.9")), ("donepezil", 10), burden=0.4),
}
# fmt: on

# Long enough before the extract for the old to enter it already ill.
_YEARS_BEFORE = 25


def weights(by_condition: Mapping[str, float]) -> Floats:
    """A vector over the conditions, zero for those not named."""
    vector = np.zeros(len(CONDITIONS))
    for name, weight in by_condition.items():
        vector[list(CONDITIONS).index(name)] = weight
    return vector


BURDEN = np.array([condition.burden for condition in CONDITIONS.values()])


def draw_onsets(rng: np.random.Generator, birth: Ints, male: Ints, lean: Floats) -> Ints:
    """Onset times (patients, conditions); `lean` holds each patient's own log hazard ratios."""
    listed = CONDITIONS.values()
    after = np.array([weights(condition.after) for condition in listed]).T
    per_decade = np.array([condition.per_decade for condition in listed])
    rate = np.array([np.multiply(c.rate, c.by_sex) for c in listed]).T[male] * np.exp(lean)
    onsets = np.full(rate.shape, NEVER)
    for time in range(-_YEARS_BEFORE * YEAR, END, YEAR):
        age = ((time - birth) / YEAR)[:, None]
        had = onsets < NEVER
        hazard = rate * np.exp(per_decade * (age - 65) / 10 + had @ after) * (age >= 18)
        new = ~had & (rng.standard_exponential(rate.shape) < hazard)
        onsets[new] = time + rng.integers(YEAR, size=new.sum())
    return onsets
