"""Label propagation over patients, records and a hierarchy of codes (Nagpal and others 2017)."""

from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.utils.validation import check_is_fitted

from cohora.errors import CohoraError
from cohora.models.estimator import Count, Estimator, with_settings
from cohora.models.input_validation import check_feature_names
from cohora.numerics.chains import chain_values
from cohora.numerics.harmonic import LOOSE, Floats, harmonic
from cohora.numerics.record_graph import RecordGraph, Weights, previous_rows

Weight = Annotated[float, Field(ge=0, le=1e6)]


@with_settings
class GraphPropagation(Estimator):
    """Spreads labels, and a base model's priors, along four kinds of edge.

    `smoothing` is the paper's λ: how far a labelled record may be drawn from its label.
    `prior_weight` is its w₀: how firmly an unlabelled record is held to its prior. At 0, or
    without priors, this is plain harmonic propagation.
    """

    code_weight: Annotated[float, Field(gt=0, le=1e6)] = 1.0
    parent_weight: Weight = 100.0
    patient_weight: Weight = 3.0
    next_weight: Weight = 3.0
    smoothing: Annotated[float, Field(ge=1e-6, le=1e6)] = 1.0
    prior_weight: Weight = 0.1
    tolerance: Annotated[float, Field(gt=0, lt=1)] = 1e-10
    iterations: Count = 10_000

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        priors: ArrayLike | None = None,
        patients: ArrayLike | None = None,
        parents: ArrayLike | None = None,
    ) -> Self:
        """Solve the whole graph, for `values_` (of the records) and `code_values_`.

        `X` is (records, codes), not zero where a record carries a code; a patient's rows are in
        order of time. `y` is 0, 1, or -1 or NaN for no label. `parents` has each code's parent as
        a column of `X`, or -1. A record is joined to later ones, so `values_` are no forecasts.
        """
        self._check_settings()
        graph = _graph(X, patients, parents)
        check_feature_names(self, X, reset=True)
        records, codes = graph.codes.shape
        labels = _vector("y", y, records)
        known = np.isin(labels, (0, 1))
        if not known.any() or not (known | np.isnan(labels) | (labels == -1)).all():
            raise CohoraError("y must hold 0, 1, or -1 or NaN for no label, and some labels.")
        if not np.ptp(labels[known]):
            raise CohoraError(
                f"y has only the class {labels[known][0]:g}, and needs both 0 and 1. "
                "-1 and NaN mark a record without a label."
            )
        self.rate_, self.n_features_in_ = float(labels[known].mean()), codes
        anchor, beliefs = self._beliefs(priors, records)
        adjacency = graph.adjacency(self._weights)
        anchors, targets = np.full(adjacency.shape[0], LOOSE), np.zeros(adjacency.shape[0])
        anchors[:records] = np.where(known, 1 / self.smoothing, anchor)
        targets[:records] = np.where(known, labels - self.rate_, beliefs)
        try:
            values = harmonic(adjacency, anchors, targets, self.tolerance, self.iterations)
        except ArithmeticError as error:
            raise CohoraError(f"{error} Raise iterations, or use less extreme weights.") from None
        self.values_, self.code_values_, _ = np.split(
            values + self.rate_, [records, records + codes]
        )
        return self

    def forecast(
        self,
        X: Any,
        priors: ArrayLike | None = None,
        patients: ArrayLike | None = None,
        hindsight: bool = False,
    ) -> Floats:
        """The values of other patients' records, with the codes' values as `fit` left them.

        Each record is joined to its own past alone, or with `hindsight` to its later records too.
        The values rank records; they are not calibrated risks.
        """
        check_is_fitted(self)
        graph = _graph(X, patients, None)
        records, codes = graph.codes.shape
        if codes != len(self.code_values_):
            raise CohoraError(f"X has {codes} codes, but the graph has {len(self.code_values_)}.")
        check_feature_names(self, X, reset=False)
        anchor, beliefs = self._beliefs(priors, records)
        code_values = self.code_values_ - self.rate_
        found = chain_values(graph, self._weights, code_values, beliefs, anchor, hindsight)
        return found + self.rate_

    def holding(self, rate: float, code_values: Floats) -> Self:
        """Ready to `forecast`, with what earlier fits found."""
        self.rate_, self.code_values_, self.n_features_in_ = rate, code_values, len(code_values)
        return self

    @property
    def _weights(self) -> Weights:
        return Weights(self.code_weight, self.parent_weight, self.patient_weight, self.next_weight)

    def _beliefs(self, priors: ArrayLike | None, records: int) -> tuple[float, Floats]:
        """An unlabelled record's anchor, and each one's target as a distance from the rate."""
        if priors is None or not self.prior_weight:
            return LOOSE, np.zeros(records)
        given = _vector("priors", priors, records)
        if not ((given >= 0) & (given <= 1)).all():
            raise CohoraError("priors must be probabilities, from 0 to 1.")
        return self.prior_weight, given - self.rate_


def _graph(X: Any, patients: ArrayLike | None, parents: ArrayLike | None) -> RecordGraph:
    if isinstance(X, RecordGraph):
        return X
    if len(np.shape(X)) != 2:
        raise CohoraError(f"X must be (records, codes), but has shape {np.shape(X)}.")
    given = sparse.csr_array(X if sparse.issparse(X) else np.asarray(X, dtype=np.float64))
    if not np.isfinite(given.data).all():
        raise CohoraError("X holds NaN or infinity. Write 0 where a record lacks a code.")
    carried = (given != 0).astype(np.float64)
    records, codes = carried.shape
    who = np.arange(records) if patients is None else np.asarray(patients)
    if who.shape != (records,):
        raise CohoraError(f"X has {records} rows, but patients has shape {who.shape}.")
    if any(patient is None or patient != patient for patient in set(who.tolist())):
        raise CohoraError("patients has missing values. Give each record its patient's id.")
    above = np.full(codes, -1) if parents is None else np.asarray(parents)
    if above.shape != (codes,) or not np.isin(above, np.arange(-1, codes)).all():
        raise CohoraError(f"parents must give each of the {codes} codes a column of X, or -1.")
    children = np.flatnonzero(above >= 0)
    tree = sparse.csr_array((np.ones(len(children)), (children, above[children])), (codes, codes))
    if connected_components(tree, directed=False)[0] != codes - len(children):
        raise CohoraError("parents makes a code its own ancestor. Give the topmost codes -1.")
    numbers = np.unique(who, return_inverse=True)[1]
    return RecordGraph(carried, above.astype(np.int64), numbers, previous_rows(numbers))


def _vector(name: str, values: ArrayLike, records: int) -> Floats:
    try:
        vector = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise CohoraError(f"{name} must hold numbers: {error}") from None
    if vector.shape != (records,):
        raise CohoraError(f"X has {records} rows, but {name} has shape {vector.shape}.")
    return vector
