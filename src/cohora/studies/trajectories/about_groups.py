"""The report's map of patients, and the groups on it."""

from dataclasses import replace

import polars as pl

from cohora.report import Block, Chart, Data, Section, Table, Text
from cohora.report.cells import HIDDEN, format_number
from cohora.report.charts.maps import binned_map
from cohora.report.disclosure import hide_counts, hide_crosstab
from cohora.studies.trajectories.results import Results


def sentence(results: Results) -> str:
    clusters = results.landscape.clusters
    if clusters.structured_:
        return (
            f"By the course of {results.names}, patients fall into {clusters.k_} groups that are "
            "distinct, that come back when the patients are resampled, and that exceed the "
            "negative control."
        )
    if results.landscape.control.grouping == "rejected":
        return (
            f"By the course of {results.names}, no groups of patients were found that are "
            "distinct and stable, and that exceed the negative control."
        )
    return (
        f"By the course of {results.names}, no groups of patients were found that are both "
        "distinct and stable."
    )


def describe_control(results: Results) -> Section:
    description = (
        "A curve through few measurements is flatter than one through many, so patients can be "
        "grouped by how they were tested. In the control, each patient keeps their measurement "
        "times, and the values are replaced: once by values resampled from all patients, and once "
        "by a draw from the fitted Gaussian process. Two groups exceed the control if neither "
        "replacement reproduces half of the distance between them, or forms equally distinct "
        "groups of other patients in the same region."
    )
    note = "Distances are in standard deviations within the groups."
    return results.landscape.control.make_section(description, "Distance between groups", note)


def section(results: Results) -> Section:
    places = results.landscape.places.with_columns(results.described.index["subject_id"])
    grouped = results.landscape.clusters.structured_
    name = pl.format("Group {}", "group") if grouped else pl.lit("All patients")
    maps = {"map": ("Patients by their features", places.with_columns(name=name))}
    if results.comparison is not None:
        places = places.join(
            results.comparison.patients, on="subject_id", how="left", maintain_order="left"
        )
        had = pl.col("case").replace_strict({True: "With the outcome", False: "Without it"})
        known = places.drop_nulls("case").with_columns(name=had)
        maps["map-outcome"] = ("The same map, by outcome", known)
    blocks: list[Block] = [
        Text(
            f"{sentence(results)} On the map (t-SNE), neighbours have similar features. Distances "
            "between far parts mean nothing, and it can show islands that are not real groups."
        )
    ]
    caption = f"Each dot stands for at least {results.min_count} patients."
    for key, (title, own) in maps.items():
        bins, spec = binned_map(
            own.select("x", "y").to_numpy(), own["name"], results.min_count, title
        )
        blocks += [Chart(key, spec, caption), Data(key, bins)] if bins.height else []
    return Section("Groups of patients", [*blocks, *([_table(results, places)] if grouped else [])])


def _table(results: Results, places: pl.DataFrame) -> Table:
    clusters, least = results.landscape.clusters, results.min_count
    members = [places["group"].to_numpy() == group + 1 for group in range(clusters.k_)]
    sizes = hide_counts([int(own.sum()) for own in members], least)
    figures: dict[str, list[float | None]] = {}
    for (lab, estimator, _), series in zip(
        results.model.followed, results.described.series, strict=True
    ):
        gp, usable = estimator.gp_, series.lengths > 1
        clean = gp.standardised(series.take(usable))
        readings = replace(clean, values=gp.scale_.original(clean.values))
        for title, values in zip(("mean", "variation"), readings.moments(), strict=True):
            figures[f"{lab.name}, {title}"] = [
                float(f"{values[own[usable]].mean():.3g}")
                if size and own[usable].sum() >= least
                else None
                for own, size in zip(members, sizes, strict=True)
            ]
    frame = pl.DataFrame(
        {"group": [f"Group {n + 1}" for n in range(clusters.k_)], "patients": sizes},
        schema_overrides={"patients": pl.Int64},
    ).with_columns(
        *(pl.Series(title, values, pl.Float64) for title, values in figures.items()),
        stability=clusters.stability_.round(2),
    )
    shown = frame.with_columns(
        pl.Series(title, [HIDDEN if one is None else format_number(one) for one in values])
        for title, values in figures.items()
    ).rename({"group": "Group", "patients": "Patients", "stability": "Stability"})
    if "case" in places.columns:
        rates = _rates([places["case"].filter(own).drop_nulls() for own in members], sizes, least)
        frame = frame.with_columns(outcome_rate=pl.Series(rates, dtype=pl.Float64))
        words = [HIDDEN if rate is None else f"{rate:.0%}" for rate in rates]
        shown = shown.with_columns(pl.Series("With the outcome", words))
    caption = (
        "Variation is the standard deviation of one patient's own readings, averaged. Stability is "
        "a group's overlap with itself when patients are resampled; 1 is perfect."
    )
    return Table("groups", frame, caption, shown)


def _rates(outcomes: list[pl.Series], sizes: list[int | None], least: int) -> list[float | None]:
    cells, _, _ = hide_crosstab([[int(own.sum()), int((~own).sum())] for own in outcomes], least)
    return [
        round(cases / (cases + spared), 2)
        if size and cases is not None and spared is not None and cases + spared
        else None
        for (cases, spared), size in zip(cells, sizes, strict=True)
    ]
