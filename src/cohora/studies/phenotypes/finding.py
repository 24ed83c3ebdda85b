"""What the tree says in plain words, and how far to trust it."""

from collections.abc import Sequence

import polars as pl

from cohora.cohorts.conditions import named
from cohora.features.presence import column_names
from cohora.report import Block, Bullets, Figure, Figures, Text
from cohora.report.disclosure import format_count
from cohora.studies.phenotypes.drawing import STABLE
from cohora.studies.phenotypes.grove import Grove
from cohora.studies.sections import records as about_records

_NAMED = 3


def who(grove: Grove) -> str:
    within = " and ".join(
        named([code], grove.population.opened.records) for code in grove.settings.within
    )
    return f"patients with {within}" if within else "patients"


def sentences(grove: Grove, whole: pl.DataFrame) -> list[str]:
    """What exceeds the negative control, and then how well it stands up."""
    first, size, control = whole.filter(depth=1), whole["patients"][0], grove.control
    among = f"Among {'these' if size is None else f'{size:,}'} {who(grove)}"
    if control.pairs.is_empty():
        return [
            f"{among}, no structure beyond utilisation was found.",
            "No two codes occur together clearly more often than in the negative control, which "
            "keeps each patient's number of codes and each code's prevalence. The tree shows "
            "which codes are common in long records, and is no evidence of phenotypes.",
        ]
    supported = first.filter(pl.col("path").is_in(control.supported_codes))
    along, opposed = (supported.filter(pl.col("loading") * sign > 0)["name"] for sign in (1, -1))
    if not control.supports_first_level or supported.is_empty():
        return [f"{among}, {_describe_strongest_pair(grove)}.", _describe_first_level(grove)]
    along, opposed = (along, opposed) if len(along) else (opposed, along)
    others = f"those with {_listed(opposed)}" if len(opposed) else "those without"
    found = f"{among}, the main divide is between those with {_listed(along)}, and {others}."
    exceeding = (
        f"{supported.height} of the {first.height} first-level branches exceed the negative "
        "control."
    )
    resamples = grove.settings.resamples
    if not resamples:
        return [found, f"{exceeding} The patients were not resampled."]
    stable = (supported["recurrence"] >= STABLE).sum()
    return [
        found,
        f"{exceeding} Of those, {stable} came back in at least {STABLE:.0%} of {resamples} "
        "resamples of the patients.",
    ]


def _describe_strongest_pair(grove: Grove) -> str:
    pairs, records = grove.control.pairs, grove.population.opened.records
    first, second = column_names(pairs.select("first", "second").row(0), records)
    return (
        f"{pairs.height:,} pair{'s' if pairs.height > 1 else ''} of codes exceed"
        f"{'' if pairs.height > 1 else 's'} the negative control: {_listed([first])} and "
        f"{_listed([second])} most clearly occur together beyond utilisation"
    )


def _describe_first_level(grove: Grove) -> str:
    cause = (
        "The control reproduces most of the covariance of the tree's first level"
        if grove.control.supported_codes
        else "No pair of codes on the tree's first level exceeds the control"
    )
    return f"{cause}, so that level may only reflect how many visits and codes patients have."


def blocks(grove: Grove, whole: pl.DataFrame) -> list[Block]:
    found, trust = sentences(grove, whole)
    root, nodes, control = grove.grower.component(()), whole[1:], grove.control
    tiles = [
        Figure(format_count(whole["patients"][0]), "Patients", "that the tree was grown on"),
        Figure(
            f"{control.pairs.height:,}",
            "Pairs of codes",
            f"of {control.tested_pair_count:,} exceed the negative control",
        ),
        Figure(f"{nodes.height:,}", "Nodes", f"down to level {nodes['depth'].max()!s}"),
        Figure(
            f"{root.variance_held:.1%}",
            "Of the main pattern",
            f"is held by {len(root.branches)} codes, as variance of the first principal component",
        ),
    ]
    # A branch that only reflects utilisation recurs as reliably as any other.
    if grove.settings.resamples and control.supports_first_level:
        stable = (nodes["recurrence"] >= STABLE).sum() / nodes.height
        tiles.append(
            Figure(f"{stable:.0%}", "Of all branches recur", f"in {STABLE:.0%} of resamples")
        )
    return [Text(found, lead=True), Text(trust), Figures(tiles)]


def caveats(grove: Grove) -> list[Block]:
    coding, opened = grove.coding, grove.population.opened
    items = [
        "The tree shows which codes are recorded together, not what causes what. It reflects how "
        "care is coded, and patients with longer records have more codes.",
        "Each node follows its patients' one strongest pattern. A rare condition, or one that "
        "varies apart from the rest, may be absent however much it matters.",
        "Branches overlap: a patient may be on several, so siblings do not add up to their parent. "
        "A branch can recur simply because few other codes are common enough to take its place.",
    ]
    systems = opened.records.codes["code"].str.extract("^(ICD(?:9|10)CM)/").drop_nulls()
    if "diagnoses" in coding.include and coding.revision and set(systems) - {coding.revision}:
        items.append(
            f"Diagnoses were translated into {coding.revision} so that the coding era does not "
            "split the tree. The translation is approximate."
        )
    if opened.records.info.separate_days:
        items.append("The order of a patient's stays is unknown, so only one stay of each is used.")
    if coding.ranges:
        items.append(
            "Where the laboratory gave no flags, a high or low result is one outside the middle "
            "90% of these patients' first results. That is not a clinical reference range."
        )
    if edits := opened.study.own(type(grove.settings)).edits:
        items.append(f"The tree was edited after it was grown: {'; '.join(edits)}.")
    if grove.outcomes is None:
        return [Bullets(items)]
    items.append(
        "Outcome rates are not adjusted for age or anything else, and the highest of many rates "
        "is likely to be lower in new patients."
    )
    return about_records.caveats(grove.outcomes.setup, items)


def _listed(names: Sequence[str] | pl.Series) -> str:
    """Names have commas of their own, and so are quoted."""
    quoted = [f"\u201c{name}\u201d" for name in list(names)[:_NAMED]]
    return " or ".join(filter(None, [", ".join(quoted[:-1]), quoted[-1]]))
