"""The sites, and the people who use them."""

from dataclasses import dataclass

import numpy as np

from cohora.simulation.clock import DAY, END, YEAR, Flags, Floats, Ints, midnight
from cohora.simulation.conditions import BURDEN, CONDITIONS, draw_onsets


@dataclass(frozen=True)
class Sites:
    """How the sites' catchments differ."""

    share: Floats  # (sites,)
    mean_age: Floats  # (sites,)
    lean: Floats  # (sites, conditions): log hazard ratios of onset


@dataclass(frozen=True)
class Population:
    """What is settled about each patient before any visit."""

    site: Ints
    birth: Ints
    male: Ints
    # The day on which the patient's record begins.
    entry: Ints
    # Ill health that no code records, on a standard normal scale.
    frailty: Floats
    onsets: Ints  # (patients, conditions)

    def __len__(self) -> int:
        return len(self.site)

    def age(self, who: Ints, time: Ints) -> Floats:
        years: Floats = (time - self.birth[who]) / YEAR
        return years

    def has(self, who: Ints, time: Ints) -> Flags:
        """Which conditions each of `who` has at its `time`: (len(who), conditions)."""
        return self.onsets[who] <= time[:, None]

    def burden(self, who: Ints, time: Ints) -> Floats:
        total: Floats = self.has(who, time) @ BURDEN + 0.25 * self.frailty[who]
        return total


def draw_sites(rng: np.random.Generator, sites: int) -> Sites:
    # Evenly spread ages make even two sites differ.
    ages = 60 + 12 * ((rng.permutation(sites) + 0.5) / sites - 0.5)
    lean = rng.normal(0, 0.3, (sites, len(CONDITIONS)))
    return Sites(rng.dirichlet(np.full(sites, 8.0)), ages, lean - lean.mean(axis=0))


def draw_population(rng: np.random.Generator, patients: int, sites: Sites) -> Population:
    site = rng.choice(len(sites.share), patients, p=sites.share)
    # Most were already patients when the extract opens, and appear in its first year.
    window = np.where(rng.random(patients) < 0.65, YEAR, END - 180 * DAY)
    entry = midnight(rng.integers(window))
    mean = (sites.mean_age[site] - 18) / 77
    age = 18 + 77 * rng.beta(5.5 * mean, 5.5 * (1 - mean))
    birth = midnight(entry - (age * YEAR).astype(np.int64))
    male = (rng.random(patients) < 0.48).astype(np.int64)
    frailty = rng.standard_normal(patients)
    onsets = draw_onsets(rng, birth, male, sites.lean[site] + 0.3 * frailty[:, None])
    return Population(site, birth, male, entry, frailty, onsets)
