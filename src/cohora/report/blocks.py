"""What a report is made of. All text is plain text: nothing here is read as markup."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import polars as pl

Spec = dict[str, Any]
"""A Vega-Lite specification, with its data inline."""


@dataclass(frozen=True)
class Text:
    """A paragraph. A ``lead`` is set larger, for the finding."""

    text: str
    lead: bool = False


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Figure:
    value: str
    label: str
    note: str = ""


@dataclass(frozen=True)
class Figures:
    """A row of headline tiles."""

    figures: Sequence[Figure]


@dataclass(frozen=True)
class Table:
    """``frame`` goes to ``tables/<name>.csv``. The page shows ``display``, or else ``frame``.

    ``highlight`` is the position, from 0, of a row to stress on the page.
    """

    name: str
    frame: pl.DataFrame
    caption: str = ""
    display: pl.DataFrame | None = None
    highlight: int | None = None

    @property
    def shown(self) -> pl.DataFrame:
        return self.frame if self.display is None else self.display


@dataclass(frozen=True)
class Data:
    """Goes to ``tables/<name>.csv`` and is not shown."""

    name: str
    frame: pl.DataFrame


@dataclass(frozen=True)
class Chart:
    """Shown beside its neighbours where they fit, and goes to ``figures/<name>.svg``."""

    name: str
    spec: Spec
    caption: str
    wide: bool = False
    """Whether it takes a whole row."""


@dataclass(frozen=True)
class Flow:
    """The result of ``hide_attrition``, drawn as a diagram. Goes to ``tables/attrition.csv``."""

    attrition: pl.DataFrame
    name: ClassVar[str] = "attrition"

    @property
    def frame(self) -> pl.DataFrame:
        return self.attrition


@dataclass(frozen=True)
class Node:
    parent: int
    """Its parent's position among the tree's nodes. The root comes first, and has -1."""
    label: str
    code: str
    facts: Sequence[str | None]
    """One for each of the tree's ``headings``; None where it does not apply."""
    share: float | None = None
    """From 0 to 1: sets the size of its dot."""
    opposed: bool = False
    """Drawn in a second colour."""
    doubtful: bool = False
    """Drawn hollow."""


@dataclass(frozen=True)
class Tree:
    """A radial tree to open, shut, zoom and search. Goes whole to ``figures/<name>.svg``.

    Neighbours are shown side by side. A parent comes before its children.
    """

    name: str
    title: str
    headings: Sequence[str]
    nodes: Sequence[Node]
    caption: str = ""


Block = Text | Bullets | Figures | Table | Data | Chart | Flow | Tree


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Report:
    """``banner`` is a notice that no reader may miss, such as that the data are simulated."""

    title: str
    subtitle: str
    sections: Sequence[Section]
    banner: str | None = None
    footer: str = ""
