"""Checks that new records are like a model's training records.

To a model, a test under another name or unit is a test that was not taken, and nothing in its
risks would show that. Each check returns its diagnostics: `predict` passes them to `raise_or_warn`,
and `validate` reports them.
"""

import polars as pl

from cohora.errors import CohoraError
from cohora.features.billing import is_billing_code
from cohora.features.extraction import Extracted
from cohora.features.profile import profile
from cohora.records import Records
from cohora.studies.matching import completeness, measurements, vocabulary
from cohora.studies.matching.diagnostics import Mismatch, Trained, raise_or_warn

__all__ = [
    "Mismatch",
    "Trained",
    "find_feature_mismatches",
    "find_profile_mismatches",
    "find_record_mismatches",
    "raise_or_warn",
]


def find_record_mismatches(model: Trained, records: Records) -> list[Mismatch]:
    """Run the checks that need no index times. Raise if `records` cannot be scored at all."""
    info = records.info
    if model.dated != (info.time != "order"):
        kinds = {True: "have dates", False: "give only the order of visits"}
        raise CohoraError(
            f"The model was trained on records that {kinds[model.dated]} ({model.source}), and "
            f"these {kinds[not model.dated]} ({info.source}). Train a model on records like these."
        )
    mismatches = list(completeness.find_absent_tables(model, records))
    mismatches += completeness.find_absent_concepts(model, records)
    if model.coverage:
        mismatches += completeness.find_truncation(model, model.coverage, records)
    return mismatches


def find_feature_mismatches(
    model: Trained, features: Extracted, records: Records, index: pl.DataFrame | None = None
) -> list[Mismatch]:
    """Check the `features` of the histories of `index`, which a model with a coverage needs."""
    patients = len(set(features.patients.tolist()))
    found = profile(features, model.columns)
    return find_profile_mismatches(model, found, patients, records, index)


def find_profile_mismatches(
    model: Trained, found: pl.DataFrame, patients: int, records: Records, index: pl.DataFrame | None
) -> list[Mismatch]:
    """Run `find_feature_mismatches` on `found`, the features' profile."""
    tests = model.columns.filter(~is_billing_code(records) | (not model.allows_unbilled))
    measured = found.filter(~is_billing_code(records) | (not model.allows_unbilled))
    mismatches = [
        *measurements.find_name_mismatches(tests, measured, patients, records, model.key_tests),
        *measurements.find_value_mismatches(tests, measured, records),
        *vocabulary.find_foreign_codes(model, found, patients),
        *vocabulary.find_renamed_families(model, found, patients, records),
        *completeness.find_absent_details(model, found, patients),
    ]
    if model.coverage and index is not None:
        mismatches += completeness.find_absent_families(model, model.coverage, records, index)
    return mismatches
