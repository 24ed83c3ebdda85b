"""Accounts for every input row, and counts what was odd."""

from collections import Counter
from threading import Lock

import numpy as np
import polars as pl

from cohora.records import Problem, TableCount

ROW = "#row"
"""The column that holds a fact's input row."""

_STORED, _STORED_WITHOUT_VISITS = 254, 255


class Ledger:
    """Rows are numbered through all tables. A row is stored if any of its facts is."""

    def __init__(self) -> None:
        self._tables: list[tuple[str, int, int]] = []
        self._fates = np.zeros(0, dtype=np.uint8)
        self._reasons = ["nothing to store"]
        self._problems: Counter[tuple[str, str]] = Counter()
        self._lock = Lock()
        self.rows = 0
        self.urgent: set[str] = set()

    def extend(self, rows: int) -> None:
        self.rows += rows
        if self.rows > len(self._fates):
            self._fates = np.pad(self._fates, (0, 2 * self.rows - len(self._fates)))

    def close_table(self, name: str) -> None:
        self._tables.append((name, self._tables[-1][2] if self._tables else 0, self.rows))

    def place(self, row: int) -> tuple[int, int]:
        """The table that a row is in, and its position there."""
        return next(
            (at, row - first) for at, (_, first, stop) in enumerate(self._tables) if row < stop
        )

    def table_of(self, rows: pl.Series) -> pl.Series:
        stops = [stop for _, _, stop in self._tables]
        return pl.Series(np.searchsorted(stops, rows.to_numpy(), side="right"))

    def keep(self, facts: pl.DataFrame, reason: pl.Expr) -> pl.DataFrame:
        """The facts for which `reason` is null. The others' rows are counted under it."""
        reasons = facts.with_columns(reason.alias("#reason"))["#reason"]
        if reasons.null_count() == facts.height:
            return facts
        for name in sorted(reasons.drop_nulls().unique()):
            rows = facts[ROW].filter(reasons == name).to_numpy()
            with self._lock:
                if name not in self._reasons:
                    self._reasons.append(name)
            self._fates[rows[self._fates[rows] == 0]] = self._reasons.index(name)
        return facts.filter(reasons.is_null())

    def stored(self, rows: pl.Series, has_visits: pl.Series) -> None:
        self._fates[rows.to_numpy()] = _STORED
        self._fates[rows.filter(~has_visits).to_numpy()] = _STORED_WITHOUT_VISITS

    def tables_without_visits(self) -> list[str]:
        """The tables that have patients, and none of them with a visit."""
        spans = ((name, self._fates[first:stop]) for name, first, stop in self._tables)
        return [
            name
            for name, fates in spans
            if _STORED not in fates and _STORED_WITHOUT_VISITS in fates
        ]

    def note(self, problem: str, count: int, action: str) -> None:
        if count:
            with self._lock:
                self._problems[problem, action] += count

    def warn(self, problem: str, count: int, action: str) -> None:
        """Note a problem that the user should hear of before they open a report."""
        self.note(problem, count, action)
        self.urgent.add(problem)

    def tables(self) -> list[TableCount]:
        counted = []
        for name, first, stop in self._tables:
            fates = self._fates[first:stop]
            counts = np.bincount(fates[fates < _STORED]).tolist()
            excluded = {why: n for why, n in sorted(zip(self._reasons, counts, strict=False)) if n}
            counted.append(
                TableCount(
                    table=name,
                    rows=stop - first,
                    stored=stop - first - sum(counts),
                    excluded=excluded,
                )
            )
        return counted

    def problems(self) -> list[Problem]:
        return [
            Problem(problem=problem, count=count, action=action)
            for (problem, action), count in sorted(self._problems.items())
        ]
