"""Corrections to times and values that can be decided only once every table has been read."""

import polars as pl

from cohora.readers import midnights, sentinels
from cohora.readers.ledger import ROW, Ledger
from cohora.records import events as ev
from cohora.records import time_zones
from cohora.records.time_zones import OFFSET
from cohora.records.writer import StoreWriter

# A patient's calendar days are those of the hospital, whose zone the visits show best.
_VISIT_WEIGHT = 1000


class Corrections:
    """Gathers statistics while tables are read, and then corrects each shard by them."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._clock_counts: list[pl.DataFrame] = []
        self._magnitudes: list[pl.DataFrame] = []
        self._offset_counts: list[pl.DataFrame] = []
        self._date_only = self._sentinels = pl.DataFrame()
        self.zones: list[str] = []
        """The time zones of the records, the main one first."""
        self.patient_zones: list[pl.DataFrame] = []
        """`subject_id, zone`, if the records have more than one zone."""

    def record_batch(self, table_index: int, encoded: pl.DataFrame) -> None:
        """`encoded` holds one table's events, as `StoreWriter.add` returns them."""
        counts = midnights.count_clock_times(encoded)
        self._clock_counts.append(counts.with_columns(table=pl.lit(table_index, pl.Int64)))
        if encoded["numeric_value"].count():
            self._magnitudes.append(sentinels.count_magnitudes(encoded))
        if encoded[OFFSET].count():
            counts = pl.concat([*self._offset_counts, time_zones.count_offsets(encoded)])
            self._offset_counts = [counts.group_by("instant", OFFSET).sum()]

    def resolve_statistics(self, writer: StoreWriter) -> None:
        if self._clock_counts:
            counts = writer.decode_columns(pl.concat(self._clock_counts), "code")
            self._date_only = midnights.find_date_only_codes(counts)
        if self._magnitudes:
            counts = writer.decode_columns(pl.concat(self._magnitudes), "code", "unit")
            self._sentinels = sentinels.find_sentinels(counts)
        if self._offset_counts:
            self.zones = time_zones.infer_zones(self._offset_counts[0])

    def correct_shard(self, events: pl.DataFrame) -> pl.DataFrame:
        if self._date_only.height:
            events = self._move_dates(events)
        if len(self.zones) > 1:
            events = self._convert_offsets(events)
        if self._sentinels.height:
            events = self._remove_sentinels(events)
        return events.drop(OFFSET, midnights.IS_CLOCK)

    def _move_dates(self, events: pl.DataFrame) -> pl.DataFrame:
        candidates = events.select(ROW, "code", midnight=midnights.is_midnight())
        candidates = candidates.with_row_index().filter("midnight")
        candidates = candidates.with_columns(table=self._ledger.table_of(candidates[ROW]))
        is_date = _mark_matches(events.height, candidates, self._date_only)
        self._ledger.note(
            "Dates written as midnight",
            int(is_date.sum()),
            "read as dates, and so known at the end of the day",
        )
        return events.with_columns(
            midnights.to_end_of_day(pl.lit(is_date)), pl.when(~is_date).then(OFFSET).alias(OFFSET)
        )

    def _convert_offsets(self, events: pl.DataFrame) -> pl.DataFrame:
        weight = pl.when(ev.is_start()).then(_VISIT_WEIGHT).otherwise(1).cast(pl.Int64)
        chosen = time_zones.choose_zones(events, self.zones, weight)
        self.patient_zones.append(chosen)
        zones = events.select("subject_id").join(
            chosen, "subject_id", "left", maintain_order="left"
        )
        converted = time_zones.convert_times(events, zones["zone"])
        self._ledger.note(
            "Times with another UTC offset than their patient's other times",
            int((converted != events["time"]).sum()),
            "converted to the time zone of the patient's visits",
        )
        return events.with_columns(time=converted)

    def _remove_sentinels(self, events: pl.DataFrame) -> pl.DataFrame:
        listed = pl.col("numeric_value").is_in(self._sentinels["numeric_value"].implode())
        candidates = events.select(self._sentinels.columns).with_row_index().filter(listed)
        is_sentinel = _mark_matches(events.height, candidates, self._sentinels)
        self._ledger.warn(
            "Placeholder results, such as 9999999", int(is_sentinel.sum()), "read as missing"
        )
        return events.with_columns(
            pl.when(~is_sentinel).then("numeric_value").alias("numeric_value")
        )


def _mark_matches(row_count: int, candidates: pl.DataFrame, keys: pl.DataFrame) -> pl.Series:
    """A mask with the `index` of each row of `candidates` that is among `keys`."""
    keys = keys.cast({name: candidates.schema[name] for name in keys.columns})
    matches = candidates.join(keys, on=keys.columns, how="semi", nulls_equal=True)
    return pl.repeat(False, row_count, eager=True).scatter(matches["index"], True)
