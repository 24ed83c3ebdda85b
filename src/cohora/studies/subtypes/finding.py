"""The verdict in words, how it was reached, and its caveats."""

import polars as pl

from cohora.report import Block, Bullets, Chart, Data, Figure, Figures, Section, Table, Text
from cohora.report.charts.maps import binned_map
from cohora.report.charts.subtypes import named
from cohora.report.disclosure import format_count, hide_counts
from cohora.studies.subtypes.fitting import Fitted, step_words

_FOUND = {
    "stable": "The patients fall into {k} stable subtypes.",
    "none": "No stable subtypes were found: no grouping is separate, stable and beyond chance.",
    "record length": "No stable subtypes were found: groups only reflect how long the records are.",
    "one asked for": "One group was asked for, so no subtypes were looked for.",
}
_FAULTS = {
    "record length": "some differ only in how long the records are",
    "unstable": "some change with the seed, the patients or the visits that are used",
    "not separate": "the cut is repeatable, but some have no gap between them",
}


def sentence(fitted: Fitted) -> str:
    k = fitted.model.clusters.k_
    if k == 1 or fitted.verdict == "stable":
        return _FOUND[fitted.verdict].format(k=k)
    return f"The {k} groups that were asked for are not stable subtypes: {_FAULTS[fitted.verdict]}."


def sizes(fitted: Fitted) -> pl.DataFrame:
    """`subtype, patients, stability, separation`. A single group has neither of the last two."""
    clusters, min_count = fitted.model.clusters, fitted.population.opened.study.report.min_count
    subtypes = range(1, clusters.k_ + 1)
    counts = hide_counts(
        [int((fitted.patients["subtype"] == one).sum()) for one in subtypes], min_count
    )
    frame = pl.DataFrame({"subtype": subtypes, "patients": pl.Series(counts, dtype=pl.Int64)})
    return frame.with_columns(
        pl.when(clusters.k_ > 1).then(pl.Series(values).round(2)).alias(name)
        for name, values in (
            ("stability", clusters.stability_),
            ("separation", clusters.separation_),
        )
    )


def headline(fitted: Fitted) -> list[str]:
    rows = sizes(fitted).rows() if fitted.model.clusters.k_ > 1 else []
    return [
        sentence(fitted),
        *(
            f"Subtype {subtype}: {'size hidden' if count is None else f'{count:,} patients'}, "
            f"stability {stability:.2f}, separation {separation:.2f}"
            for subtype, count, stability, separation in rows
        ),
    ]


def blocks(fitted: Fitted, marks: dict[int, str]) -> list[Block]:
    """`marks` says in a few words what stands out in each subtype."""
    clusters, frame = fitted.model.clusters, sizes(fitted)
    min_count = fitted.population.opened.study.report.min_count
    (total,) = hide_counts([fitted.patients.height], min_count)
    verdict = {
        "verdict": fitted.verdict,
        "stable": clusters.structured_,
        "k": clusters.k_,
        "explanation": sentence(fitted),
    }
    tiles = [
        Figure(format_count(total), "Patients"),
        Figure(str(clusters.k_) if clusters.structured_ else "None", "Stable subtypes"),
    ]
    opening: list[Block] = [
        Text(sentence(fitted), lead=True),
        Data("verdict", pl.DataFrame([verdict])),
    ]
    if clusters.k_ == 1:
        advice = (
            "Everyone is given subtype 1. Patients may still differ by degrees, or in ways that "
            "these records are too few or too short to show. To cut them into groups all the same, "
            "give --k; to look inside one disease, give --within."
        )
        return [*opening, Figures(tiles), Text(advice), Data("subtypes", frame), *_map(fitted)]
    tiles += [
        Figure(
            f"{clusters.stability_.min():.2f}",
            "Lowest stability",
            f"{clusters.min_stability:g} or more is stable",
        ),
        Figure(f"{clusters.separation_.min():.2f}", "Lowest separation", "0 means no gap"),
    ]
    display = frame.select(
        "subtype",
        pl.col("subtype")
        .replace_strict(marks, default="", return_dtype=pl.String)
        .alias("what stands out"),
        "patients",
        *(pl.Series(name, [f"{value:.2f}" for value in frame[name]]) for name in frame.columns[2:]),
    ).rename(str.capitalize)
    caption = (
        "Stability, from 0 to 1, is how much of a subtype comes back with another seed and other "
        "patients. Separation is how empty the gap to the nearest subtype is. Both are needed: "
        "one smooth cloud of patients can be cut in the same place every time."
    )
    return [*opening, Figures(tiles), Table("subtypes", frame, caption, display), *_map(fitted)]


def describe_control(fitted: Fitted) -> Section:
    steps = step_words(fitted.model.reading)
    description = (
        "A chance code in a short record can form a tight cluster, but says nothing about that "
        f"patient's other {steps}. So each patient was scored twice along the direction between "
        f"two groups, from disjoint halves of their {steps}. In the control, the second halves "
        "were permuted among patients with records of the same length and ICD revision. Groups "
        "are subtypes only if the two scores are clearly more correlated than in the control."
    )
    note = (
        "The control does not apply to two groups whose lengths hardly overlap; their "
        f"{steps} were compared directly, and differ."
        if any(pair.exceeds_control is None for pair in fitted.control.pairs.values())
        else ""
    )
    return fitted.control.make_section(description, "Split-half correlation", note)


def method(fitted: Fitted) -> list[Block]:
    model, reading = fitted.model, fitted.model.reading
    start = f"first {' or '.join(reading.within)}" if reading.within else "first record"
    end = f"for up to {reading.days:g} days" if reading.days else "to their last"
    read = (
        "codes, results and the time between them"
        if model.encoders[0].timed_
        else "codes and results"
    )
    some = (
        "a random sample of the patients"
        if model.patients < fitted.patients["fitted"].sum()
        else "the patients"
    )
    aside = "" if fitted.patients["fitted"].all() else ", leaving out the split's test part"
    text = (
        f"A course is a patient's {step_words(reading)}, from their {start} {end}. Auto-encoders "
        f"({len(model.encoders)}, with different seeds) learned to rebuild the {read}, from {some}"
        f"{aside}. Their summaries were clustered together. They saw no age, sex, site, discharge "
        "disposition or death."
    )
    return [Text(text), fitted.population.flow()]


def caveats(fitted: Fitted) -> list[Block]:
    items = [
        "The groups describe records, which also reflect how care is given and coded. A stable "
        "subtype need not be a distinct disease, and should be confirmed in other patients.",
        "A subtype is known only once the course has been seen. It describes the past, and is not "
        "a prediction made at the first visit.",
        "Patients with short records are assigned less surely than those with long ones.",
    ]
    written = fitted.population.opened.records.codes["code"]
    if all(written.str.starts_with(system).any() for system in ("ICD9CM/", "ICD10CM/")):
        items.append(
            "These records use both ICD-9 and ICD-10. A detailed code can seem to rise or fall "
            "over a course only because the coding changed. The negative control rules out "
            "subtypes that differ only in their revision."
        )
    if not fitted.model.dated:
        items.append(
            "These records give the order of visits but no dates, so pace could play no part, and "
            "no outcome could be followed over time."
        )
    return [Bullets(items)]


def _map(fitted: Fitted) -> list[Block]:
    patients, min_count = named(fitted.patients), fitted.population.opened.study.report.min_count
    frame, spec = binned_map(
        patients.select("x", "y").to_numpy(), patients["model"], min_count, "A map of the patients"
    )
    caption = (
        f"Each dot is at least {min_count} patients with similar courses. The map shows the two "
        "directions in which courses vary most; groups that overlap here may be apart in another."
    )
    return [Data("map", frame), Chart("map", spec, caption)] if frame.height else []
