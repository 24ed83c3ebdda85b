"""A tree as a still picture: radial and tidy, and large enough that no two labels meet.

`tree.js` lays out the tree that can be opened and shut in the same way.
"""

from dataclasses import dataclass
from html import escape
from itertools import pairwise
from math import cos, degrees, pi, sin
from unicodedata import east_asian_width

from cohora.report.blocks import Tree
from cohora.report.svg import BLUE, GREY, VERMILION, printable

_LINE = 14
"""The room that a label needs along its ring."""
_LABEL, _FAN, _FIRST_RING, _DOT = 170, 45, 60, 5.5
_FAMILY_GAP = 0.6
_FONT = "Liberation Sans, Arial, Helvetica, sans-serif"


@dataclass
class _Placed:
    node: int
    depth: int
    children: list["_Placed"]
    turn: float = 0.0
    """How far round the circle it lies, from 0 to 1."""


def still(tree: Tree, levels: int | None = None) -> str:
    """SVG of the whole tree, or of its first `levels`."""
    placed = {0: _Placed(0, 0, [])}
    for number, node in enumerate(tree.nodes[1:], 1):
        if (parent := placed.get(node.parent)) and parent.depth != levels:
            placed[number] = _Placed(number, parent.depth + 1, [])
            parent.children.append(placed[number])
    slots = _spread(placed[0], 0.0)
    for one in placed.values():
        one.turn /= slots
    radii = _radii(list(placed.values()))
    links, marks = [], []
    for one in placed.values():
        node, radius = tree.nodes[one.node], radii[one.depth]
        label, width = _fitted(printable(node.label) if one.depth else "")
        start, ahead = (
            radius + width + 12 * bool(one.depth),
            radii[min(one.depth + 1, len(radii) - 1)],
        )
        for child in one.children:
            turn, bend = one.turn if one.depth else child.turn, (start + ahead) / 2
            curve = (_at(bend, turn), _at(bend, child.turn), _at(ahead, child.turn))
            links.append(f"M{_at(start, turn)}C{' '.join(curve)}")
        left = one.turn > 0.5
        colour = GREY if not one.depth else VERMILION if node.opposed else BLUE
        text = (
            f'<text x="{-9 if left else 9}" dy=".35em" text-anchor="{"end" if left else "start"}">'
        )
        marks.append(
            f'<g transform="translate({_at(radius, one.turn)}) '
            f'rotate({degrees(2 * pi * one.turn) + (90 if left else -90):.2f})">'
            f"<title>{escape(printable(node.label))}</title>"
            f'<circle r="{2.5 + (_DOT - 2.5) * (node.share or 0) ** 0.5:.1f}" stroke="{colour}" '
            f'fill="{"white" if node.doubtful else colour}"/>{text}{escape(label)}</text></g>'
        )
    half = round(radii[-1] + _LABEL + 25)
    description = escape(printable(f"Radial tree. {tree.title}"))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{2 * half}" height="{2 * half}" '
        f'viewBox="{-half} {-half} {2 * half} {2 * half}" font-family="{_FONT}" font-size="11" '
        f'fill="#1f2933" role="img" aria-label="{description}">'
        f'<rect x="{-half}" y="{-half}" width="100%" height="100%" fill="white"/>'
        f'<path d="{"".join(links)}" fill="none" stroke="#c3cbd4"/>{"".join(marks)}</svg>'
    )


def _spread(node: _Placed, used: float) -> float:
    """Give each leaf the next slot, and each parent the middle of its children."""
    if not node.children:
        node.turn = used + 0.5
        return used + 1
    for child in node.children:
        used = _spread(child, used)
    node.turn = (node.children[0].turn + node.children[-1].turn) / 2
    return used + _FAMILY_GAP * bool(node.depth)


def _radii(nodes: list[_Placed]) -> list[float]:
    """Each ring leaves room for the labels inside it, and for its own side by side."""
    radii = [0.0]
    for depth in range(1, max(one.depth for one in nodes) + 1):
        turns = sorted(one.turn for one in nodes if one.depth == depth)
        closest = min(after - before for before, after in pairwise([*turns, turns[0] + 1]))
        inside = radii[-1] + _LABEL + _FAN if depth > 1 else _FIRST_RING
        radii.append(max(inside, _LINE / (2 * pi * closest)))
    # A crowded outer ring draws the inner ones out after it.
    shares = [max(depth - 0.8, 0) / (len(radii) - 1.8) for depth in range(len(radii))]
    return [max(radius, radii[-1] * share) for radius, share in zip(radii, shares, strict=True)]


def _at(radius: float, turn: float) -> str:
    return f"{radius * sin(2 * pi * turn):.1f},{-radius * cos(2 * pi * turn):.1f}"


def _fitted(label: str) -> tuple[str, float]:
    """The label cut to fit between two rings, and about how wide it is."""
    width = 0.0
    for place, letter in enumerate(label):
        if width > _LABEL - 15:
            return label[:place].rstrip() + "\N{HORIZONTAL ELLIPSIS}", width + 11
        broad = letter in "MWm@%" or east_asian_width(letter) in "WF"
        width += 11 if broad else 3.2 if letter in " fijlt,.:;I/" else 8 if letter.isupper() else 6
    return label, width
