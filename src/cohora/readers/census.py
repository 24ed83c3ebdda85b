"""What a store holds, gathered while its shards are written."""

from datetime import date, datetime, time, timedelta

import polars as pl

from cohora import codes
from cohora.readers.ledger import ROW, Ledger
from cohora.records import TimeKind, coverage, periods
from cohora.records import events as ev

# Typing slips put a few dates in the far future; shifting puts most there.
_FUTURE_SHARE_IF_SHIFTED = 0.25
_SHIFTED_FROM = datetime(ev.FIRST_SHIFTED_YEAR, 1, 1)
_EPOCH = datetime(1970, 1, 1)


class Census:
    def __init__(self, ledger: Ledger, declared_time: TimeKind | None) -> None:
        self._ledger, self._declared_time = ledger, declared_time
        self._totals: list[pl.DataFrame] = []
        self._codes: list[pl.DataFrame] = []
        self._patient_days: list[pl.DataFrame] = []
        self._periods: list[pl.DataFrame] = []

    def count(self, shard: pl.DataFrame) -> None:
        when, code = pl.col("time"), pl.col("code")
        lives = shard.filter(code.is_in([ev.BIRTH, ev.DEATH]))
        bounds = lives.group_by("subject_id").agg(
            birth=when.filter(code == ev.BIRTH).min(), death=when.filter(code == ev.DEATH).min()
        )
        self._note_conflicts(lives, shard.filter(when.is_null()))
        care = shard.select("subject_id", "time", "code").filter(ev.is_care()).drop("code")
        totals = care.join(bounds, on="subject_id", how="left").select(
            care=pl.len(),
            patients=pl.col("subject_id").n_unique(),
            future=(when >= _SHIFTED_FROM).sum(),
            after_death=(ev.day(when) > ev.day("death")).sum(),
            before_birth=(when < pl.col("birth")).sum(),
        )
        self._totals.append(totals.with_columns(repeats=_count_duplicate_rows(shard)))
        if self._declared_time in (None, "calendar"):
            self._patient_days.append(coverage.count_patient_days(care))
        measured = pl.col("numeric_value").count()
        counts = shard.group_by("code", "unit").agg(events=pl.len(), measured=measured)
        self._codes.append(counts.with_columns(pl.col("code", "unit").cast(pl.String)))
        if (counts["code"] == ev.OBSERVED_UNTIL).any():
            self._periods.append(periods.summarize_periods(shard))

    def _note_conflicts(self, lives: pl.DataFrame, undated: pl.DataFrame) -> None:
        """These may be typing slips, or two people under one id."""
        code = pl.col("code")
        sexes = undated.filter(code.cast(pl.String).str.starts_with(ev.SEX))
        for fact, rows, value, action in (
            ("birth date", lives.filter(code == ev.BIRTH), ev.day("time"), "the earliest is used"),
            (
                "day of death",
                lives.filter(code == ev.DEATH),
                ev.day("time"),
                "the earliest is used",
            ),
            ("sex", sexes, code, "all are kept"),
        ):
            values = rows.group_by("subject_id").agg(n=value.n_unique())
            self._ledger.warn(
                f"Patients with more than one {fact}",
                int((values["n"] > 1).sum()),
                f"{action}; check that no two people share an id",
            )

    def codes(self) -> pl.DataFrame:
        """`code, events`"""
        return pl.concat(self._codes).group_by("code").agg(pl.col("events").cast(pl.Int64).sum())

    def resolve_time(self, declared_end: date | None) -> tuple[TimeKind, datetime | None]:
        """The kind of time, and for calendar time the end of the extract."""
        totals = pl.concat(self._totals).cast(pl.Int64).sum().row(0, named=True)
        is_shifted = totals["future"] > _FUTURE_SHARE_IF_SHIFTED * totals["care"]
        kind = self._declared_time or ("shifted" if is_shifted else "calendar")
        if kind != "calendar":
            return kind, None
        if declared_end is not None:
            return kind, datetime.combine(declared_end, time.min) + ev.END_OF_DAY
        days = pl.concat(self._patient_days)
        if days.is_empty():
            return kind, None
        plausible = days.filter(pl.col("day") < (_SHIFTED_FROM - _EPOCH).days)
        candidates = days if is_shifted else plausible
        last_day = candidates.select(pl.max("day")).item()
        if totals["patients"] >= coverage.MIN_PATIENTS:
            last_day = coverage.find_last_day(candidates)
        end = _EPOCH + timedelta(last_day)
        self._ledger.warn(
            "Days of care dated after the rest of the extract ends",
            int(days.filter(pl.col("day") > last_day)["patient_count"].sum()),
            f"kept, but they do not extend follow-up past {end.date().isoformat()}",
        )
        return kind, end + ev.END_OF_DAY

    def has_derived_periods(self) -> bool:
        count = periods.count_derived_periods(pl.concat(self._periods)) if self._periods else 0
        self._ledger.warn(
            "Observation periods that end a fixed time after the patient's last event",
            count,
            "they bound no follow-up, which ends with the extract instead",
        )
        return count > 0

    def note_problems(self) -> None:
        note, totals = self._ledger.note, pl.concat(self._totals)
        for problem, column, action in (
            ("Events after the day of death", "after_death", "kept, but never an index time"),
            ("Events before birth", "before_birth", "kept; no age is given for those times"),
            ("Exact duplicates", "repeats", "kept in the store, and counted once in features"),
        ):
            note(problem, int(totals[column].sum()), action)
        counts, code = self.codes(), pl.col("code")

        def events(which: pl.Expr) -> int:
            return int(counts.filter(which)["events"].sum())

        note(
            "ICD codes that are in no official table",
            events(code.str.starts_with("ICD") & ~pl.lit(codes.known(counts["code"]))),
            "kept under their nearest known ancestor",
        )
        note(
            "Diagnoses and procedures that are not ICD codes",
            events(code.str.contains("^(?:DIAGNOSIS|PROCEDURE)/[^/]")),
            "kept as written, outside the hierarchy",
        )
        units = (
            pl.concat(self._codes)
            .filter(pl.col("measured") > 0)
            .filter(ev.unit_key().n_unique().over("code") > 1)
        )
        note(
            "Results of a test that comes in more than one unit",
            int(units["measured"].sum()),
            "each unit is kept apart",
        )


def _count_duplicate_rows(shard: pl.DataFrame) -> int:
    """The input rows that say nothing that an earlier row does not, for the same visit."""
    is_repeat = ev.is_repeat() & pl.col("visit_id").eq_missing(pl.col("visit_id").shift())
    rows = shard.select(ROW, is_repeat=is_repeat)
    candidates = rows.filter("is_repeat")[ROW].unique()
    informative = rows.filter(~pl.col("is_repeat"), pl.col(ROW).is_in(candidates.implode()))
    return len(candidates) - informative[ROW].n_unique()
