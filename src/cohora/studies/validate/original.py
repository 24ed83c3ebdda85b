"""The run that is being validated: its model, its own figures, and whom it has seen."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import polars as pl

from cohora.cohorts.coded_stays import CodedStays
from cohora.cohorts.cohort import Rule
from cohora.errors import CohoraError
from cohora.models.catalogue import title
from cohora.records import Records
from cohora.studies.identity import compute_checksums, find_same_patients
from cohora.studies.predict import saved_model
from cohora.studies.predictor import Predictor
from cohora.studies.risks import Scorer
from cohora.studies.runs import CONTENTS, Run, load
from cohora.studies.setup import Setup, read_source_split
from cohora.studies.validate.model import Recalibrated
from cohora.studies.writing import as_written

_SAME_OUTCOMES = 0.8
_ROW = ["patient_id", "visit_id", "time"]
_SURELY_SAME_IDS = 10
"""So many shared rows with the outcome show that the records number their patients alike."""
_UNLISTED = (
    "The saved run does not list all the patients that its model was fitted on, so any who are "
    "also in these records could not be left out."
)
_SHARED_IDS = (
    "Some patients here have the ids of patients that the model was fitted on, but nothing else "
    "shows that they are the same people, so they were taken to be other people."
)


class Unseen(NamedTuple):
    setup: Setup
    """Without the patients that the model was fitted on, if there are `others`."""
    others: bool
    is_internal: bool
    """Whether the rest are mostly the test patients of the saved run, not patients elsewhere."""
    caveats: list[str]

    @property
    def title(self) -> str:
        if not self.others:
            return "Fit to its own training patients"
        return "Validation on held-out patients" if self.is_internal else "External validation"


@dataclass(frozen=True)
class Original:
    model: Scorer
    run: Run | None
    """None if only the model's folder was passed on."""

    @classmethod
    def of(cls, given: Run | str | Path | None) -> Self:
        if given is None:
            raise CohoraError("The study names no run to validate. Add --set run=PATH.")
        run: Run | None
        if isinstance(given, Run):
            model, run = given.model, given
        else:
            model, run = saved_model(Path(given)), _loaded(given)
        if not isinstance(model, Scorer):
            raise CohoraError(
                f"Only a model of risks can be validated, and this is a {model.kind} run. "
                "Apply it with `cohora predict`."
            )
        return cls(model, run)

    @property
    def name(self) -> str:
        return self.model.card.model if isinstance(self.model, Predictor) else "saved"

    @property
    def title(self) -> str:
        return title(self.name) if isinstance(self.model, Predictor) else "Saved model"

    @property
    def knows_its_records(self) -> bool:
        """False for a model learned across sites, whose scales came from rough aggregates."""
        return isinstance(self._base_model, Predictor)

    @property
    def is_scored_before_billing(self) -> bool:
        """False for a model that reviews past stays by their codes."""
        return not isinstance(self.model.task, CodedStays)

    @property
    def has_billing_calibration(self) -> bool:
        card = getattr(self._base_model, "card", None)
        return bool(getattr(card, "billing", None) or getattr(card, "site_billing", None))

    @property
    def _base_model(self) -> Scorer:
        model = self.model
        while isinstance(model, Recalibrated):
            model = model.original
        return model

    @property
    def metrics(self) -> pl.DataFrame | None:
        """On the test patients of the study that trained it."""
        metrics = None if (first := self._fits[-1]) is None else first.tables.get("metrics")
        return metrics if metrics is not None and self.name in metrics["model"] else None

    @cached_property
    def _fits(self) -> list[Run | None]:
        """The runs that fitted the model, the latest first; None for one that is not at hand.

        A validation only passes a model on, unless it recalibrates it.
        """
        run, fits, followed = self.run, list[Run | None](), {None}
        while run is not None and run.settings["command"] == "validate":
            fits += [run] * bool(run.settings.get("recalibrate"))
            earlier = run.settings.get("run")
            run = None if earlier in followed else _loaded(run.settings["run"])
            followed.add(earlier)
        return [*fits, run]

    def without_seen(self, setup: Setup) -> Unseen:
        records = setup.records
        here = as_written(setup.cohort.labelled, records, "label")
        ids, checksums = set(here["patient_id"]), compute_checksums(records, setup.cohort.labelled)
        seen, held_out, unresolved = set[str](), set[str](), set[str]()
        for run in filter(None, self._fits):
            is_same = run.settings.get("provenance", {}).get("fingerprint") == records.fingerprint
            unfitted = _list_unfitted(run, records)
            if (cohort := run.patients.get("cohort")) is None:
                shared = recognised = ids if is_same else set()
            else:
                shared = set(cohort["patient_id"]) & ids
                recognised = shared if is_same else _recognised(here, cohort, shared)
                if "checksums" in run.patients:
                    recognised = recognised | find_same_patients(
                        checksums, run.patients["checksums"]
                    )
            seen |= recognised - unfitted
            held_out |= recognised & unfitted
            unresolved |= shared - recognised - unfitted
        listed = all(run is not None and "cohort" in run.patients for run in self._fits)
        caveats = [*[_UNLISTED] * (not listed), *[_SHARED_IDS] * bool(unresolved - seen)]
        is_internal = 2 * len(held_out - seen) > len(ids - seen)
        if not seen:
            return Unseen(setup, True, is_internal, caveats)
        rule = Rule("Patient was used to fit the model", pl.col("patient_id").is_in(list(seen)))
        others = setup.cohort.without(rule)
        if others.labelled["label"].n_unique() < 2:
            return Unseen(setup, False, is_internal, caveats)
        return Unseen(replace(setup, cohort=others), True, is_internal, caveats)


def _loaded(folder: str | Path) -> Run | None:
    return load(folder) if Path(folder, CONTENTS).exists() else None


def _list_unfitted(run: Run, records: Records) -> set[str]:
    """Return the test patients of `run` if its split was fixed, so that no refit used them."""
    provenance = run.settings.get("provenance", {})
    tested = set(run.patients["predictions"]["patient_id"] if "predictions" in run.patients else [])
    source_split = read_source_split(records) if run.settings["command"] != "validate" else None
    held_out = set(() if source_split is None else source_split.filter(split="test")["patient_id"])
    if "split" in run.settings or "split" in provenance.get("in_memory", []):
        return tested
    if provenance.get("source_split"):
        return tested or held_out
    # Earlier versions did not record that they had used the source's split, but always used it.
    is_random = run.settings.get("evaluation", {}).get("hold_out", "random") == "random"
    is_same = provenance.get("fingerprint") == records.fingerprint
    return tested if is_random and is_same and tested <= held_out else set()


def _recognised(here: pl.DataFrame, fitted: pl.DataFrame, shared: set[str]) -> set[str]:
    """Two hospitals may both count their patients from 1, so a `shared` id alone proves nothing."""
    both = here.join(fitted, on=_ROW, nulls_equal=True)
    cases = both["label"] + both["label_right"]
    if (agreed := int((cases == 2).sum())) < _SAME_OUTCOMES * int((cases > 0).sum()):
        return set()
    return shared if agreed >= _SURELY_SAME_IDS else set(both["patient_id"])
