"""How far each thing in a history moves a model's log-odds.

A thing is a code or a test, with all its windows and statistics together.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from scipy import sparse

from cohora.features.extraction import Extracted
from cohora.features.naming import feature_names, get_descriptions
from cohora.features.scaling import Scaler
from cohora.features.settings import Form
from cohora.models.base import Floats, RiskModel
from cohora.nn.sequences import Sequences
from cohora.nn.stored import held
from cohora.records import Records

if TYPE_CHECKING:
    from cohora.studies.predictor import Member

Things = Mapping[Form, sparse.csr_array]
"""For each form, (columns, things): which thing each column belongs to."""

_MOST_OCCLUDED = 100


def named_columns(scaler: Scaler, records: Records, min_count: int = 0) -> pl.DataFrame:
    """`column, name` of the scaler's columns, but for things that too few patients have."""
    named = scaler.columns.with_columns(
        name=feature_names(scaler.columns, get_descriptions(records))
    )
    common = pl.col("patients").max().over("name") >= min_count
    return named.with_row_index("column").filter(common).select("column", "name")


def membership(columns: pl.DataFrame, names: pl.Series, width: int) -> sparse.csr_array:
    """(`width` columns, things): which of the sorted `names` each `column, name` belongs to."""
    at = columns["column"].to_numpy(), names.search_sorted(columns["name"]).to_numpy()
    return sparse.csr_array((np.ones(columns.height), at), shape=(width, len(names)))


def effects(
    members: Sequence["Member"],
    scalers: Mapping[Form, Scaler],
    things: Things,
    extracted: Extracted,
) -> Floats:
    """(rows, things)"""
    inputs = {form: scalers[form].transform(extracted, embed=False) for form in things}
    parts = (
        one.weight * _effects(one.estimator, scalers[one.form], inputs[one.form], things[one.form])
        for one in members
    )
    return np.asarray(sum(parts))


def _effects(estimator: RiskModel, scaler: Scaler, X: Any, things: sparse.csr_array) -> Floats:
    if scaler.projection is None:
        return np.asarray((estimator.contributions(X) @ things).toarray())
    # An embedding's dimensions have no names, so the commonest things are taken away in turn.

    def logits(steps: sparse.csr_array) -> Floats:
        return estimator.decision_function(replace(X, steps=scaler.embedded(steps)))

    found, whole = np.zeros((len(X), things.shape[1])), logits(X.steps)
    patients = scaler.columns["patients"].to_numpy() @ things
    for thing in np.argsort(-patients, kind="stable")[:_MOST_OCCLUDED]:
        others = (things[:, [thing]].toarray()[:, 0] == 0).astype(np.float32)
        found[:, thing] = whole - logits(sparse.csr_array(X.steps * others))
    return found


def last_steps(X: Sequences) -> sparse.csr_array:
    last = np.where(X.tail >= 0, X.tail, X.stop - 1)
    has_steps = (X.tail >= 0) | (X.stop > X.first)
    return sparse.csr_array(held(X.steps[np.maximum(last, 0)]) * has_steps[:, None])


def summed_steps(X: Sequences) -> sparse.csr_array:
    lengths = X.stop - X.first
    history = np.repeat(np.arange(len(X)), lengths)
    step = np.arange(len(history)) + (X.stop - np.cumsum(lengths))[history]
    ends = np.flatnonzero(X.tail >= 0)
    at = np.r_[history, ends], np.r_[step, X.tail[ends]]
    within = sparse.csr_array((np.ones(len(at[0]), np.float32), at), (len(X), X.steps.shape[0]))
    return sparse.csr_array(within @ X.steps)
