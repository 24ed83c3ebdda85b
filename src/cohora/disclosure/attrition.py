"""Hiding in the flow from all candidates to the final cohort."""

import numpy as np
import polars as pl

from cohora.disclosure.counts import cover, masked, sizes, small
from cohora.errors import CohoraError

_COLUMNS = ("step", "removed", "remaining", "removed_patients")


def hide_attrition(attrition: pl.DataFrame, min_count: int) -> pl.DataFrame:
    """``step, removed, remaining`` with nulls, from those columns and ``removed_patients``.

    The first row is the starting count. The final count is shown unless it is small, and the
    starting count unless their difference is. An optional column ``remaining_patients`` lets the
    final count be judged by its distinct patients.
    """
    _check(attrition)
    remaining = attrition["remaining"].to_numpy()
    behind = attrition.get_column("remaining_patients", default=attrition["remaining"])
    # The start is the sum of what each step removed and what is left at the end.
    parts, people = sizes(
        [*attrition["removed"], attrition["remaining"][-1]],
        [*attrition["removed_patients"], behind[-1]],
        min_count,
        dimensions=1,
    )
    hidden = small(people, min_count)
    candidates = slice(None) if hidden[-1] else slice(-1)
    hidden[candidates], covered = cover(
        parts[candidates], people[candidates], hidden[candidates], min_count
    )

    # A running count with hidden parts on both sides would split their sum. Where they could not
    # be covered, their sum must stay unknown, which takes every running count before them.
    before = np.logical_or.accumulate(hidden)[:-1] | (not covered)
    after = np.logical_or.accumulate(hidden[::-1])[::-1][1:]
    return pl.DataFrame(
        {
            "step": attrition["step"],
            "removed": masked(parts[:-1], hidden[:-1]),
            "remaining": masked(remaining, before & after),
        },
        schema_overrides={"removed": pl.Int64, "remaining": pl.Int64},
    )


def _check(attrition: pl.DataFrame) -> None:
    if attrition.is_empty() or not set(_COLUMNS) <= set(attrition.columns):
        raise CohoraError(
            f"Attrition needs a starting row and the columns {', '.join(_COLUMNS)}; "
            f"got {attrition.height} rows of {', '.join(attrition.columns)}."
        )
    left = attrition["remaining"][0]
    for step, removed, remaining in attrition.select(_COLUMNS[:3]).iter_rows():
        if removed is None or remaining is None or left - removed != remaining:
            raise CohoraError(
                f"Attrition does not add up at {step!r}: {left} less {removed} is not {remaining}."
            )
        left = remaining
