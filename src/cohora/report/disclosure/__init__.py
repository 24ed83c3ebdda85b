"""The functions of `cohora.disclosure` that a study calls to build its tables and sentences."""

from cohora.disclosure.attrition import hide_attrition
from cohora.disclosure.counts import hide_counts
from cohora.disclosure.crosstab import hide_crosstab
from cohora.disclosure.identifiers import refuse_identifiers
from cohora.report.cells import HIDDEN, format_count
from cohora.report.disclosure.baseline import baseline_table

__all__ = [
    "HIDDEN",
    "baseline_table",
    "format_count",
    "hide_attrition",
    "hide_counts",
    "hide_crosstab",
    "refuse_identifiers",
]
