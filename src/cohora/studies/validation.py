"""Fits and tunes a model on each fold's training patients, and scores it on the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

from cohora.cohorts.splits import Mask, Split
from cohora.features.settings import Form
from cohora.models.base import Epoch, Floats, RiskModel
from cohora.models.calibration import Calibration
from cohora.models.catalogue import CATALOGUE, STACK, title
from cohora.models.stacking import held_out_logits, stack_weights
from cohora.models.tuning import candidates
from cohora.numerics.losses import log_loss
from cohora.progress import stage
from cohora.spreading import clustered, in_turn
from cohora.studies.predictor import Member, combined_logits
from cohora.studies.settings import Study


@dataclass(frozen=True)
class Fitted:
    name: str
    members: list[Member]
    held_out: Floats
    """Log-odds for each fold's validation rows, fold after fold."""
    calibration: Calibration
    validation_auroc: float
    test_risks: Floats
    history: Sequence[Epoch] = ()
    """The epochs of the first fold's fit."""
    trials: list[tuple[dict[str, Any], float]] = field(default_factory=list)
    """Each change of settings that was tried, and its validation loss."""

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """The changes of the best trial."""
        return min(self.trials, key=lambda trial: trial[1])[0] if self.trials else {}

    @property
    def title(self) -> str:
        return title(self.name)


class Job(NamedTuple):
    """One fit: of a fold, of a tuning trial, or a refit."""

    estimator: RiskModel
    training: Mask
    held: Mask | None
    name: str


class Validation:
    """No test patient's features or label reach anything that is fitted here."""

    def __init__(self, study: Study, index: pl.DataFrame, split: Split) -> None:
        self.study, self.split = study, split
        self.labels = index["label"].to_numpy().astype(np.float64)
        held = np.concatenate([np.flatnonzero(rows) for rows in split.validations])
        self._held_labels = self.labels[held]
        self._held_patients = index["patient_id"].rank("dense").to_numpy()[held]

    def estimator(self, name: str) -> RiskModel:
        return CATALOGUE[name].load()(**self.study.estimator_settings(name))

    def form(self, name: str) -> Form:
        form = CATALOGUE[name].load().inputs
        embeds = form == "sequences" and self.study.features.representation == "svd"
        return "encounters" if embeds else form

    def fit(self, name: str, X: Any, fixed: dict[str, Any] | None = None) -> Fitted:
        """With `fixed`, those of its settings that the model has are used, and nothing is tuned."""
        tuning, form, estimator = self.study.tuning, self.form(name), self.estimator(name)
        pinned = [key.removeprefix(f"{name}.") for key in tuning.fixed]
        changes = candidates(estimator, tuning.trials if name in tuning.models else 0, pinned)
        if fixed is not None:
            changes = [{key: fixed[key] for key in fixed.keys() & estimator.get_params().keys()}]
        with stage(f"Training {title(name)}") as show:
            folds, tried = self.split.validations, []
            jobs = [
                Job(
                    self.estimator(name).set_params(**change, random_state=self.study.seed + at),
                    self.split.fitting & ~held,
                    held,
                    f"fit {at + 1} of {len(folds)}",
                )
                for change in changes
                for at, held in enumerate(folds)
            ]
            done = iter(self._done(jobs, X, show))
            for change in changes:
                estimators, logits = map(list, zip(*islice(done, len(folds)), strict=True))
                held_out = np.concatenate(logits)
                tried.append((log_loss(self._held_labels, held_out), change, estimators, held_out))
            _, _, estimators, held_out = min(tried, key=lambda trial: trial[0])
            history = estimators[0].history_
            if len(estimators) == 1:
                # Several folds' models have seen every patient between them; a single one has not.
                estimators = self.refit(estimators, X, self.split.fitting, show)
        members = [Member(name, form, one, 1 / len(estimators)) for one in estimators]
        return self._scored(
            name,
            members,
            held_out,
            {form: X},
            history=history,
            trials=[(change, loss) for loss, change, *_ in tried],
        )

    def stack(self, models: list[Fitted], inputs: dict[Form, Any]) -> Fitted:
        logits = np.column_stack([model.held_out for model in models])
        members = [
            member._replace(weight=member.weight * weight)
            for model, weight in zip(models, stack_weights(logits, self._held_labels), strict=True)
            for member in model.members
            if weight > 0
        ]
        fair = held_out_logits(logits, self._held_labels, self._held_patients)
        weights = [sum(m.weight for m in members if m.model == model.name) for model in models]
        return self._scored(STACK, members, logits @ weights, inputs, judged_by=fair)

    def refit(
        self, fitted: Sequence[RiskModel], X: Any, rows: Mask, show: Callable[[str], None]
    ) -> list[RiskModel]:
        jobs = [Job(one.for_refit(), rows, None, "refit") for one in fitted]
        return [estimator for estimator, _ in self._done(jobs, X, show)]

    def _done(
        self, jobs: list[Job], X: Any, show: Callable[[str], None]
    ) -> list[tuple[RiskModel, Floats]]:
        return list(in_turn(partial(_do, X, self.labels, None if clustered() else show), jobs))

    def _scored(
        self,
        name: str,
        members: list[Member],
        held_out: Floats,
        inputs: dict[Form, Any],
        judged_by: Floats | None = None,
        **more: Any,
    ) -> Fitted:
        calibration = Calibration.fit(held_out, self._held_labels)
        test = {form: X[self.split.test] for form, X in inputs.items()}
        risks = calibration.risks(combined_logits(members, test, int(self.split.test.sum())))
        # Fold by fold, since each fold's model has a level of its own.
        ends = np.cumsum([rows.sum() for rows in self.split.validations])[:-1]
        scores = np.split(held_out if judged_by is None else judged_by, ends)
        auroc = np.mean(list(map(roc_auc_score, np.split(self._held_labels, ends), scores)))
        return Fitted(name, members, held_out, calibration, float(auroc), risks, **more)


def _do(
    X: Any, labels: Floats, show: Callable[[str], None] | None, job: Job
) -> tuple[RiskModel, Floats]:
    """The fitted estimator, and its log-odds for the held-out rows."""

    def progress(epoch: Epoch) -> None:
        if show is not None:
            show(f"{job.name}, epoch {epoch.epoch}, loss {epoch.loss:.4f}")

    held = None if job.held is None else (X[job.held], labels[job.held])
    fitted = job.estimator.fit(X[job.training], labels[job.training], held, progress)
    return fitted, fitted.decision_function(held[0]) if held else np.empty(0)
