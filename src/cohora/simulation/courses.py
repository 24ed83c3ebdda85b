"""Patients whose illness runs through three stages, in groups that differ in order or in pace."""

from datetime import date

import numpy as np
import polars as pl

from cohora.nn.batches import ragged
from cohora.simulation.scenarios import Scenario

_STAGES = {
    "kidneys": ("585.3", "593.9", "791.0"),
    "heart": ("428.0", "427.31", "414.01"),
    "lungs": ("496", "486", "518.81"),
}
_NOISE = (
    *("724.2", "465.9", "530.81", "311", "244.9", "715.90", "599.0", "780.79", "784.0", "692.9"),
    *("366.9", "389.9", "564.00", "274.9", "285.9", "300.00", "477.9", "733.00", "787.91", "682.9"),
)
_VISITS = (9, 24)
_STAGE_CODED = 0.9
_GAP_SHAPE = 2
_FIRST_DAY = date(2005, 1, 1)


def order(rng: np.random.Generator, sites: int) -> Scenario:
    """The same stages, equally long, in three orders."""
    return _scenario([0.5, 0.3, 0.2], [(0, 1, 2), (2, 1, 0), (1, 0, 2)], [45, 45, 45])


def pace(rng: np.random.Generator, sites: int) -> Scenario:
    """The same stages in the same order and as many visits, with only the gaps differing."""
    return _scenario([0.5, 0.3, 0.2], [(0, 1, 2)] * 3, [45, 12, 160])


def single(rng: np.random.Generator, sites: int) -> Scenario:
    """One course for all, at a pace that varies smoothly from patient to patient."""
    return _scenario([1.0], [(0, 1, 2)], [45], spread=0.6)


def _scenario(
    shares: list[float], orders: list[tuple[int, int, int]], days: list[int], spread: float = 0
) -> Scenario:
    def draw(
        rng: np.random.Generator, patients: int, first: int, _: int
    ) -> dict[str, pl.DataFrame]:
        group = rng.choice(len(shares), patients, p=shares)
        lengths = rng.integers(*_VISITS, patients, endpoint=True)
        who, visit = ragged(lengths)
        usual = np.array(days)[group] * rng.lognormal(0, spread, patients)
        gaps = np.ceil(rng.gamma(_GAP_SHAPE, usual[who] / _GAP_SHAPE))
        gaps[visit == 0] = rng.integers(730, size=patients)
        stage = np.array(orders)[group[who], len(_STAGES) * visit // lengths[who]]
        own = np.array(list(_STAGES.values()))[stage, rng.integers(3, size=len(who))]
        visits = pl.DataFrame({"patient_id": who + first, "gap": gaps}).select(
            "patient_id",
            time=_FIRST_DAY + pl.duration(days=pl.col("gap").cum_sum().over("patient_id")),
        )
        events = pl.concat(
            [
                visits.with_columns(code=own).filter(rng.random(len(who)) < _STAGE_CODED),
                visits.with_columns(code=rng.choice(_NOISE, len(who))),
            ]
        )
        truth = {"patient_id": np.arange(patients) + first, "subtype": group + 1}
        return {
            "events": events.with_columns(code="ICD9CM/" + pl.col("code")).sort(pl.all()),
            "truth/subtypes": pl.DataFrame(truth),
        }

    names = list(_STAGES)
    subtypes = [
        {"subtype": at + 1, "share": share, "order": [names[s] for s in stages], "mean gap": gap}
        for at, (share, stages, gap) in enumerate(zip(shares, orders, days, strict=True))
    ]
    return Scenario({"stages": _STAGES, "subtypes": subtypes}, draw)
