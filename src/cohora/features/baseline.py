"""Who is in a cohort, as known at each index time."""

import polars as pl

from cohora import codes
from cohora.cohorts.histories import Histories, histories
from cohora.features.stays import stay_facts
from cohora.records import Records
from cohora.records import events as ev
from cohora.records.parts import by_rows

_COMMONEST = 8
_LATEST = {
    "Sex": ev.SEX,
    "Ethnicity": ev.ETHNICITY,
    "Latest admission": ev.ADMISSION,
    "Site": ev.SITE,
}
_READ = f"^(?:{'|'.join([*_LATEST.values(), ev.DISCHARGE, ev.BIRTH, f'{ev.AGE}$', 'ICD.*CM/'])})"


def characteristics(records: Records, index: pl.DataFrame) -> pl.DataFrame:
    """`patient_id, label`, and a column under its caption for each thing the records say."""
    people = index.select("patient_id", "label").with_row_index("row")
    numbered = index.select("subject_id", "time", people["row"])
    found = [one for _, part in by_rows(records, numbered, _of_part, light=True) for one in part]
    if not found:
        return people.drop("row")
    facts, diagnoses = zip(*found, strict=True)
    people = people.join(pl.concat(facts), on="row", how="left", maintain_order="left")
    if people["Days in the latest stay"].count() == 0:
        people = people.drop("Earlier hospital stays")
    had = pl.concat(diagnoses)
    counts = had["category"].value_counts().sort("count", "category", descending=[True, False])
    common = counts["category"].head(_COMMONEST)
    people = people.with_columns(
        pl.col("row")
        .is_in(had.filter(pl.col("category") == category)["row"].implode())
        .alias(name.partition(" (")[0])
        for category, name in zip(common, codes.names(common), strict=True)
    )
    return people.select(column.name for column in people.drop("row") if column.count())


def _of_part(records: Records, index: pl.DataFrame) -> list[list[pl.DataFrame]]:
    """The facts and the comorbidities of each shard, under the `row`s of `index`."""
    return [
        [one.with_columns(index["row"][one["row"]]) for one in (_facts(cut), _comorbidities(cut))]
        for cut in histories(records, index, pl.col("code").str.contains(_READ))
    ]


def _comorbidities(cut: Histories) -> pl.DataFrame:
    """`row, category`: each history's Elixhauser comorbidities, in either ICD."""
    groups = codes.groups(cut.events["code"].unique())
    groups = groups.filter(pl.col("group").str.starts_with("ELIXHAUSER/"))
    first = pl.struct("subject_id", "code").is_first_distinct()
    seen = cut.spread(pl.col("code").is_in(groups["code"].implode()) & first).join(
        groups, on="code"
    )
    return seen.select(row=cut.index["row"][seen["history"]], category="group").unique()


def _facts(cut: Histories) -> pl.DataFrame:
    code = pl.col("code")
    prefixes = pl.any_horizontal(code.str.starts_with(prefix) for prefix in _LATEST.values())
    latest = (
        cut.spread(prefixes | (code == ev.AGE))
        .group_by("history")
        .agg(
            pl.col("numeric_value").filter(code == ev.AGE).last().cast(pl.Float64),
            **{
                caption: code.filter(code.str.starts_with(prefix))
                .last()
                .str.strip_prefix(prefix)
                .str.to_titlecase()
                for caption, prefix in _LATEST.items()
            },
        )
    )
    stays = stay_facts(cut, [], dated=False).with_row_index("history")
    return stays.join(latest, on="history", how="left", maintain_order="left").select(
        cut.index["row"],
        pl.coalesce(ev.AGE, "numeric_value").alias("Age, years"),
        *_LATEST,
        pl.col("DAYS_OF_THE_LATEST_STAY").alias("Days in the latest stay"),
        pl.col("EARLIER_STAYS").alias("Earlier hospital stays"),
    )
