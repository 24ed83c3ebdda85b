"""What each kind of plain table says, as events."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial

import polars as pl

from cohora.codes import qualifiers
from cohora.readers import visit_events
from cohora.readers.cells import icd, words
from cohora.readers.cells.column import by_distinct
from cohora.readers.cells.numbers import numbers, results
from cohora.readers.cells.terms import resolve_terms
from cohora.readers.cells.times import Role
from cohora.readers.declared import Kind
from cohora.readers.midnights import IS_CLOCK
from cohora.readers.rows import Rows
from cohora.records import events as ev

Facts = Iterator[pl.DataFrame]
"""Frames with a row for each input row (column `position`) and any of the event columns. A fact
with `undated` needs no time; one with `billed` waits for the end of its visit or stay."""

_LOINC = r"^\d{1,7}-\d$"
_LOINC_AS_DATE = r"^(?:\d{4}-0\d-01|(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep)-\d\d)$"
_PATIENT_TIMES: list[tuple[str, str, Role]] = [
    ("birth_date", ev.BIRTH, "birth"),
    ("death_time", ev.DEATH, "fact"),
    ("observed_from", ev.OBSERVED_FROM, "start"),
    ("observed_until", ev.OBSERVED_UNTIL, "fact"),
]
_HAS_VOCABULARY = r"(?i)^(?:LOINC|LAB|DRUG|RXNORM|NDC|ATC|SNOMED|CPT4?|HCPCS|OMOP)/"


def _start(rows: Rows, **columns: pl.Series) -> pl.DataFrame:
    return pl.DataFrame(
        {"position": rows.positions, "patient_id": rows.id("patient_id"), **columns}
    )


def _mark_beginnings(facts: pl.DataFrame) -> pl.DataFrame:
    """A date starts the day for a birth or the start of a visit, in any kind of table."""
    begins = pl.col("code").is_in([ev.BIRTH, ev.OBSERVED_FROM, *ev.STARTS])
    if not facts.select(begins.any()).item():
        return facts
    time = pl.col("time")
    is_date = ~pl.col(IS_CLOCK) & ((time + timedelta(seconds=1)).dt.time() == pl.time(0))
    facts = facts.with_columns(
        pl.col(IS_CLOCK) & ~begins,
        time=pl.when(begins & is_date).then(time - ev.END_OF_DAY).otherwise(time),
    )
    return facts.with_columns(visit_events.name_visit(pl.when(ev.is_start()).then("time")))


def _patients(rows: Rows) -> Facts:
    people = _start(rows)
    if "sex" in rows:
        sex = words.words(rows.column("sex"), words.SEXES)
        yield people.with_columns(code=ev.SEX + sex["meaning"].fill_null(sex["text"]), undated=True)
    if "ethnicity" in rows:
        ethnicity = words.words(rows.column("ethnicity"), {})["text"]
        yield people.with_columns(code=ev.ETHNICITY + ethnicity, undated=True)
    for field, code, role in _PATIENT_TIMES:
        if field in rows:
            times = rows.parse_timestamps(field, role)
            yield people.hstack(times).with_columns(code=pl.lit(code)).drop_nulls("time")


def _dated(rows: Rows) -> pl.DataFrame:
    facts = _start(rows, visit_id=rows.id("visit_id"), description=rows.text("description"))
    return facts.hstack(rows.parse_known_times())


def _coded(kind: icd.Kind, rows: Rows) -> Facts:
    first = pl.lit(False)
    if "rank" in rows:
        first = pl.lit(numbers(rows.column("rank")) == 1)
    facts = _dated(rows).with_columns(
        code=icd.icd_codes(rows.column("code"), rows.text("system"), kind),
        text_value=pl.when(first).then(pl.lit(ev.PRINCIPAL)),
        billed=rows.column("billed").values if "billed" in rows else True,
    )
    facts = _add_status(rows, facts).explode("code")
    yield _apply_status(_keep_undated(rows, facts, pl.lit(True)))


def _keep_undated(rows: Rows, facts: pl.DataFrame, is_coded: pl.Expr) -> pl.DataFrame:
    """A patient whose diagnosis has lost its date still has the condition."""
    if not facts["time"].has_nulls():
        return facts
    is_lost = is_coded & pl.all_horizontal(pl.col("time", "visit_id").is_null())
    is_lost &= pl.col("code").is_not_null()
    rows.note(
        "Diagnoses and procedures with no date and no visit",
        facts.select(is_lost.sum()).item(),
        "the patient is taken to have the condition already, and no feature uses them",
    )
    text = pl.col("text_value") if "text_value" in facts else pl.lit(None, pl.String)
    return facts.with_columns(
        undated=is_lost,
        billed=pl.col("billed") | is_lost,
        text_value=pl.when(is_lost).then(pl.lit(ev.UNKNOWN_TIME)).otherwise(text),
    )


def _add_status(rows: Rows, facts: pl.DataFrame) -> pl.DataFrame:
    """Add `status`: the meaning of the row's status, if the part has that field."""
    if "status" not in rows:
        return facts
    terms = resolve_terms(rows, "status", "diagnosis_status")

    def is_german() -> bool:
        """In ICD-10-GM, A is "ruled out". Elsewhere it is more often "active"."""
        statuses = pl.concat([batch.text("status").drop_nulls() for batch in rows.scan_table()])
        return qualifiers.is_german_certainty(statuses)

    is_letter_a = terms["meaning"].is_null() & terms["value"].eq_missing("a")
    status = terms["meaning"]
    if is_letter_a.any() and rows.judge_table("German certainty", is_german):
        status = status.set(is_letter_a, "ruled out")
    rows.note(
        "Diagnosis statuses with no known meaning",
        int((status.is_null() & terms["value"].is_not_null()).sum()),
        "read as diagnoses; a map's [diagnosis_statuses] table can define them",
    )
    for name, prefix in ev.STATUS_PREFIXES.items():
        action = f"stored under {prefix}, and not taken for the patient's diagnosis"
        rows.note(f"Diagnoses with the status {name}", int((status == name).sum()), action)
    return facts.with_columns(status=status)


def _apply_status(facts: pl.DataFrame) -> pl.DataFrame:
    if "status" not in facts:
        return facts
    prefix = pl.col("status").replace_strict(ev.STATUS_PREFIXES, default=None)
    code = pl.col("code")
    is_marked = code.str.contains(f"^(?:{'|'.join(ev.STATUS_PREFIXES.values())})")
    prefix = pl.when(~is_marked).then(prefix)
    return facts.with_columns(
        code=prefix.fill_null("") + code,
        description=pl.when(prefix.is_null()).then("description"),
    )


def _with_values(rows: Rows, facts: pl.DataFrame) -> Facts:
    if "value" not in rows:
        yield facts
        return
    result = results(rows.column("value"))
    facts = facts.with_columns(
        numeric_value=result["number"],
        text_value=pl.coalesce(
            pl.col("^text_value$"), result["text"], rows.text("flag"), result["flag"]
        ),
        unit=rows.text("unit").fill_null(result["unit"]),
    )
    pairs = result["text"].drop_nulls().unique()
    pairs = pairs.filter(pairs.str.contains(r"^\d{2,3} ?/ ?\d{2,3}$"))
    if pairs.is_empty():
        yield facts
        return
    is_pressure = pl.col("text_value").is_in(pairs.implode()).fill_null(False) & pl.col(
        "code"
    ).str.contains(r"(?i)pressure|\bn?i?bp\b|85354-9|55284-4").fill_null(False)
    yield facts.filter(~is_pressure)
    for at, name in enumerate(("systolic", "diastolic")):
        yield facts.filter(is_pressure).with_columns(
            code=pl.col("code") + f" {name}",
            description=pl.col("description") + f", {name}",
            numeric_value=pl.col("text_value")
            .str.extract_all(r"\d+")
            .list.get(at)
            .cast(pl.Float64),
            text_value=pl.lit(None, pl.String),
        )


def _own_codes(rows: Rows, spell: Callable[[pl.Expr], pl.Expr]) -> pl.Series:
    """Codes that are not ICD codes, tidied and then given to `spell`."""

    def parse(distinct: pl.DataFrame) -> pl.DataFrame:
        code = pl.lit(icd.code_text(distinct["text"]))
        code = code.str.normalize("NFC").str.replace_all(r"\s+", " ")
        return distinct.select(code=spell(code), spoilt=code.str.contains(_LOINC_AS_DATE))

    parsed = by_distinct(rows.text("code"), parse)
    rows.column("code").refuse(
        parsed["spoilt"],
        "is a date, as a spreadsheet makes of a code such as 2951-2. Export the codes again, as "
        "text.",
    )
    return parsed["code"]


def _measured(prefix: str, rows: Rows) -> Facts:
    def in_vocabulary(code: pl.Expr) -> pl.Expr:
        return (
            pl.when(code.str.contains(_HAS_VOCABULARY))
            .then(code)
            .when(code.str.contains(_LOINC) & (prefix == "LAB/"))
            .then("LOINC/" + code)
            .otherwise(prefix + code)
        )

    yield from _with_values(rows, _dated(rows).with_columns(code=_own_codes(rows, in_vocabulary)))


def _events(rows: Rows) -> Facts:
    full = icd.among_events(rows.column("code"), rows.text("system"), rows.unmeasured_codes)
    written = _own_codes(
        rows, lambda code: pl.when(code.str.contains(_LOINC)).then("LOINC/" + code).otherwise(code)
    )
    facts = _dated(rows).with_columns(
        code=full.list.first().fill_null(written),
        billed=pl.col("visit_id").is_not_null() & full.is_not_null(),
    )
    if "status" in rows and full.count():
        facts = _add_status(rows, facts).with_columns(pl.when(full.is_not_null()).then("status"))
    if (several := full.list.len() > 1).any():
        others = facts.with_columns(code=full.list.slice(1)).filter(several).explode("code")
        yield _apply_status(_keep_undated(rows, others, pl.lit(True)))
    facts = _apply_status(_keep_undated(rows, facts, pl.lit(full.is_not_null())))
    yield from _with_values(rows, _mark_beginnings(facts))


def _facts(rows: Rows) -> Facts:
    flags = {name: rows.column(name).values for name in ("undated", "billed") if name in rows}
    facts = _dated(rows).with_columns(code=rows.text("code"), site=rows.id("site"), **flags)
    yield from _with_values(rows, _mark_beginnings(facts))


READERS: dict[Kind, Callable[[Rows], Facts]] = {
    "patients": _patients,
    "visits": visit_events.build_visit_events,
    "admissions": visit_events.build_admission_events,
    "discharges": visit_events.build_discharge_events,
    "diagnoses": partial(_coded, "diagnosis"),
    "procedures": partial(_coded, "procedure"),
    "labs": partial(_measured, "LAB/"),
    "medications": partial(_measured, "DRUG/"),
    "events": _events,
    "facts": _facts,
}
