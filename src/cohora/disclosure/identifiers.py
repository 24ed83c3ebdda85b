"""Keeps patient-level rows out of aggregate files."""

from collections.abc import Iterable

from cohora.errors import CohoraError

IDENTIFIERS = frozenset({"patient_id", "subject_id", "visit_id"})


def refuse_identifiers(columns: Iterable[str], where: str) -> None:
    for column in columns:
        if column.lower().replace(" ", "_") in IDENTIFIERS:
            raise CohoraError(
                f"{where} has the column {column!r}, but a report holds aggregates only. "
                "Aggregate the rows, or write them under patients/."
            )
