"""scikit-learn's decision trees as plain arrays."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import logit
from sklearn.ensemble import RandomForestClassifier

from cohora.jit import compile_function
from cohora.models.base import Floats

Arrays = dict[str, NDArray[Any]]
Rows: TypeAlias = NDArray[np.float32] | sparse.csr_array

_MOST_SAMPLED = 20_000
_CELLS_AT_ONCE = 250_000


def grow_forest(
    rows: Rows, y: NDArray[np.float32], trees: int, leaf_rows: int, seed: int
) -> Arrays:
    forest = RandomForestClassifier(
        trees,
        min_samples_leaf=max(1, min(leaf_rows, len(y) // 50)),
        max_samples=min(len(y), _MOST_SAMPLED),
        n_jobs=-1,
        random_state=seed,
    ).fit(rows, y)
    shares = [tree.tree_.value[:, 0, 1] / trees for tree in forest.estimators_]
    return as_arrays(forest.estimators_, shares)


def forest_logits(trees: Arrays, rows: Rows) -> Floats:
    return np.asarray(logit(np.clip(total(trees, rows), 1e-3, 1 - 1e-3)))


def as_arrays(trees: Sequence[Any], values: Sequence[Floats]) -> Arrays:
    """All the trees' nodes end to end. `values` has, for each tree, the worth of each node."""
    nodes = [tree.tree_ for tree in trees]
    roots = np.cumsum([0, *(tree.node_count for tree in nodes[:-1])])
    children = [
        np.column_stack([tree.children_left, tree.children_right]) + root
        for tree, root in zip(nodes, roots, strict=True)
    ]
    return {
        "roots": roots,
        "children": np.concatenate(children),
        "feature": np.concatenate([tree.feature for tree in nodes]),
        "threshold": np.concatenate([tree.threshold for tree in nodes]),
        "value": np.concatenate(values),
    }


def total(trees: Arrays, rows: Rows) -> Floats:
    """The summed worth of the leaves that each row reaches."""
    parts = [trees[name] for name in ("roots", "children", "feature", "threshold", "value")]
    result, size = np.zeros(rows.shape[0]), max(_CELLS_AT_ONCE // max(rows.shape[1], 1), 1)
    for start in range(0, len(result), size):
        some: Any = rows[start : start + size]
        dense = np.ascontiguousarray(some.toarray() if sparse.issparse(some) else some)
        result[start : start + size] = _walk(dense, *parts)
    return result


@compile_function(nogil=True)
def _walk(
    rows: NDArray[np.float32],
    roots: NDArray[np.int64],
    children: NDArray[np.int64],
    feature: NDArray[np.int64],
    threshold: Floats,
    value: Floats,
) -> Floats:
    result = np.zeros(len(rows))
    node, moving = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    for root in roots:
        node[:], moving[:] = root, np.arange(len(rows))
        # All rows take one step at a time, so that no load waits for the one before it.
        count = len(rows) if feature[root] >= 0 else 0  # A leaf's feature is negative.
        while count:
            left = 0
            for row in moving[:count]:
                at = node[row]
                node[row] = at = children[at, int(rows[row, feature[at]] > threshold[at])]
                moving[left] = row
                left += feature[at] >= 0
            count = left
        result += value[node]
    return result
