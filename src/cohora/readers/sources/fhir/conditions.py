"""Conditions as diagnoses: their visit, their rank, and when they became known."""

from datetime import date, timedelta

import polars as pl

from cohora.readers.sources.fhir import links
from cohora.readers.sources.fhir.elements import parse_instant
from cohora.readers.sources.fhir.encounters import EncounterIndex
from cohora.readers.sources.fhir.spool import Spool

VOID_ENCOUNTER = "no date, and its Encounter is deleted or did not happen"
_LOAD_DELAY = timedelta(days=30)
_MIN_LOAD_FRACTION = 0.1
_MIN_LOAD_COUNT = 3


def find_load_days(spool: Spool, encounters: EncounterIndex) -> list[date]:
    """The days on which `meta.lastUpdated` marks a bulk load, and not a clinician's entry.

    On such a day a tenth of the stamped Encounters were updated long after they ended, or several
    patients' Conditions were updated long after the last Encounter.
    """
    day = pl.col("updated").dt.date().alias("day")
    times = encounters.times.select("updated", ended=pl.coalesce("end", "start"))
    stamped = times.drop_nulls()
    min_count = max(_MIN_LOAD_COUNT, _MIN_LOAD_FRACTION * stamped.height)
    late = stamped.filter(pl.col("updated") > pl.col("ended") + _LOAD_DELAY).group_by(day).len()
    load_days = set(late.filter(pl.col("len") >= min_count)["day"])
    if not times["ended"].count():
        return sorted(load_days)
    last_time = times.select(pl.col("ended").max()).item()
    samples = []
    for rows in spool.iter_batches("Condition", ["updated", "subject", "recorded"]):
        recorded = rows.select(parse_instant(pl.col("recorded")).max()).item()
        last_time = max(last_time, recorded or last_time)
        subjects = pl.col("subject").unique().head(_MIN_LOAD_COUNT)
        samples.append(rows.drop_nulls("updated").group_by(day).agg(subjects).explode("subject"))
    counts = pl.concat(samples).group_by("day").agg(pl.col("subject").n_unique())
    after_extract = counts.filter(
        pl.col("day") > (last_time + _LOAD_DELAY).date(), pl.col("subject") >= _MIN_LOAD_COUNT
    )
    return sorted(load_days | set(after_extract["day"]))


def resolve_conditions(
    rows: pl.DataFrame, encounters: EncounterIndex, load_days: list[date]
) -> pl.DataFrame:
    """Add `rank` and `time` to Conditions that have `patient`, `visit` and `reason`."""
    rows = rows.with_row_index("row")
    listings = (
        links.list_names(rows, "row", "patient")
        .join(encounters.listings, on=["patient", "name"])
        .sort("name")
        .unique("row", keep="first")
        .select("row", "listed_in", "is_principal")
    )
    rows = rows.join(listings, on="row", how="left", maintain_order="left")
    is_void, is_listed = pl.col("encounter_is_void"), pl.col("listed_in").is_not_null()
    has_encounter = is_void.eq_missing(False)
    rows = rows.with_columns(
        visit=pl.when(~has_encounter & is_listed).then("listed_in").otherwise("visit"),
        has_visit=has_encounter | is_listed,
    )
    onset, last_updated = pl.col("onset"), pl.col("last_updated")
    is_credible = ~pl.col("updated").dt.date().is_in(load_days) & (
        parse_instant(onset).dt.date() < pl.col("updated").dt.date()
    ).fill_null(True)
    # The shared layer holds a diagnosis of a visit back until that visit's end.
    time = pl.coalesce(
        "recorded", pl.when(~pl.col("has_visit") & is_credible).then(last_updated), onset
    )
    is_undated = time.is_null() & ~pl.col("has_visit")
    return rows.with_columns(
        time=time,
        visit=pl.when(~is_undated).then("visit"),
        rank=pl.when(pl.col("is_principal") & (pl.col("visit") == pl.col("listed_in"))).then(1),
        reason=pl.coalesce("reason", pl.when(is_undated & is_void).then(pl.lit(VOID_ENCOUNTER))),
    )
