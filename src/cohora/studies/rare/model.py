"""The saved model: a base model, the codes' values, and how to join a new stay to them."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from pydantic import BaseModel
from safetensors.numpy import load_file, save_file

from cohora.cohorts.conditions import check_detail, is_covered
from cohora.cohorts.histories import histories
from cohora.cohorts.task import Task
from cohora.errors import CohoraError, CohoraWarning
from cohora.features.coverage import Coverage
from cohora.features.scaling import Scaler
from cohora.features.stay_records import Indices, StayRecords
from cohora.models.base import Floats
from cohora.models.calibration import Calibration
from cohora.models.propagation import GraphPropagation
from cohora.records import Records
from cohora.records import events as ev
from cohora.studies.billing import BillingCalibration
from cohora.studies.matching import (
    Mismatch,
    Trained,
    find_feature_mismatches,
    find_record_mismatches,
)
from cohora.studies.matching.diagnostics import MIN_PATIENTS
from cohora.studies.rare import compatibility
from cohora.studies.rare.bases import Encoder, model_class
from cohora.studies.rare.fitting import Fitted
from cohora.studies.rare.inputs import Inputs, Question, read_inputs
from cohora.studies.risks import Scorer, Scores
from cohora.studies.unbilled import exclude_unbilled_stays

_USUAL_SHARE = 0.3
_NODES = {"code": pl.String, "parent": pl.String}


class Card(BaseModel):
    question: Question
    source: str
    dated: bool
    patients: int
    usual: list[str]
    """What `usual_kinds` found in the training records."""
    timed_labels: bool = False
    """Whether a labels file gave the index times, so that `predict` needs them too."""
    code_patients: dict[str, int] | None = None
    """The training patients with each code that at least `features.min_patients` have."""
    coverage: Coverage | None = None
    reliance: dict[str, float] | None = None
    billing: BillingCalibration | None = None
    requires_billing: bool = False
    """Whether an unbilled stay gets no score: `--find` judges a stay by its own codes."""


def usual_kinds(stays: StayRecords) -> list[str]:
    """The vocabularies, such as `ICD9CM/` or `DRG/`, that many of the records draw on."""
    kinds = stays.codes.str.extract("^([^/]*/+)")
    shares = {
        kind: np.mean(stays.summed @ (kinds == kind).to_numpy() > 0) for kind in kinds.unique()
    } | {ev.AGE: np.mean(~np.isnan(stays.ages))}
    return sorted(kind for kind, share in shares.items() if share >= _USUAL_SHARE)


@dataclass(frozen=True)
class RareModel(Scorer):
    kind = "rare"

    card: Card
    fitted: Fitted

    @property
    def task(self) -> Task | None:
        return self.card.question.task

    @property
    def requires_index_times(self) -> bool:
        return self.card.timed_labels

    @property
    def _trained(self) -> Trained:
        card, scaler = self.card, self.fitted.encoder.fitted
        fields: dict[str, Any] = {
            "coverage": card.coverage,
            "reliance": card.reliance,
            "allows_unbilled": card.billing is not None,
        }
        if isinstance(scaler, Scaler):
            return Trained.of([scaler], card.patients, card.source, card.dated, **fields)
        counts = card.code_patients or dict.fromkeys(card.usual, card.patients)
        columns = compatibility.to_columns(counts, card.patients)
        return Trained(columns, card.source, card.dated, card.patients, **fields)

    def check(self, records: Records) -> list[Mismatch]:
        mismatches = find_record_mismatches(self._trained, records)
        if records.info.patients >= MIN_PATIENTS:
            check_detail(self.card.question.condition, records)
        return mismatches

    def index(self, records: Records, moments: pl.DataFrame | None) -> pl.DataFrame:
        question = self.card.question
        if moments is not None and question.find:
            raise CohoraError("A run made with --find scores whole past stays. Leave out --at.")
        index = super().index(records, moments)
        if self.card.requires_billing:
            index = exclude_unbilled_stays(records, index, "Score the stays once they are coded.")
        if moments is None or not question.condition:
            return index
        has = np.zeros(index.height, dtype=bool)
        for cut in histories(records, index, is_covered(question.condition, records)):
            has[cut.index["row"]] = cut.stop > cut.first
        if has.all():
            raise CohoraError(
                "There is nothing to predict: every patient already has the condition."
            )
        if has.any():
            message = f"Some rows get no risk (already has the condition: {has.sum():,})."
            warnings.warn(message, CohoraWarning, stacklevel=4)
        return index.filter(~has)

    def score(self, records: Records, index: pl.DataFrame) -> Scores:
        inputs, rows = self._read_inputs(records, index)
        stays, trained = inputs.stays, self._trained
        mismatches = [
            *compatibility.find_foreign_vocabulary(self.fitted.nodes["code"], stays, records)
        ]
        if inputs.extracted is not None:
            mismatches += find_feature_mismatches(trained, inputs.extracted, records, index)
        elif self.card.code_patients:
            mismatches += compatibility.find_family_mismatches(trained, stays, records, index)
        if self.card.code_patients is None:
            mismatches += compatibility.find_absent_vocabularies(self.card.usual, stays, records)
        risks = self.fitted.risks(inputs).propagated[rows]
        return Scores(self._adjust_for_billing(risks, records, index), mismatches)

    def risks(self, records: Records, index: pl.DataFrame) -> Floats:
        return self._adjust_for_billing(self.compute_billed_risks(records, index), records, index)

    def compute_billed_risks(self, records: Records, index: pl.DataFrame) -> Floats:
        """Return the risks as if every index visit had all its billing codes."""
        inputs, rows = self._read_inputs(records, index)
        return self.fitted.risks(inputs).propagated[rows]

    def _adjust_for_billing(self, risks: Floats, records: Records, index: pl.DataFrame) -> Floats:
        if self.card.billing is None:
            return risks
        index = index["subject_id", "time"]
        return self.card.billing.adjust_risks(risks, self.compute_billed_risks, records, index)

    def _read_inputs(self, records: Records, index: pl.DataFrame) -> tuple[Inputs, Indices]:
        question, scaler = self.card.question, self.fitted.encoder.fitted
        forms = [scaler.form] if isinstance(scaler, Scaler) else []
        return read_inputs(records, question, question.moments(records), index, forms)

    def _write(self, folder: Path) -> dict[str, Any]:
        fitted = self.fitted
        fitted.encoder.fitted.save(folder)
        for number, member in enumerate(fitted.members):
            member.save(folder / f"{number}-{fitted.encoder.base}")
        arrays: dict[str, Any] = {"code_values": fitted.graph.code_values_}
        if fitted.is_enriched is not None:
            arrays["is_enriched"] = fitted.is_enriched
        save_file(arrays, folder / "graph.safetensors")
        return self.card.model_dump() | {
            "base": fitted.encoder.base,
            "members": len(fitted.members),
            "base_calibration": fitted.base_calibration.model_dump(),
            "calibration": fitted.calibration and fitted.calibration.model_dump(),
            "graph": fitted.graph.get_params(),
            "rate": fitted.graph.rate_,
            "nodes": fitted.nodes.to_dict(as_series=False),
        }

    @classmethod
    def _read(cls, folder: Path, card: dict[str, Any]) -> Self:
        about, base = Card.model_validate(card), card["base"]
        arrays = load_file(folder / "graph.safetensors")
        fitted = Fitted(
            Encoder.load(folder, base, about.question),
            [model_class(base).load(folder / f"{n}-{base}") for n in range(card["members"])],
            Calibration(**card["base_calibration"]),
            pl.DataFrame(card["nodes"], _NODES),
            GraphPropagation(**card["graph"]).holding(card["rate"], arrays["code_values"]),
            card["calibration"] and Calibration(**card["calibration"]),
            about.question.find,
            arrays.get("is_enriched"),
        )
        return cls(about, fitted)
