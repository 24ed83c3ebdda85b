"""The one renderer."""

import base64
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import groupby

import polars as pl

from cohora.disclosure import DisclosurePolicy
from cohora.errors import CohoraError
from cohora.report.blocks import Block, Chart, Data, Flow, Report, Table, Tree
from cohora.report.cells import HIDDEN, format_count, page_columns
from cohora.report.disclosure import refuse_identifiers
from cohora.report.publication import apply_policy
from cohora.report.radial import still
from cohora.report.svg import draw, nested


@dataclass(frozen=True)
class Rendered:
    html: str
    tables: dict[str, pl.DataFrame]
    """By file name in ``tables/``, without the extension."""
    figures: dict[str, str]
    """SVG text by file name in ``figures/``, without the extension."""


def render(report: Report, policy: DisclosurePolicy | None = None) -> Rendered:
    """Lay out a report as one offline page. The same report always gives the same bytes.

    Every block first passes through `policy`, by default one with the default `min_count`.
    """
    report = apply_policy(report, policy or DisclosurePolicy())
    blocks = [block for section in report.sections for block in section.blocks]
    tables = [block for block in blocks if isinstance(block, Table | Data | Flow)]
    charts = [block for block in blocks if isinstance(block, Chart)]
    trees = [block for block in blocks if isinstance(block, Tree)]
    _check_names([table.name for table in tables], "table")
    _check_names([*(chart.name for chart in charts), *(tree.name for tree in trees)], "chart")
    for table in tables:
        _check_table(table)
    for chart in charts:
        keys = (key for part in nested(chart.spec) for key in part)
        refuse_identifiers(keys, f"Chart {chart.name!r}")
    for tree in trees:
        refuse_identifiers(tree.headings, f"Tree {tree.name!r}")
    figures = draw(charts) | {tree.name: still(tree) for tree in trees}
    html = _html(report, figures, interactive=bool(trees))
    return Rendered(html, {table.name: table.frame for table in tables}, figures)


def _check_names(names: Sequence[str], kind: str) -> None:
    # They become file names, also on systems that ignore case.
    for name in names:
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):
            raise CohoraError(
                f"A {kind} is named {name!r}. Use lower-case letters, digits, '_' and '-'."
            )
        if names.count(name) > 1:
            raise CohoraError(f"Two {kind}s are named {name!r}. Rename one.")


def _check_table(table: Table | Data | Flow) -> None:
    where = f"Table {table.name!r}"
    refuse_identifiers(table.frame.columns, where)
    if isinstance(table, Table):
        refuse_identifiers(table.shown.columns, where)
        if table.highlight is not None and not 0 <= table.highlight < table.shown.height:
            raise CohoraError(
                f"{where} has {table.shown.height} rows, so row {table.highlight} cannot be "
                "highlighted. Rows count from 0."
            )
    if isinstance(table, Flow) and table.frame.columns != ["step", "removed", "remaining"]:
        raise CohoraError(
            f"A Flow has the columns {', '.join(table.frame.columns)}. "
            "Give it the result of hide_attrition: step, removed, remaining."
        )


def _runs(blocks: Sequence[Block]) -> list[tuple[str, list[Block]]]:
    """The visible blocks, with neighbours of one kind together, so that charts can share a row."""
    visible = (block for block in blocks if not isinstance(block, Data))
    return [(kind, list(run)) for kind, run in groupby(visible, lambda one: type(one).__name__)]


def _html(report: Report, figures: dict[str, str], interactive: bool) -> str:
    from jinja2 import Environment, StrictUndefined

    def asset(name: str) -> str:
        return files("cohora.report").joinpath(name).read_text(encoding="utf-8")

    # The page's policy lets this one script run, by its hash, and no other.
    script = asset("tree.js") if interactive else ""
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string(asset("page.html")).render(
        report=report,
        sections=[(one.title, runs) for one in report.sections if (runs := _runs(one.blocks))],
        figures=figures,
        style=asset("page.css") + (asset("tree.css") if interactive else ""),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        still=still,
        fields=vars,
        page_columns=page_columns,
        format_count=format_count,
        HIDDEN=HIDDEN,
    )
