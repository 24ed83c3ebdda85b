"""Where patients lie among one another, by their features, and whether they form groups."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from sklearn.manifold import TSNE
from sklearn.metrics import pairwise_distances_argmin
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from cohora.models.clustering import StableClusters
from cohora.models.trajectories import LEVELS
from cohora.numerics.series import Floats
from cohora.studies.cluster_control import ControlResult
from cohora.studies.settings import Study
from cohora.studies.trajectories.model import TrajectoryModel
from cohora.studies.trajectories.moments import Moments
from cohora.studies.trajectories.negative_control import MeasurementTimesControl
from cohora.studies.trajectories.settings import Settings

_PERPLEXITY, _ITERATIONS = 20, 500


@dataclass(frozen=True)
class Landscape:
    clusters: StableClusters
    places: pl.DataFrame
    """Each patient's `group`, from 1, and `x, y` on the map."""
    control: ControlResult

    @classmethod
    def of(
        cls, features: pl.DataFrame, described: Moments, model: TrajectoryModel, study: Study
    ) -> Self:
        """`features` is `model`'s table for the rows of `described`."""
        fitted = described.index["fitted"].to_numpy()
        training = _split_views(features.filter(fitted), len(model.labs))

        def make_views(table: pl.DataFrame) -> list[Floats]:
            return list(map(_standardise, _split_views(table, len(model.labs)), training))

        views = make_views(features)
        training_views = [view[fitted] for view in views]
        series = [lab_series.take(fitted) for lab_series in described.series]
        clusters = StableClusters(random_state=study.seed)
        rng = np.random.default_rng(study.seed)
        with threadpool_limits(1):
            control = MeasurementTimesControl(training_views, series, model, make_views, study.seed)
            points = clusters.fit(training_views, trivial=control.rules_out).transform(views)
            control_result = control.get_result(clusters.labels_)
            sample = points[rng.permutation(len(points))[: study.own(Settings).mapped]]
            layout = TSNE(
                perplexity=min(_PERPLEXITY, (len(sample) - 1) / 3),
                max_iter=_ITERATIONS,
                init="pca" if sample.std(axis=0).any() else "random",
                random_state=study.seed,
            ).fit_transform(sample)
            x, y = layout[pairwise_distances_argmin(points, sample)].T
        places = pl.DataFrame({"group": clusters.predict(views) + 1, "x": x, "y": y})
        return cls(clusters, places, control_result)


def _split_views(features: pl.DataFrame, lab_count: int) -> list[Floats]:
    # Patterns and levels get an equal say, though there are forty times as many patterns.
    # Most patients show a pattern faintly and a few strongly; the root evens that out.
    return [
        view
        for block in np.hsplit(features.to_numpy(), lab_count)
        for view in (np.sqrt(block[:, : -len(LEVELS)]), block[:, -len(LEVELS) :])
    ]


def _standardise(view: Floats, training: Floats) -> Floats:
    """Columns in `training`'s standard deviations. A missing test is mean-imputed."""
    centre, spread = np.nanmean(training, axis=0), np.nanstd(training, axis=0)
    return np.asarray(np.nan_to_num((view - centre) / np.maximum(spread, 1e-4)))
