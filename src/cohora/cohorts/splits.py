"""The one splitter. It deals out patients, never rows."""

from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, model_validator

from cohora.checks import Code
from cohora.errors import CohoraError

ASIDE = "set aside"
LEAST_PATIENTS = 20
LEAST_OF_EACH_CLASS = 5
# With this many rows, and patients who have the outcome, one validation set is precise enough.
_AMPLE_ROWS, _AMPLE_CASES = 15_000, 1000
_FOLDS = 5

_Share = Annotated[float, Field(gt=0, lt=1)]
Mask = NDArray[np.bool_]


class SplitSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    hold_out: Literal["random", "time", "site"] = "random"
    test_share: _Share = 0.2
    test_from: date | None = None
    """The first day of the test period; else chosen by `test_share`."""
    test_sites: list[Code] = []
    """The sites to test on; else chosen by `test_share`."""
    folds: Annotated[int, Field(ge=1, le=100)] | Literal["auto"] = "auto"
    """Folds of cross-validation; 1 is a single validation set."""
    repeats: Annotated[int, Field(ge=1, le=100)] = 1
    validation_share: _Share = 0.15
    """The size of a single validation set, among the patients who are not test patients."""

    @model_validator(mode="before")
    @classmethod
    def _implied(cls, values: Any) -> Any:
        for key, way in (("test_from", "time"), ("test_sites", "site")):
            if isinstance(values, dict) and values.get(key):
                values = {"hold_out": way, **values}
                if values["hold_out"] != way:
                    raise ValueError(f"{key} is only for hold_out = {way}")
        return values


@dataclass(frozen=True)
class Split:
    """Masks over a cohort's rows."""

    test: Mask
    validations: list[Mask]
    """Each is held out from one fit; the rest of `fitting` are that fit's training rows."""
    aside: Mask | None = None
    """Rows that are neither fitted nor tested on."""

    @property
    def fitting(self) -> Mask:
        return ~self.test if self.aside is None else ~self.test & ~self.aside

    @property
    def parts(self) -> pl.Series:
        """train, validation or test. Under cross-validation, all who are not test are train."""
        single = self.validations[0] & (len(self.validations) == 1)
        return pl.Series(
            "split",
            np.select([self.test, single, self.fitting], ["test", "validation", "train"], ASIDE),
        )


def split_patients(
    cohort: pl.DataFrame,
    settings: SplitSettings,
    seed: int,
    given: pl.DataFrame | None = None,
    least_test: int = 0,
    fix: str = "Change the split.",
) -> Split:
    """Split `cohort` (`patient_id, label`), those who ever have the outcome like those who do not.

    `given` (`patient_id, split`) fixes the test patients, whose labels have no say in the rest.
    Otherwise about `least_test` are drawn, if that is more than their share and no more than half.
    """
    patients, rows = _patients(cohort)
    check_enough(cohort, patients)
    rng, case = np.random.default_rng(seed), patients["case"].to_numpy()
    fixed = np.zeros(len(case), dtype=bool)
    if given is None:
        share = max(settings.test_share, min((least_test + 1) / len(case), 0.5))
        test = _draw(case, ~fixed, share, rng)
    else:
        part = patients.join(given, on="patient_id", maintain_order="left")["split"].to_numpy()
        test, fixed = part == "test", part == "validation"
    folds = settings.folds
    if folds == "auto":
        ample = (~test)[rows].sum() >= _AMPLE_ROWS and case[~test].sum() >= _AMPLE_CASES
        folds = 1 if ample else _FOLDS
    # Every fold needs a patient of each kind. The cohort's labels vary, so it has a case.
    folds = min(folds, int(case[~test].sum()), int((case[~test] == 0).sum()) or folds)
    if len(set(case[fixed])) == 2 and settings.folds == "auto":
        held = [fixed]
    elif folds <= 1:
        held = [_draw(case, ~test, settings.validation_share, rng) for _ in range(settings.repeats)]
    else:
        dealt = [deal(case, ~test, folds, rng) for _ in range(settings.repeats)]
        held = [fold == number for fold in dealt for number in range(folds)]
    split = Split(test[rows], [mask[rows] for mask in held])
    _check_classes(
        cohort["label"].to_numpy(), split, "There are too few patients." if given is None else fix
    )
    return split


def folds_of(cohort: pl.DataFrame, folds: int, seed: int) -> list[Mask]:
    """The rows of each fold, when all of the cohort's patients are dealt out."""
    patients, rows = _patients(cohort)
    case = patients["case"].to_numpy()
    fold = deal(case, np.ones(len(case), dtype=bool), folds, np.random.default_rng(seed))[rows]
    return [fold == number for number in range(folds)]


def _patients(cohort: pl.DataFrame) -> tuple[pl.DataFrame, NDArray[np.int64]]:
    """`patient_id, case`, and each row's place among them."""
    patients = cohort.group_by("patient_id").agg(case=pl.col("label").max()).sort("patient_id")
    owner = cohort["patient_id"].replace_strict(patients["patient_id"], np.arange(patients.height))
    return patients, owner.to_numpy()


def _draw(case: NDArray[np.int8], pool: Mask, share: float, rng: np.random.Generator) -> Mask:
    """A share of the `pool`, with at least one of each kind drawn and one left."""
    drawn = np.zeros(len(case), dtype=bool)
    for kind in (0, 1):
        if len(members := np.flatnonzero(pool & (case == kind))) > 1:
            count = np.clip(round(share * len(members)), 1, len(members) - 1)
            drawn[rng.permutation(members)[:count]] = True
    return drawn


def deal(
    case: NDArray[np.int8], pool: Mask, folds: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Each patient's fold; -1 outside the `pool`."""
    order = rng.permutation(np.flatnonzero(pool))
    fold = np.full(len(case), -1)
    fold[order[np.argsort(case[order], kind="stable")]] = np.arange(len(order)) % folds
    return fold


def _check_classes(labels: NDArray[np.int8], split: Split, fix: str) -> None:
    groups = [("test", split.test), ("training", ~split.test)]
    for held in split.validations:
        groups += [("training", ~split.test & ~held), ("validation", held)]
    for name, rows in groups:
        if len(found := np.unique(labels[rows])) < 2:
            holds = f"only label {found[0]}" if len(found) else "nobody"
            raise CohoraError(
                f"The {name} patients hold {holds}, and both outcomes are needed there. {fix}"
            )


def check_enough(cohort: pl.DataFrame, patients: pl.DataFrame) -> None:
    if cohort["label"].n_unique() == 1:
        raise CohoraError(
            f"There is only one class: all {cohort.height:,} labels are {cohort['label'][0]}. "
            "A model needs patients with the outcome and patients without it."
        )
    if patients.height < LEAST_PATIENTS:
        raise CohoraError(
            f"There are too few patients: {patients.height} in the cohort, and training needs at "
            f"least {LEAST_PATIENTS}. Add records; `cohora cohort` shows who was left out."
        )
    for label, who in ((1, "with"), (0, "without")):
        count = cohort.filter(pl.col("label") == label)["patient_id"].n_unique()
        if count < LEAST_OF_EACH_CLASS:
            raise CohoraError(
                f"There are too few patients {who} the outcome: {count}, and training needs at "
                f"least {LEAST_OF_EACH_CLASS}. Add records, or choose a commoner outcome."
            )
