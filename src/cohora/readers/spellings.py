"""One id, written in two ways. Taken for two, it would part a patient from their records."""

from collections.abc import Callable

import polars as pl

from cohora.errors import CohoraError
from cohora.readers.ledger import ROW, Ledger

ADVICE = "Write the ids the same way in both: a spreadsheet keeps them only if they are text."


def loosely(ids: pl.Expr) -> pl.Expr:
    """What is left of an id after a spreadsheet, a number format or a wrong encoding."""
    whole = ids.cast(pl.String).str.normalize("NFC").str.replace(r"\.00?$", "")
    bare = whole.str.replace_all(r"[^\x21-\x7e]|[,.']", "").str.to_lowercase()
    return bare.str.strip_chars_start("0")


class Spellings:
    """Finds patient ids that are alike, and that no one table tells apart."""

    def __init__(self, patients: pl.DataFrame, ledger: Ledger) -> None:
        loose = patients.with_columns(loose=loosely(pl.col("patient_id")))
        self._alike = loose.filter(pl.col("loose").is_duplicated())
        self._ledger = ledger
        self._seen: list[pl.DataFrame] = []

    def watch(self, events: pl.DataFrame) -> None:
        if self._alike.height:
            rows = events.select("subject_id", ROW).join(self._alike, on="subject_id")
            rows = rows.with_columns(table=self._ledger.table_of(rows[ROW]))
            self._seen.append(rows.group_by("loose", "patient_id", "table").agg(pl.col(ROW).min()))

    def check(self, locate: Callable[[int], str]) -> None:
        if not self._seen:
            return
        seen = pl.concat(self._seen).sort("loose", ROW)
        apart = seen.filter((pl.len() == pl.col("table").n_unique()).over("loose"))
        if apart.height:
            one, other = apart.unique("patient_id", keep="first", maintain_order=True)[
                :2
            ].to_dicts()
            raise CohoraError(
                f"{locate(one[ROW])} has patient {one['patient_id']!r}, and {locate(other[ROW])} "
                f"has {other['patient_id']!r}, which looks like the same id. {ADVICE}"
            )


def check_visits(strays: pl.DataFrame, visits: pl.DataFrame, locate: Callable[[int], str]) -> None:
    """Stop if a fact's visit is missing only because its id is written in another way."""
    loose = loosely(pl.col("visit_id")).alias("loose")
    alike = strays.select("subject_id", "visit_id", ROW, loose).join(
        visits.select("subject_id", loose, listed="visit_id"), on=["subject_id", "loose"]
    )
    if alike.height:
        first = alike.sort(ROW).row(0, named=True)
        raise CohoraError(
            f"{locate(first[ROW])} has visit {first['visit_id']!r}, and the patient's visits "
            f"have {first['listed']!r}, which looks like the same id. {ADVICE}"
        )
