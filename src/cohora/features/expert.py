"""The eleven summaries of a series that Lasko, Denny and Levy's expert designed."""

import numpy as np

from cohora.numerics.series import Floats, Series

EXPERT = (
    *("count", "span", "density", "steepest rise", "steepest fall", "spread of slopes"),
    *("lowest", "highest", "mean", "spread", "share high"),
)
_HIGH = 1.5


def expert_features(series: Series) -> Floats:
    """(series, `EXPERT`), from packed and standardised readings; NaN for fewer than two."""
    features = np.full((len(series), len(EXPERT)), np.nan)
    usable = series.lengths > 1
    series = series.take(usable).packed()
    later, values, start = series.gaps > 0, series.values, series.start
    rates = np.diff(values, prepend=0.0)[later] / series.gaps[later]
    slopes = Series.of(series.times[later], rates, series.lengths - 1)
    features[usable] = np.column_stack(
        [
            series.lengths,
            series.spans,
            series.lengths / series.spans,
            np.maximum.reduceat(rates, slopes.start),
            np.minimum.reduceat(rates, slopes.start),
            slopes.moments()[1],
            np.minimum.reduceat(values, start),
            np.maximum.reduceat(values, start),
            *series.moments(),
            np.add.reduceat((values > _HIGH).astype(np.float64), start) / series.lengths,
        ]
    )
    return features
