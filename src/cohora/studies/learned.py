"""Phenotypes and lab trajectories as features of a risk model."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from cohora.features.extraction import Extracted
from cohora.features.named import VALUE, Named
from cohora.records import Records
from cohora.studies.saved import Learned, model_class
from cohora.studies.settings import Study

_PREFIX = "LEARNED//"


def learn(records: Records, training: pl.DataFrame, study: Study) -> list[Learned]:
    """Each of the study's `learned` models, from training patients' histories alone."""
    latest = training.group_by("subject_id").agg(pl.col("time").max()).sort("subject_id")
    kinds = [model_class(name) for name in study.learned]
    return [kind.learn(records, latest, study) for kind in kinds if issubclass(kind, Learned)]


def beside_learned(
    index: pl.DataFrame, models: Sequence[Learned], records: Records
) -> pl.DataFrame:
    """`index`, with the models' features as further columns."""
    tables = [model.features(records, index).rename(f"{_PREFIX}{{}}".format) for model in models]
    return index.with_columns(column for table in tables for column in table)


def with_learned(extracted: Extracted, index: pl.DataFrame) -> Extracted:
    """With the columns that `beside_learned` added to `index` in the matrix."""
    table = index.select(pl.selectors.starts_with(_PREFIX))
    if not table.width or not isinstance(matrix := extracted.forms.get("matrix"), Named):
        return extracted
    wider = Named.beside([matrix, Named.of_table(table, VALUE)])
    return replace(extracted, forms=extracted.forms | {"matrix": wider})
