"""Every feature of every index time, before anything is fitted."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cohora.cohorts.histories import histories
from cohora.features.matrix import matrix
from cohora.features.named import Named, Rows
from cohora.features.sequences import VisitRows, sequences
from cohora.features.settings import FeatureSettings, Form
from cohora.features.summaries import Summaries
from cohora.records import Records
from cohora.records.parts import Positions, by_rows


@dataclass(frozen=True)
class Extracted:
    """A row or a history for each index time, in each form that was asked for."""

    patients: NDArray[np.int64]
    forms: dict[Form, Named | VisitRows]

    @property
    def size(self) -> int:
        """In bytes: four for each value, and four for its column."""
        named = [one if isinstance(one, Named) else one.steps for one in self.forms.values()]
        return 8 * sum(int(one.values.nnz) for one in named)

    def rows(self, which: Rows) -> "Extracted":
        forms = {form: found.rows(which) for form, found in self.forms.items()}
        return Extracted(self.patients[which], forms)

    def compact(self) -> "Extracted":
        """The same, without the steps that none of these histories use."""
        forms = {
            form: found if isinstance(found, Named) else found.compact(self.patients)
            for form, found in self.forms.items()
        }
        return Extracted(self.patients, forms)


def extract(
    records: Records, index: pl.DataFrame, settings: FeatureSettings, forms: Collection[Form]
) -> Extracted:
    """The features of each `subject_id, time` in `index`, from its own history alone."""
    return stacked(list(extracted_parts(records, index, settings, forms)))


def extracted_parts(
    records: Records, index: pl.DataFrame, settings: FeatureSettings, forms: Collection[Form]
) -> Iterator[tuple[Positions, Extracted]]:
    """Some rows of `index` at a time, with their features."""
    of_part = partial(_of_part, settings=settings, forms=list(forms))
    for rows, shards in by_rows(records, index["subject_id", "time"], of_part):
        yield from ((rows[own], features) for own, features in shards)


def stacked(parts: Sequence[tuple[Positions, Extracted]]) -> Extracted:
    """The rows of all the parts, in the order of their numbers."""
    forms: dict[Form, list[Any]] = {
        form: [features.forms[form] for _, features in parts] for form in parts[0][1].forms
    }
    whole = Extracted(
        np.concatenate([features.patients for _, features in parts]),
        {form: type(found[0]).stacked(found) for form, found in forms.items()},
    )
    return whole.rows(np.argsort(np.concatenate([rows for rows, _ in parts])))


def _of_part(
    records: Records, index: pl.DataFrame, settings: FeatureSettings, forms: list[Form]
) -> list[tuple[Positions, Extracted]]:
    dated, shards = records.info.time != "order", []
    for cut in histories(records, index):
        summaries = Summaries(cut.events, settings, records.concepts)
        rows = cut.index["row"].to_numpy()
        found: dict[Form, Named | VisitRows] = {
            form: matrix(cut, summaries, settings, dated)
            if form == "matrix"
            else sequences(cut, summaries, settings, dated, encounters=form == "encounters")
            for form in forms
        }
        shards.append((rows, Extracted(index["subject_id"].to_numpy()[rows], found)))
    return shards
