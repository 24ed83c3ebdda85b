"""A two-dimensional map of patients that shows none of them."""

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from cohora.errors import CohoraError
from cohora.report.blocks import Spec
from cohora.report.charts.parts import axis, by_model, chart, rows_of
from cohora.report.disclosure import hide_counts

POOLED = "Other groups"
_MOST_BINS = 300
_SCHEMA = {"group": pl.String, "x": pl.Float64, "y": pl.Float64, "patients_at_least": pl.Int64}


def binned_map(
    points: ArrayLike, groups: pl.Series, min_count: int, title: str
) -> tuple[pl.DataFrame, Spec]:
    """A dot for each bin of neighbours from one group, at their mean: the table and its chart.

    `points` is (patients, 2). Bins are cut to equal sizes, so nobody is left over, and no exact
    count is given: each holds at least `patients_at_least`, and fewer than twice as many.
    Groups whose size `hide_counts` would hide are pooled. With too few patients there are no rows.
    """
    places = np.asarray(points, dtype=np.float64)
    if places.shape != (len(groups), 2) or not np.isfinite(places).all():
        raise CohoraError(
            f"A map needs two finite numbers for each of its {len(groups)} patients; "
            f"got an array of shape {places.shape}."
        )
    names = _pooled(groups.cast(pl.String).fill_null("Not recorded"), min_count)
    size = max(min_count, len(places) // _MOST_BINS)
    rows = [
        (name, *members.mean(axis=0).round(3).tolist(), size)
        for name in names.unique().sort()
        for members in _bins(places[(names == name).to_numpy()], size, min_count)
    ]
    frame = pl.DataFrame(rows, _SCHEMA, orient="row")
    # A group smaller than one bin has a bin to itself.
    few = names.value_counts(name="size").filter(pl.col("size") < size)[:, 0].implode()
    least = pl.when(pl.col("group").is_in(few)).then(min_count).otherwise("patients_at_least")
    frame = frame.with_columns(patients_at_least=least.cast(pl.Int64))
    return frame, _dots(frame, title)


def _pooled(names: pl.Series, min_count: int) -> pl.Series:
    sizes = names.value_counts(name="size").sort(pl.first())
    shown = hide_counts(sizes["size"].to_list(), min_count)
    hidden = [name for name, count in zip(sizes[:, 0], shown, strict=True) if count is None]
    return names.replace(hidden, [POOLED] * len(hidden)) if hidden else names


def _bins(places: NDArray[np.float64], size: int, min_count: int) -> list[NDArray[np.float64]]:
    """Halve along the longer side, again and again."""
    count = len(places) // size
    if count < 2:
        return [places] if len(places) >= min_count else []
    longer = int(places.var(axis=0).argmax())
    ordered = places[np.lexsort((places[:, 1 - longer], places[:, longer]))]
    cut = len(places) * (count // 2) // count
    return _bins(ordered[:cut], size, min_count) + _bins(ordered[cut:], size, min_count)


def _dots(frame: pl.DataFrame, title: str) -> Spec:
    # The directions have no unit, so numbers along them would only mislead.
    bare = {"axis": {"labels": False, "tickCount": 5}}
    dots = {
        "mark": {"type": "point", "filled": True, "size": 55, "opacity": 0.75},
        "encoding": {
            "x": axis("x", "First direction", padding=10) | bare,
            "y": axis("y", "Second direction", padding=10) | bare,
            **by_model("shape", legend={"symbolSize": 90}),
        },
    }
    rows = rows_of(frame.rename({"group": "model"}), "model", "x", "y")
    return chart(title, f"Map. {title}: a dot for each bin of similar patients.", rows, [dots])
