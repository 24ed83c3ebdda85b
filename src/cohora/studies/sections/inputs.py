"""Questions about the models' input: its embedding, its length and its labs."""

import polars as pl

from cohora.report import Block, Chart, Data, Section, Table, Text
from cohora.report.charts import risk as charts
from cohora.studies.sections.results import Results

_SWEEPS = {
    "encounters": (
        "How many encounters are worth using?",
        "Each model was trained again on only the latest encounters of each history.",
        "Latest encounters used",
    ),
    "labs": (
        "Do all labs beat the listed ones?",
        "Each model was trained on all labs, and again on only those listed in the settings.",
        "Labs used",
    ),
}


def sections(results: Results) -> list[Section]:
    found = []
    if (kept := results.comparison.variance_kept) is not None:
        found.append(Section("The encounter embedding", _embedding(kept)))
    for name, sweep in results.comparison.sweeps.items():
        title, method, axis = _SWEEPS[name]
        chart = charts.sweep(results.titled(sweep), axis)
        blocks: list[Block] = [
            Text(f"{method} This had no say in the choice of model."),
            Chart(f"sweep_{name}", chart, "AUROC on test patients, with 95% intervals."),
            Data(f"sweep_{name}", sweep),
        ]
        found.append(Section(title, blocks))
    return found


def _embedding(kept: pl.DataFrame) -> list[Block]:
    return [
        Text(
            "Labs, procedures and diagnoses were each reduced by truncated SVD, joined with the "
            "rest of the encounter, and reduced again; all on training patients."
        ),
        Chart(
            "embedding", charts.variance_kept(kept), "The share of variance that each SVD keeps."
        ),
        Table(
            "embedding", kept, display=kept.rename(lambda name: name.replace("_", " ").capitalize())
        ),
    ]
