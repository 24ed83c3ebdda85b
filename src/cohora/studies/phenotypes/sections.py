"""The report of a phenotype tree."""

import polars as pl

from cohora.features.presence import column_names
from cohora.report import Block, Data, Section, Table, Text
from cohora.report.cells import UNDEFINED
from cohora.report.disclosure import HIDDEN, hide_counts
from cohora.studies.phenotypes import finding
from cohora.studies.phenotypes.drawing import STABLE, drawn, percent, rate
from cohora.studies.phenotypes.grove import Grove
from cohora.studies.phenotypes.negative_control import MAX_PATIENTS, PERMUTATION_COUNT
from cohora.studies.phenotypes.tables import Tables
from cohora.studies.phenotypes.tree import JOINER

_LISTED = 10
_LEGEND = (
    "Each branch is the patients of its parent who also have that code. Blue codes tend to occur "
    "together, and orange ones in the other patients. A larger dot is a larger share of its "
    f"parent. A hollow one came back in under {STABLE:.0%} of resamples. A halo marks a node that "
    "opens."
)
_USE = (
    "Click a node to open or shut it and to see its figures. Drag to move; scroll to zoom. "
    "From the keyboard, the arrows walk the tree, Enter opens and shuts, and +, - and 0 zoom. "
    "On paper, the first two levels are shown."
)


def sections(grove: Grove, found: Tables) -> list[Section]:
    whole = found.whole
    tree = drawn(whole, "tree", f"All {finding.who(grove)}", _LEGEND)
    return [
        Section("The finding", finding.blocks(grove, whole)),
        Section("Negative control", _describe_control(grove)),
        Section("The tree", [Text(_USE), tree, Data("phenotypes", whole[1:])]),
        Section("The first level", _first_level(grove, whole)),
        Section("Codes that go together", _together(grove, whole)),
        Section("Outcomes", _outcomes(grove, whole)),
        Section(f"Trees by {grove.settings.by}", _groups(grove, found.groups)),
        Section("Who was studied", _studied(grove)),
        Section("Caveats", finding.caveats(grove)),
    ]


def _describe_control(grove: Grove) -> list[Block]:
    control, opened = grove.control, grove.population.opened
    sample = f" A random {MAX_PATIENTS:,} patients were used." if control.is_sampled else ""
    text = Text(
        "Patients with more visits have more of every code, so codes are correlated even if they "
        f"are unrelated. In the control, codes were exchanged at random, {PERMUTATION_COUNT} "
        "times, between patients with a similar number of care days and the same ICD revision. "
        f"Each patient kept their number of codes, and each code its prevalence.{sample}"
    )
    summary = {
        "pairs_tested": control.tested_pair_count,
        "pairs_exceeding": control.pairs.height,
        "max_control_z": round(control.max_control_z, 1),
        "threshold_z": round(control.threshold, 1),
        "first_level_reproduced": round(min(max(control.reproduced_fraction, 0.0), 1.0), 2),
    }
    frame = pl.DataFrame([summary])
    display = pl.DataFrame(
        {
            "Pairs tested": [f"{control.tested_pair_count:,}"],
            "Highest z in the control": f"{control.max_control_z:.1f}",
            "Threshold": f"{control.threshold:.1f}",
            "Pairs above it in the records": f"{control.pairs.height:,}",
            "First level reproduced": f"{summary['first_level_reproduced']:.0%}",
        }
    )
    caption = (
        "z compares the patients who have both codes of a pair with the control's mean. The last "
        "column is the fraction of the first level's covariance that the control also has."
    )
    blocks: list[Block] = [text, Table("negative_control", frame, caption, display)]
    if (pairs := control.pairs.head(_LISTED)).is_empty():
        return blocks
    min_count = opened.study.report.min_count
    ratios = [
        None if hide_counts([patients], min_count) == [None] else float(f"{ratio:.2g}")
        for patients, ratio in pairs.select("patients", "ratio").rows()
    ]
    display = pl.DataFrame(
        {
            "Code": column_names(pairs["first"].to_list(), opened.records),
            "Occurs with": column_names(pairs["second"].to_list(), opened.records),
            "Times the control": [HIDDEN if ratio is None else f"{ratio:g}" for ratio in ratios],
        }
    )
    frame = pairs.select("first", "second", ratio=pl.Series(ratios, dtype=pl.Float64))
    caption = "The pairs that most clearly exceed the control, whether or not they are in the tree."
    return [*blocks, Table("associations", frame, caption, display)]


def _first_level(grove: Grove, whole: pl.DataFrame) -> list[Block]:
    first = whole.filter(depth=1)
    is_supported = pl.col("path").is_in(grove.control.supported_codes)
    display = first.select(
        Name="name",
        Code="path",
        Patients="patients",
        Prevalence=_percents(first["prevalence"]),
        Loading=_loadings(first["loading"]),
        Recurs=pl.format("{}%", (pl.col("recurrence") * 100).round().cast(pl.Int64)),
        **{"Exceeds the control": is_supported.replace_strict({True: "yes", False: "no"})},
    )
    caption = (
        "A loading is a code's weight in the population's main pattern. Codes of the same sign "
        "tend to occur in the same patients. A code exceeds the control if it does so together "
        "with another code of this level."
    )
    return [Table("first-level", first, caption, display)]


def _together(grove: Grove, whole: pl.DataFrame) -> list[Block]:
    associated = grove.control.pairs.select("first", "second").rows()
    paths = [JOINER.join(order) for pair in associated for order in (pair, pair[::-1])]
    ratio = pl.col("prevalence") / pl.col("prevalence_above")
    stable = pl.col("recurrence").fill_null(1) >= STABLE
    pairs = _best(whole.filter(stable, ratio > 1, pl.col("path").is_in(paths)), ratio)
    if pairs.is_empty():
        return []
    names = dict(whole.select("path", "name").rows())
    display = pl.DataFrame(
        {
            "Among patients with": [names[path.partition(JOINER)[0]] for path in pairs["path"]],
            "The code": pairs["name"],
            "Patients": pairs["patients"],
            "Here": _percents(pairs["prevalence"]),
            "Overall": _percents(pairs["prevalence_above"]),
        }
    )
    caption = (
        "The second-level codes whose prevalence most exceeds that in all patients, among those "
        "that exceed the negative control and whose counts are not suppressed."
    )
    return [Table("pairs", pairs, caption, display)]


def _outcomes(grove: Grove, whole: pl.DataFrame) -> list[Block]:
    if grove.outcomes is None:
        return []
    words = grove.outcomes.wording
    when = (
        "at their first such time, in the phenotypes whose codes they had by then"
        if grove.settings.by == "outcome"
        else "in a phenotype, at the first such time by which they had all its codes"
    )
    about = Text(
        f"The outcome is {words.outcome}, judged {words.moment}. Each patient counts once, {when}. "
        "So fewer patients may be at risk than are on the branch."
    )
    rows = pl.concat([whole[:1], _best(whole[1:].filter(pl.col("cases") > 0), pl.col("low"))])
    names = dict(whole.select(pl.col("path").str.split(JOINER).list.last(), "name").rows())
    display = pl.DataFrame(
        {
            "Phenotype": [
                " \u203a ".join(map(names.__getitem__, path.split(JOINER))) for path in rows["path"]
            ],
            "At risk": rows["at_risk"],
            "Cases": rows["cases"],
            "Rate (95% interval)": map(rate, rows.to_dicts()),
        }
    )
    caption = (
        "All patients, then the most surely high rates among those whose counts are not suppressed."
    )
    return [about, Table("outcome-rates", rows, caption, display, highlight=0)]


def _groups(grove: Grove, groups: dict[str, pl.DataFrame]) -> list[Block]:
    if not groups:
        return []
    by = grove.settings.by
    titles = {name: f"Age {name}" if by == "age" else name.capitalize() for name in groups}
    every = pl.concat(table.with_columns(group=pl.lit(name)) for name, table in groups.items())
    first = every.filter(depth=1)
    compared = first.select("path", "name").unique(maintain_order=True)
    for name, title in titles.items():
        own = first.filter(group=name)
        cells = own.select("path", _percents(own["prevalence"]).alias(title))
        compared = compared.join(cells, on="path", how="left", maintain_order="left")
    moment = {
        "sex": "",
        "age": " Age is that at the end of the record.",
        "outcome": " Patients are placed by their first outcome, with the codes known before it.",
    }[str(by)]
    caption = (
        f"Prevalence of the codes on each tree's first level ({UNDEFINED}: not on that one's)."
    )
    display = compared.drop("path").rename({"name": "Name"})
    return [
        Text(
            f"Each tree is grown on its own group's patients.{moment} Two trees also differ by "
            "chance, the more so in small groups and among hollow nodes. The negative control "
            "is for all patients together, and does not test differences between the groups."
        ),
        *(
            drawn(table, f"tree-{by}-{place}", titles[name])
            for place, (name, table) in enumerate(groups.items(), 1)
        ),
        Table("phenotypes-by-group", every.filter(pl.col("depth") > 0), caption, display),
        Data("groups", every.filter(depth=0).select("group", "patients")),
    ]


def _studied(grove: Grove) -> list[Block]:
    settings, coding = grove.settings, grove.coding
    kinds = ", ".join("the records' own codes" if one == "other" else one for one in coding.include)
    level = f", with ICD codes at the level of the {coding.level}" if coding.revision else ""
    held_out = not grove.population.index["fitted"].all()
    return [
        Text(
            f"The tree uses {kinds} from each patient's whole record{level}. A node has at most "
            f"{settings.branching} children, each of at least {settings.min_patients} patients."
            + " The split's test patients get a phenotype, but are in no figure above."
            * held_out
        ),
        grove.population.flow(),
    ]


def _best(rows: pl.DataFrame, by: pl.Expr) -> pl.DataFrame:
    """The top rows, with each set of codes once."""
    codes = pl.col("path").str.split(JOINER).list.sort().list.join(JOINER)
    ranked = rows.sort(by, descending=True, maintain_order=True)
    return ranked.filter(codes.is_first_distinct()).head(_LISTED)


def _percents(shares: pl.Series) -> pl.Series:
    return pl.Series(map(percent, shares), dtype=pl.String)


def _loadings(loadings: pl.Series) -> pl.Series:
    return pl.Series([f"{loading:.2f}" for loading in loadings], dtype=pl.String)
