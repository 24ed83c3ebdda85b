"""Restricts stays to the codes that are enriched among cases.

`rare --find` removes the condition's codes from the features, so a known case may lack a code that
every other stay has: its principal diagnosis, or the last one that fitted on the claim. Which code
was displaced is not recorded, so the gap cannot be reproduced in the other stays. Displacement can
only make codes rarer among cases, however. A model that sees only enriched codes cannot use it.
"""

from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from cohora.features.code_graph import ROOT
from cohora.features.stay_records import StayRecords

Floats = NDArray[np.float64]

# The weight of the parent's ratio in a node's estimate, as a number of expected case occurrences.
_PRIOR_WEIGHT = 3.0


def estimate_enrichment(stays: StayRecords, labels: Floats, nodes: pl.DataFrame) -> Floats:
    """Return each node's ratio of observed to expected occurrences among cases.

    `labels` is 1, 0 or NaN for each stay, and `nodes` has the columns `code, parent`. The ratio is
    shrunk towards the parent's, so a code that is too rare to estimate follows its category.
    """
    membership = stays.spread(nodes["code"], stays.family)
    is_root = (nodes["code"] == ROOT).to_numpy()

    def count_occurrences(rows: NDArray[np.bool_]) -> Floats:
        counts = (rows.astype(np.float64) @ stays.own) * stays.is_clinical
        return np.asarray(np.where(is_root, counts.sum(), counts @ membership))

    observed = count_occurrences(labels == 1)
    expected = count_occurrences(~np.isnan(labels)) * np.nanmean(labels)
    parents = nodes["parent"].replace_strict(nodes["code"], range(nodes.height), default=-1)
    parent_index, ratios = parents.to_numpy(), np.ones(nodes.height)
    while True:  # Each iteration finalises one more level of the hierarchy.
        prior = np.where(is_root, 1.0, ratios[parent_index])
        updated = (observed + _PRIOR_WEIGHT * prior) / (expected + _PRIOR_WEIGHT)
        if np.array_equal(updated, ratios):
            return ratios
        ratios = updated


def map_to_codes(
    stays: StayRecords, nodes: pl.DataFrame, node_values: NDArray[np.generic]
) -> Floats:
    """Return for each of `stays.codes` the value of its nearest node, or 0 if it has none."""
    known = stays.family.filter(pl.col("member").is_in(nodes["code"].implode()))
    nearest = stays.spread(nodes["code"], known.unique("column", keep="first"))
    return np.asarray(nearest @ node_values.astype(np.float64))


def restrict_codes(
    stays: StayRecords, nodes: pl.DataFrame, is_enriched: NDArray[np.bool_]
) -> StayRecords:
    """Drop the diagnoses and procedures whose nearest node is not marked in `is_enriched`."""
    is_kept = ~stays.is_clinical | (map_to_codes(stays, nodes, is_enriched) > 0)
    own = stays.own.copy()
    own.data[~is_kept[own.indices]] = 0
    own.eliminate_zeros()
    return replace(stays, own=own, summed=own)


def displace_codes(stays: StayRecords, rows: NDArray[np.bool_], ranks: Floats) -> StayRecords:
    """Remove from each of `rows` the code with the lowest finite value in `ranks`."""
    entries = stays.own.tocoo()
    candidates = np.flatnonzero(rows[entries.row] & np.isfinite(ranks[entries.col]))
    candidates = candidates[np.argsort(ranks[entries.col[candidates]], kind="stable")]
    is_kept = np.ones(entries.nnz, dtype=bool)
    is_kept[candidates[np.unique(entries.row[candidates], return_index=True)[1]]] = False
    coordinates = entries.row[is_kept], entries.col[is_kept]
    own = sparse.csr_array((entries.data[is_kept], coordinates), shape=entries.shape)
    return replace(stays, own=own, summed=own)
