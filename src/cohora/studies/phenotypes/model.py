"""A saved tree: it gives new patients their phenotype, and `train` its features."""

import warnings
from dataclasses import dataclass, field, fields
from pathlib import Path as Folder
from typing import Any, Self

import numpy as np
import polars as pl

from cohora.cohorts.conditions import resolved
from cohora.errors import CohoraError, CohoraWarning
from cohora.features.presence import Coding, Presence, column_names, having, presence
from cohora.records import Records
from cohora.studies import discovery
from cohora.studies.phenotypes import columns
from cohora.studies.phenotypes.settings import Settings
from cohora.studies.phenotypes.tree import Grower, Holders, Nodes, Path, deepest, joined
from cohora.studies.saved import Learned
from cohora.studies.settings import Study


def settings_of(study: Study, records: Records) -> Settings:
    """With `within` as full codes, and no node too small to show."""
    own = study.own(Settings)
    within = [code for text in own.within for code in resolved([text], records)]
    least = max(own.min_patients, study.report.min_count)
    return own.model_copy(update={"within": within, "min_patients": least})


def first_grower(
    found: Presence, records: Records, coding: Coding, settings: Settings, seed: int
) -> Grower:
    """The grower of the whole population's tree, which has at least a first level."""
    barred = columns.covered_by(settings.within, records, coding)
    if settings.by in ("sex", "age"):
        # As a branch, a group would repeat its own tree, whose counts could then be subtracted.
        barred |= {code for code in found.codes if code.startswith(f"{settings.by.upper()}//")}
    grower = Grower(Holders(found), settings, seed, barred)
    if not grower.component(()).branches:
        raise CohoraError(
            f"No tree can grow: no code is held by {settings.min_patients} or more of the "
            f"{found.matrix.shape[0]:,} patients without being held by all. Use more patients, a "
            "lower phenotypes.min_patients, or --set phenotypes.level=section."
        )
    return grower


@dataclass(frozen=True)
class PhenotypeModel(Learned):
    kind = "phenotypes"

    coding: Coding
    within: list[str]
    paths: list[Path]
    """Each followed by its descendants, and siblings by the size of their loading."""
    names: dict[str, str]
    """Of each code in the tree."""
    largest: list[Path]
    """The nodes that are features."""
    prevalence: dict[str, float] = field(default_factory=dict)
    """Of each code in the training patients, to one significant digit. Older trees have none."""

    @classmethod
    def of(cls, nodes: Nodes, grower: Grower, coding: Coding, records: Records) -> Self:
        used = sorted({path[-1] for path in nodes})
        distinct = list({frozenset(path): path for path in reversed(nodes)}.values())[::-1]
        distinct.sort(
            key=lambda path: (len(path) > 1, -np.count_nonzero(grower.holders.mask(path)))
        )
        names = dict(zip(used, column_names(used, records), strict=True))
        settings = grower.settings
        prevalence = {code: float(f"{grower.holders.mask([code]).mean():.1g}") for code in used}
        largest = distinct[: settings.features]
        return cls(coding, settings.within, list(nodes), names, largest, prevalence)

    @classmethod
    def learn(cls, records: Records, index: pl.DataFrame, study: Study) -> Self:
        settings = settings_of(study, records).model_copy(update={"resamples": 0})
        index = index.filter(having(records, index, settings.within))
        coding = columns.choose_coding(records, index, settings)
        found = presence(records, index, coding)
        grower = first_grower(found, records, coding, settings, study.seed)
        nodes = grower.grow()
        for edit in settings.edits:
            nodes = grower.edited(nodes, edit)
        return cls.of(nodes, grower, coding, records)

    @property
    def header(self) -> str:
        return f"{discovery.IDENTIFIED},path,depth"

    def assigned(self, holders: Holders) -> pl.DataFrame:
        """`path, depth` of each row's phenotype. On no branch, it is the root's: empty, and 0."""
        paths = [(), *self.paths]
        table = pl.DataFrame({"path": map(joined, paths), "depth": map(len, paths)})
        return table[deepest(self.paths, holders) + 1]

    def apply(self, records: Records, moments: pl.DataFrame | None) -> pl.DataFrame:
        columns.check_match(list(self.names), self.coding, records)
        everyone = discovery.new_patients(records, moments)
        index = everyone.filter(having(records, everyone, self.within))
        if outside := everyone.height - index.height:
            message = (
                f"The tree is of patients with {' and '.join(self.within)}, so {outside:,} of "
                f"{everyone.height:,} rows are left out."
            )
            if index.is_empty():
                raise CohoraError(f"{message} Give records of such patients.")
            warnings.warn(message, CohoraWarning, stacklevel=3)
        holders = Holders(presence(records, index, self.coding, list(self.names)))
        columns.check_vocabulary(self.prevalence, self.coding, records, index)
        return discovery.identified(index, records, moments).hstack(self.assigned(holders))

    def features(self, records: Records, index: pl.DataFrame) -> pl.DataFrame:
        columns.check_match(list(self.names), self.coding, records)
        holders = Holders(presence(records, index, self.coding, list(self.names)))
        inside = having(records, index, self.within).to_numpy()
        found = {"Phenotype: depth": self.assigned(holders)["depth"].to_numpy() * inside}
        for path in self.largest:
            words = " and ".join(f"{self.names[code]} [{code}]" for code in path)
            found[f"Phenotype: {words}"] = holders.mask(path) & inside
        return pl.DataFrame(found).cast(pl.Int8)

    def _write(self, folder: Folder) -> dict[str, Any]:
        content = {one.name: getattr(self, one.name) for one in fields(self)}
        return content | {"coding": self.coding.model_dump()}

    @classmethod
    def _read(cls, folder: Folder, card: dict[str, Any]) -> Self:
        paths, largest = ([tuple(path) for path in card[key]] for key in ("paths", "largest"))
        coding, prevalence = Coding(**card["coding"]), card.get("prevalence", {})
        return cls(coding, card["within"], paths, card["names"], largest, prevalence)
