"""The model that `train` chose, with all that it takes to score new records."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np
import polars as pl

from cohora.cohorts.task import Task
from cohora.errors import CohoraError
from cohora.features.extraction import Extracted, extract
from cohora.features.profile import merged, profile
from cohora.features.scaling import Scaler
from cohora.features.settings import Form
from cohora.models.base import Floats, RiskModel
from cohora.models.calibration import Calibration
from cohora.models.catalogue import CATALOGUE
from cohora.records import Records
from cohora.records.parts import Positions, by_rows, in_asked_order
from cohora.studies.attribution import Things, effects
from cohora.studies.cards import TaskCard
from cohora.studies.learned import beside_learned, with_learned
from cohora.studies.matching import (
    Mismatch,
    Trained,
    find_profile_mismatches,
    find_record_mismatches,
)
from cohora.studies.reasons import reasons
from cohora.studies.risks import Compared, Scorer, Scores
from cohora.studies.saved import Learned, load_model

T = TypeVar("T")

_MOST_COMPARED = 20_000
"""Patients. More would not change how their features compare."""


class Card(TaskCard):
    model: str
    calibration: Calibration


class Member(NamedTuple):
    """One fitted estimator, and the weight of its log-odds."""

    model: str
    form: Form
    estimator: RiskModel
    weight: float


def combined_logits(members: Sequence[Member], inputs: Mapping[Form, Any], rows: int) -> Floats:
    parts = (one.weight * one.estimator.decision_function(inputs[one.form]) for one in members)
    return sum(parts, np.zeros(rows))


@dataclass(frozen=True)
class Predictor(Scorer):
    kind = "risk"

    card: Card
    scalers: dict[Form, Scaler]
    members: list[Member]
    learned: Sequence[Learned] = ()

    @property
    def task(self) -> Task | None:
        return self.card.made_task()

    @property
    def trained(self) -> Trained:
        return self.card.trained(self.scalers.values())

    @property
    def requires_index_times(self) -> bool:
        return self.card.timed_labels

    def check(self, records: Records) -> list[Mismatch]:
        return find_record_mismatches(self.trained, records)

    def score(self, records: Records, index: pl.DataFrame) -> Scores:
        trained = self.trained

        def score_part(extracted: Extracted) -> tuple[Floats, pl.DataFrame]:
            return self._predict_extracted(extracted), profile(extracted, trained.columns)

        results, order = self._map_features(score_part, records, index)
        risks, profiles = zip(*results, strict=True)
        patients = index["subject_id"].n_unique()
        return Scores(
            self._adjust_for_billing(np.concatenate(risks)[order], records, index),
            find_profile_mismatches(trained, merged(profiles), patients, records, index),
        )

    def risks(self, records: Records, index: pl.DataFrame) -> Floats:
        return self._adjust_for_billing(self.compute_billed_risks(records, index), records, index)

    def compute_billed_risks(self, records: Records, index: pl.DataFrame) -> Floats:
        """Return the risks as if every index visit had all its billing codes."""
        return self.compute_joint_risks([self], records, index)[:, 0]

    def compute_joint_risks(
        self, models: Sequence["Predictor"], records: Records, index: pl.DataFrame
    ) -> Floats:
        """Return a column of risks for each of `models`, which share this model's features."""

        def predict_part(extracted: Extracted) -> Floats:
            return np.column_stack([model._predict_extracted(extracted) for model in models])

        risks, order = self._map_features(predict_part, records, index)
        return np.asarray(np.concatenate(risks)[order])

    def reasons(self, records: Records, index: pl.DataFrame) -> pl.DataFrame:
        if self.card.billing is None:
            return self._explain(records, index)
        return self.card.billing.adjust_explanations(
            self._explain, records, index["subject_id", "time"]
        )

    def compared(self, records: Records, index: pl.DataFrame) -> Compared:
        patients = index["subject_id"].unique().sort().shuffle(seed=0).head(_MOST_COMPARED)
        index = index.filter(pl.col("subject_id").is_in(patients.implode()))
        extracted = self._extracted(records, beside_learned(index, self.learned, records))
        return Compared(self.trained, self.card.features, extracted)

    def _adjust_for_billing(self, risks: Floats, records: Records, index: pl.DataFrame) -> Floats:
        if self.card.billing is None:
            return risks
        index = index["subject_id", "time"]
        return self.card.billing.adjust_risks(risks, self.compute_billed_risks, records, index)

    def _predict_extracted(self, extracted: Extracted) -> Floats:
        inputs = {form: scaler.transform(extracted) for form, scaler in self.scalers.items()}
        logits = combined_logits(self.members, inputs, len(extracted.patients))
        return self.card.calibration.risks(logits)

    def _map_features(
        self, function: Callable[[Extracted], T], records: Records, index: pl.DataFrame
    ) -> tuple[Sequence[T], Positions]:
        """Return the result for each part's features, and the order that sorts their rows."""
        index = beside_learned(index["subject_id", "time"], self.learned, records)
        parts = by_rows(records, index, lambda part, rows: function(self._extracted(part, rows)))
        positions, results = zip(*parts, strict=True)
        return results, np.argsort(np.concatenate(positions))

    def _explain(self, records: Records, index: pl.DataFrame) -> pl.DataFrame:
        index = beside_learned(index["subject_id", "time"], self.learned, records)
        return in_asked_order(records, index, self._reasons)

    def _reasons(self, part: Records, index: pl.DataFrame) -> pl.DataFrame:
        def moved(things: Things, some: Extracted, rows: slice) -> Floats:
            return self.card.calibration.slope * effects(self.members, self.scalers, things, some)

        extracted = self._extracted(part, index)
        return reasons(part, index, extracted, self.scalers, self.card.features, moved)

    def _extracted(self, records: Records, index: pl.DataFrame) -> Extracted:
        return with_learned(extract(records, index, self.card.features, self.scalers), index)

    def _write(self, folder: Path) -> dict[str, Any]:
        for number, member in enumerate(self.members):
            member.estimator.save(folder / f"{number}-{member.model}")
        for scaler in self.scalers.values():
            scaler.save(folder)
        members = [[one.model, one.form, one.weight] for one in self.members]
        for model in self.learned:
            model.save(folder / model.kind)
        learned = [model.kind for model in self.learned]
        return self.card.model_dump() | {"members": members, "learned": learned}

    @classmethod
    def _read(cls, folder: Path, card: dict[str, Any]) -> Self:
        if unknown := [model for model, *_ in card["members"] if model not in CATALOGUE]:
            raise CohoraError(
                f"{folder} holds the model {unknown[0]!r}, which is not in the catalogue. Add it "
                "as when the run was trained, or upgrade cohora."
            )
        members = [
            Member(model, form, CATALOGUE[model].load().load(folder / f"{number}-{model}"), weight)
            for number, (model, form, weight) in enumerate(card["members"])
        ]
        forms = dict.fromkeys(member.form for member in members)
        scalers = {form: Scaler.load(folder, form) for form in forms}
        learned = [cast(Learned, load_model(folder / kind)) for kind in card.get("learned", [])]
        return cls(Card.model_validate(card), scalers, members, learned)
