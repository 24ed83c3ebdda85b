"""Features and scales that several sites agree on, from aggregates alone."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from cohora.features.extraction import Extracted
from cohora.features.named import COUNT, KEY, Named
from cohora.features.scaling import SCHEMA, Scaler
from cohora.features.settings import FeatureSettings
from cohora.records import events as ev

DESCRIPTION = pl.Schema({**KEY, "patients": pl.Int64(), "mean": pl.Float64(), "sd": pl.Float64()})

# Each tail is drawn in before the moments are taken, so that no one outlier shows in them.
_TAIL = 0.02
_CLIP_SDS = 6
# The standard deviation of asinh(z), for z a little longer in the tails than a normal one.
_EVENED_SD = 0.75


def coarse(count: int, min_count: int) -> int:
    """Rounded down to a multiple of `min_count`, so that no two counts differ by a small one."""
    return count - count % min_count


def describe(training: Extracted, settings: FeatureSettings, min_count: int) -> pl.DataFrame:
    """`DESCRIPTION`: what a site may say of its features, less those that few patients have."""
    named = training.forms["matrix"]
    assert isinstance(named, Named)
    least = {"min_patients": max(min_count, settings.min_patients)}
    columns = Scaler.fit("matrix", training, settings.model_copy(update=least)).columns
    # A site's own intercept says where the patient is.
    columns = columns.filter(~pl.col("code").str.starts_with(ev.SITE))
    by_column = named.aligned(columns).tocsc()
    moments = np.full((columns.height, 2), [0.0, 1.0])
    for place in np.flatnonzero(columns["statistic"] != COUNT):
        own = slice(*by_column.indptr[place : place + 2])
        values = by_column.data[own].astype(np.float64)
        unusual = _unusual(values, training.patients[by_column.indices[own]])
        cut = min(int(np.ceil(_TAIL * len(values))), unusual // 4)
        values = np.clip(values, *np.sort(values)[[cut, -1 - cut]])
        moments[place] = (values.mean(), values.std()) if unusual >= min_count else np.nan
    patients = [coarse(count, min_count) for count in columns["patients"]]
    described = columns.with_columns(patients=pl.Series(patients, dtype=pl.Int64))
    described = described.with_columns(mean=moments[:, 0], sd=moments[:, 1])
    return described.filter(pl.col("mean").is_finite()).select(DESCRIPTION.names())


def agree(descriptions: Sequence[pl.DataFrame], max_features: int) -> pl.DataFrame:
    """One `DESCRIPTION` for all: the commonest features that any site names."""
    patients, mean = pl.col("patients"), pl.col("mean")

    def average(value: pl.Expr) -> pl.Expr:
        return (value * patients).sum() / patients.sum()

    variance = average(pl.col("sd") ** 2 + (mean - average(mean)) ** 2)
    return (
        pl.concat(descriptions)
        .group_by(KEY.names())
        .agg(patients.sum(), mean=average(mean), sd=variance.sqrt())
        .filter(pl.col("sd") > 0)
        .sort(-patients, *KEY.names())
        .head(max_features)
        .sort(KEY.names())
    )


def far_apart(descriptions: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """The `code` of each test whose average at one site is several times that at another."""
    mean, sd = pl.col("mean"), pl.col("sd")
    tests = pl.concat(descriptions).filter(
        pl.col("code").str.contains(ev.LABS), pl.col("statistic").is_in(["last", "mean"])
    )
    ratio = mean.max() / mean.min()
    apart = (mean.min() > 0) & (ratio > 2) & (ratio.log() > 3 * (sd / mean).max())
    return tests.filter(apart.over(KEY.names())).select("code").unique().sort("code")


def scaler_of(agreed: pl.DataFrame) -> Scaler:
    mean, sd = pl.col("mean"), pl.col("sd")
    columns = agreed.with_columns(
        # A plainly positive quantity keeps a positive floor, below which another unit shows.
        low=pl.when(mean > 2 * sd)
        .then(mean * (-_CLIP_SDS * sd / mean).exp())
        .otherwise(mean - _CLIP_SDS * sd),
        high=mean + _CLIP_SDS * sd,
        median=mean,
        spread=sd,
        mean=pl.lit(0.0),
        sd=pl.lit(_EVENED_SD),
    )
    return Scaler("matrix", columns.select(SCHEMA.names()))


def without_rare(
    X: sparse.csr_array, patients: NDArray[np.int64], counted: NDArray[np.bool_], min_count: int
) -> sparse.csr_array:
    """`X` with each column emptied in which few of the `counted` rows' patients stand out.

    Whatever a site computed from such a column would be about those few.
    """
    by_column, patients = X[counted].tocsc(), patients[counted]
    kept = np.zeros(X.shape[1], dtype=bool)
    for place in np.flatnonzero(np.diff(by_column.indptr) >= min_count):
        own = slice(*by_column.indptr[place : place + 2])
        values = np.zeros(len(patients))
        values[by_column.indices[own]] = by_column.data[own]
        kept[place] = _unusual(values, patients) >= min_count
    thinned = X.copy()
    thinned.data[~kept[thinned.indices]] = 0
    thinned.eliminate_zeros()
    return thinned


def _unusual(values: NDArray[np.float64], patients: NDArray[np.int64]) -> int:
    """How many patients have a value other than the commonest."""
    distinct, counts = np.unique(values, return_counts=True)
    return len(np.unique(patients[values != distinct[counts.argmax()]]))
