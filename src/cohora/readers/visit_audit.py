"""Judges each disposition and visit type that is not understood, over all of its visits."""

from typing import Any

import polars as pl

from cohora.readers import terminology
from cohora.readers.cells.terms import format_map_table
from cohora.readers.visit_events import VISIT_TYPE
from cohora.records import Problem, coverage
from cohora.records import events as ev

_VISIT = ["subject_id", "visit_id"]
_STAY_TASKS = ("readmission", "mortality", "next stay")
_SIGNIFICANCE = 1e-3
_MAX_STRAY_STAYS = 2
_MAX_LISTED = 50
_COUNTS = ["visit_count", "patient_count", "overnight", "died", "returned", "moved"]
_N = pl.col("visit_count")


class VisitAudit:
    def __init__(self) -> None:
        self._codes: pl.Series | None = None
        self._values: list[pl.DataFrame] = []
        self._totals: list[pl.DataFrame] = []

    def record_shard(self, shard: pl.DataFrame) -> None:
        code, end = pl.col("code"), pl.col("end")
        if self._codes is None:
            dtype = shard.schema["code"]
            assert isinstance(dtype, pl.Enum)
            stored = dtype.categories
            self._codes = stored.filter(
                stored.str.contains(f"^(?:{ev.DISCHARGED_TO}|{VISIT_TYPE})")
            )
        if self._codes.is_empty():
            return
        relevant = [*self._codes, *ev.STARTS, *ev.ENDS, ev.DEATH]
        events = shard.filter(code.is_in(relevant)).with_columns(code.cast(pl.String))
        deaths = events.filter(code == ev.DEATH).group_by("subject_id").agg(death=pl.min("time"))
        visits = ev.visits(events).join(deaths, "subject_id", "left", maintain_order="left")
        next_stay = pl.when("stay").then("start").backward_fill().shift(-1).over("subject_id")
        visits = visits.with_columns(
            overnight=ev.day(end) - ev.day("start") >= 2,
            died=ev.day("death") <= ev.day(end) + 1,
            returned=ev.day(pl.col("start").max().over("subject_id")) > ev.day(end),
            moved=ev.day(next_stay) <= ev.day(end) + 1,
        )
        totals = {
            "visit_count": pl.len(),
            "patient_count": pl.col("subject_id").n_unique(),
            **{name: pl.col(name).sum() for name in _COUNTS[2:]},
        }
        self._totals.append(visits.filter("stay", end.is_not_null()).select(**totals))
        is_type = code.str.starts_with(VISIT_TYPE)
        wordings = events.filter(code.str.starts_with(ev.DISCHARGED_TO) | is_type).select(
            *_VISIT, "code", "time", is_understood=pl.col("text_value").is_null()
        )
        # A source without visit ids shows by the time alone which stay a discharge ends.
        unnamed = wordings.filter(pl.col("visit_id").is_null()).drop("visit_id")
        named = unnamed.join(
            visits[*_VISIT, "end"], left_on=["subject_id", "time"], right_on=["subject_id", "end"]
        )
        wordings = pl.concat([wordings, named], how="diagonal").drop("time").unique()
        described = wordings.join(visits, on=_VISIT).filter(pl.col("stay") | is_type)
        self._values.append(
            described.group_by("code", "is_understood", "disposition").agg(**totals)
        )

    def summarize_findings(self) -> tuple[list[Problem], list[Problem], dict[str, str]]:
        """Notes, problems to warn of, and the message for each task that must be refused."""
        if not self._values:
            return [], [], {}
        values = (
            pl.concat(self._values)
            .group_by("code", "is_understood", "disposition")
            .agg(pl.col(_COUNTS).cast(pl.Int64).sum())
            .sort(-_N, "code")
            .with_columns(value=pl.col("code").str.splitn("//", 2).struct[1])
        )
        totals = pl.concat(self._totals).cast(pl.Int64).sum().row(0, named=True)
        types = values.filter(pl.col("code").str.starts_with(VISIT_TYPE))
        dispositions = values.filter(pl.col("code").str.starts_with(ev.DISCHARGED_TO))
        understood, unknown = (
            pl.col("is_understood"),
            pl.col("disposition") == ev.UNKNOWN_DISPOSITION,
        )
        notes = [
            _build_problem(
                "Dispositions in the hospital's own words or codes", rows, f"read as {name}"
            )
            for name, rows in _split_by_meaning(dispositions.filter(understood))
        ]
        causes = [_find_doubt(row, totals) for row in dispositions.iter_rows(named=True)]
        dispositions = dispositions.with_columns(cause=pl.Series(causes, dtype=pl.String))
        doubtful = dispositions.drop_nulls("cause")
        groups = (
            (
                "Dispositions that may mean death or transfer",
                doubtful,
                "the outcome of these stays is unknown until a map defines them",
            ),
            (
                "Dispositions with no meaning of their own",
                dispositions.filter(~understood, pl.col("cause").is_null()),
                "read as ordinary live discharges",
            ),
            ("Visit types with no known meaning", types, "not read as hospital stays"),
        )
        problems = [_build_problem(*group) for group in groups if group[1].height]
        # In a large extract, a stray value costs only its own stays their labels.
        is_stray = (
            totals["patient_count"] >= coverage.MIN_PATIENTS
            and doubtful.select(unknown.all() & (_N.sum() <= _MAX_STRAY_STAYS)).item()
        )
        refusals = {}
        if doubtful.height and not is_stray:
            # Onset needs only the deaths, which the records may give apart.
            tasks = _STAY_TASKS if totals["died"] else (*_STAY_TASKS, "onset")
            refusals = dict.fromkeys(tasks, _describe_dispositions(doubtful))
        long_types = types.filter(pl.col("overnight") > 0.05 * _N)
        stray_count = _MAX_STRAY_STAYS * (totals["patient_count"] >= coverage.MIN_PATIENTS)
        if long_types["overnight"].sum() > stray_count:
            refusals |= dict.fromkeys(_STAY_TASKS, _describe_types(long_types))
        return notes, problems, refusals


def _split_by_meaning(dispositions: pl.DataFrame) -> list[tuple[str, pl.DataFrame]]:
    names = {"other": "another live destination", None: "still in hospital"}
    groups = dispositions.sort("disposition", maintain_order=True).partition_by("disposition")
    return [(names.get(rows["disposition"][0], rows["disposition"][0]), rows) for rows in groups]


def _find_doubt(row: dict[str, Any], totals: dict[str, int]) -> str | None:
    """Why a disposition may mean something other than what it was read as."""
    count = row["visit_count"]
    if row["disposition"] == ev.UNKNOWN_DISPOSITION:
        return "it is a bare code, or its wording is ambiguous"
    if row["is_understood"]:
        is_contradicted = row["disposition"] == "died" and row["returned"] >= max(5, count / 2)
        return (
            "it reads as a death, but most of its patients came back" if is_contradicted else None
        )
    if row["died"] == count:
        return None
    if row["died"] >= max(3, count / 2):
        return "most of its stays end in a recorded death"
    from scipy.special import bdtr, bdtrc

    def get_rate_elsewhere(name: str) -> float:
        return float(totals[name] - row[name] + 0.5) / float(totals["visit_count"] - count + 1)

    rate = get_rate_elsewhere("returned")
    if row["returned"] <= 0.1 * rate * count and bdtr(row["returned"], count, rate) < _SIGNIFICANCE:
        return "its patients are hardly ever seen again"
    chance = bdtrc(row["moved"] - 1, count, get_rate_elsewhere("moved"))
    if row["moved"] >= max(3, count / 3) and chance < _SIGNIFICANCE:
        return "its patients are often admitted again by the next day"
    return None


def _build_problem(problem: str, rows: pl.DataFrame, action: str) -> Problem:
    values = dict(rows.head(_MAX_LISTED).select("value", "patient_count").iter_rows())
    return Problem(
        problem=problem, count=int(rows["visit_count"].sum()), action=action, values=values
    )


def _describe_dispositions(doubtful: pl.DataFrame) -> str:
    listed = doubtful.head(_MAX_LISTED)
    guesses = listed.select(terminology.lookup_code("disposition", "ub04", pl.col("value")))[:, 0]
    hint = " Numbers are filled in as UB-04 codes, and other countries number differently."
    return (
        "This task needs to know how each stay ended, and some dispositions may mean death or "
        f"transfer: {'; or '.join(listed['cause'].unique(maintain_order=True))}."
        f"{hint if guesses.count() else ''} Check and complete this map, save it as map.toml, and "
        "read the original data with --map map.toml.\n\n"
        + format_map_table("disposition", dict(zip(listed["value"], guesses, strict=True)))
    )


def _describe_types(types: pl.DataFrame) -> str:
    return (
        "This task needs hospital stays, and some visits of two nights or more have a type with no "
        "known meaning. Complete this map, save it as map.toml, and read the original data with "
        "--map map.toml.\n\n"
        + format_map_table("visit_type", dict.fromkeys(types["value"].head(_MAX_LISTED)))
    )
