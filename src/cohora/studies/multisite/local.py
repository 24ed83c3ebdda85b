"""A site's own rows, as a study sees them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl

from cohora.features import agreement
from cohora.features.extraction import Extracted, extract
from cohora.features.settings import FeatureSettings
from cohora.numerics.site_step import Mask
from cohora.records import Records
from cohora.studies.multisite.dealing import TEST, can_learn
from cohora.studies.multisite.fits import Fits
from cohora.studies.multisite.messages import Features
from cohora.studies.multisite.settings import estimator_of
from cohora.studies.settings import Study
from cohora.studies.setup import Setup


class Scaled(NamedTuple):
    features: Features
    whole: Fits
    thinned: Fits
    """Without the features that few patients here have. Every vector sent comes from these."""


@dataclass(frozen=True)
class Local:
    """A site's cohort under one study's settings."""

    setup: Setup
    rows: pl.DataFrame
    """The labelled index times, with `site`, `split` and `fold`."""
    extracted: Callable[[FeatureSettings], Extracted]

    @cached_property
    def min_count(self) -> int:
        return self.setup.study.report.min_count

    @cached_property
    def learns(self) -> bool:
        return can_learn(self.rows, self.min_count)

    @cached_property
    def training(self) -> Mask:
        return np.asarray(self.rows["fold"].to_numpy() >= 0)

    def scaled(self, study: Study, features: Features) -> Scaled:
        extracted = self.extracted(study.features)
        X = agreement.scaler_of(features.frame()).transform(extracted)
        # The fits with and without a few test patients would differ by those few.
        enough = self.rows.filter(TEST)["patient_id"].n_unique() >= self.min_count
        whole = Fits(X, self.rows, estimator_of(study).folds, self.setup.split is None and enough)
        thinned = agreement.without_rare(X, extracted.patients, self.training, self.min_count)
        return Scaled(features, whole, replace(whole, X=thinned))


def extractor(records: Records, rows: pl.DataFrame) -> Callable[[FeatureSettings], Extracted]:
    """The rows' features, computed again only when the settings change."""

    @lru_cache(maxsize=1)
    def extracted(settings: str) -> Extracted:
        return extract(records, rows, FeatureSettings.model_validate_json(settings), ["matrix"])

    return lambda settings: extracted(settings.model_dump_json())
