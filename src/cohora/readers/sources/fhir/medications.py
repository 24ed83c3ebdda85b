"""Medications, which name the drugs that other resources refer to."""

import polars as pl

from cohora.readers.declared import Feed
from cohora.readers.sources.fhir import links
from cohora.readers.sources.fhir.versions import SUPERSEDED, VersionIndex

_DRUG = {"drug": "code", "drug_name": "description"}
_SCOPES = (("file",), ("server",), ())
"""Where to look for an id that several Medications have, nearest first."""


class MedicationIndex:
    def __init__(self, rows: pl.DataFrame | None, versions: VersionIndex) -> None:
        """`rows` are the flat Medications, or None if the export has none."""
        self.feeds: list[Feed] = []
        self._lookups: dict[tuple[str, ...], pl.DataFrame] = {}
        if rows is None:
            return
        # A Medication's deletion does not undo the orders that name it.
        versions.resolve_rows("Medication", rows)
        rows = versions.add_state(rows)
        reason = pl.col("state").fill_null("only names a drug")
        self.feeds.append(
            links.build_frame_feed("Medication", rows.with_columns(reason=reason), [])
        )
        is_current = pl.col("state").ne_missing(SUPERSEDED)
        has_one_current = is_current.sum().over("id") == 1
        rows = rows.with_columns(
            pl.when(has_one_current)
            .then(pl.col(column).filter(is_current).first().over("id"))
            .otherwise(column)
            .alias(name)
            for name, column in _DRUG.items()
        )
        for scope in _SCOPES:
            names = links.list_names(rows, *scope, *_DRUG).drop_nulls("drug")
            names = names.sort("drug_name").unique(["name", *scope, "drug"], keep="last")
            self._lookups[scope] = links.drop_ambiguous(names, "name", *scope)

    def add_drug(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Fill `code` and `description` from the Medication that `medication` refers to."""
        for scope, names in self._lookups.items():
            rows = (
                links.join_names(rows, "medication", names, *scope)
                .with_columns(pl.coalesce(column, name) for name, column in _DRUG.items())
                .drop(*_DRUG)
            )
        return rows.with_columns(pl.coalesce("code", "named"))
