"""Which side of the split each patient is on, and whether a site has enough of them."""

import hashlib

import numpy as np
import polars as pl

from cohora.studies.multisite.settings import estimator_of
from cohora.studies.setup import Setup

TEST = pl.col("split") == "test"


def dealt(setup: Setup, index: pl.DataFrame) -> pl.DataFrame:
    """Add each row's `split` and, outside the test patients, its `fold`.

    The id and the seed alone decide, so sites that share a patient agree without asking.
    """
    study, ids = setup.study, index["patient_id"].unique()
    digests = b"".join(hashlib.sha256(f"{study.seed} {one}".encode()).digest()[:8] for one in ids)
    lots = np.frombuffer(digests, "<u4").reshape(-1, 2)
    patients = ids.to_frame().with_columns(
        test=lots[:, 0] < study.evaluation.test_share * 2**32,
        fold=(lots[:, 1] % estimator_of(study).folds).astype(np.int64),
    )
    if setup.split is not None:
        patients = patients.with_columns(
            test=ids.is_in(setup.split.filter(TEST)["patient_id"].implode())
        )
    patients = patients.select(
        "patient_id",
        split=pl.when("test").then(pl.lit("test")).otherwise(pl.lit("train")),
        fold=pl.when("test").then(-1).otherwise("fold"),
    )
    return index.join(patients, on="patient_id", maintain_order="left")


def has_both(rows: pl.DataFrame, least: int) -> bool:
    """Whether at least that many patients have rows with the outcome, and as many without it."""
    return all(rows.filter(label=label)["patient_id"].n_unique() >= least for label in (0, 1))


def can_tune(rows: pl.DataFrame) -> bool:
    """Whether both labels are left when any one fold is held out."""
    return all(rows.filter(~TEST, label=label)["fold"].n_unique() > 1 for label in (0, 1))


def can_learn(rows: pl.DataFrame, min_count: int) -> bool:
    """Whether vectors from these rows cover enough patients.

    The fits with and without a fold differ by that fold, so each must be large enough too.
    """
    training = rows.filter(~TEST)
    folds = training.group_by("fold").agg(pl.col("patient_id").n_unique())["patient_id"]
    return can_tune(rows) and has_both(training, min_count) and bool((folds >= min_count).all())
