"""What some records' features are like, beside those that a scaler was fitted on."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from cohora.features.extraction import Extracted
from cohora.features.named import KEY
from cohora.features.scaling import by_column, patients_with

_PATIENTS = 5000
"""More would not change what a profile shows."""


def profile(features: Extracted, fitted: pl.DataFrame) -> pl.DataFrame:
    """`KEY` of each feature that occurs, and the `patients` who have it.

    For a measurement among the `fitted` columns: its `typical` value, the share of its values
    `outside` the fitted range, and their mean's `shift` in fitted standard deviations.
    """
    parts = []
    for form in features.forms:
        named, values, owners = by_column(features, form)
        columns = named.columns.with_row_index("place").with_columns(
            patients=patients_with(values, owners)
        )
        columns = columns.filter(pl.col("patients") > 0)
        scales = columns.select("place", *KEY).join(fitted, on=KEY.names())
        rows = []
        for scale in scales.filter(pl.col("statistic") != "count").iter_rows(named=True):
            own = values.data[values.indptr[scale["place"]] : values.indptr[scale["place"] + 1]]
            own = own[:: len(own) // _PATIENTS + 1]
            clipped = np.clip(own, scale["low"], scale["high"])
            evened = np.arcsinh((clipped - scale["median"]) / scale["spread"])
            shift = (evened.mean() - scale["mean"]) / scale["sd"]
            rows.append((scale["place"], np.median(own), np.mean(clipped != own), shift))
        schema = {"place": pl.UInt32, **dict.fromkeys(["typical", "outside", "shift"], pl.Float64)}
        measured = pl.DataFrame(rows, schema, orient="row")
        parts.append(columns.join(measured, on="place", how="left", maintain_order="left"))
    return pl.concat(parts).drop("place").unique(KEY.names(), keep="first", maintain_order=True)


def merged(profiles: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """The profile of several groups of patients together. Each counts by its size."""
    patients, measures = pl.col("patients"), pl.col("typical", "outside", "shift")
    mean = (measures * patients).sum() / patients.sum()
    groups = pl.concat(profiles).group_by(KEY.names(), maintain_order=True)
    return groups.agg(patients.sum(), pl.when(measures.count() > 0).then(mean).name.keep())
