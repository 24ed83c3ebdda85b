"""Charts as SVG, with each model looking the same in all of them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from html import escape
from typing import Any

from cohora.errors import CohoraError
from cohora.report.blocks import Chart, Spec

# Okabe and Ito's palette for colour-blind readers, without the yellow that white paper swallows.
BLUE, VERMILION, GREY = "#0072b2", "#d55e00", "#7b8794"
_INK, _MUTED, _RULE = "#1f2933", "#52606d", "#e4e7eb"

# Dashes and shapes keep the models apart in a black-and-white print. The lengths share no factor,
# so that later models get new combinations.
_LOOKS: dict[str, Sequence[Any]] = {
    "color": (BLUE, "#e69f00", "#009e73", "#cc79a7", VERMILION, "#56b4e9", _INK),
    "strokeDash": ([1, 0], [7, 3], [2, 2], [8, 2, 2, 2], [4, 4]),
    "shape": ("circle", "square", "triangle-up", "diamond", "cross", "triangle-down"),
}

_THEME: Spec = {
    # Arial's metrics match the font that the engine carries, so labels fit on any machine.
    "font": "Liberation Sans, Arial, Helvetica, sans-serif",
    "background": "white",
    "aria": False,
    "view": {"stroke": None},
    "title": {"anchor": "start", "color": _INK, "fontSize": 14, "offset": 12},
    "text": {"color": _INK, "fontSize": 12},
    "axis": {
        "domain": False,
        "ticks": False,
        "gridColor": _RULE,
        "labelColor": _MUTED,
        "labelFontSize": 12,
        "labelPadding": 6,
        "titleColor": _MUTED,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
        "titlePadding": 8,
    },
    "legend": {
        "orient": "bottom",
        "labelColor": _INK,
        "labelFontSize": 12,
        "labelLimit": 260,
        "columnPadding": 16,
        "rowPadding": 0,
        "offset": 10,
    },
}

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def nested(value: object) -> Iterator[Spec]:
    """Every mapping in a specification, rows of data included."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from nested(item)


def draw(charts: Sequence[Chart]) -> dict[str, str]:
    """SVG text by chart name. A model's look follows from where it first appears in any chart."""
    charts = [
        replace(one, spec=printable(one.spec), caption=printable(one.caption)) for one in charts
    ]
    models = list(dict.fromkeys(model for chart in charts for model in _models(chart.spec)))
    return {chart.name: _draw(chart, models) for chart in charts}


def printable(value: Any) -> Any:
    """A copy without the characters that XML forbids, on which the engine aborts the process."""
    if isinstance(value, dict):
        return {printable(key): printable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [printable(item) for item in value]
    return _NOT_XML.sub(" ", value) if isinstance(value, str) else value


def _models(spec: Spec) -> list[str]:
    return list(dict.fromkeys(row["model"] for row in nested(spec) if "model" in row))


def _draw(chart: Chart, models: list[str]) -> str:
    # Starting the engine takes most of a second, which a report without charts should not pay.
    import vl_convert

    present = _models(chart.spec)
    for part in list(nested(chart.spec)):
        for channel, looks in _LOOKS.items():
            if isinstance(part.get(channel), dict) and part[channel].get("field") == "model":
                chosen = [looks[models.index(model) % len(looks)] for model in present]
                part[channel]["scale"] = {"domain": present, "range": chosen}
    # Long names would push a legend of two columns past the chart's edge.
    columns = 2 if all(len(model) <= 20 for model in present) else 1
    theme = _THEME | {"legend": _THEME["legend"] | {"columns": columns}}
    try:
        svg = vl_convert.vegalite_to_svg(chart.spec, config=theme, allowed_base_urls=[])
    except ValueError as error:
        raise CohoraError(f"Chart {chart.name!r} could not be drawn: {error}") from error
    return _finish(svg, chart)


def _finish(svg: str, chart: Chart) -> str:
    # The engine numbers clips and gradients across calls; one page needs stable, distinct ids.
    ids: dict[str, str] = {}

    def rename(found: re.Match[str]) -> str:
        return found[1] + ids.setdefault(found[2], f"{chart.name}-{len(ids)}")

    svg = re.sub(r"<[^>]+>", lambda tag: re.sub(r'( id="|url\(#)([\w-]+)', rename, tag[0]), svg)
    opening, rest = svg.split(">", 1)
    label = escape(" ".join(filter(None, [chart.spec.get("description"), chart.caption])))
    return f'{opening} role="img" aria-label="{label}">{rest}'
