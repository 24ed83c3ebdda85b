"""The codes that the graph rates highest, beside those that the base model does."""

import numpy as np
import polars as pl

from cohora.report import Block, Table, Text
from cohora.studies.rare.results import Results
from cohora.studies.rare.uncoded import code_names

_SHOWN = 12


def blocks(results: Results) -> list[Block]:
    if not results.measurable:
        return [Text("There are too few cases to rank the codes.")]
    ranked = _ranked(results)
    if ranked.is_empty() or results.is_suppressed:
        return [Text("The ranking is suppressed, because it would reveal a small count.")]
    top = {
        title: ranked.sort(rank)["name"].head(_SHOWN)
        for title, rank in (("By the graph", "graph_rank"), ("By the base model", "base_rank"))
    }
    display = pl.DataFrame(top).select(pl.int_range(1, pl.len() + 1).alias("Rank"), pl.all())
    remarks = []
    if results.final.is_enriched is not None:
        remarks.append("The model uses only the codes that are enriched among cases.")
    if not results.exceeds_control:
        remarks.append("The model did not beat its negative control, so the order may be noise.")
    elif not results.uses_graph:
        remarks.append("Tuning did not use the graph, so its ranking is the less reliable.")
    return [
        Text(
            "The graph ranks a code by its own node's value, which draws on the stays that carry "
            "it and on the codes beside it in the hierarchy. The base model ranks it by the mean "
            "risk that it gives to held-out stays that carry it. These are associations, not "
            "causes."
        ),
        *map(Text, remarks),
        Table(
            "codes",
            ranked,
            f"Among codes that at least {results.min_count} labelled patients have.",
            display,
        ),
    ]


def _ranked(results: Results) -> pl.DataFrame:
    stays, final = results.experiment.inputs.stays, results.final
    scored = results.folds.filter(
        pl.col("share") == pl.col("share").max(), model=results.own.base
    ).unique("row", keep="first", maintain_order=True)
    known, risks = np.zeros((2, len(stays.patients)))
    known[scored["row"]], risks[scored["row"]] = 1, scored["risk"]
    # Not the graph's own links, in which an ancestor stands in for just a few of its codes.
    carried = stays.spread(final.nodes["code"], stays.family.unique("column", keep="first"))
    links = (stays.own @ carried).multiply(known[:, None]).tocsr()
    graph_values = final.graph.code_values_
    if final.is_enriched is not None:
        # An unused code has no edge to a stay, and must not inherit a high rank from its parent.
        graph_values = np.where(
            final.is_enriched, graph_values, np.minimum(graph_values, final.graph.rate_)
        )
    common = final.nodes.select(
        "code",
        graph_value=graph_values,
        base_risk=risks @ links / np.maximum(links.sum(axis=0), 1),
    ).filter(stays.patients_with(links) >= results.min_count)
    return common.select(
        "code",
        code_names(common["code"], results.setup.records),
        pl.col("graph_value", "base_risk").round_sig_figs(4),
        graph_rank=pl.col("graph_value").rank("ordinal", descending=True).cast(pl.Int64),
        base_rank=pl.col("base_risk").rank("ordinal", descending=True).cast(pl.Int64),
    ).sort("graph_rank")
