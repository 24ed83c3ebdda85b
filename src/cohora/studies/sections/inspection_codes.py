"""The commonest codes of each kind, by name."""

import polars as pl

from cohora import codes
from cohora.features.named import COUNT
from cohora.features.naming import feature_names
from cohora.records import Records
from cohora.records import events as ev
from cohora.records.concepts import get_domain, is_auxiliary
from cohora.report import Block, Table, Text
from cohora.studies.sections.inspection_counts import add_up, out_of, parts, tally, titled

ON_PAGE = 15
LABS = "labs"
SNOMED = "SNOMED codes"
"""SNOMED codes whose source declares no domain: diagnoses and procedures alike."""
_DOMAINS = {"diagnosis": "diagnoses", "procedure": "procedures", "drug": "medicines"}
_KINDS = ("diagnoses", "procedures", SNOMED, "medicines")
_OTHER = "other codes"
_CODE = pl.col("code")
# These have sections of their own, whose hidden counts a second listing could uncover.
_SHOWN_ELSEWHERE = (
    _CODE.is_in([*ev.STARTS, *ev.ENDS, *ev.OUTCOMES, ev.BIRTH, ev.AGE])
    | _CODE.str.starts_with(ev.SEX)
    | _CODE.str.starts_with(ev.ETHNICITY)
    | is_auxiliary()
)


def code_counts(records: Records) -> pl.DataFrame:
    """`code, name, kind, count, patients`, exact, the commonest first."""
    measured = pl.col("numeric_value").count()
    shards = records.shards(~_SHOWN_ELSEWHERE)
    counted = add_up((tally(shard, "code", measured=measured) for shard in shards), "code")
    declared = records.concepts.filter(relation="domain")["code"]
    is_undeclared = _CODE.str.contains("(?i)^SNOMED/") & ~_CODE.is_in(declared.implode())
    domain = pl.coalesce(
        get_domain(records.concepts), get_domain(records.concepts.clear(), _CODE.str.to_uppercase())
    )
    kind = pl.coalesce(
        pl.when(is_undeclared).then(pl.lit(SNOMED)),
        domain.replace_strict(_DOMAINS, default=None),
        pl.when(pl.col("measured") > 0).then(pl.lit(LABS)).otherwise(pl.lit(_OTHER)),
    )
    own = _CODE.str.extract("^(?:LAB|DRUG)/+(.+)")
    as_feature = counted.select("code", detail=pl.lit(""), statistic=pl.lit(COUNT))
    worded = feature_names(as_feature, records.codes)
    return (
        counted.with_columns(official=codes.names(counted["code"]), worded=worded)
        .join(records.codes, on="code", how="left")
        .with_columns(name=pl.coalesce("description", "official", own, "worded"), kind=kind)
        .select("code", "name", "kind", "count", "patients")
        .sort("patients", "count", "code", descending=[True, True, False])
    )


def commonest(counted: pl.DataFrame, total: int, min_count: int) -> list[Block]:
    """A table for each kind in `code_counts` but the labs; `total` is the number of patients."""
    blocks: list[Block] = []
    for kind in (*_KINDS, _OTHER):
        rows = counted.filter(kind=kind)
        if rows.is_empty():
            continue
        frame = _shown(rows, total, min_count)
        if frame.is_empty():
            blocks.append(Text(f"None of the {kind} is common enough to be named."))
            continue
        name = kind.lower().replace(" ", "_")
        caption = f"The commonest {kind}, of {rows.height:,} different codes."
        if frame.height > ON_PAGE:
            caption += f" tables/{name}.csv lists the {frame.height:,} that may be named."
        blocks.append(Table(name, frame, caption, titled(frame.head(ON_PAGE))))
    return blocks or [Text("The records hold no diagnoses, procedures or medicines.")]


def _shown(rows: pl.DataFrame, total: int, min_count: int) -> pl.DataFrame:
    # A family such as CARE_UNIT//... may add up to a known total.
    families = rows.with_row_index().group_by(_CODE.str.extract("^([^/]*)/").alias("family"))
    named = (
        pl.concat(part.with_columns(events=parts(part, min_count)) for _, part in families)
        .filter(pl.col("patients") >= min_count)
        .sort("index")
    )
    patients = pl.when(pl.col("events").is_not_null()).then(
        out_of(named["patients"], total, min_count)
    )
    # Where a code comes once for each patient, either count would give away the other.
    events = pl.when(pl.col("shown").is_not_null() | (pl.col("count") > total)).then("events")
    return named.with_columns(shown=patients).select(
        "name", "code", patients="shown", events=events
    )
