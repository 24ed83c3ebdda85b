"""Who the patients are, what kinds of visit they had, and how their stays ended."""

import polars as pl

from cohora.records import Records
from cohora.records import events as ev
from cohora.report import Block, Chart, Data, Table, Text
from cohora.report.charts import counts as charts
from cohora.studies.sections.inspection_counts import add_up, parts, tally, titled

_UNKNOWN = "not recorded"
_NIGHTS = {"0": 0, "1": 1, "2": 2, "3-4": 4, "5-7": 7, "8-14": 14, "15-30": 30}
_LONGER = "31+"
_KEYS = ("what", "stay", "value")


def patients(records: Records, min_count: int) -> list[Block]:
    tables = []
    for fact, prefix in (("Sex", ev.SEX), ("Ethnicity", ev.ETHNICITY)):
        value = pl.col("code").str.strip_prefix(prefix).alias("value")
        counted = add_up(
            (
                tally(shard.unique("subject_id", keep="last"), value)
                for shard in records.shards(pl.col("code").str.starts_with(prefix))
            ),
            "value",
        )
        # A rare value is not even named.
        named = counted.filter(pl.col("patients") >= min_count)
        if named.is_empty():
            continue
        named = named.sort("patients", descending=True, maintain_order=True)
        if rest := records.info.patients - int(named["patients"].sum()):
            other = {"value": f"other or {_UNKNOWN}", "count": rest, "patients": rest}
            named = pl.concat([named, pl.DataFrame(other)])
        shown = parts(named, min_count)
        tables.append(named.select(pl.lit(fact).alias("fact"), "value", patients=shown))
    if not tables:
        return []
    frame = pl.concat(tables)
    return [Table("demographics", frame, "Each patient's last recorded value.", titled(frame))]


def visits(records: Records, min_count: int) -> list[Block]:
    if not records.info.visits:
        return [Text("The records mark no visits, so each day with an event is taken as one.")]
    shards = [_tallies(ev.visits(part)) for part in records.shards(ev.is_start() | ev.is_end())]
    counted = add_up(shards, *_KEYS)
    totals = counted.filter(what="total")
    # Stays and other visits each have a known total, so small counts are covered within each.
    open_to = totals.filter(parts(totals, min_count).is_not_null())["stay"]

    def shown(what: str) -> pl.DataFrame:
        groups = counted.filter(what=what).partition_by("stay")
        rows = [
            group.select("value", count=pl.when(group["stay"][0] in open_to).then(hidden))
            for group in groups
            for hidden in [parts(group, min_count)]
        ]
        return pl.concat(rows).sort("count", "value", descending=[True, False], nulls_last=True)

    types = shown("type").rename({"value": "type", "count": "visits"})
    blocks: list[Block] = [Table("visit_types", types, "Visits by type.", titled(types))]
    if True not in totals["stay"]:
        return blocks
    ends = shown("disposition").rename({"value": "disposition", "count": "stays"})
    blocks.append(Table("dispositions", ends, "How hospital stays ended.", titled(ends)))
    order = pl.DataFrame({"value": [*_NIGHTS, _LONGER, _UNKNOWN]})
    lengths = order.join(shown("nights"), on="value", maintain_order="left")
    blocks.append(Data("length_of_stay", lengths.rename({"value": "nights", "count": "stays"})))
    bars = lengths.filter(pl.col("value") != _UNKNOWN).rename({"value": "label"})
    if bars["count"].sum():
        spec = charts.columns(bars, "Stays by length", "Nights in hospital")
        blocks.append(Chart("length_of_stay", spec, charts.columns_caption(bars["count"])))
    return blocks


def _tallies(rows: pl.DataFrame) -> pl.DataFrame:
    """`what, stay, value, count, patients` for one shard's visits."""
    nights = ev.day("end") - ev.day("start")
    length = pl.coalesce(
        *(pl.when(nights <= most).then(pl.lit(label)) for label, most in _NIGHTS.items()),
        pl.when(nights.is_not_null()).then(pl.lit(_LONGER)),
    )
    stays = rows.filter("stay")
    return pl.concat(
        tally(among.with_columns(what=pl.lit(what), value=value.fill_null(_UNKNOWN)), *_KEYS)
        for what, among, value in (
            ("total", rows, pl.lit("")),
            ("type", rows, pl.col("type")),
            ("disposition", stays, pl.col("disposition")),
            ("nights", stays, length),
        )
    )
