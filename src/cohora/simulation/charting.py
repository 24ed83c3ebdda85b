"""What visits leave in the record: billing codes, medicines and lab results.

Each function takes the visits, and returns rows that name a `visit` by its row number.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from cohora.simulation.clock import DAY, HOUR, ICD10_BEGINS, Flags, Floats, Ints
from cohora.simulation.conditions import CONDITIONS, Coded, Medicine
from cohora.simulation.labs import LABS, Laboratory, course
from cohora.simulation.population import Population
from cohora.simulation.reasons import REASONS

_CRITICAL = 2.3
_RESPIRATORY_FAILURE = ("518.81", "J96.00")
_VENTILATION = [("96.04", "0BH17EZ"), ("96.71", "5A1945Z")]
_IS_STAY = pl.col("begun").is_not_null()


def addressed(rng: np.random.Generator, people: Population, visits: pl.DataFrame) -> Flags:
    """The conditions that each visit deals with: all in a stay, and some in a clinic."""
    time = visits["begun"].fill_null(visits["admit"]).to_numpy()
    has = people.has(visits["patient"].to_numpy(), time)
    in_stay: Flags = visits.select(_IS_STAY).to_numpy()
    return has & (in_stay | (rng.random(has.shape) < 0.6))


def diagnoses(
    rng: np.random.Generator, people: Population, visits: pl.DataFrame, conditions: Flags
) -> pl.DataFrame:
    visit, condition = np.nonzero(conditions)
    counts = np.array([len(c.codes) for c in CONDITIONS.values()])
    variants = counts.cumsum() - counts + rng.integers(counts, size=people.onsets.shape)
    chronic = _coded(
        [code for c in CONDITIONS.values() for code in c.codes],
        visit,
        variants[visits["patient"].to_numpy()[visit], condition],
    )
    main = _coded([r.code for r in REASONS], np.arange(len(visits)), visits["reason"].to_numpy())
    return _billed(visits, [main, _when_critical(visits, _RESPIRATORY_FAILURE), chronic])


def procedures(visits: pl.DataFrame) -> pl.DataFrame:
    # A patient who moves has the procedure at the receiving site.
    done = visits.filter(~_IS_STAY | pl.col("last_labs").is_not_null())
    codes = [reason.procedure for reason in REASONS]
    main = _coded(codes, done["visit"].to_numpy(), done["reason"].to_numpy())
    return _billed(visits, [main, *(_when_critical(done, code) for code in _VENTILATION)])


def medications(visits: pl.DataFrame, conditions: Flags) -> pl.DataFrame:
    def orders(medicines: Sequence[Medicine | None], visit: Ints, which: Ints) -> pl.DataFrame:
        return _look_up(medicines, {"code": pl.String, "value": pl.Float64}, visit, which)

    regular = orders([c.medicine for c in CONDITIONS.values()], *np.nonzero(conditions))
    acute = orders(
        [r.medicine for r in REASONS], visits["visit"].to_numpy(), visits["reason"].to_numpy()
    )
    rows = pl.concat([acute, regular]).unique(["visit", "code"], keep="first", maintain_order=True)
    return rows.with_columns(
        time=visits.select(_soon_after_arrival()).to_series().gather(rows["visit"]),
        unit=pl.lit("mg"),
    )


def labs(rng: np.random.Generator, laboratory: Laboratory, visits: pl.DataFrame) -> pl.DataFrame:
    def results(drawn: pl.DataFrame, panels: Floats, occasion: int) -> pl.DataFrame:
        chance = [lab.ordered[occasion] for lab in LABS.values()]
        row, test = np.nonzero(rng.random(panels.shape) < chance)
        return drawn.select("visit", "time")[row].with_columns(
            code=pl.Series([f"LOINC/{lab.loinc}" for lab in LABS.values()]).gather(test),
            value=panels[row, test],
            unit=pl.Series([lab.unit for lab in LABS.values()]).gather(test),
        )

    def measure(drawn: pl.DataFrame, severity: Floats) -> Floats:
        return laboratory.measure(drawn["patient"].to_numpy(), drawn["time"].to_numpy(), severity)

    first = visits.drop_nulls("first_labs").with_columns(time=_soon_after_arrival())
    last = visits.drop_nulls("last_labs").with_columns(time=_shortly_before_leaving())
    # The morning round, on each day between those two.
    round_after = (pl.col("admit") // DAY + 1) * DAY + 6 * HOUR
    ward = (
        last.drop("first_labs", "last_labs")
        .with_columns(time=pl.int_ranges(round_after, pl.col("time") - 12 * HOUR, DAY))
        .explode("time")
        .drop_nulls("time")
    )
    on_ward = course(
        ward["severity"].to_numpy(),
        (ward["disposition"] == "died").to_numpy(),
        (ward["time"] - ward["begun"]).to_numpy(),
    )
    tested = pl.Series(rng.random(len(visits)) < 0.45)
    clinic = visits.filter(~_IS_STAY & tested).with_columns(time="discharge")
    return pl.concat(
        [
            results(first, first["first_labs"].to_numpy(), 0),
            results(ward, measure(ward, on_ward), 1),
            results(last, last["last_labs"].to_numpy(), 1),
            results(clinic, measure(clinic, np.zeros(len(clinic))), 2),
        ]
    )


def _soon_after_arrival() -> pl.Expr:
    return pl.col("admit") + ((pl.col("discharge") - pl.col("admit")) // 3).clip(0, 90)


def _shortly_before_leaving() -> pl.Expr:
    return pl.col("discharge") - ((pl.col("discharge") - pl.col("admit")) // 3).clip(0, 4 * HOUR)


def _look_up(
    entries: Sequence[tuple[object, object] | None],
    schema: dict[str, type[pl.DataType]],
    visit: Ints,
    which: Ints,
) -> pl.DataFrame:
    table = pl.DataFrame([entry or (None, None) for entry in entries], schema, orient="row")
    return table[which].with_columns(visit=pl.Series(visit, dtype=pl.Int64)).drop_nulls()


def _coded(codes: Sequence[Coded | None], visit: Ints, which: Ints) -> pl.DataFrame:
    return _look_up(codes, {"icd9": pl.String, "icd10": pl.String}, visit, which)


def _when_critical(visits: pl.DataFrame, code: Coded) -> pl.DataFrame:
    visit = visits.filter(pl.col("severity") > _CRITICAL)["visit"].to_numpy()
    return _coded([code], visit, np.zeros_like(visit))


def _billed(visits: pl.DataFrame, parts: list[pl.DataFrame]) -> pl.DataFrame:
    """Each code once a visit, in the revision in force on the day of discharge."""
    rows = pl.concat(parts)
    tenth = pl.when(visits["discharge"].gather(rows["visit"]) >= ICD10_BEGINS)
    return rows.select(
        "visit",
        code=tenth.then("icd10").otherwise("icd9"),
        system=tenth.then(pl.lit("icd10")).otherwise(pl.lit("icd9")),
    ).unique(maintain_order=True)
