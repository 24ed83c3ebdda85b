"""Applies the disclosure policy to a report's blocks. The renderer draws only the result."""

import re
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any

import polars as pl

from cohora.disclosure import DisclosurePolicy
from cohora.disclosure.policy import ESTIMATE_COLUMNS, is_metric_table
from cohora.disclosure.text import find_redactions
from cohora.report.blocks import Block, Bullets, Chart, Data, Figures, Flow, Report, Table, Text
from cohora.report.cells import HIDDEN
from cohora.report.svg import nested

_METRIC_NAME = re.compile(r"(?i)AUROC|AUPRC|Brier|calibration (?:slope|intercept)")
_DECIMAL = r"[-+]?\d+\.\d+"
_ESTIMATE = re.compile(rf"{_DECIMAL}(?: \([^()]*\)| to {_DECIMAL})?%?")
# Chart fields that hold a statistic of the test set's outcomes.
_PERFORMANCE_FIELDS = {"value", "true_positive_rate", "recall", "observed", "net_benefit"}
_PERFORMANCE_TABLES = {"thresholds", "decision_curve", "review"}


def apply_policy(report: Report, policy: DisclosurePolicy) -> Report:
    """Return `report` without the counts, digits and strings that `policy` withholds."""
    if policy.min_count == 1:
        return report
    rounded: dict[float, float] = {}
    for section in report.sections:
        for block in section.blocks:
            if isinstance(block, Table | Data):
                rounded |= _find_rounded(block.frame, policy.coarsen_metrics(block.frame))
    sections = []
    for section in report.sections:
        blocks = [_protect_numbers(block, policy, rounded) for block in section.blocks]
        sections.append(replace(section, blocks=[block for block in blocks if block is not None]))
    return _redact_text(replace(report, sections=sections), policy)


def _find_rounded(exact: pl.DataFrame, published: pl.DataFrame) -> dict[float, float]:
    return {
        before: after
        for name in ESTIMATE_COLUMNS
        if name in exact.columns
        for before, after in zip(exact[name], published[name], strict=True)
        if after is not None and before != after
    }


def _protect_numbers(
    block: Block, policy: DisclosurePolicy, rounded: dict[float, float]
) -> Block | None:
    if policy.suppress_performance:
        if _is_performance_chart(block):
            return None
        block = _suppress_performance(block)
    if isinstance(block, Chart):
        return replace(block, spec=_replace_estimates(block.spec, rounded))
    if isinstance(block, Flow):
        return Flow(policy.suppress_small_counts(block.frame))
    if not isinstance(block, Table | Data):
        return block
    counted = policy.suppress_small_counts(block.frame)
    frame = policy.coarsen_metrics(counted)
    if isinstance(block, Data) or block.display is None:
        return replace(block, frame=frame)
    if not counted.equals(block.frame):
        # The display may repeat the small count in any format.
        return replace(block, frame=frame, display=None, highlight=None)
    display = _round_display(block.display, counted, policy)
    return replace(block, frame=frame, display=policy.suppress_small_counts(display))


def _round_display(
    display: pl.DataFrame, exact: pl.DataFrame, policy: DisclosurePolicy
) -> pl.DataFrame:
    """Drop the third decimal of each displayed estimate that the table holds with two."""
    if not is_metric_table(exact):
        return display
    formats = policy.get_metric_formats(exact)
    texts = {
        format(value, f"{sign}z.3f"): format(value, f"{sign}z.2f")
        for name in ESTIMATE_COLUMNS
        if name in exact.columns
        for value, style in zip(exact[name], formats, strict=True)
        if value is not None and style == ".2f"
        for sign in ("", "+")
    }
    result: pl.DataFrame = _map_strings(
        display, lambda text: re.sub(_DECIMAL, lambda match: texts.get(match[0], match[0]), text)
    )
    return result


def _replace_estimates(spec: Any, rounded: dict[float, float]) -> Any:
    """Give a chart the tables' rounded estimates, since SVG coordinates keep every digit."""
    if isinstance(spec, dict):
        return {
            key: rounded.get(item, item)
            if key in ESTIMATE_COLUMNS and isinstance(item, float)
            else _replace_estimates(item, rounded)
            for key, item in spec.items()
        }
    if isinstance(spec, list | tuple):
        return [_replace_estimates(item, rounded) for item in spec]
    return spec


def _is_performance_chart(block: Block) -> bool:
    if not isinstance(block, Chart):
        return False
    names = {part["field"] for part in nested(block.spec) if isinstance(part.get("field"), str)}
    names_metric = _METRIC_NAME.search(block.spec.get("description", ""))
    return bool(names & _PERFORMANCE_FIELDS - {"value"} or ("value" in names and names_metric))


def _suppress_performance(block: Block) -> Block:
    def hide_estimates(text: str) -> str:
        return _ESTIMATE.sub(HIDDEN, text)

    def hide_if_metric(text: str) -> str:
        return hide_estimates(text) if _METRIC_NAME.search(text) else text

    if isinstance(block, Table | Data) and block.name in _PERFORMANCE_TABLES:
        return Data(block.name, block.frame.clear())
    if isinstance(block, Table) and is_metric_table(block.frame):
        display = _map_strings(block.display, hide_estimates)
        return replace(block, display=display, caption=hide_if_metric(block.caption))
    if isinstance(block, Figures):
        return Figures(
            [
                replace(figure, value=HIDDEN, note="")
                if _METRIC_NAME.search(f"{figure.label} {figure.note}")
                else figure
                for figure in block.figures
            ]
        )
    if isinstance(block, Text | Bullets | Table):
        result: Block = _map_strings(block, hide_if_metric)
        return result
    return block


def _redact_text(report: Report, policy: DisclosurePolicy) -> Report:
    if policy.record_text is None:
        return report
    texts: set[str] = set()

    def collect_text(text: str) -> str:
        texts.add(text)
        return text

    _map_strings(report, collect_text)
    redactions = find_redactions(texts, policy.record_text, policy.min_count)
    return _map_strings(report, lambda text: redactions.get(text, text)) if redactions else report


def _map_strings(value: Any, function: Callable[[str], str]) -> Any:
    """Copy blocks, frames and chart specifications, with `function` applied to every string."""
    if isinstance(value, str):
        return function(value)
    if isinstance(value, pl.DataFrame):
        return _map_frame(value, function)
    if isinstance(value, dict):
        return {key: _map_chart_item(key, item, function) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_strings(item, function) for item in value]
    if is_dataclass(value) and not isinstance(value, type):
        changes = {
            field.name: _map_strings(getattr(value, field.name), function)
            for field in fields(value)
        }
        return replace(value, **changes)
    return value


def _map_chart_item(key: str, item: Any, function: Callable[[str], str]) -> Any:
    if key in ("lines", "text") and isinstance(item, list):
        # The lines of one wrapped label, across which a phrase may run.
        return function("\n".join(item)).split("\n")
    return _map_strings(item, function)


def _map_frame(frame: pl.DataFrame, function: Callable[[str], str]) -> pl.DataFrame:
    columns: dict[str, pl.Series] = {}
    for column in frame:
        if isinstance(column.dtype, pl.String | pl.Categorical | pl.Enum):
            cells = column.cast(pl.String)
            changes = {
                old: new for old in cells.drop_nulls().unique() if (new := function(old)) != old
            }
            column = cells.replace(changes) if changes else column
        name = function(column.name)
        while name in columns:
            name += " "
        columns[name] = column
    return pl.DataFrame(columns)
