"""The chart of a study across sites."""

import polars as pl

from cohora.report.blocks import Spec
from cohora.report.charts.parts import WIDE, axis, by_model, chart, rows_of

_ROW_HEIGHT = 17


def by_site(frame: pl.DataFrame) -> Spec:
    """A dot and whisker for each row of ``site, model, value, low, high``."""
    rows = rows_of(frame, "site", "model", "value", "low", "high")
    sites = frame["site"].unique(maintain_order=True).to_list()
    place = {
        "y": {
            "field": "site",
            "type": "nominal",
            "title": None,
            "scale": {"domain": sites, "paddingInner": 0.35, "paddingOuter": 0.2},
        },
        "yOffset": {"field": "model", "type": "nominal", "sort": None},
    }
    x = axis("value", "AUROC", padding=12)
    whiskers = {
        "mark": {"type": "rule", "strokeWidth": 2},
        "encoding": place | {"x": x | {"field": "low"}, "x2": {"field": "high"}} | by_model(),
    }
    dots = {
        "mark": {"type": "point", "filled": True, "opacity": 1, "size": 70},
        "encoding": place | {"x": x} | by_model("shape", legend={"symbolSize": 70, "columns": 3}),
    }
    return chart(
        "AUROC at each site",
        "Each model's AUROC at each site as a dot, and its interval as a line.",
        rows,
        [whiskers, dots],
        height=_ROW_HEIGHT * (len(rows) + len(sites)),
        width=WIDE,
    ) | {"resolve": {"legend": {"color": "independent", "shape": "independent"}}}
