"""Cross-validation over patients, with each share of the labels, and the model for `predict`."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from cohora.cohorts.labels import whole_records
from cohora.cohorts.splits import LEAST_OF_EACH_CLASS, Mask, check_enough
from cohora.errors import CohoraError, CohoraWarning
from cohora.features.code_graph import code_nodes
from cohora.features.code_vectors import read_vectors
from cohora.features.diagnoses import main_revision
from cohora.features.stay_records import Indices, StayRecords
from cohora.models.base import Floats
from cohora.progress import stage
from cohora.studies.rare.bases import Encoder, form_of, propagated, title
from cohora.studies.rare.fitting import Fitted, Risks, Training, dealt, fewest
from cohora.studies.rare.inputs import Inputs, Question, read_inputs
from cohora.studies.rare.settings import Settings
from cohora.studies.setup import Setup
from cohora.studies.train import labelled

# With fewer patients of either kind, an inner fold would be left with one or none.
LEAST_LABELLED = 3
_LEAST_EMBEDDED = 0.8


@dataclass(frozen=True)
class Experiment:
    """The study's records, and who is held out from what. The arrays have a value a record."""

    setup: Setup
    question: Question
    vectors: pl.DataFrame | None
    index: pl.DataFrame
    """The cohort's rows and the unlabelled ones, each with its `row` of the inputs."""
    inputs: Inputs
    labels: Floats
    test: Mask

    @classmethod
    def of(cls, setup: Setup, condition: tuple[str, ...]) -> Self:
        own, records, features = setup.study.own(Settings), setup.records, setup.study.features
        vectors = None if own.embeddings is None else read_vectors(Path(own.embeddings))
        known = labelled(setup)
        question = Question(
            condition=condition, find=own.find, days=own.days, features=features, by_domain=True
        )
        moments = question.moments(records) if setup.task is None else setup.cohort.candidates
        index = _index(setup, known)
        fitted_on = known.join(index.filter(~pl.col("test")), on="patient_id", how="semi")
        check_enough(fitted_on, fitted_on.select("patient_id").unique())
        if features.icd == "auto":
            features = features.model_copy(update={"icd": main_revision(records, fitted_on)})
            question = question.model_copy(update={"features": features})
        forms = dict.fromkeys(filter(None, (form_of(base, question) for base in own.bases)))
        inputs, rows = read_inputs(records, question, moments, index, forms)
        stays = inputs.stays
        labels = np.full(len(stays.patients), np.nan)
        np.fmax.at(labels, rows, index["label"].cast(pl.Float64).to_numpy())
        test = np.isin(stays.patients, index.filter("test")["subject_id"])
        if not (stays.own[~test] @ stays.is_clinical).any():
            raise CohoraError(
                "The stays studied have no diagnosis or procedure, besides the condition's own, "
                "so there is no graph. Add them, or use `cohora train`."
            )
        if (few := fewest(stays.patients, labels, ~test)) < LEAST_OF_EACH_CLASS:
            raise CohoraError(
                f"There are too few patients who never have the outcome: {few}, and the folds "
                f"need at least {LEAST_OF_EACH_CLASS}. Add records, or use `cohora train`."
            )
        if vectors is not None:
            _note_unembedded(stays, vectors)
        return cls(setup, question, vectors, index.with_columns(row=rows), inputs, labels, test)

    @cached_property
    def fold(self) -> Indices:
        """-1 for a test patient, and for one without labels, who is in every fold's graph."""
        study, fold = self.setup.study, np.full(len(self.test), -1)
        patients, labels = self.inputs.stays.patients[~self.test], self.labels[~self.test]
        fold[~self.test] = dealt(patients, labels, study.own(Settings).folds, study.seed)
        return fold

    @property
    def folds(self) -> int:
        return int(self.fold.max()) + 1

    @cached_property
    def sizes(self) -> dict[int, bool]:
        """For each share, how many folds keep their labels, and whether those can be fitted on."""
        asked = (round(share * self.folds) for share in self.setup.study.own(Settings).shares)
        sizes = {min(max(size, 1), self.folds - 1) for size in asked} | {self.folds - 1}
        patients = self.inputs.stays.patients
        return {
            size: min(fewest(patients, self.labels, self._kept(n, size)) for n in range(self.folds))
            >= LEAST_LABELLED
            for size in sorted(sizes)
        }

    def _kept(self, held: int, size: int) -> Mask:
        """The folds after the held one. Single folds share no label, as a t-test assumes."""
        return (self.fold >= 0) & ((self.fold - held - 1) % self.folds < size)

    def fits(self, base: str, rows: Mask, kept: list[Mask]) -> Iterator[Fitted]:
        """Models that have seen only `rows`, each with only the labels of one of `kept`."""
        study, inputs = self.setup.study, self.inputs.rows(rows)
        encoder = Encoder.fit(base, inputs, self.question, study.own(Settings), self.vectors)
        training = Training(inputs, encoder, code_nodes(inputs.stays), self.question.removes_codes)
        for mask in kept:
            yield training.fit(np.where(mask, self.labels, np.nan)[rows], study)

    def scored(self, base: str, fitted: Fitted, rows: Mask) -> pl.DataFrame:
        """The index's rows among `rows`, once for each `model`, with their `risk`."""
        risks: Risks = fitted.risks(self.inputs.rows(rows))
        asked = self.index.filter(rows[self.index["row"]])
        place = (np.cumsum(rows) - 1)[asked["row"]]
        return pl.concat(
            asked.with_columns(model=pl.lit(name), risk=values[place])
            for name, values in zip((base, propagated(base)), risks, strict=True)
        )


@dataclass(frozen=True)
class Validated:
    risks: pl.DataFrame
    """Held-out rows, labelled or not, with `share`, `fold`, `model` and `risk`."""
    choices: pl.DataFrame
    """`base, share, fold`, whether the graph was `used`, and its best settings."""
    models: list[Fitted]
    """Each fold's fit of the main base model on all its labels."""


def cross_validate(experiment: Experiment) -> Validated:
    own, folds = experiment.setup.study.own(Settings), experiment.folds
    sizes = [size for size, enough in experiment.sizes.items() if enough]
    if folds - 1 not in sizes:
        raise CohoraError(f"There are too few cases for {folds} folds. Raise rare.folds.")
    risks, choices, models = [], [], []
    for base in own.bases:
        with stage(f"Cross-validating {title(propagated(base))}") as show:
            for number in range(folds):
                show(f"fold {number + 1} of {folds}")
                held = experiment.fold == number
                kept = [experiment._kept(number, size) for size in sizes]
                fits = experiment.fits(base, ~held & ~experiment.test, kept)
                for size, fitted in zip(sizes, fits, strict=True):
                    place = {"share": round(size / folds, 4), "fold": number}
                    risks.append(experiment.scored(base, fitted, held).with_columns(**place))
                    point = {name: getattr(fitted.graph, name) for name in own.grid[0]}
                    used = fitted.calibration is not None
                    choices.append({"base": base, **place, "used": used, **point})
                models += [fitted] * (base == own.base)
    return Validated(pl.concat(risks), pl.DataFrame(choices), models)


def _note_unembedded(stays: StayRecords, vectors: pl.DataFrame) -> None:
    """The base model cannot see a code that has no vector, nor an ancestor with one."""
    uses = stays.own.sum(axis=0) * stays.is_clinical
    found = stays.family.filter(pl.col("member").is_in(vectors["code"].implode()))["column"]
    missed = np.where(np.isin(np.arange(len(uses)), found), 0, uses)
    if 0 < (share := 1 - missed.sum() / uses.sum()) < _LEAST_EMBEDDED:
        warnings.warn(
            f"Only {share:.0%} of the diagnoses and procedures written have an embedding. The base "
            f"model ignores the rest, such as {stays.codes[int(missed.argmax())]}. If the "
            "embeddings are of the other ICD, set features.icd to theirs.",
            CohoraWarning,
            stacklevel=5,
        )


def _index(setup: Setup, known: pl.DataFrame) -> pl.DataFrame:
    """`known`, and the unlabelled rows, with whether each is a `test` patient's."""
    others = setup.cohort.predictable
    if setup.task is None:
        everyone = whole_records(setup.records).labelled
        others = everyone.join(known, on="patient_id", how="anti")
    key = ["patient_id", "subject_id", "visit_id", "time"]
    others = others.select(key).join(known, on=key, how="anti", nulls_equal=True)
    index = pl.concat([known.drop("outcome"), others], how="diagonal").sort(
        "patient_id", "time", "visit_id"
    )
    if setup.split is None:
        return index.with_columns(test=False)
    index = index.join(setup.split, on="patient_id", maintain_order="left")
    index = index.with_columns(test=pl.col("split") == "test").drop("split")
    for name, test in (("test", True), ("training", False)):
        if not index.filter(test=test)["label"].count():
            raise CohoraError(f"No {name} patient has a known outcome. Change the split.")
    return index
