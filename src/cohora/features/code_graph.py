"""Which codes are nodes of the graph, and which of them each record is joined to."""

import numpy as np
import polars as pl
from scipy import sparse

from cohora.features.stay_records import StayRecords
from cohora.numerics.record_graph import RecordGraph

ROOT = ""
"""The node above every chapter, and above every code that has no hierarchy."""


def code_nodes(training: StayRecords) -> pl.DataFrame:
    """`code, parent`: the root, the training records' codes, and all their ancestors."""
    used = pl.Series(
        np.flatnonzero(training.own.sum(axis=0) * training.is_clinical), dtype=pl.UInt32
    )
    nodes = training.family.filter(pl.col("column").is_in(used.implode())).select(
        code="member", parent=pl.col("parent").fill_null(ROOT)
    )
    root = pl.DataFrame({"code": [ROOT], "parent": [None]}, nodes.schema)
    return pl.concat([root, nodes.unique().sort("code")])


def record_graph(stays: StayRecords, nodes: pl.DataFrame) -> RecordGraph:
    """A code that is no node is stood in for by its nearest ancestor that is."""
    known = stays.family.filter(pl.col("member").is_in(nodes["code"].implode()))
    nearest = stays.spread(nodes["code"], known.unique("column", keep="first"))
    links = sparse.csr_array((stays.own @ nearest) > 0, dtype=np.float64)
    links.sort_indices()
    parents = nodes["parent"].replace_strict(nodes["code"], range(nodes.height), default=-1)
    patients = np.unique(stays.patients, return_inverse=True)[1]
    return RecordGraph(links, parents.cast(pl.Int64).to_numpy(), patients, stays.previous)
