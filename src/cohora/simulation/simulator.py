"""`simulate`: batches of patients, kept in memory or written as they are drawn."""

import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from math import inf
from numbers import Integral
from pathlib import Path

import numpy as np
import polars as pl

from cohora.errors import CohoraError
from cohora.output import new_folder
from cohora.progress import stage
from cohora.simulation.scenarios import Scenario, scenario_of

# Bounds memory. Each batch has its own random stream, so changing this changes what a seed gives.
_BATCH = 10_000
_MOST_SITES = 1000
_TRUTH = "truth/"


class Simulation(Mapping[str, pl.DataFrame]):
    """The plain tables by name. Tables that were written to a folder are read on first use."""

    def __init__(self, tables: Mapping[str, pl.LazyFrame]) -> None:
        self._tables = {name: t for name, t in tables.items() if not name.startswith(_TRUTH)}
        self._truth = {name: t for name, t in tables.items() if name.startswith(_TRUTH)}
        self._read: dict[str, pl.DataFrame] = {}

    @cached_property
    def truth(self) -> dict[str, pl.DataFrame]:
        """What was planted, such as the true `readmission` risks."""
        return {name.removeprefix(_TRUTH): t.collect() for name, t in self._truth.items()}

    def __getitem__(self, name: str) -> pl.DataFrame:
        if name not in self._read:
            self._read[name] = self._tables[name].collect()
        return self._read[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    def __repr__(self) -> str:
        return f"Simulation({len(self['patients']):,} patients; {', '.join(self)})"


def simulate(
    patients: int = 2000,
    out: str | Path | None = None,
    *,
    seed: int = 0,
    sites: int = 4,
    scenario: str = "hospital",
    overwrite: bool = False,
) -> Simulation:
    """Draw the records of `patients` people, and write them as CSV files if `out` is given."""
    _check("patients", patients, 1)
    _check("seed", seed, 0)
    _check("sites", sites, 1, _MOST_SITES)
    root = np.random.default_rng(seed)
    chosen = scenario_of(scenario, root, sites)
    batches = _batches(patients, root, chosen)
    if out is None:
        drawn = list(batches)
        return Simulation({name: pl.concat(b[name] for b in drawn).lazy() for name in drawn[0]})
    folder = Path(out).resolve()
    with new_folder(Path(out), overwrite, private=()) as draft:
        (draft / _TRUTH).mkdir()
        schemas = _write(batches, draft)
        settings = {"patients": int(patients), "seed": int(seed), "sites": int(sites)}
        planted = {**settings, "scenario": scenario, **chosen.planted}
        text = json.dumps(planted, indent=2) + "\n"
        (draft / _TRUTH / "planted.json").write_text(text, encoding="utf-8")
    return Simulation(
        {
            name: pl.scan_csv(folder / f"{name}.csv", schema=schema, glob=False)
            for name, schema in schemas.items()
        }
    )


def _check(name: str, value: object, least: int, most: float = inf) -> None:
    if isinstance(value, bool) or not (isinstance(value, Integral) and least <= int(value) <= most):
        allowed = f"of at least {least}" if most == inf else f"from {least} to {most}"
        raise CohoraError(f"{name} must be a whole number {allowed}; got {value!r}.")


def _batches(
    patients: int, root: np.random.Generator, scenario: Scenario
) -> Iterator[dict[str, pl.DataFrame]]:
    visits = 0
    with stage("Simulating patients") as detail:
        for done in range(0, patients, _BATCH):
            detail(f"{done:,} of {patients:,}")
            size = min(_BATCH, patients - done)
            batch = scenario.draw(root.spawn(1)[0], size, done + 1, visits + 1)
            visits += len(batch.get("visits", ()))
            yield batch


def _write(batches: Iterator[dict[str, pl.DataFrame]], folder: Path) -> dict[str, pl.Schema]:
    schemas: dict[str, pl.Schema] = {}
    for batch in batches:
        for name, table in batch.items():
            with (folder / f"{name}.csv").open("ab") as file:
                table.write_csv(
                    file, include_header=name not in schemas, datetime_format="%Y-%m-%d %H:%M:%S"
                )
            schemas[name] = table.schema
    return schemas
