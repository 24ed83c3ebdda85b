"""The report's pictures of what each layer learned."""

import numpy as np
import polars as pl

from cohora.numerics.series import Floats
from cohora.report import Block, Chart, Data, Section, Text
from cohora.report.charts import trajectories as charts
from cohora.studies.trajectories.about_curves import duration
from cohora.studies.trajectories.results import Results


def section(results: Results) -> Section:
    blocks: list[Block] = [
        Text(
            "The curves were cut into short stretches, and a network learned a stock of shapes "
            "from which those can be rebuilt. A patient's features say how strongly their curve "
            "ever takes each shape. The numbers are those in the columns of patients/features.csv."
        )
    ]
    listed = []
    for number, (lab, estimator, _) in enumerate(results.model.followed, 1):
        length = f"Each panel spans {duration(estimator.patch_)}."
        weights, (mean, spread) = estimator.layers_[0].weights.T, estimator.exciting_
        first, second = estimator.shapes_
        spec = charts.patterns(_long(weights, 0 * weights, first), f"{lab.name}: first layer")
        caption = f"{length} It shows the shape that one feature detects, scaled to fit."
        blocks.append(Chart(f"layer-1-{number}", spec, caption, wide=True))
        if estimator.averaged_ >= results.min_count:
            spec = charts.patterns(_long(mean, spread, second), f"{lab.name}: second layer")
            caption = (
                f"{length} It shows the mean and spread of the stretches that most excite one "
                f"feature, taken from at least {results.min_count} different patients."
            )
            blocks.append(Chart(f"layer-2-{number}", spec, caption, wide=True))
        listed += [
            {
                "lab": lab.name,
                "layer": f"layer {layer}",
                "pattern": f"pattern {unit}",
                "shape": shape,
            }
            for layer, shapes in enumerate((first, second), 1)
            for unit, shape in enumerate(shapes, 1)
        ]
    return Section(
        "The shapes that were learned", [*blocks, Data("patterns", pl.DataFrame(listed))]
    )


def _long(curves: Floats, spread: Floats, shapes: list[str]) -> pl.DataFrame:
    """A row for each step of each curve, which is scaled to lie within 1 of 0."""
    units, steps = curves.shape
    curves = curves - curves.mean(axis=1, keepdims=True)
    reach = (np.abs(curves) + spread).max(axis=1, keepdims=True)
    # A faint pattern stays faint.
    reach = np.maximum(reach, 0.1 * reach.max() + 1e-12)
    return pl.DataFrame(
        {
            "pattern": np.repeat(np.arange(units) + 1, steps),
            "shape": np.repeat(shapes, steps),
            "along": np.tile(np.linspace(0, 1, steps), units),
            "value": (curves / reach).ravel(),
            "spread": (spread / reach).ravel(),
        }
    )
