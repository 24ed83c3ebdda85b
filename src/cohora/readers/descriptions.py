"""Chooses each code's description, and counts the patients whose rows share it."""

import polars as pl

from cohora import codes

_MAX_PATIENTS = 1000
"""Patients are counted up to this number, which is above any threshold for publication."""
_MAX_PENDING_ROWS = 1_000_000
_PAIR = ["code", "description"]


class Descriptions:
    def __init__(self) -> None:
        schema = {"code": pl.String, "description": pl.String, "patient": pl.UInt64}
        self._batches = [pl.DataFrame(schema=schema)]

    def record_batch(self, facts: pl.DataFrame) -> None:
        described = facts.select(*_PAIR, patient=pl.col("patient_id").hash())
        self._batches.append(described.drop_nulls().unique())
        if sum(map(len, self._batches[1:])) > max(_MAX_PENDING_ROWS, len(self._batches[0])):
            self._batches = [self._merge_batches()]

    def describe_codes(self, stored: pl.Series, dictionary: pl.DataFrame | None) -> pl.DataFrame:
        """`code, description, description_patients` for each of the `stored` codes.

        An official name comes first, then the source's `dictionary`, and then the description that
        most patients' rows carry. Only that has a count of patients.
        """
        shared = (
            self._merge_batches()
            .group_by(_PAIR)
            .agg(patient_count=pl.len().cast(pl.Int64))
            .sort(-pl.col("patient_count"), "description")
            .unique("code", keep="first")
        )
        listed = (shared.clear() if dictionary is None else dictionary).group_by("code")
        name = pl.coalesce("official", "listed")
        return (
            pl.DataFrame({"code": stored, "official": codes.names(stored)})
            .join(listed.agg(listed=pl.min("description")), on="code", how="left")
            .join(shared, on="code", how="left")
            .select(
                "code",
                description=pl.coalesce(name, "description"),
                description_patients=pl.when(name.is_null()).then("patient_count"),
            )
        )

    def _merge_batches(self) -> pl.DataFrame:
        distinct = pl.concat(self._batches).unique()
        return distinct.filter(pl.int_range(pl.len()).over(_PAIR) < _MAX_PATIENTS)
