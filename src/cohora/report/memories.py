"""Heat maps of DM-GRN's two memories along one sequence.

They show a single sequence, so they are for a notebook and never part of a study's report.
"""

import numpy as np
from numpy.typing import ArrayLike

from cohora.errors import CohoraError
from cohora.report.blocks import Chart, Spec
from cohora.report.svg import BLUE, VERMILION, draw

_TITLES = ("Short-term memory", "Long-term memory")


def memory_spec(short: ArrayLike, long: ArrayLike) -> Spec:
    """A Vega-Lite specification, from two (length, hidden) arrays of values from -1 to 1."""
    memories = [np.asarray(memory, dtype=np.float64) for memory in (short, long)]
    shapes = [memory.shape for memory in memories]
    if shapes[0] != shapes[1] or len(shapes[0]) != 2 or 0 in shapes[0]:
        raise CohoraError(f"The memories must both be (length, hidden), but are {shapes}.")
    return {
        "description": "Heat maps of each unit of the two memories at each step.",
        "vconcat": [_heat_map(*each) for each in zip(_TITLES, memories, strict=True)],
    }


def memory_svg(short: ArrayLike, long: ArrayLike) -> str:
    """The same, drawn."""
    return draw([Chart("memories", memory_spec(short, long), "")])["memories"]


def _heat_map(title: str, memory: np.ndarray) -> Spec:
    def axis(field: str, count: int) -> Spec:
        ticks = list(range(0, count, max(1, count // 6)))
        labels = {"values": ticks, "labelAngle": 0}
        return {"field": field, "type": "ordinal", "title": field.title(), "axis": labels}

    colours = {"domain": [-1, 0, 1], "range": [BLUE, "white", VERMILION], "interpolate": "lab"}
    rows = [
        {"step": step, "unit": unit, "value": round(float(value), 3)}
        for (step, unit), value in np.ndenumerate(memory)
    ]
    return {
        "title": title,
        "width": 600,
        "height": 160,
        "data": {"values": rows},
        "mark": "rect",
        "encoding": {
            "x": axis("step", memory.shape[0]),
            "y": axis("unit", memory.shape[1]),
            "color": {"field": "value", "type": "quantitative", "scale": colours, "title": None},
        },
    }
