"""Fits a base model and tunes propagation on it, from training patients alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit, logit, ndtri

from cohora.cohorts.splits import Mask, deal
from cohora.evaluation.rates import placements
from cohora.features.code_enrichment import estimate_enrichment
from cohora.features.code_graph import record_graph
from cohora.features.stay_records import Indices
from cohora.models.base import Floats, RiskModel
from cohora.models.calibration import Calibration
from cohora.models.propagation import GraphPropagation
from cohora.numerics.record_graph import RecordGraph
from cohora.studies.rare.bases import Encoder, estimator
from cohora.studies.rare.inputs import Inputs
from cohora.studies.rare.settings import Settings
from cohora.studies.settings import Study

# Far below the noise of any label, and a third of the work of solving to the last digit.
_TOLERANCE = 1e-4
# A setting's gain over the prior counts for less by this many of its standard errors.
_CAUTION = 0.5


class Risks(NamedTuple):
    base: Floats
    propagated: Floats


@dataclass(frozen=True)
class Fitted:
    encoder: Encoder
    members: list[RiskModel]
    """One for each inner fold. The base model is the mean of their log-odds."""
    base_calibration: Calibration
    nodes: pl.DataFrame
    graph: GraphPropagation
    """The best of the grid, even if it was no better than the prior."""
    calibration: Calibration | None
    """Of the graph's scores; None if tuning fell back on the prior."""
    hindsight: bool
    is_enriched: Mask | None = None
    """Which of the `nodes` the model may see; None for all."""

    def risks(self, inputs: Inputs) -> Risks:
        inputs = inputs.restrict_codes(self.nodes, self.is_enriched)
        X = self.encoder.transform(inputs)
        logits = np.mean([member.decision_function(X) for member in self.members], axis=0)
        base = self.base_calibration.risks(logits)
        if self.calibration is None:
            return Risks(base, base)
        graph = record_graph(inputs.stays, self.nodes)
        return Risks(
            base, self.calibration.risks(_scores(self.graph, graph, logits, self.hindsight))
        )


@dataclass(frozen=True)
class Training:
    """All that is fitted without labels, and so serves every share of them."""

    inputs: Inputs
    encoder: Encoder
    nodes: pl.DataFrame
    enriched_only: bool
    """Whether a model sees only the codes that are enriched among its own training cases."""

    @cached_property
    def _unrestricted(self) -> tuple[Any, RecordGraph]:
        return self._encode(self.inputs)

    def _encode(self, inputs: Inputs) -> tuple[Any, RecordGraph]:
        return self.encoder.transform(inputs), record_graph(inputs.stays, self.nodes)

    def _select_nodes(self, labels: Floats) -> Mask | None:
        if not self.enriched_only:
            return None
        return estimate_enrichment(self.inputs.stays, labels, self.nodes) > 1

    def _build_features(self, labels: Floats) -> tuple[Any, RecordGraph]:
        """Return the base model's `X` and the graph, for a fit that sees only `labels`."""
        if (is_enriched := self._select_nodes(labels)) is None:
            return self._unrestricted
        return self._encode(self.inputs.restrict_codes(self.nodes, is_enriched))

    def fit(self, labels: Floats, study: Study) -> Fitted:
        """`labels` is NaN for an unlabelled record.

        Each inner fold is a whole rehearsal: its labels reach neither the base model nor the
        graph that forecasts it. The fitted model is the mean of the rehearsals.
        """
        own, known = study.own(Settings), ~np.isnan(labels)
        fold = dealt(self.inputs.stays.patients, labels, own.inner_folds, study.seed)
        held = [known & (fold == number) for number in range(fold.max() + 1)]
        members, logits, graphs = [], [], []
        for number, rows in enumerate(held):
            train = known & ~rows
            member = estimator(self.encoder.base, study, study.seed + number)
            X, fold_graph = self._build_features(np.where(rows, np.nan, labels))
            member.fit(X[train], labels[train], (X[rows], labels[rows]))
            members.append(member)
            logits.append(member.decision_function(X))
            graphs.append(fold_graph)
        prior = [own_logits[rows] for own_logits, rows in zip(logits, held, strict=True)]
        truth = [labels[rows] for rows in held]
        to_beat = _placed(truth, prior)

        def rehearsed(point: dict[str, Any]) -> tuple[float, GraphPropagation, list[Floats]]:
            rates, values, scores = [], [], []
            for own_logits, rows, fold_graph in zip(logits, held, graphs, strict=True):
                model = GraphPropagation(**point, tolerance=_TOLERANCE)
                model.fit(fold_graph, np.where(rows, np.nan, labels), expit(own_logits))
                scores.append(_scores(model, fold_graph, own_logits, own.find)[rows])
                rates.append(model.rate_)
                values.append(model.code_values_)
            gains = _placed(truth, scores) - to_beat
            merit = gains.mean() - _CAUTION * gains.std(ddof=1) / np.sqrt(len(gains))
            mean = GraphPropagation(**point).holding(float(np.mean(rates)), np.mean(values, axis=0))
            return float(merit), mean, scores

        merit, graph, scores = max(map(rehearsed, own.grid), key=lambda trial: trial[0])
        return Fitted(
            self.encoder,
            members,
            Calibration.fit(np.concatenate(prior), np.concatenate(truth)),
            self.nodes,
            graph,
            _calibration(truth, scores) if merit > 0 else None,
            own.find,
            self._select_nodes(labels),
        )


def dealt(patients: Indices, labels: Floats, folds: int, seed: int) -> Indices:
    """Each record's fold, by patient; -1 if the patient has no label. Every fold has both labels,
    so there are fewer than `folds` if the patients who have one of them are fewer."""
    owner = np.unique(patients, return_inverse=True)[1]
    case, other = (np.bincount(owner, labels == label) > 0 for label in (1, 0))
    # Only patients who are never cases are sure to be spread evenly.
    strata, max_folds = case, min(int(case.sum()), int((other & ~case).sum()))
    if max_folds < 2:
        # Permuted labels can make nearly every patient with many records a case at some time.
        strata, max_folds = case & other, int((case & other).sum())
    rng = np.random.default_rng(seed)
    return deal(strata.astype(np.int8), case | other, min(folds, max_folds), rng)[owner]


def fewest(patients: Indices, labels: Floats, rows: Mask) -> int:
    """The patients among `rows` who are cases or those who never are, whichever are fewer."""
    cases, others = (set(patients[rows & (labels == label)].tolist()) for label in (1, 0))
    return min(len(cases), len(others - cases))


def _scores(model: GraphPropagation, graph: RecordGraph, logits: Floats, hindsight: bool) -> Floats:
    """Log-odds against the rate of the labels that the graph was solved with."""
    values = model.forecast(graph, expit(logits), hindsight=hindsight)
    return np.asarray(logit(np.clip(values, 1e-9, 1 - 1e-9)) - logit(model.rate_))


def _placed(truth: list[Floats], scores: list[Floats]) -> Floats:
    """Fold by fold, since each fold's model has a level of its own."""
    return np.concatenate(list(map(placements, truth, scores)))


def _calibration(truth: list[Floats], scores: list[Floats]) -> Calibration:
    """Propagation flattens its values by an unknown factor. They are first stretched as far as
    normal scores with their AUROC would be, which `Calibration` then only has to correct."""
    labels, pooled = np.concatenate(truth), np.concatenate(scores)
    apart = np.sqrt(2) * ndtri(np.clip(_placed(truth, scores).mean(), 0.52, 0.98))
    slope = apart / max(pooled.std(), 1e-9)
    start = (
        logit(labels.mean()) - slope * (pooled[labels == 0].mean() + pooled[labels == 1].mean()) / 2
    )
    rest = Calibration.fit(start + slope * pooled, labels)
    return Calibration(intercept=rest.intercept + rest.slope * start, slope=rest.slope * slope)
