"""Test patients who differ from the training patients in their time or in their site."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl

from cohora.cohorts.splits import Mask, Split, SplitSettings, split_patients
from cohora.errors import CohoraError


@dataclass(frozen=True)
class Holdout:
    """Masks over a cohort's rows. A row in neither is set aside."""

    training: Mask
    test: Mask

    def split(self, cohort: pl.DataFrame, settings: SplitSettings, seed: int, fix: str) -> Split:
        """With validation patients drawn from the training rows."""
        used = self.training | self.test
        part = pl.Series("split", np.where(self.test, "test", "train"))
        given = cohort.select("patient_id", part).filter(used).unique()
        if not (self.training.any() and self.test.any()):
            raise CohoraError(
                f"That leaves nobody to {'test' if self.training.any() else 'train'} on. {fix}"
            )
        inner = split_patients(cohort.filter(used), settings, seed, given, fix=fix)

        def widened(rows: Mask) -> Mask:
            whole = np.zeros_like(used)
            whole[used] = rows
            return whole

        return Split(self.test, [widened(rows) for rows in inner.validations], aside=~used)


def later_patients_from(cohort: pl.DataFrame, share: float) -> date:
    """The day from which about that `share` of the patients have their first index time."""
    first = cohort.group_by("patient_id").agg(pl.col("time").min())["time"].sort()
    day: date = first[int((1 - share) * len(first))].date()
    return day


def by_time(cohort: pl.DataFrame, start: date, outcome_days: int) -> Holdout:
    """Train on outcomes that were known before `start`, and test on patients who came after it.

    To test on the later stays of earlier patients would put a patient on both sides. To drop those
    patients from training instead would choose them by their future.
    """
    day = pl.col("time").dt.date()
    masks = cohort.select(
        training=day + pl.duration(days=outcome_days) < start,
        test=day.min().over("patient_id") >= start,
    )
    return Holdout(masks["training"].to_numpy(), masks["test"].to_numpy())


def by_site(cohort: pl.DataFrame, sites: pl.Series, left_out: list[str]) -> Holdout:
    """A patient belongs to the side of their first row, and is used only at that side's sites.

    To test on everyone who ever came to the sites `left_out` would take from training the patients
    who came back, and so lower its rate of outcomes.
    """
    there = pl.col("there")
    rows = cohort.with_columns(there=sites.is_in(left_out))
    home = there.sort_by("time").drop_nulls().first().over("patient_id")
    masks = rows.select(training=~there & ~home, test=there & home).fill_null(False)
    return Holdout(masks["training"].to_numpy(), masks["test"].to_numpy())


def site_groups(sites: pl.Series, most: int) -> list[list[str]]:
    """Each site by itself or, if there are more than `most`, dealt into groups of like size."""
    sizes = sites.alias("site").drop_nulls().value_counts()
    if sizes.height < 2:
        raise CohoraError(
            f"Leaving sites out needs two sites or more, and the cohort has {sizes.height}. "
            "Add a site column to the visits table."
        )
    groups: list[list[str]] = [[] for _ in range(min(most, sizes.height))]
    rows = np.zeros(len(groups))
    for site, count in sizes.sort("count", "site", descending=[True, False]).iter_rows():
        groups[lightest := int(rows.argmin())].append(site)
        rows[lightest] += count
    return sorted(map(sorted, groups))
