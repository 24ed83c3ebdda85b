"""A site's side of a study. Nothing leaves it but what `answer` returns."""

import json
from copy import deepcopy
from dataclasses import replace
from typing import Any

import polars as pl

from cohora.codes import known
from cohora.errors import CohoraError
from cohora.features import agreement
from cohora.features.diagnoses import main_revision
from cohora.numerics.losses import Floats
from cohora.numerics.site_step import Ask
from cohora.report.disclosure import hide_counts
from cohora.studies.migration import adapt_records
from cohora.studies.multisite import messages as say
from cohora.studies.multisite.dealing import TEST, dealt
from cohora.studies.multisite.fits import Fits, Linear
from cohora.studies.multisite.local import Local, Scaled, extractor
from cohora.studies.multisite.messages import Message
from cohora.studies.multisite.settings import estimator_of, pathless, travelling
from cohora.studies.multisite.site_report import Outcome, assessment
from cohora.studies.runs import Run
from cohora.studies.settings import Study
from cohora.studies.setup import Setup, set_up
from cohora.studies.train import labelled

_REQUEST = "The coordinator's request"


class Site:
    """Answers the requests of a `Coordinator`, from the records at `data`.

    A request that is malformed or unsafe, or that these records cannot serve, raises
    `CohoraError`. Its message is for the site's own operator, and must not be sent on.
    """

    def __init__(
        self,
        name: str,
        data: Any,
        map: Any = None,
        split: Any = None,
        labels: Any = None,
        min_count: int = 11,
    ) -> None:
        if min_count < 1:
            raise CohoraError(f"min_count must be 1 or more; got {min_count}.")
        self.name, self.min_count = name, min_count
        self._inputs = {"data": data, "map": map, "split": split, "labels": labels}
        self._settings: tuple[dict[str, Any], Study] | None = None
        self._local: tuple[dict[str, Any], Local] | None = None
        self._scaled: Scaled | None = None
        self.outcome: Outcome | None = None
        """What the last study gave this site."""

    @property
    def run(self) -> Run | None:
        """This site's own model and report; None until it has answered `evaluate`."""
        return self.outcome.run if self.outcome else None

    def answer(self, request: Message) -> Message:
        asked = say.heard(say.Request, request, _REQUEST)
        study, local = self._opened(asked.settings)
        if asked.step == "introduce":
            reply: say.Part = self._introduce(local)
        elif "auto" in (study.features.icd, study.features.step_hours):
            raise CohoraError(f"{_REQUEST} is refused: it leaves the features undecided.")
        elif asked.step == "evaluate":
            reply = self._evaluate(local, study, asked)
        elif not local.learns:
            raise CohoraError(f"{_REQUEST} is refused: too few patients are here to send this.")
        elif asked.step == "describe":
            training = local.extracted(study.features).rows(local.training)
            described = agreement.describe(training, study.features, local.min_count)
            reply = say.Description(features=say.Features.of(described))
        else:
            reply = self._compute(self._in_features(local, study, asked), study, asked)
        return {"step": asked.step, "number": asked.number, **reply.plain()}

    def cohort(self, study: Study) -> Local:
        """Read the records, and build the study's cohort."""
        given = {"command": "multisite", **travelling(study), **self._inputs}
        setup = set_up(given | ({"labels": None} if study.task else {}), None, None, False)
        _check_task_codes(setup, study)
        rows = dealt(setup, labelled(setup).with_columns(site=pl.lit(self.name)))
        return Local(setup, rows, extractor(setup.records, rows))

    def _opened(self, settings: dict[str, Any]) -> tuple[Study, Local]:
        if self._settings is None or self._local is None or self._settings[0] != settings:
            study = pathless(settings)
            report = {"min_count": max(self.min_count, study.report.min_count)}
            study = study.model_copy(update={"report": study.report.model_copy(update=report)})
            key = travelling(study) | {"features": None}
            if self._local is None or self._local[0] != key:
                self._local, self.outcome = (key, self.cohort(study)), None
            self._settings, self._scaled = (deepcopy(settings), study), None
        return self._settings[1], self._local[1]

    def _introduce(self, local: Local) -> say.Introduction:
        records, training = local.setup.records, local.rows.filter(~TEST)
        patients = agreement.coarse(training["patient_id"].n_unique(), local.min_count)
        return say.Introduction(
            patients=patients if local.learns else 0,
            icd=main_revision(records, training) if local.learns else "both",
            dated=records.info.time != "order",
            simulated=records.info.simulated,
            codes=list(getattr(local.setup.task, "codes", ())),
            timed_labels=local.setup.task is None and not local.setup.whole_records,
            untimed_labels=local.setup.whole_records,
        )

    def _in_features(self, local: Local, study: Study, asked: say.Request) -> Scaled:
        if asked.features is None or not asked.features.code or not asked.features.sd.all():
            raise CohoraError(f"{_REQUEST} is refused: it names no features that vary.")
        if self._scaled is None or not self._scaled.features.same_as(asked.features):
            self._scaled = self._adapt(local, asked.features).scaled(study, asked.features)
        return self._scaled

    def _adapt(self, local: Local, features: say.Features) -> Local:
        """Read the records in the spellings of `features`, which an older checkpoint may hold."""
        records = adapt_records(local.setup.records, agreement.scaler_of(features.frame()))
        if records is local.setup.records:
            return local
        return replace(local, extracted=extractor(records, local.rows))

    def _compute(self, scaled: Scaled, study: Study, asked: say.Request) -> say.Part:
        fits = scaled.thinned
        if asked.step == "prepare":
            solves = estimator_of(study).update == "solve"
            return say.Preparation(
                curvature=fits.tuning.curvature() if solves else fits.final.lipschitz()
            )
        if asked.step == "calibrate":
            slope, intercepts = scaled.whole.calibrated(_final_weights(asked, fits))
            return say.Recalibration(slope=slope, intercepts=intercepts)
        problem = fits.final if asked.final else fits.tuning
        shape = len(problem.fitted), problem.design.features
        weights = say.shaped(asked.weights, shape, _REQUEST)
        target = None if asked.target is None else say.shaped(asked.target, shape, _REQUEST)
        return say.Update(**problem.answer(Ask(weights, target, asked.step_size))._asdict())

    def _evaluate(self, local: Local, study: Study, asked: say.Request) -> say.Assessment:
        features, fits, _ = self._in_features(local, study, asked)
        agreed, X = features.frame(), fits.X
        if asked.shared is None:
            raise CohoraError(f"{_REQUEST} is refused: it has no shared model.")
        weights = say.shaped(asked.shared.weights, (2, X.shape[1]), _REQUEST)
        models = shared = list(
            map(Linear, weights, say.shaped(asked.shared.intercepts, (2,), _REQUEST))
        )
        if own := local.learns and asked.weights is not None:
            models = fits.models(_final_weights(asked, fits))
        setup = replace(
            local.setup, study=local.setup.study.model_copy(update={"features": study.features})
        )
        self.outcome = Outcome(self.name, setup, local.rows, agreed, X, models, shared, own)
        return self._assess(self.outcome)

    def _assess(self, outcome: Outcome) -> say.Assessment:
        return assessment(outcome)


def _check_task_codes(setup: Setup, requested_study: Study) -> None:
    """Raise if the task's codes, which the site sends, would quote the records of a few patients.

    A name in an onset task may have matched a local code, which is free text.
    """
    resolved = pl.Series(getattr(setup.task, "codes", ()), dtype=pl.String)
    requested = json.dumps(travelling(requested_study), ensure_ascii=False)
    for code in resolved.filter(~known(resolved)):
        if code in requested:
            continue
        events = setup.records.events().filter(code=code)
        patient_count = events.select(pl.col("subject_id").n_unique()).collect().item()
        if hide_counts([patient_count], setup.study.report.min_count) == [None]:
            raise CohoraError(
                f"{setup.study.task} matches the local code {code}, which too few patients have "
                "for it to be sent. Ask the researcher to write the code in full."
            )


def _final_weights(asked: say.Request, fits: Fits) -> Floats:
    return say.shaped(asked.weights, (fits.folds + 2, fits.X.shape[1]), _REQUEST)
