"""The negative control: every patient's own measurement times, with values that say nothing.

A curve through few measurements is flatter than one through many, so the learned features also
encode how often and when a patient was tested. What the control reproduces is due to that alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from sklearn.metrics import pairwise_distances_argmin

from cohora.models.gaussian_process import PopulationGP
from cohora.models.irregular import LEAST_READINGS
from cohora.models.partitions import compute_discriminant, valley
from cohora.numerics.series import Floats, Series
from cohora.studies.cluster_control import ClusterControl, Mask, PairComparison
from cohora.studies.trajectories.model import TrajectoryModel

_MAX_CONTROL_ROWS = 2000
_MAX_REPLICATES = 3
_MAX_REPRODUCED_FRACTION = 0.5
_MAX_UNIMODAL_FRACTION = 0.8
_READINGS_PER_BATCH = 100_000


def resample_values(series: Series, training: Series, rng: np.random.Generator) -> Series:
    """Replace each value of `series` by a random one of `training`."""
    return replace(series, values=rng.choice(training.packed().values, len(series.values)))


def simulate_values(series: Series, gp: PopulationGP, rng: np.random.Generator) -> Series:
    """Replace the values of each packed series by a draw from `gp` at the same times."""
    values, pieces = np.empty_like(series.values), series.pieces(gp.window)
    for start, stop in zip(pieces.start, pieces.stop, strict=True):
        values[start:stop] = gp.draw(series.times[start:stop], rng, clip=False)
    return replace(series, values=values)


def compute_timing_features(series: Series) -> Floats:
    """(series, 6): the logarithms of the count, the span, and the least, greatest, first and last
    gap. A row is NaN for a series without a gap."""
    features = np.full((len(series), 6), np.nan)
    usable = np.flatnonzero(series.lengths >= LEAST_READINGS)
    for rows, batch in series.take(usable).batches(_READINGS_PER_BATCH) if len(usable) else ():
        gaps = batch.gaps
        columns = [
            batch.lengths,
            batch.spans,
            np.minimum.reduceat(np.where(gaps > 0, gaps, np.inf), batch.start),
            np.maximum.reduceat(gaps, batch.start),
            gaps[batch.start + 1],
            gaps[batch.stop - 1],
        ]
        features[usable[rows]] = np.log(np.column_stack(columns))
    return features


class MeasurementTimesControl(ClusterControl):
    """Two controls are used: resampled values, which keep the values' distribution, and draws from
    the fitted Gaussian process, which keep their autocorrelation."""

    def __init__(
        self,
        views: list[Floats],
        series: Sequence[Series],
        model: TrajectoryModel,
        make_views: Callable[[pl.DataFrame], list[Floats]],
        seed: int,
    ) -> None:
        """`series` has each lab's series for the rows of `views`, which `make_views` gives from a
        table of features."""
        super().__init__(views, seed)
        rng = np.random.default_rng(seed)
        rows = np.tile(rng.permutation(len(self.points)), _MAX_REPLICATES)
        self._rows = rows[:_MAX_CONTROL_ROWS]
        resampled, simulated = [], []
        for followed, observed in zip(model.followed, series, strict=True):
            sample = observed.take(self._rows).packed()
            resampled.append(resample_values(sample, observed, rng))
            simulated.append(simulate_values(sample, followed.estimator.gp_, rng))
        self._controls = [
            self.project(make_views(model.table(control))) for control in (resampled, simulated)
        ]
        self._neighbours = [
            pairwise_distances_argmin(control, self.points) for control in self._controls
        ]

    def _compare_pair(self, first: Mask, second: Mask) -> PairComparison:
        """Compare the distance between the groups, in within-group standard deviations.

        Measurement times give the same patients the same groups in the control. Chance values,
        such as a single extreme one, give the same groups with other members.
        """
        direction = compute_discriminant(self.points[first], self.points[second])
        left, right = self.points[first] @ direction, self.points[second] @ direction
        gap, observed = right.mean() - left.mean(), _compute_distance(left, right)
        in_first, in_second = first[self._rows], second[self._rows]
        if not (gap > 0 and in_first.any() and in_second.any()):
            return PairComparison(0.0, 0.0, False)
        same_members, other_members, has_valley = 0.0, 0.0, False
        for control, neighbours in zip(self._controls, self._neighbours, strict=True):
            scores = control @ direction
            control_gap = scores[in_second].mean() - scores[in_first].mean()
            same_members = max(same_members, observed * control_gap / gap)
            nearby = scores[(first | second)[neighbours]]
            is_right = nearby > left.mean() + gap / 2
            sides = nearby[~is_right], nearby[is_right]
            relative_size = min(len(sides[0]) / in_first.sum(), len(sides[1]) / in_second.sum())
            if relative_size >= _MAX_REPRODUCED_FRACTION:
                other_members = max(other_members, _compute_distance(*sides))
                has_valley |= valley(sides[0][:, None], sides[1][:, None]) > 0
        # Any cut of one cloud has a distance; a control with a valley of its own needs more margin.
        max_fraction = _MAX_REPRODUCED_FRACTION if has_valley else _MAX_UNIMODAL_FRACTION
        exceeds = (
            same_members < _MAX_REPRODUCED_FRACTION * observed
            and other_members < max_fraction * observed
        )
        return PairComparison(observed, float(max(same_members, other_members)), bool(exceeds))


def _compute_distance(left: Floats, right: Floats) -> float:
    """The difference of the means in pooled standard deviations, capped at 100."""
    gap = right.mean() - left.mean()
    spread = np.concatenate([left - left.mean(), right - right.mean()]).std()
    return float(gap / max(spread, gap / 100, 1e-300))
