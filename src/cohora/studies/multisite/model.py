"""What a study across sites keeps for `predict`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import Field
from safetensors.numpy import load_file, save_file
from scipy import sparse

from cohora.cohorts.sites import sites_of
from cohora.cohorts.task import Task
from cohora.features.extraction import Extracted, extract
from cohora.features.families import DIAGNOSES, get_code_family
from cohora.features.scaling import Scaler
from cohora.numerics.losses import Floats
from cohora.records import Records
from cohora.studies.attribution import Things
from cohora.studies.billing import BillingCalibration
from cohora.studies.cards import TaskCard
from cohora.studies.matching import (
    Mismatch,
    Trained,
    find_feature_mismatches,
    find_record_mismatches,
)
from cohora.studies.multisite.fits import Linear
from cohora.studies.reasons import reasons
from cohora.studies.risks import Compared, Scorer, Scores
from cohora.studies.unbilled import exclude_unbilled_stays

_WEIGHTS = "weights.safetensors"
_INDEX_COLUMNS = ("subject_id", "visit_id", "time")


class Card(TaskCard):
    sites: dict[str, int] = Field(default_factory=dict)
    """Each known site's place among the models. Any other site gets the first."""
    site_billing: dict[str, BillingCalibration | None] = Field(default_factory=dict)
    """Each known site's billing calibration. Any other site gets `billing`."""
    requires_billing: bool = False
    """Whether an unbilled stay gets no risk, because no records were at hand to calibrate on."""


@dataclass(frozen=True)
class MultisiteModel(Scorer):
    kind = "multisite"

    card: Card
    scaler: Scaler
    models: list[Linear]

    @property
    def task(self) -> Task | None:
        return self.card.made_task()

    @property
    def trained(self) -> Trained:
        return self.card.trained([self.scaler])

    @property
    def requires_index_times(self) -> bool:
        return self.card.timed_labels

    def require_billing(self) -> Self:
        """Return a copy that scores no unbilled stay, if diagnoses are among its features."""
        families = self.scaler.columns.select(get_code_family()).to_series()
        card = self.card.model_copy(update={"requires_billing": DIAGNOSES in families})
        return replace(self, card=card)

    def check(self, records: Records) -> list[Mismatch]:
        return find_record_mismatches(self.trained, records)

    def index(self, records: Records, moments: pl.DataFrame | None) -> pl.DataFrame:
        index = super().index(records, moments)
        if not self.card.requires_billing:
            return index
        return exclude_unbilled_stays(records, index, "A site's own model can score such stays.")

    def score(self, records: Records, index: pl.DataFrame) -> Scores:
        extracted = self.compared(records, index).extracted
        risks = self.predict_extracted(extracted, records, index)
        mismatches = find_feature_mismatches(self.trained, extracted, records, index)
        mismatches += self._find_unknown_sites(records, index)
        return Scores(self._adjust_for_billing(risks, records, index), mismatches)

    def risks(self, records: Records, index: pl.DataFrame) -> Floats:
        return self._adjust_for_billing(self._compute_billed_risks(records, index), records, index)

    def predict_extracted(
        self, extracted: Extracted, records: Records, index: pl.DataFrame
    ) -> Floats:
        """Return the risks of the features of `index`, without any billing calibration."""
        X = self.scaler.transform(extracted)
        assert isinstance(X, sparse.csr_array)
        places, risks = self._places(records, index), np.empty(index.height)
        for place in np.unique(places):
            risks[places == place] = self.models[place].risks(X[places == place])
        return risks

    def reasons(self, records: Records, index: pl.DataFrame) -> pl.DataFrame:
        tables, positions = [], []
        for billing, rows in self._group_by_calibration(records, index):
            subset = index[rows].select(_INDEX_COLUMNS)
            tables.append(
                billing.adjust_explanations(self._explain, records, subset)
                if billing
                else self._explain(records, subset)
            )
            positions.append(rows)
        return pl.concat(tables)[np.argsort(np.concatenate(positions))]

    def _compute_billed_risks(self, records: Records, index: pl.DataFrame) -> Floats:
        return self.predict_extracted(self.compared(records, index).extracted, records, index)

    def _adjust_for_billing(self, risks: Floats, records: Records, index: pl.DataFrame) -> Floats:
        adjusted = risks.copy()
        for billing, rows in self._group_by_calibration(records, index):
            if billing:
                subset = index[rows].select(_INDEX_COLUMNS)
                adjusted[rows] = billing.adjust_risks(
                    risks[rows], self._compute_billed_risks, records, subset
                )
        return adjusted

    def _group_by_calibration(
        self, records: Records, index: pl.DataFrame
    ) -> Iterator[tuple[BillingCalibration | None, NDArray[np.int64]]]:
        """Yield each distinct billing calibration with the positions of its rows in `index`."""
        calibrations = [self.card.billing, *self.card.site_billing.values()]
        groups = {site: calibrations.index(one) for site, one in self.card.site_billing.items()}
        row_groups = self._map_sites(records, index, groups)
        for group in np.unique(row_groups):
            yield calibrations[group], np.flatnonzero(row_groups == group)

    def _explain(self, records: Records, index: pl.DataFrame) -> pl.DataFrame:
        places = self._places(records, index)
        weights = np.array([model.weights for model in self.models])

        def moved(things: Things, some: Extracted, rows: slice) -> Floats:
            terms = sparse.csr_array(self.scaler.transform(some)) * weights[places[rows]]
            return np.asarray((terms @ things["matrix"]).toarray())

        extracted = self.compared(records, index).extracted
        return reasons(
            records, index, extracted, {"matrix": self.scaler}, self.card.features, moved
        )

    def compared(self, records: Records, index: pl.DataFrame) -> Compared:
        features = self.card.features
        return Compared(self.trained, features, extract(records, index, features, ["matrix"]))

    def _places(self, records: Records, index: pl.DataFrame) -> NDArray[np.int64]:
        return self._map_sites(records, index, self.card.sites)

    @staticmethod
    def _map_sites(
        records: Records, index: pl.DataFrame, values: dict[str, int]
    ) -> NDArray[np.int64]:
        """Return the value of each row's site, or 0 for a site that is not in `values`."""
        if not values:
            return np.zeros(index.height, dtype=int)
        sites = sites_of(records, index)
        return sites.replace_strict(values, default=0, return_dtype=pl.Int64).to_numpy()

    def _find_unknown_sites(self, records: Records, index: pl.DataFrame) -> Iterator[Mismatch]:
        if not self.card.sites:
            return
        sites = sites_of(records, index)
        if (unknown := sites.filter(~sites.is_in(list(self.card.sites)).fill_null(False))).len():
            names = unknown.fill_null("no site").unique().sort()
            yield Mismatch(
                f"{len(unknown):,} rows are from no site that the model knows ("
                f"{', '.join(names[:5])}{', ...' * (len(names) > 5)}), so they get the shared "
                "model."
            )

    def _write(self, folder: Path) -> dict[str, Any]:
        self.scaler.save(folder)
        weights, intercepts = map(np.array, zip(*self.models, strict=True))
        save_file({"weights": weights, "intercepts": intercepts}, folder / _WEIGHTS)
        return self.card.model_dump()

    @classmethod
    def _read(cls, folder: Path, card: dict[str, Any]) -> Self:
        arrays = load_file(folder / _WEIGHTS)
        models = list(map(Linear, arrays["weights"], arrays["intercepts"]))
        return cls(Card.model_validate(card), Scaler.load(folder, "matrix"), models)
