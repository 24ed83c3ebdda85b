"""A tree's table as the block that the report draws."""

from typing import Any

import polars as pl

from cohora.report import Node, Tree
from cohora.report.disclosure import HIDDEN, format_count
from cohora.studies.phenotypes.tree import JOINER

STABLE = 0.8
"""A branch that recurs in a smaller share of resamples is drawn hollow."""

Row = dict[str, Any]


def percent(share: float | None) -> str:
    return HIDDEN if share is None else f"{share:.1%}"


def rate(row: Row) -> str:
    if row["rate"] is None:
        return HIDDEN if row["at_risk"] is None else "nobody at risk"
    if row["at_risk"] is None:
        return f"about {row['rate']:.0%}; counts {HIDDEN}"
    return f"{row['rate']:.1%} ({row['low']:.1%} to {row['high']:.1%})"


def drawn(table: pl.DataFrame, name: str, title: str, caption: str = "") -> Tree:
    rows = table.to_dicts()
    places = {row["path"]: place for place, row in enumerate(rows)}
    facts = [_facts(row) for row in rows]
    nodes = []
    for row, own in zip(rows, facts, strict=True):
        above, _, code = row["path"].rpartition(JOINER)
        nodes.append(
            Node(
                parent=places[above] if code else -1,
                label=row["name"] if code else title,
                code=code,
                facts=list(own.values()),
                share=row["prevalence"] if code else 1,
                opposed=(row["loading"] or 0) < 0,
                doubtful=row["recurrence"] is not None and row["recurrence"] < STABLE,
            )
        )
    return Tree(name, title, list(facts[0]), nodes, caption)


def _facts(row: Row) -> dict[str, str | None]:
    here, above, depth = row["prevalence"], row["prevalence_above"], row["depth"]
    ratio = f"; {here / above:.1f} times as common here" if here and above else ""
    facts = {
        "Patients": format_count(row["patients"]),
        "Prevalence among its parent's patients": percent(here) if depth else None,
        "Prevalence one level up": percent(above) + ratio if depth > 1 else None,
        "Loading": f"{row['loading']:.2f}" if depth else None,
        "Recurs in": None if row["recurrence"] is None else f"{row['recurrence']:.0%} of resamples",
    }
    if "rate" in row:
        counts = f"{row['cases']:,} of {row['at_risk']:,}: " if row["at_risk"] else ""
        facts["Had the outcome (95% interval)"] = counts + rate(row)
    return facts
