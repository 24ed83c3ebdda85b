"""The disclosure policy, which the renderer applies to every block of every report."""

import math
import re
from dataclasses import dataclass

import polars as pl

from cohora.disclosure.text import RecordText

ESTIMATE_COLUMNS = ("value", "low", "high")

_COUNT_COLUMN = re.compile(
    r"(?:\w+_)?(?:count|patients|rows|records|cases|deaths|events|visits|stays|results)"
    r"|with(?:out)?_(?:the_)?outcome|at_risk|removed|remaining",
)
_GROUP_COLUMNS = {"group", "site", "left_out"}
_RANK_METRICS = ("auroc", "auprc")
_AUPRC_FORMAT = ".4g"
_NARROW_INTERVAL = 0.2
"""An interval's width, relative to sqrt(value * (1 - value)), at about 100 cases."""


@dataclass(frozen=True)
class DisclosurePolicy:
    """What one report may publish. With `min_count` 1, that is everything."""

    min_count: int = 11
    record_text: RecordText | None = None
    """The strings of the records that the report describes."""
    suppress_performance: bool = False
    """Whether a model's metrics would reveal a suppressed count; see `reveals_small_count`."""
    has_hidden_splits: bool = False
    """Whether counts of training or validation patients are suppressed."""

    def suppress_small_counts(self, table: pl.DataFrame) -> pl.DataFrame:
        """Null each value from 1 to `min_count - 1` in the integer columns that are counts.

        This is primary suppression only. `hide_counts` and `hide_crosstab` also protect against
        subtraction, for which they need the table's structure.
        """
        return table.with_columns(
            column.set(column.is_between(1, self.min_count - 1).fill_null(False), None)
            for column in table
            if _is_count(column)
        )

    def coarsen_metrics(self, table: pl.DataFrame) -> pl.DataFrame:
        """Round or null the estimates in `table` from which a suppressed count could be solved."""
        if self.has_hidden_splits and table.schema.get("auroc") == pl.Float64:
            table = table.with_columns(pl.col("auroc").round(2))
        if not is_metric_table(table):
            return table
        estimates = [name for name in ESTIMATE_COLUMNS if name in table.columns]
        if self.suppress_performance:
            return table.with_columns(pl.lit(None, pl.Float64).alias(name) for name in estimates)
        formats = self.get_metric_formats(table)
        return table.with_columns(
            pl.Series(name, map(_round_as, table[name], formats), pl.Float64) for name in estimates
        )

    def get_metric_formats(self, table: pl.DataFrame) -> list[str | None]:
        """Return the format that rounds each row of a metric table; None keeps every digit.

        An exact AUROC is a multiple of 1 / (2 * cases * controls), so it is rounded for groups
        whose counts are not published. An exact AUPRC encodes the rank of every case.
        """
        counts = [column.name for column in table if _is_count(column)]
        groups = [name for name in table.columns if name in _GROUP_COLUMNS]
        decimals: dict[tuple[object, ...], int] = {}
        formats: list[str | None] = []
        for row in table.iter_rows(named=True):
            metric = row.get("metric", "auroc")
            lacks_counts = any(row[name] is None for name in counts) if counts else bool(groups)
            if lacks_counts and metric in _RANK_METRICS:
                # A group's first estimate sets the precision of the differences that follow it.
                group = tuple(row[name] for name in groups)
                decimals.setdefault(group, _get_decimals(*map(row.get, ESTIMATE_COLUMNS)))
                formats.append(f".{decimals[group]}f")
            else:
                formats.append(_AUPRC_FORMAT if metric == "auprc" else None)
        return formats if self.min_count > 1 else [None] * table.height


def is_metric_table(table: pl.DataFrame) -> bool:
    """Whether `table` has a `value` for each `metric`, or else an AUROC for each `model`."""
    is_keyed = "metric" in table.columns or {"model", "low", "high"} <= {*table.columns}
    return is_keyed and table.schema.get("value") == pl.Float64


def reveals_small_count(rows: pl.DataFrame, min_count: int) -> bool:
    """Whether 1 to `min_count - 1` patients have either `label` among `rows`.

    Nearly every metric of such rows reveals that count: the Brier score, the AUPRC and the
    calibration intercept all follow the outcome's rate.
    """
    patient_counts = rows.group_by("label").agg(pl.col("patient_id").n_unique())["patient_id"]
    return bool((patient_counts < min_count).any())


def _round_as(value: float | None, style: str | None) -> float | None:
    return value if value is None or style is None else float(format(value, style))


def _is_count(column: pl.Series) -> bool:
    name = column.name.lower().replace(" ", "_")
    return column.dtype.is_integer() and _COUNT_COLUMN.fullmatch(name) is not None


def _get_decimals(value: float | None, low: float | None, high: float | None) -> int:
    """Choose a precision from the interval, which is published, so that the choice adds nothing."""
    if value is None or low is None or high is None or not 0 < value < 1:
        return 2
    return 3 if high - low < _NARROW_INTERVAL * math.sqrt(value * (1 - value)) else 2
