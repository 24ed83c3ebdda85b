"""From records to a model of subtypes, and the verdict on them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from cohora.cohorts.conditions import is_covered, resolved
from cohora.errors import CohoraError
from cohora.features.courses import Courses, Reading, extents, fit_scaler
from cohora.features.diagnoses import main_revision
from cohora.features.named import COUNT, feature_code
from cohora.features.scaling import Scaler
from cohora.models.autoencoder import SequenceAutoEncoder
from cohora.models.clustering import StableClusters
from cohora.progress import stage
from cohora.records import Records
from cohora.studies.cluster_control import ControlResult
from cohora.studies.discovery import Population, assign_coding_eras
from cohora.studies.subtypes.lengths import Lengths
from cohora.studies.subtypes.model import SubtypeModel, scaled, some_of
from cohora.studies.subtypes.negative_control import SplitHalfControl
from cohora.studies.subtypes.settings import Settings

Verdict = Literal["stable", "none", "record length", "unstable", "not separate", "one asked for"]

LEAST_PATIENTS = 50
_LEAST_OF_A_SUBTYPE = 10
_STEP_HOURS = np.array([0.5, 1, 2, 4, 6, 8, 12, 24, 48])
_STEPS_OF_A_STAY = 12


@dataclass(frozen=True)
class Fitted:
    population: Population
    model: SubtypeModel
    verdict: Verdict
    control: ControlResult
    patients: pl.DataFrame
    """The population's index, with `steps, start, end, subtype, x, y`."""


def fit(population: Population) -> Fitted:
    study, records = population.opened.study, population.opened.records
    settings = study.own(Settings)
    k: int | None = dict(settings)["k"]
    needed = max(LEAST_PATIENTS, _LEAST_OF_A_SUBTYPE * (k or 0))
    population.need(needed)
    with stage("Reading the courses"):
        reading, index = _reading(population, settings)
        if reading.within:
            reason = f"No dated {' or '.join(reading.within)}"
            population = population.keeping(index.filter(pl.col("steps") > 0)["subject_id"], reason)
        index = index.filter(pl.col("steps") >= settings.min_steps)
        reason = f"Fewer than {settings.min_steps} {step_words(reading)}"
        population = population.keeping(index["subject_id"], reason)
        population.need(needed)
        training = some_of(index.filter("fitted"), max(settings.max_patients, needed), study.seed)
        found = Courses.of(records, training, reading)
        scaler = fit_scaler(found, reading.features, dict(settings)["max_features"])
    if scaler.columns.is_empty():
        raise CohoraError(
            f"No code or test is shared by {reading.features.min_patients} patients, so there is "
            "nothing to group them by. Use coarser codes, or lower features.min_patients."
        )
    sequences, coded = scaled(scaler, found), (scaler.columns["statistic"] == COUNT).to_numpy()
    targets, encoders = _targets(settings, scaler, records), []
    with stage("Training the auto-encoders") as detail:
        for at in range(settings.seeds):
            detail(f"{at + 1} of {settings.seeds}")
            encoder = settings.estimator(SequenceAutoEncoder, study.seed * 64 + at)
            encoders.append(encoder.fit(sequences, targets, codes=np.flatnonzero(coded).tolist()))
    with stage("Looking for stable groups"):
        persistent = 2 * sum(encoder.persistent_ for encoder in encoders) > len(encoders)
        lengths = Lengths(sequences, coded)
        views = [encoder.courses(sequences) for encoder in encoders]
        half_views = [encoder.compute_half_courses(sequences) for encoder in encoders]
        eras = assign_coding_eras(records, training.with_columns(time="end"))
        control = SplitHalfControl(views, half_views, lengths, eras, study.seed)
        clusters = settings.estimator(StableClusters, study.seed).fit(
            views,
            trivial=lambda labels: (
                not persistent or lengths.explain(labels) or control.rules_out(labels)
            ),
        )
        control_result = control.get_result(clusters.labels_)
        verdict = _verdict(clusters, lengths, persistent and control_result.is_exceeded)
    facts = training.height, records.info.source, records.info.time != "order"
    model = SubtypeModel(reading, scaler, encoders, clusters, settings.min_steps, *facts)
    return Fitted(population, model, verdict, control_result, model.assign(records, index))


def step_words(reading: Reading) -> str:
    hours = reading.features.hours_a_step
    return f"steps of {hours:g} hours" if hours else "visits"


def _reading(population: Population, settings: Settings) -> tuple[Reading, pl.DataFrame]:
    """With each "auto" decided on the patients to be fitted; and everyone's extent."""
    records, index = population.opened.records, population.index
    features, dated = population.opened.study.features, records.info.time != "order"
    if not dated and (
        settings.days or settings.landmark_days or settings.outcomes or features.hours_a_step
    ):
        raise CohoraError(
            f"These records ({records.info.source}) have no dates, so days, landmark_days, "
            "outcomes and step_hours mean nothing in them. Leave those settings out."
        )
    if features.icd == "auto":
        features = features.model_copy(
            update={"icd": main_revision(records, index.filter("fitted"))}
        )
    within, withheld = (_resolved(asked, records) for asked in (settings.within, settings.outcomes))
    reading = Reading(features=features, within=within, withheld=withheld, days=settings.days)
    whole = extents(records, index, reading)
    fitted = whole.filter("fitted", pl.col("steps") > 0)
    if dated and features.step_hours == "auto" and (fitted["steps"] > 1).sum() < fitted.height / 10:
        # Nearly everyone has a single stay, so a course can only be what happens inside it.
        hours = np.median((fitted["end"] - fitted["start"]).dt.total_seconds()) / 3600
        nearest = _STEP_HOURS[np.abs(_STEP_HOURS - hours / _STEPS_OF_A_STAY).argmin()]
        features = features.model_copy(update={"step_hours": float(nearest)})
        finer = reading.model_copy(update={"features": features})
        cut = extents(records, index, finer)
        if (cut.filter("fitted")["steps"] > 2).sum() > fitted.height / 2:
            return finer, cut
    return reading, whole


def _resolved(asked: list[str], records: Records) -> tuple[str, ...]:
    return tuple(dict.fromkeys(code for text in asked for code in resolved([text], records)))


def _targets(settings: Settings, scaler: Scaler, records: Records) -> list[int] | None:
    if not (asked := _resolved(settings.targets, records)):
        return None
    written = records.codes.filter(is_covered(asked, records)).select(feature_code(pl.col("code")))
    chosen = scaler.columns["code"].is_in([*asked, *written.to_series()])
    if not chosen.any():
        raise CohoraError(
            f"subtypes.targets names {', '.join(asked)}, which too few patients have, or which "
            "never varies. Choose another target."
        )
    return chosen.arg_true().to_list()


def _verdict(clusters: StableClusters, lengths: Lengths, persistent: bool) -> Verdict:
    if clusters.structured_:
        return "stable"
    if clusters.k == 1:
        return "one asked for"
    if clusters.k is None:
        return (
            "record length" if lengths.met or lengths.are_grouped(clusters.random_state) else "none"
        )
    if lengths.explain(clusters.labels_):
        return "record length"
    return (
        "not separate"
        if persistent and clusters.stability_.min() >= clusters.min_stability
        else "unstable"
    )
