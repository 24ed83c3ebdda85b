"""What is read of the records, the same for fitting and for `predict`."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from pydantic import BaseModel

from cohora.cohorts.splits import Mask
from cohora.features.code_enrichment import restrict_codes
from cohora.features.extraction import Extracted, extract
from cohora.features.settings import FeatureSettings, Form
from cohora.features.stay_records import Indices, StayRecords, chained, stay_records
from cohora.records import Records
from cohora.records import events as ev
from cohora.studies.rare.outcomes import RareTask, task_of


class Question(BaseModel):
    """What the study asks of each record."""

    condition: tuple[str, ...]
    find: bool
    days: int | None
    features: FeatureSettings
    by_domain: bool = False
    """Whether a code's declared domain, not its prefix, makes it a diagnosis or a procedure."""

    @property
    def task(self) -> RareTask | None:
        return task_of(self.condition, self.find, self.days)

    @property
    def removes_codes(self) -> bool:
        """Whether the condition's codes are removed from the stays that the model scores."""
        return self.find and bool(self.condition)

    def moments(self, records: Records) -> pl.DataFrame:
        """`subject_id, time` of each record that may come before another."""
        if self.task is not None:
            return self.task.build(records).candidates
        return pl.concat(records.shards(ev.is_end())).select("subject_id", "time")


@dataclass(frozen=True)
class Inputs:
    """A row for each record of the graph."""

    stays: StayRecords
    extracted: Extracted | None
    """The features of `train`, for a base model of the catalogue."""

    def rows(self, which: Mask) -> Self:
        return type(self)(self.stays.rows(which), self.extracted and self.extracted.rows(which))

    def restrict_codes(self, nodes: pl.DataFrame, is_enriched: Mask | None) -> Self:
        """Keep only the codes of the `nodes` marked in `is_enriched`; None keeps every code."""
        if is_enriched is None:
            return self
        return replace(self, stays=restrict_codes(self.stays, nodes, is_enriched))


def read_inputs(
    records: Records,
    question: Question,
    moments: pl.DataFrame,
    index: pl.DataFrame,
    forms: Collection[Form],
) -> tuple[Inputs, Indices]:
    """The records of `index`, and of the `moments` before them; and the row of each in `index`."""
    latest = index.group_by("subject_id").agg(latest=pl.col("time").max())
    past = moments.join(latest, on="subject_id").filter(pl.col("time") <= pl.col("latest"))
    chain = chained(past, index)
    revision = question.features.icd
    stays = stay_records(
        records,
        chain,
        "both" if revision == "auto" else revision,
        question.condition if question.find else None,
        by_domain=question.by_domain,
        who_hierarchy=question.features.who_hierarchy,
    )
    if question.find:
        # What marks a stay out is its own codes, not all that came before.
        stays = replace(stays, summed=stays.own)
    extracted = extract(records, chain, question.features, forms) if forms else None
    rows = index.join(chain, on=["subject_id", "time"], maintain_order="left")["row"]
    return Inputs(stays, extracted), np.asarray(rows)
