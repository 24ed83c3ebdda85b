"""Groups of k-means cells, and whether a valley in the density lies between two groups."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist, pdist
from scipy.special import softmax
from sklearn.cluster import KMeans

Points = NDArray[np.float64]
Labels = NDArray[np.int64]

# A valley is at most this dense, as a share of the lower peak beside it ...
_DEEP = 0.6
# ... and this many standard errors below it. It is high because many places are tried.
_SURE = 3.7
# Keeps the direction between two small groups from being fitted to their noise.
_SHRINKAGE = 0.3
# No direction is magnified that is thinner than this share of the widest.
_FINEST = 0.05
_SEARCHED = 1500
_ROUNDS = 12
_STAYING = 0.5


def compute_discriminant(first: Points, second: Points) -> Points:
    """The regularised Fisher discriminant, pointing from `first` towards `second`."""
    apart = second.mean(axis=0) - first.mean(axis=0)
    residuals = np.vstack([first - first.mean(axis=0), second - second.mean(axis=0)])
    scatter = residuals.T @ residuals / len(residuals)
    ridge = _SHRINKAGE * np.trace(scatter) / len(apart) + 1e-9 * (apart @ apart) + 1e-300
    return np.asarray(np.linalg.solve(scatter + ridge * np.eye(len(apart)), apart))


def valley(first: Points, second: Points) -> float:
    """How deep the valley between two groups is: 1 if it is empty, 0 if there may be none.

    Both are projected on the direction that best tells them apart. One blob that k-means has cut
    in two, however long or skewed, is at least as dense at the cut as on one side of it.
    """
    direction = compute_discriminant(first, second)
    left, right = first @ direction, second @ direction
    low, high = np.median(left), np.median(right)
    if not high > low:
        return 0.0
    along = np.sort((np.concatenate([left, right]) - low) / (high - low))
    places, deepest = np.linspace(-0.1, 1.1, 25), 0.0
    for reach in (0.125, 0.25):
        counts = np.searchsorted(along, places + reach) - np.searchsorted(along, places - reach)
        peak = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
        sure = peak - counts > _SURE * np.sqrt(peak + counts)
        deepest = max(deepest, np.max(1 - counts[sure] / peak[sure], initial=0))
    return deepest if deepest >= 1 - _DEEP else 0.0


@dataclass(frozen=True)
class Partition:
    """A point belongs to the group that owns its nearest centre. A long group has several."""

    centres: Points
    owners: Labels
    metrics: Points
    """For each centre: distances from it are taken after multiplying by this ..."""
    handicaps: Points
    """... and this is added to their squares."""

    @classmethod
    def k_means(cls, points: Points, cells: int, seed: int) -> Self:
        """At most `cells` groups, of one centre each."""
        cells = min(cells, len(np.unique(points, axis=0)))
        centres = KMeans(cells, n_init=3, random_state=seed).fit(points).cluster_centers_
        return cls._of(points, centres, np.eye(points.shape[1]))

    @classmethod
    def slanted(cls, points: Points, cells: int, seed: int) -> Self:
        """K-means in the metric of the groups' own spread, which finds long groups side by side,
        and groups that lie along one direction among several that vary as much."""
        some = points[:_SEARCHED]
        total = np.atleast_2d(np.cov(some.T, bias=True))
        ridge = _ridge(some)
        white = some @ _whitening(total + ridge)
        rng = np.random.default_rng(seed)
        slices = np.hstack([white, white @ rng.normal(size=(len(total), len(total)))])
        starts = [(column.argsort().argsort() * cells) // len(some) for column in slices.T]
        starts.append(cls.k_means(white, cells, seed).assign(white))
        centres, metric = max(
            (_refined(some, labels, ridge) for labels in starts),
            key=lambda found: np.linalg.slogdet(found[1])[1],
        )
        return cls._of(points, centres, metric)

    @classmethod
    def _of(cls, points: Points, centres: Points, metric: Points) -> Self:
        used = np.unique(cdist(points @ metric, centres @ metric).argmin(axis=1))
        metrics = np.repeat(metric[None], len(used), axis=0)
        return cls(centres[used], np.arange(len(used)), metrics, np.zeros(len(used)))

    def __len__(self) -> int:
        return int(self.owners.max()) + 1

    def assign(self, points: Points) -> Labels:
        owners: Labels = self.owners[self._distances(points).argmin(axis=0)]
        return owners

    def polished(self, points: Points) -> Self:
        """With each cell's own size and shape, by rounds of a Gaussian mixture.

        Halfway between two centres is not where a tight group ends and a wide one begins.
        """
        ridge, found = _ridge(points), self
        shares = np.eye(len(self.centres))[:, self._distances(points).argmin(axis=0)]
        for _ in range(_ROUNDS):
            sizes = shares.sum(axis=1) + 1e-9
            centres = shares @ points / sizes[:, None]
            residuals = points - centres[:, None]
            scatters = (residuals * shares[..., None]).transpose(0, 2, 1) @ residuals
            # A small cell borrows its shape from all of them.
            lent = 2 * points.shape[1]
            scatters += lent * scatters.sum(axis=0) / len(points)
            metrics = np.array(
                [
                    _whitening(each / (size + lent) + ridge)
                    for each, size in zip(scatters, sizes, strict=True)
                ]
            )
            handicaps = -2 * (np.linalg.slogdet(metrics)[1] + np.log(sizes))
            found = replace(self, centres=centres, metrics=metrics, handicaps=handicaps)
            shares = softmax(-found._distances(points) / 2, axis=0)
        # A mixture can wander off to another clustering altogether.
        before, after = self.assign(points), found.assign(points)
        stayed = np.bincount(before, before == after) / np.bincount(before)
        return found if stayed.min() > _STAYING else self

    def _distances(self, points: Points) -> Points:
        """(centres, points)"""
        cells = zip(self.centres, self.metrics, self.handicaps, strict=True)
        return np.array([(((points - at) @ by) ** 2).sum(axis=1) + more for at, by, more in cells])

    def merged(self, points: Points, least: int, k: int | None = None) -> Self:
        """Join neighbours until all have `least` points and valleys between them, or are `k`."""
        labels, owners = self.assign(points), self.owners.copy()
        members = {group: points[labels == group] @ self.metrics[0] for group in range(len(self))}
        parted: set[tuple[int, int]] = set()
        while len(members) > (k or 1):
            apart = pdist([each.mean(axis=0) for each in members.values()])
            listed = list(combinations(members, 2))
            pairs = [listed[at] for at in np.argsort(apart, kind="stable")]
            for pair in pairs:
                sides = [members[group] for group in pair]
                if pair not in parted and (min(map(len, sides)) < least or not valley(*sides)):
                    break
                parted.add(pair)
            else:
                if k is None:
                    break
                pair = pairs[0]
            kept, gone = pair
            members[kept] = np.vstack([members[kept], members.pop(gone)])
            owners[owners == gone] = kept
            parted = {other for other in parted if kept not in other}
        return replace(self, owners=np.unique(owners, return_inverse=True)[1])

    def separation(self, points: Points) -> Points:
        """For each group, the shallowest valley between it and another."""
        labels, depths = self.assign(points), np.full(len(self), float(len(self) > 1))
        for pair in combinations(range(len(self)), 2):
            depth = valley(*(points[labels == group] @ self.metrics[0] for group in pair))
            depths[list(pair)] = np.minimum(depths[list(pair)], depth)
        return depths


def _ridge(points: Points) -> Points:
    widest = np.linalg.eigvalsh(np.atleast_2d(np.cov(points.T, bias=True)))[-1]
    return np.asarray((_FINEST**2 * widest + 1e-100) * np.eye(points.shape[1]))


def _whitening(covariance: Points) -> Points:
    variances, directions = np.linalg.eigh(covariance)
    return np.asarray(directions / np.sqrt(variances))


def _refined(points: Points, labels: Labels, ridge: Points) -> tuple[Points, Points]:
    """Lloyd's rounds, with the metric refitted in each: the centres and the metric."""
    for _ in range(_ROUNDS):
        members = labels == np.flatnonzero(np.bincount(labels))[:, None]
        centres = members @ points / members.sum(axis=1, keepdims=True)
        residuals = points - members.T @ centres
        metric = _whitening(residuals.T @ residuals / len(points) + ridge)
        before, labels = labels, cdist(points @ metric, centres @ metric).argmin(axis=1)
        if np.array_equal(before, labels):
            break
    return centres, metric
