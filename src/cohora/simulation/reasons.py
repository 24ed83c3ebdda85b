"""Why patients come: acute illness, planned surgery, or an everyday complaint."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from cohora.simulation.clock import Flags, Ints
from cohora.simulation.conditions import Coded, Medicine, weights

Setting = Literal["unplanned", "planned", "clinic"]


@dataclass(frozen=True)
class Reason:
    """A visit's main diagnosis. Its odds are `weight`, plus `given` for each condition present."""

    setting: Setting
    code: Coded
    weight: float
    given: Mapping[str, float] = field(default_factory=dict)
    # How ill the patient typically is on arrival: 0 is well, and 2 is critically ill.
    severity: float = 0.0
    procedure: Coded | None = None
    medicine: Medicine | None = None


# fmt: off
REASONS = (
    Reason("unplanned", ("486", "J18.9"), 2, {"copd": 2, "dementia": 2, "lung cancer": 3}, 1.0,
           medicine=("ceftriaxone", 1000)),
    Reason("unplanned", ("038.9", "A41.9"), 1.5, {"diabetes": 1, "cirrhosis": 2}, 1.8,
           ("38.93", "02HV33Z"), ("vancomycin", 1000)),
    Reason("unplanned", ("428.23", "I50.23"), 0, {"heart failure": 8}, 0.9,
           medicine=("furosemide", 80)),
    Reason("unplanned", ("491.21", "J44.1"), 0, {"copd": 6}, 0.7, medicine=("prednisone", 40)),
    Reason("unplanned", ("410.71", "I21.4"), 0.3, {"coronary disease": 3}, 1.0,
           ("37.22", "4A023N7"), ("clopidogrel", 300)),
    Reason("unplanned", ("434.91", "I63.9"), 0.4, {"atrial fibrillation": 1.5}, 1.1,
           ("87.03", "BW28ZZZ"), ("aspirin", 325)),
    Reason("unplanned", ("584.9", "N17.9"), 0.5, {"kidney disease": 3}, 1.0),
    Reason("unplanned", ("578.9", "K92.2"), 0.6, {"cirrhosis": 4, "anemia": 1}, 0.9,
           ("45.13", "0DJ08ZZ"), ("pantoprazole", 80)),
    Reason("unplanned", ("599.0", "N39.0"), 1, {"dementia": 2, "enlarged prostate": 1}, 0.4,
           medicine=("ceftriaxone", 1000)),
    Reason("unplanned", ("682.6", "L03.115"), 0.8, {"diabetes": 1, "obesity": 0.7}, 0.3,
           medicine=("cefazolin", 2000)),
    Reason("unplanned", ("577.0", "K85.9"), 0.4, {"alcohol dependence": 3}, 0.7,
           medicine=("morphine", 4)),
    Reason("unplanned", ("820.8", "S72.001A"), 0.2, {"dementia": 1.5}, 0.6,
           ("79.35", "0QS604Z"), ("morphine", 4)),
    Reason("unplanned", ("786.50", "R07.9"), 1.2, {"anxiety": 1, "coronary disease": 1}),
    Reason("unplanned", ("780.2", "R55"), 0.8, {"atrial fibrillation": 0.7}),
    Reason("planned", ("715.36", "M17.11"), 0, {"osteoarthritis": 5}, 0,
           ("81.54", "0SRC0J9"), ("enoxaparin", 40)),
    Reason("planned", ("414.01", "I25.10"), 0, {"coronary disease": 2}, 0.3,
           ("36.15", "02100Z9"), ("metoprolol", 25)),
    Reason("planned", ("153.9", "C18.9"), 0, {"colon cancer": 4}, 0.2,
           ("45.73", "0DTF0ZZ"), ("enoxaparin", 40)),
    Reason("planned", ("V58.11", "Z51.11"), 0, {"lung cancer": 9, "breast cancer": 3}, 0,
           ("99.25", "3E04305"), ("ondansetron", 8)),
    Reason("planned", ("574.20", "K80.20"), 1, {"obesity": 1}, 0,
           ("51.23", "0FT44ZZ"), ("cefazolin", 2000)),
    Reason("planned", ("553.21", "K43.2"), 0.7, {}, 0, ("53.61", "0WUF0JZ"), ("cefazolin", 2000)),
    Reason("clinic", ("V70.0", "Z00.00"), 6),
    Reason("clinic", ("465.9", "J06.9"), 2, {"smoking": 1}),
    Reason("clinic", ("724.2", "M54.5"), 1.5, {"obesity": 1}, medicine=("ibuprofen", 400)),
    Reason("clinic", ("530.81", "K21.9"), 1, {"obesity": 1}, medicine=("omeprazole", 20)),
    Reason("clinic", ("784.0", "R51"), 1, {"anxiety": 1}),
    Reason("clinic", ("780.79", "R53.83"), 0.7, {"anemia": 2, "depression": 2}),
    Reason("clinic", ("786.05", "R06.02"), 0.3, {"heart failure": 3, "copd": 3}),
    Reason("clinic", ("786.2", "R05"), 1, {"copd": 2, "lung cancer": 3}),
    Reason("clinic", ("V76.51", "Z12.11"), 0.4, procedure=("45.23", "0DJD8ZZ")),
)
# fmt: on


def draw_reasons(rng: np.random.Generator, setting: Setting, has: Flags) -> Ints:
    """An index into `REASONS` for each row of `has` (visits, conditions)."""
    options = np.flatnonzero([reason.setting == setting for reason in REASONS])
    given = np.array([weights(REASONS[option].given) for option in options]).T
    odds = (has @ given + [REASONS[option].weight for option in options]).cumsum(axis=1)
    chosen: Ints = options[(odds <= rng.random((len(has), 1)) * odds[:, -1:]).sum(axis=1)]
    return chosen
