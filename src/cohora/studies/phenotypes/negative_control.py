"""The negative control: which codes co-occur more often than utilisation explains.

Patients with more visits have more of every code, so all codes are correlated even if each is drawn
independently. The control exchanges codes between patients with the same number of care days. It
keeps each patient's number of codes, and each code's prevalence at each level of utilisation.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import ndtri, rel_entr

from cohora.cohorts.histories import histories
from cohora.features.presence import Coding, is_kind
from cohora.numerics.permutation import Indices, assign_strata, sample_fixed_margins
from cohora.numerics.sparse_pca import Floats
from cohora.records import Records
from cohora.records import events as ev
from cohora.studies.discovery import assign_coding_eras
from cohora.studies.phenotypes.tree import Grower

PERMUTATION_COUNT = 20
# Also bounds the power, so that a negligible association is not significant in a large population.
MAX_PATIENTS = 10_000
_MAX_CODES = 500
_MIN_STRATUM_SIZE = 50
_FAMILYWISE_ERROR_RATE = 0.001
_MAX_REPRODUCED_FRACTION = 0.5


@dataclass(frozen=True)
class NegativeControl:
    pairs: pl.DataFrame
    """`first, second, patients, ratio, z` for each pair of codes that exceeds the control, by
    falling `z`. `patients` have both codes, and `ratio` divides that by its mean in the control."""
    tested_pair_count: int
    max_control_z: float
    threshold: float
    is_sampled: bool
    reproduced_fraction: float
    """Of the covariance between the first level's codes, weighted by their loadings."""

    supported_codes: frozenset[str]
    """The first level's codes that exceed the control together with another of them."""

    @property
    def supports_first_level(self) -> bool:
        return bool(self.supported_codes) and self.reproduced_fraction < _MAX_REPRODUCED_FRACTION


def run_negative_control(
    grower: Grower, records: Records, index: pl.DataFrame, coding: Coding
) -> NegativeControl:
    """Test the pairs of codes of `grower`'s patients, who are the rows of `index`."""
    rng = np.random.default_rng(grower.seed)
    rows = np.sort(rng.permutation(index.height)[:MAX_PATIENTS])
    care_days = _count_care_days(records, index[rows], coding)
    strata = assign_strata(assign_coding_eras(records, index[rows]), care_days, _MIN_STRATUM_SIZE)
    presence = grower.holders.presence
    is_allowed = ~np.isin(presence.codes, list(grower.barred))
    matrix, codes = presence.matrix[rows][:, is_allowed], np.array(presence.codes)[is_allowed]
    loadings = {branch.code: branch.loading for branch in grower.component(()).branches}
    tested = _select_columns(matrix, codes, loadings, grower.settings.min_patients)

    # A patient has exactly one sex and one age band, so those columns are not exchanged.
    is_fixed = pl.DataFrame({"code": codes}).select(is_kind("demographics")).to_series().to_numpy()
    fixed = _keep_columns(matrix, is_fixed)
    samples = sample_fixed_margins(_keep_columns(matrix, ~is_fixed), strata, PERMUTATION_COUNT, rng)
    first, second = np.triu_indices(len(tested), 1)

    def count_pairs(sample: sparse.csr_array) -> Floats:
        selected = sample[:, tested]
        return np.asarray((selected.T @ selected).toarray()[first, second])

    observed = count_pairs(matrix)
    permuted = np.array([count_pairs(sample + fixed) for sample in samples])
    totals = matrix.sum(axis=0)[tested]
    margins = totals[first], totals[second], len(rows)
    permuted_sum = permuted.sum(axis=0)
    z = _compute_z(observed, permuted_sum, PERMUTATION_COUNT, *margins)
    max_control_z = max(
        _compute_z(counts, permuted_sum - counts, PERMUTATION_COUNT - 1, *margins).max(initial=0)
        for counts in permuted
    )
    threshold = max(max_control_z, -ndtri(_FAMILYWISE_ERROR_RATE / max(len(z), 1)))
    expected = permuted_sum / PERMUTATION_COUNT
    pairs = pl.DataFrame(
        {
            "first": codes[tested][first],
            "second": codes[tested][second],
            "patients": observed.astype(np.int64),
            "ratio": observed / np.maximum(expected, 1 / PERMUTATION_COUNT),
            "z": z,
        }
    )
    pairs = pairs.filter(pl.col("z") > threshold).sort("z", descending=True, maintain_order=True)
    supported = pairs.select("first", "second").filter(
        pl.all_horizontal(pl.all().is_in(list(loadings)))
    )
    weights = np.array([loadings.get(code, 0.0) for code in codes[tested]])
    independent = totals[first] * totals[second] / len(rows)
    covariance, control_covariance = (
        (weights[first] * weights[second]) @ (counts - independent)
        for counts in (observed, expected)
    )
    return NegativeControl(
        pairs=pairs,
        tested_pair_count=len(z),
        max_control_z=float(max_control_z),
        threshold=float(threshold),
        is_sampled=len(rows) < index.height,
        reproduced_fraction=float(control_covariance / covariance) if covariance > 0 else 1.0,
        supported_codes=frozenset([*supported["first"], *supported["second"]]),
    )


def _count_care_days(records: Records, index: pl.DataFrame, coding: Coding) -> Indices:
    """For each row of `index`, the days on which a visit ended or a relevant code was recorded."""
    kinds = [coding.is_kind(kind, records) for kind in coding.include if kind != "demographics"]
    relevant = records.codes.filter(pl.any_horizontal(ev.is_end(), *kinds))["code"]
    counts = np.zeros(index.height, dtype=np.int64)
    for cut in histories(records, index, pl.col("code").is_in(relevant.implode())):
        day = pl.struct("subject_id", pl.col("time").dt.date())
        is_new_day = cut.events.select(day.is_first_distinct()).to_series().to_numpy()
        cumulative = np.concatenate([[0], np.cumsum(is_new_day)])
        counts[cut.index["row"].to_numpy()] = cumulative[cut.stop] - cumulative[cut.dated]
    return counts


def _select_columns(
    matrix: sparse.csr_array, codes: NDArray[np.str_], required: Collection[str], min_patients: int
) -> Indices:
    """The indices of the `required` codes, and of the commonest that could be a branch."""
    counts = matrix.sum(axis=0)
    commonest = np.argsort(-counts, kind="stable")[:_MAX_CODES]
    eligible = commonest[counts[commonest] >= min_patients]
    return np.union1d(eligible, np.flatnonzero(np.isin(codes, list(required))))


def _keep_columns(matrix: sparse.csr_array, mask: NDArray[np.bool_]) -> sparse.csr_array:
    masked = sparse.csr_array(matrix * mask)
    masked.eliminate_zeros()
    return masked


def _compute_z(
    observed: Floats,
    permuted_sum: Floats,
    permutation_count: int,
    first_totals: Floats,
    second_totals: Floats,
    patient_count: int,
) -> Floats:
    """The signed root of the G statistic of each pair's 2 x 2 table, against the control's mean.

    Unlike a Pearson residual, it stays near the standard normal for a pair of rare codes.
    """

    def make_table(both: Floats) -> Floats:
        neither = patient_count - first_totals - second_totals + both
        return np.array([both, first_totals - both, second_totals - both, neither])

    # One pseudo-permutation at independence keeps every expected cell positive.
    independent = first_totals * second_totals / patient_count
    expected = (permuted_sum + independent) / (permutation_count + 1)
    deviance = 2 * rel_entr(make_table(observed), make_table(expected).clip(1e-9)).sum(axis=0)
    variance = 1 + 1 / permutation_count
    return np.asarray(np.sign(observed - expected) * np.sqrt(deviance.clip(0) / variance))
