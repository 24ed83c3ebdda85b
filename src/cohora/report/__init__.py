"""The report: typed blocks in; one offline page, its tables and its figures out.

Jinja2 and the chart engine load only when a report is rendered, so that writing a CSV stays cheap.
"""

from cohora.report.blocks import (
    Block,
    Bullets,
    Chart,
    Data,
    Figure,
    Figures,
    Flow,
    Node,
    Report,
    Section,
    Table,
    Text,
    Tree,
)
from cohora.report.page import Rendered, render

__all__ = [
    "Block",
    "Bullets",
    "Chart",
    "Data",
    "Figure",
    "Figures",
    "Flow",
    "Node",
    "Rendered",
    "Report",
    "Section",
    "Table",
    "Text",
    "Tree",
    "render",
]
