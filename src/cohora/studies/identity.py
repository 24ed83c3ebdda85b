"""Checksums that show whether an id stands for the same patient in two extracts."""

import polars as pl

from cohora.records import Records
from cohora.records import events as ev
from cohora.records.parts import by_part

CHECKSUMS = ("birth_checksum", "first_visit_checksum")
# Dozens of days in a lifetime share each checksum, so it does not reveal a date.
_MODULUS = 997
_MAX_CHANCE_AGREEMENT = 0.5


def compute_checksums(records: Records, index: pl.DataFrame) -> pl.DataFrame:
    """Return `patient_id` and `CHECKSUMS` for the patients of `index`."""
    is_birth = pl.col("code") == ev.BIRTH
    is_first = ev.is_start() if records.info.visits else ev.is_care()
    day = ev.day("time").cast(pl.Int64)

    def compute_part(part: Records) -> pl.DataFrame:
        return pl.concat(
            events.group_by("subject_id").agg(
                birth_checksum=day.filter(is_birth).min() % _MODULUS,
                first_visit_checksum=day.filter(~is_birth).min() % _MODULUS,
            )
            for events in part.shards(is_birth | is_first)
        )

    checksums = pl.concat(by_part(records, compute_part, light=bool(records.info.visits)))
    patients = index.select("patient_id", "subject_id").unique()
    return patients.join(checksums, on="subject_id").drop("subject_id").sort("patient_id")


def find_same_patients(current: pl.DataFrame, earlier: pl.DataFrame) -> set[str]:
    """Return the shared ids if their checksums agree well beyond chance, and else none."""
    for name in CHECKSUMS:
        left, right = (
            table.select("patient_id", name).drop_nulls() for table in (current, earlier)
        )
        pairs = left.join(right, on="patient_id")
        if pairs.is_empty():
            continue
        # Relative times give nearly every patient the same first day.
        frequencies = [table[name].value_counts(normalize=True) for table in (left, right)]
        both = frequencies[0].join(frequencies[1], on=name)
        chance = float((both["proportion"] * both["proportion_right"]).sum())
        agreement = (pairs[name] == pairs[f"{name}_right"]).sum() / pairs.height
        if chance <= _MAX_CHANCE_AGREEMENT and agreement >= (1 + chance) / 2:
            return set(current["patient_id"]) & set(earlier["patient_id"])
    return set()
