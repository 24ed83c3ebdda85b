"""Clusters that come back under other seeds and patients, and have real gaps between them."""

import json
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from pydantic import Field
from safetensors.numpy import load_file, save_file
from sklearn.base import ClusterMixin
from sklearn.metrics.cluster import contingency_matrix
from sklearn.utils.validation import check_is_fitted

from cohora.errors import CohoraError
from cohora.models.estimator import Count, Estimator, with_settings
from cohora.models.input_validation import check_feature_names, get_feature_names, set_feature_names
from cohora.models.partitions import Labels, Partition, Points

Embeddings = ArrayLike | Sequence[ArrayLike]
"""(patients, features), or a list of those for the same patients: one for each seed."""

Method = Callable[[Points, int, int], Partition]

_MOST_PATIENTS = 5000
_MOST_DIRECTIONS = 10
_SPARE_CELLS = 4
# With fewer, a metric can be fitted that opens a valley in any blob.
_PATIENTS_A_DIRECTION = 20
_LEAST_SHARE = 0.02
_FITTED = ("mean", "directions", "widths", "stability", "separation", "structured")


@with_settings
class StableClusters(ClusterMixin, Estimator):
    """K-means on the consensus of some embeddings, with cells joined where no valley parts them.

    Without `k`, it keeps the most clusters that are all stable and separate, or else one cluster.

    After `fit`: `labels_` (0 is the largest cluster) and `k_`; for each cluster `stability_`, its
    mean Jaccard overlap with its match when one embedding of resampled patients is clustered
    afresh, and `separation_`, the depth from 0 to 1 of the shallowest valley around it; and
    `structured_`, whether there are several clusters, all stable and separate.
    """

    k: Annotated[int, Field(ge=1, le=50)] | None = None
    max_k: Annotated[int, Field(ge=2, le=50)] = 8
    min_stability: Annotated[float, Field(ge=0, le=1)] = 0.75
    min_size: Count = 11
    resamples: Annotated[int, Field(ge=2, le=1000)] = 12
    random_state: Annotated[int, Field(ge=0, lt=2**32)] = 0

    def fit(
        self, X: Embeddings, y: Any = None, trivial: Callable[[Labels], bool] | None = None
    ) -> Self:
        """`trivial` is given every patient's cluster, and may rule that clustering out."""
        self._check_settings()
        views, rng = _views(X), np.random.default_rng(self.random_state)
        check_feature_names(self, _get_header(X), reset=True)
        if len(views[0]) < max(self.k or 2, 2):
            raise CohoraError(f"{len(views[0])} patients are too few for {self.k or 2} clusters.")
        chosen = rng.permutation(len(views[0]))[:_MOST_PATIENTS]
        sample = [view[chosen] for view in views]
        self.widths_ = np.array([view.shape[1] for view in views])
        self.mean_, self.directions_ = compute_consensus(sample)
        points = self._project(sample)
        alone = [(view - view.mean(axis=0)) @ compute_consensus([view])[1] for view in sample]
        everyone, candidates = self._project(views), self._candidates(points)
        for method, partition in candidates:
            labels = partition.assign(everyone)
            ruled_out = len(partition) > 1 and trivial is not None and trivial(labels)
            if ruled_out and partition is not candidates[-1][1]:
                continue
            self.stability_ = self._stability(method, partition, points, alone, rng)
            if self.stability_.min() >= self.min_stability:
                break
        self.separation_ = partition.separation(points)
        self.structured_ = bool(
            self.separation_.min() > 0
            and self.stability_.min() >= self.min_stability
            and not ruled_out
        )
        if self.structured_:
            polished = partition.polished(points)
            polished_labels = polished.assign(everyone)
            if trivial is None or not trivial(polished_labels):
                partition, labels = polished, polished_labels
        order = np.argsort(-np.bincount(labels), kind="stable")
        self.partition_ = replace(partition, owners=np.argsort(order)[partition.owners])
        self.stability_, self.separation_ = self.stability_[order], self.separation_[order]
        self.labels_: Labels = np.argsort(order)[labels]
        return self

    @property
    def k_(self) -> int:
        return len(self.partition_)

    def transform(self, X: Embeddings) -> Points:
        """The consensus: principal components, of which the first two make a map."""
        check_is_fitted(self)
        views = _views(X)
        check_feature_names(self, _get_header(X), reset=False)
        return self._project(views)

    def _project(self, views: list[Points]) -> Points:
        if (widths := [view.shape[1] for view in views]) != self.widths_.tolist():
            raise CohoraError(
                f"The embeddings have {widths} columns, but had {self.widths_.tolist()} in fit."
            )
        points: Points = (np.hstack(views) - self.mean_) @ self.directions_
        return points

    def predict(self, X: Embeddings) -> Labels:
        points = self.transform(X)
        return self.partition_.assign(points)

    def save(self, path: str | Path) -> None:
        """Write one safetensors file, with nothing in it about any one patient."""
        check_is_fitted(self)
        arrays = {name: getattr(self, f"{name}_") for name in _FITTED} | vars(self.partition_)
        settings = self.settings_model()(**self.get_params()).model_dump_json()
        packed = {name: np.ascontiguousarray(each) for name, each in arrays.items()}
        if (names := get_feature_names(self)) is not None:
            packed["feature_names"] = np.frombuffer(json.dumps(names).encode(), np.uint8)
        save_file(packed | {"settings": np.frombuffer(settings.encode(), np.uint8)}, path)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read what `save` wrote: everything but `labels_`."""
        arrays = load_file(path)
        loaded = cls(**dict(cls.settings_model().model_validate_json(arrays["settings"].tobytes())))
        for name in _FITTED:
            setattr(loaded, f"{name}_", arrays[name])
        loaded.structured_ = bool(arrays["structured"].item())
        loaded.partition_ = Partition(*(arrays[field.name] for field in fields(Partition)))
        if "feature_names" in arrays:
            set_feature_names(loaded, json.loads(arrays["feature_names"].tobytes()))
        return loaded

    def _least(self, points: Points) -> int:
        return max(self.min_size, int(_LEAST_SHARE * len(points)))

    def _candidates(self, points: Points) -> list[tuple[Method, Partition]]:
        """Those with valleys, most groups and deepest valleys first; the last is the fallback."""
        most = max(self.max_k, self.k or 0)
        k_means, seed, least = Partition.k_means, self.random_state, self._least(points)
        tried: list[tuple[Method, int]] = [(k_means, n) for n in range(2, most + _SPARE_CELLS + 1)]
        if len(points) >= _PATIENTS_A_DIRECTION * points.shape[1]:
            tried += [(Partition.slanted, cells) for cells in range(2, most + 1)]
        found = [(way, way(points, cells, seed).merged(points, least)) for way, cells in tried]
        found = [one for one in found if 1 < len(one[1]) <= most and self.k in (None, len(one[1]))]
        # Valleys of about the same depth leave the plainer partition first.
        found.sort(key=lambda one: (-len(one[1]), -round(one[1].separation(points).mean(), 1)))
        plain = k_means(points, self.k or 1, seed)
        if len(plain) < (self.k or 1):
            raise CohoraError(f"k is {self.k}, but there are only {len(plain)} distinct patients.")
        return [*found, (k_means, plain)]

    def _stability(
        self,
        method: Method,
        partition: Partition,
        points: Points,
        views: list[Points],
        rng: np.random.Generator,
    ) -> Points:
        if len(partition) == 1:
            return np.ones(1)
        labels, overlaps = partition.assign(points), []
        for turn in range(self.resamples):
            view = views[turn % len(views)]
            # Without replacement: twins would count twice towards a peak, and make false valleys.
            drawn = view[rng.permutation(len(view))[: max(len(view) * 4 // 5, 1)]]
            cells = method(drawn, len(partition.centres), int(rng.integers(2**31)))
            again = cells.merged(drawn, self._least(drawn), len(partition)).assign(view)
            both = contingency_matrix(labels, again)
            overlaps.append((both / (both.sum(1)[:, None] + both.sum(0) - both)).max(axis=1))
        return np.asarray(np.mean(overlaps, axis=0))


def _views(X: Embeddings) -> list[Points]:
    try:
        several = isinstance(X, Sequence | np.ndarray) and np.ndim(X[0]) == 2
        listed: Any = X if several else [X]
        views = [np.asarray(view, dtype=np.float64) for view in listed]
    except (TypeError, ValueError, IndexError):
        views = []
    if not views or any(
        view.ndim != 2 or not view.size or len(view) != len(views[0]) or not np.isfinite(view).all()
        for view in views
    ):
        raise CohoraError(
            "X must be a (patients, features) array of finite numbers, or a list of such arrays "
            "for the same patients."
        )
    return views


def _get_header(X: Any) -> Any:
    """`X`; or, for a list of data frames, an empty frame with the columns of them all."""
    if not isinstance(X, Sequence):
        return X
    names = [
        f"X[{index}].{name}"
        for index, view in enumerate(X)
        for name in getattr(view, "columns", ())
        if isinstance(name, str)
    ]
    return pl.DataFrame(schema=names) if names else X


def compute_consensus(views: list[Points]) -> tuple[Points, Points]:
    """The mean and principal directions of the views side by side, each with an equal say."""
    joined = np.hstack(views)
    spreads = [np.sqrt(view.var(axis=0).sum()) or 1.0 for view in views]
    weights = 1 / np.repeat(spreads, [view.shape[1] for view in views])
    mean = joined.mean(axis=0)
    directions = np.linalg.svd((joined - mean) * weights, full_matrices=False)[2]
    return mean, np.ascontiguousarray(weights[:, None] * directions[:_MOST_DIRECTIONS].T)
