"""Suppression in the table of training, validation and test patients."""

from collections.abc import Sequence

import polars as pl

from cohora.disclosure.counts import hide_counts
from cohora.disclosure.crosstab import hide_crosstab
from cohora.disclosure.policy import reveals_small_count


def hide_split_counts(
    index: pl.DataFrame, names: Sequence[str], patient_counts: Sequence[int], min_count: int
) -> pl.DataFrame:
    """Return `split, patients, rows, with_outcome` for the splits `names`, with nulls where hidden.

    `index` has `patient_id, label, split`. The test set's counts follow from its curves, so they
    cannot cover for another split's. They are shown unless they, or those of all other splits
    together, are small; the renderer then withholds the test set's statistics too.
    """
    is_test = pl.col("split") == "test"
    is_separable = not any(
        reveals_small_count(index.filter(side), min_count) for side in (is_test, ~is_test)
    )
    groups = [["test"], [name for name in names if name != "test"]] if is_separable else [names]
    counts = {}
    for group in groups:
        parts = [index.filter(split=name) for name in group]
        cells = [[part.filter(label=label) for label in (1, 0)] for part in parts]
        shown, row_counts, _ = hide_crosstab(
            [[cell.height for cell in pair] for pair in cells],
            min_count,
            [[cell["patient_id"].n_unique() for cell in pair] for pair in cells],
            row_patients=[part["patient_id"].n_unique() for part in parts],
        )
        patients = hide_counts([patient_counts[names.index(name)] for name in group], min_count)
        for position, name in enumerate(group):
            counts[name] = patients[position], row_counts[position], shown[position][0]
    return pl.DataFrame(
        [(name, *counts[name]) for name in names],
        {"split": pl.String, **dict.fromkeys(["patients", "rows", "with_outcome"], pl.Int64)},
        orient="row",
    )
