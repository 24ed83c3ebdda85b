"""How the subtypes differ, feature by feature and over time, in figures that may be published."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cohora.evaluation.group_tests import (
    Floats,
    benjamini_hochberg,
    compare_categories,
    compare_numbers,
)
from cohora.features.baseline import characteristics
from cohora.features.courses import Courses
from cohora.features.named import COUNT
from cohora.features.naming import feature_names, get_descriptions
from cohora.nn.batches import ragged
from cohora.nn.pooling import dense_means
from cohora.report.disclosure import hide_counts, hide_crosstab
from cohora.studies.subtypes.fitting import Fitted, step_words
from cohora.studies.subtypes.model import some_of

SAMPLE = 10_000
"""Of more than twice as many patients, so many are described."""
EVER, TIMING, MEAN, CHANGE = "ever", "timing", "mean", "change"
_TIME_BINS = 8
_DIFFERENCES: dict[str, Any] = {
    **dict.fromkeys(["feature", "aspect"], pl.String),
    **{"seen_by_model": pl.Boolean, "test": pl.String, "effect": pl.Float64, "p": pl.Float64},
    **{"coarse": pl.Boolean, "subtype": pl.List(pl.Int64)},
    **dict.fromkeys(["mean", "standardised"], pl.List(pl.Float64)),
}


class Measure(NamedTuple):
    feature: str
    aspect: str
    values: Floats
    """One for each patient; NaN is missing."""
    seen: bool = True


class Description:
    def __init__(self, fitted: Fitted) -> None:
        opened, model = fitted.population.opened, fitted.model
        self.records, self.min_count = opened.records, opened.study.report.min_count
        self.sampled = fitted.patients.height > 2 * SAMPLE
        self.patients = some_of(fitted.patients, SAMPLE * (2 - self.sampled), opened.study.seed)
        self.groups, self.k = self.patients["subtype"].to_numpy() - 1, model.clusters.k_
        self.open = _shown(hide_counts(self._count(self.groups >= 0), self.min_count))
        found = Courses.of(self.records, self.patients, model.reading)
        self.lengths = found.lengths
        self.who, self.time = ragged(self.lengths)
        rows = found.visits.first[self.who] + self.time
        self.steps = found.visits.steps.aligned(model.scaler.columns)[rows]
        self.coded = (model.scaler.columns["statistic"] == COUNT).to_numpy()
        self.names = _distinct(feature_names(model.scaler.columns, get_descriptions(self.records)))
        self.words, self.dated = step_words(model.reading), model.dated
        hours = model.reading.features.hours_a_step
        self.unit = "hours" if hours else "days" if self.dated else "visits"
        total = np.cumsum(found.visits.gaps[rows], dtype=np.float64) * (hours or 1)
        self.elapsed = total - total[self.time == 0][self.who]

    def differences(self) -> pl.DataFrame:
        """A row for each subtype and each aspect of a feature, the largest effects first."""
        rows = [row for measure in self._measures() if (row := self._compared(measure))]
        frame = pl.DataFrame(rows, _DIFFERENCES, orient="row")
        frame = frame.with_columns(q=benjamini_hochberg(frame["p"]) if rows else pl.col("p"))
        frame = frame.sort(-pl.col("effect").round(9), "feature", "aspect")
        # Exact statistics would give away a hidden count.
        coarse, chances = pl.col("coarse"), pl.col("p", "q")
        return frame.select(
            "feature",
            "aspect",
            "seen_by_model",
            "test",
            pl.when(coarse).then(pl.col("effect").round(1)).otherwise(pl.col("effect").round(3)),
            pl.when(coarse)
            .then(10 ** chances.clip(1e-6).log10().ceil())
            .otherwise(chances.clip(1e-300).round_sig_figs(3))
            .name.keep(),
            "subtype",
            "mean",
            "standardised",
        ).explode("subtype", "mean", "standardised")

    def course(self, features: list[str]) -> pl.DataFrame:
        """`feature, subtype, time, mean`: the mean over patients, in each stretch of time; null
        if it is hidden."""
        edges = np.unique(np.quantile(self.elapsed, np.linspace(0, 1, _TIME_BINS + 1)[1:-1]))
        stretch, count = np.searchsorted(edges, self.elapsed), len(edges) + 1
        chosen = [self.names.index(name) for name in features]
        into = np.arange(len(self.who)), self.who * count + stretch, len(self.lengths) * count
        means = dense_means(self.steps[:, chosen], self.coded[chosen], *into).reshape(
            len(self.lengths), count, -1
        )
        rows = [
            (name, group + 1, _rounded(self.elapsed[stretch == at].mean(), 2), mean)
            for place, name in enumerate(features)
            for at in np.unique(stretch)
            for group, mean in enumerate(self._means(means[:, at, place].astype(np.float64), False))
        ]
        schema = {"feature": pl.String, "subtype": pl.Int64, "time": pl.Float64, "mean": pl.Float64}
        frame = pl.DataFrame(rows, schema, orient="row")
        return frame.with_columns(pl.col("mean").round_sig_figs(3)).sort(
            "feature", "subtype", "time"
        )

    def _measures(self) -> Iterator[Measure]:
        count, rows = len(self.lengths), np.arange(len(self.who))
        along = (self.time + 0.5) / self.lengths[self.who]
        means = dense_means(self.steps, self.coded, rows, self.who, count)
        halves = dense_means(self.steps, self.coded, rows, 2 * self.who + (along > 0.5), 2 * count)
        timed = dense_means(
            self.steps.multiply(along[:, None]).tocsr(), self.coded, rows, self.who, count
        )
        for at, name in enumerate(self.names):
            mean = means[:, at].astype(np.float64)
            if self.coded[at]:
                yield Measure(name, EVER, (mean > 0).astype(np.float64))
                yield Measure(name, f"share of {self.words}", mean)
                yield Measure(
                    name,
                    TIMING,
                    (timed[:, at] / np.where(mean > 0, mean, np.nan)).round(5),
                )
            else:
                yield Measure(name, MEAN, mean)
                yield Measure(
                    name,
                    CHANGE,
                    (halves[1::2, at] - halves[::2, at]).astype(np.float64),
                )
        yield Measure("Length", self.words, self.lengths.astype(np.float64))
        if self.dated:
            span = self.elapsed[np.cumsum(self.lengths) - 1]
            yield Measure("Length", self.unit, span)
            yield Measure("Pace", f"{self.unit} between {self.words}", span / (self.lengths - 1))
        people = characteristics(self.records, self.patients.with_columns(time="start", label=0))
        if "Age, years" in people:
            yield Measure("Age", "years, at the start", people["Age, years"].to_numpy(), seen=False)
        if "Sex" in people:
            female = (people["Sex"] == "Female").cast(pl.Float64).to_numpy()
            yield Measure("Sex", "share female", female, seen=False)

    def _compared(self, measure: Measure) -> tuple[object, ...] | None:
        values = measure.values
        if np.isin(values[~np.isnan(values)], (0, 1)).all():
            found = compare_categories([self._count(values == answer) for answer in (0, 1)])
        else:
            found = compare_numbers(values, self.groups)
        # A rare code's very name can point to a patient.
        if found is None or np.count_nonzero(np.nan_to_num(values)) < self.min_count:
            return None
        means, overall, spread = self._means(values), np.nanmean(values), np.nanstd(values)
        return (
            *measure[:2],
            measure.seen,
            *found,
            None in means,
            list(range(1, self.k + 1)),
            [None if mean is None else _rounded(mean, 3) for mean in means],
            [None if mean is None else round((mean - overall) / spread, 2) for mean in means],
        )

    def _means(self, values: Floats, covered: bool = True) -> list[float | None]:
        """Each subtype's mean, unless few patients have a value, or few are on either side of
        having the commonest one: such a mean is a small count in disguise.

        They are `covered` by hiding others too where the mean of all patients can be worked out.
        """
        known = ~np.isnan(values)
        if not known.any():
            return [None] * self.k
        distinct, counts = np.unique(values[known], return_counts=True)
        usual = values == distinct[counts.argmax()]
        sides = [self._count(known & ~usual), *[self._count(usual)] * (len(distinct) <= 2)]
        counted = np.array([*sides, self._count(known)])
        shown = self.open & np.all((counted == 0) | (counted >= self.min_count), axis=0)
        if covered:
            cells, _, totals = hide_crosstab(sides, self.min_count)
            rows = [*cells, totals, hide_counts(counted[-1], self.min_count)]
            shown &= np.all([_shown(row) for row in rows], axis=0)
        return [
            float(own.mean())
            if show and len(own := values[known & (self.groups == group)])
            else None
            for group, show in enumerate(shown)
        ]

    def _count(self, which: NDArray[np.bool_]) -> list[int]:
        return list(map(int, np.bincount(self.groups[which], minlength=self.k)))


def _shown(counts: list[int | None]) -> NDArray[np.bool_]:
    return np.array([count is not None for count in counts])


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def _distinct(names: pl.Series) -> list[str]:
    again = pl.int_range(1, pl.len() + 1).over("name")
    numbered = pl.when(again > 1).then(pl.format("{} ({})", "name", again)).otherwise("name")
    return names.to_frame("name").select(numbered).to_series().to_list()
