"""Replacement of codes and units as a store is read, for a model that knows other spellings."""

from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from cohora.records import events as ev
from cohora.records.units import LITERAL, canonicalize_unit, get_released_key

HOME, _OTHER = ev.DISCHARGE + "home", ev.DISCHARGE + ev.OTHER_DISPOSITION
_PAIRS = pl.Schema(dict.fromkeys(["code", "unit", "new_code", "new_unit"], pl.String()))


class Measurement(NamedTuple):
    """One spelling of a test and its unit that a model knows."""

    written_key: str
    """The key of the unit as the training records wrote it."""
    code: str | None
    """The model's code, if it differs from the store's."""
    unit_key: str
    """The model's unit key."""


@dataclass(frozen=True)
class Respelling:
    codes: dict[str, str]
    """Each stored code that the model spells differently, with the model's spelling."""
    measurements: dict[str, list[Measurement]]
    """The model's spellings of each stored test, the commonest first."""
    home_as_other: bool = False
    """Whether a discharge home reads as `other` if its written disposition is stored beside it."""

    def read_events(self, shard: pl.LazyFrame, where: pl.Expr | None) -> pl.DataFrame:
        """Return the respelled events of `shard` that meet `where`."""
        changes_codes = self.codes or self.home_as_other or self._get_test_codes()
        if where is not None and not changes_codes and "unit" not in where.meta.root_names():
            shard, where = shard.filter(where), None
        events = shard.collect()
        if self.home_as_other:
            code = pl.col("code")
            is_written = code.str.starts_with(ev.DISCHARGED_TO).any().over("subject_id", "time")
            other = pl.when((code == HOME) & is_written).then(pl.lit(_OTHER))
            events = events.with_columns(code=other.otherwise(code))
        pairs = events.select("code", "unit").unique().iter_rows()
        table = pl.DataFrame(
            [(*pair, *self._respell(*pair)) for pair in pairs], _PAIRS, orient="row"
        )
        events = (
            events.join(table, ["code", "unit"], "left", nulls_equal=True, maintain_order="left")
            .with_columns(code="new_code", unit="new_unit")
            .drop("new_code", "new_unit")
        )
        return events if where is None else events.filter(where)

    def respell_codes(self, table: pl.DataFrame) -> pl.DataFrame:
        """Return a table with a row for each `code`, under each spelling that it can be given."""
        code = pl.col("code")
        tests = pl.DataFrame(self._get_test_codes(), ["code", "new_code"], orient="row")
        renamed = table.join(tests.cast(pl.String), on="code").with_columns(code="new_code")
        both = [table.with_columns(code.replace(self.codes)), renamed.drop("new_code")]
        if self.home_as_other:
            both.append(table.filter(code == HOME).with_columns(code=pl.lit(_OTHER)))
        return pl.concat(both).unique("code", keep="first", maintain_order=True)

    def _get_test_codes(self) -> list[tuple[str, str]]:
        spellings = self.measurements.items()
        return [(code, known.code) for code, own in spellings for known in own if known.code]

    def _respell(self, code: str, unit: str | None) -> tuple[str, str | None]:
        known = self.measurements.get(code, [])
        # A model that has two spellings of one unit gets each result under its own.
        written, canonical = get_released_key(unit or ""), canonicalize_unit(unit or "")
        matches = [spelling for spelling in known if spelling.written_key == written] or [
            spelling for spelling in known if canonicalize_unit(spelling.written_key) == canonical
        ]
        if not matches:
            return self.codes.get(code, code), unit
        key = matches[0].unit_key
        return matches[0].code or code, LITERAL + key if key else None
