"""Records with a planted tree of conditions, hidden among unrelated diagnoses."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cohora.simulation.scenarios import Scenario

Flags = NDArray[np.bool_]
Family = dict[str, Any]

TREE: Family = {
    "250.00": {"585.9": {"285.21": {}, "588.81": {}, "275.3": {}}, "357.2": {}, "362.01": {}},
    "428.0": {"427.31": {"434.91": {}, "V58.61": {}, "790.92": {}}, "424.0": {}, "511.9": {}},
    "496": {"518.81": {"486": {}, "799.02": {}, "V46.2": {}}, "416.0": {}, "305.1": {}},
    "571.5": {"572.3": {"456.1": {}, "578.9": {}, "280.0": {}}, "789.59": {}, "287.5": {}},
}
_UNRELATED = (
    "244.9 272.4 274.9 278.00 300.00 311 327.23 338.29 346.90 365.9 366.9 389.9 401.9 455.6 461.9 "
    "477.9 530.81 535.50 553.3 562.10 564.00 574.20 592.0 599.0 682.9 692.9 696.1 715.90 719.46 "
    "724.2 729.5 733.00 780.4 784.0 786.50 V70.0"
)
# On each level, a share of the parent's patients is prone, and each child strikes some of those.
# That shared proneness is what makes siblings the parent's first component.
_PRONE, _STRUCK = (0.45, 0.5, 0.5), (0.35, 0.75, 0.85)
_STRAY = 0.01
"""The chance of any planted code in a patient whom the tree does not give it."""
_VISITS, _START, _DAYS_APART = 3, datetime(2011, 1, 1), 400


def scenario(rng: np.random.Generator, sites: int) -> Scenario:
    unrelated = {code: rng.uniform(0.01, 0.12) for code in _UNRELATED.split()}
    paths = [_written(path) for path, _ in _planted(rng, TREE, (), np.zeros(0, dtype=bool))]

    def draw(
        stream: np.random.Generator, size: int, first_patient: int, first_visit: int
    ) -> dict[str, pl.DataFrame]:
        planted = dict(_planted(stream, TREE, (), np.ones(size, dtype=bool)))
        has = {path[-1]: own | (stream.random(size) < _STRAY) for path, own in planted.items()}
        has |= {code: stream.random(size) < share for code, share in unrelated.items()}
        who, code = np.nonzero(np.column_stack(list(has.values())))
        ids, places = np.arange(size) + first_patient, np.arange(size * _VISITS)
        day = places % _VISITS * _DAYS_APART + stream.integers(_DAYS_APART - 10, size=len(places))
        admitted = pl.lit(_START) + pl.duration(days=pl.lit(day), hours=9)
        member, node = np.nonzero(np.column_stack(list(planted.values())))
        return {
            "patients": pl.select(
                patient_id=pl.Series(ids),
                birth_date=pl.date(pl.lit(stream.integers(1925, 1985, size)), 7, 1),
                sex=pl.Series(stream.choice(["female", "male"], size)),
            ),
            "visits": pl.select(
                patient_id=pl.Series(ids.repeat(_VISITS)),
                visit_id=pl.Series(places + first_visit),
                admit_time=admitted,
                discharge_time=admitted + pl.duration(days=3),
                site=pl.format("Site {}", pl.Series(ids.repeat(_VISITS) % sites + 1)),
            ),
            "diagnoses": pl.DataFrame(
                {
                    "patient_id": ids[who],
                    "visit_id": who * _VISITS
                    + stream.integers(_VISITS, size=len(who))
                    + first_visit,
                    "code": pl.Series(list(has)).gather(code),
                }
            ).with_columns(system=pl.lit("icd9")),
            "truth/paths": pl.DataFrame(
                {"patient_id": ids[member], "path": pl.Series(paths)[node]}
            ),
        }

    return Scenario({"paths": paths}, draw)


def _planted(
    rng: np.random.Generator, family: Family, above: tuple[str, ...], parent: Flags
) -> Iterator[tuple[tuple[str, ...], Flags]]:
    """Each path of the tree, with its patients."""
    prone = parent & (rng.random(len(parent)) < _PRONE[len(above)])
    for code, children in family.items():
        own = prone & (rng.random(len(parent)) < _STRUCK[len(above)])
        yield (*above, code), own
        if children:
            yield from _planted(rng, children, (*above, code), own)


def _written(path: tuple[str, ...]) -> str:
    return ">".join(f"ICD9CM/{code.partition('.')[0]}" for code in path)
