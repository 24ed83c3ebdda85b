"""The negative control: whether a difference between groups persists within each patient.

A chance code in a short record can put a patient in a tight, repeatable cluster. It says nothing
about that patient's other visits, whereas a subtype does. So each patient is scored twice, from
disjoint halves of their steps, and the correlation of the two scores is compared with a control in
which the second halves are permuted among patients with the same number of steps and coding era.
"""

import numpy as np

from cohora.models.partitions import Points, compute_discriminant
from cohora.numerics.permutation import Indices, assign_strata, permute_within_strata
from cohora.studies.cluster_control import ClusterControl, Mask, PairComparison
from cohora.studies.subtypes.lengths import Lengths

_PERMUTATION_COUNT = 200
_MIN_Z = 3.0
# As a fraction of the distance from the control to a correlation of 1. The encoders were fitted on
# these patients, so a small excess may be overfitting.
_MIN_EXCESS = 0.3
_MIN_STRATUM_SIZE = 10


class SplitHalfControl(ClusterControl):
    def __init__(
        self,
        views: list[Points],
        half_views: list[Points],
        lengths: Lengths,
        eras: Indices,
        seed: int,
    ) -> None:
        """`views` and `half_views` hold each encoder's `courses` and `compute_half_courses`."""
        super().__init__(views, seed)
        self._lengths, self._eras = lengths, eras
        self._half_points = np.stack(
            [self.project([view[half] for view in half_views]) for half in (0, 1)]
        )

    def _compare_pair(self, first: Mask, second: Mask) -> PairComparison:
        members = first | second
        direction = compute_discriminant(self.points[first], self.points[second])
        scores = self._half_points[:, members] @ direction
        scores -= scores.mean(axis=1, keepdims=True)
        scores /= np.linalg.norm(scores, axis=1, keepdims=True).clip(1e-300)
        strata = assign_strata(
            self._eras[members], self._lengths.lengths[members], _MIN_STRATUM_SIZE
        )
        rng = np.random.default_rng(self.seed)
        permuted = [
            scores[0] @ scores[1][permute_within_strata(strata, rng)]
            for _ in range(_PERMUTATION_COUNT)
        ]
        observed, control = float(scores[0] @ scores[1]), float(np.mean(permuted))
        margin = max(_MIN_Z * float(np.std(permuted)), _MIN_EXCESS * (1 - control))
        if observed > control + margin:
            return PairComparison(observed, control, True)
        # Groups of different lengths are never exchanged, so their content is compared directly.
        is_inapplicable = self._lengths.differ_in_length_and_content(first, second)
        return PairComparison(observed, control, None if is_inapplicable else False)
