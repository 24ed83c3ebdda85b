"""Checks that the records hold the feature families and the length of history that training had."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import polars as pl

from cohora.features import families
from cohora.features.billing import get_billing_status, is_billing_code
from cohora.features.coverage import (
    OBSERVED_FROM,
    VISITS,
    Coverage,
    compute_spans,
    describe_histories,
    read_first_times,
)
from cohora.records import Records
from cohora.records.concepts import CONCEPT, get_concept_features
from cohora.studies.matching.diagnostics import (
    MIN_PATIENTS,
    PREVALENT_FRACTION,
    Mismatch,
    Trained,
)

_ESSENTIAL = (families.DIAGNOSES, families.LABS)
_PREVALENT = (*_ESSENTIAL, families.MEDICINES, families.AGES, "sexes")
_DATED = (families.DIAGNOSES, families.LABS, families.MEDICINES)
_FEW_OBSERVED = 0.1
# A family that few patients have is called absent only if this many should have had it.
_MIN_EXPECTED = 50
_MAX_SPAN_RATIO = 1 / 3
_MAX_START_GAP = timedelta(days=90)
_MIN_FIRST_STAY_DAYS = 180
_EARLY_FRACTION, _MAX_EARLY_RATIO = 0.2, 0.65
_FAMILY = pl.col("family")


def find_absent_tables(model: Trained, records: Records) -> Iterator[Mismatch]:
    """Find the main families that most training patients had, and that `records` lack entirely."""
    prevalent = set(model.columns.filter("usual").select(families.get_code_family()).to_series())
    present = set(records.codes.select(families.get_code_family()).to_series())
    # With a coverage, `find_absent_families` judges the families that depend on the history.
    for family in [families.LABS] if model.coverage else _PREVALENT:
        if family in prevalent - present:
            is_fatal = family in _ESSENTIAL and records.info.patients >= MIN_PATIENTS
            yield _describe_absence(family, "none", is_fatal)


def find_absent_concepts(model: Trained, records: Records) -> Iterator[Mismatch]:
    """Find that the model uses an OMOP hierarchy, and `records` were read without one."""
    is_used = model.columns.filter("usual")["code"].str.starts_with(CONCEPT).any()
    members = get_concept_features(records.concepts)["member"]
    if is_used and not members.str.starts_with(CONCEPT).any():
        family = families.CONCEPTS
        yield _describe_absence(f"{family} (concept_ancestor)", "none", model.relies_on(family))


def find_absent_families(
    model: Trained, coverage: Coverage, records: Records, index: pl.DataFrame
) -> Iterator[Mismatch]:
    """Find the families that histories like those of `index` had in training, and these lack."""
    rows = describe_histories(read_first_times(records, index["subject_id"]), index)
    rows = rows.unique("subject_id", keep="last", maintain_order=True)
    status = get_billing_status(records, rows)
    is_unbilled = status["billed_from"].is_not_null() & ~status["is_billed"] & model.allows_unbilled
    rows = rows.with_columns(is_unbilled=is_unbilled)
    used = model.columns.filter(families.get_feature_family().is_not_null())
    billing = set(
        used.filter(is_billing_code(records)).select(families.get_code_family()).to_series()
    )
    present = set(records.codes.select(families.get_code_family()).to_series())
    # If every training row had earlier visits, the main families are still due at a first one.
    # Billing codes are not, as they may all have come from those earlier visits.
    first_visit = coverage.first_visit or {
        family: coverage.returning.get(family, 0)
        for family in (*_PREVALENT, "ethnicities")
        if family not in billing
    }
    for family in sorted(set(used.select(families.get_code_family()).to_series().drop_nulls())):
        if family == families.LABS and any(find_absent_tables(model, records)):
            continue
        is_pending = pl.col("is_unbilled") & (family in billing)
        probability = (
            pl.when("is_returning")
            .then(coverage.returning.get(family, 0))
            .otherwise(~is_pending * first_visit.get(family, 0))
        )
        expected, expected_billed, observed = rows.select(
            expected=probability.sum(),
            billed=probability.filter(~is_pending).sum(),
            observed=pl.col("families").list.contains(family).sum(),
        ).row(0)
        is_prevalent = expected >= PREVALENT_FRACTION * rows.height
        is_absent = family not in present
        is_certain = (is_prevalent and rows.height >= MIN_PATIENTS) or (
            is_absent and expected_billed >= _MIN_EXPECTED
        )
        is_possible = is_absent and is_prevalent and family in _PREVALENT
        if observed <= _FEW_OBSERVED * expected and (is_certain or is_possible):
            is_fatal = is_certain and (family in _ESSENTIAL or model.relies_on(family))
            amount = "none" if is_absent else "next to none before their index times"
            yield _describe_absence(family, amount, is_fatal)


def find_absent_details(model: Trained, found: pl.DataFrame, patients: int) -> Iterator[Mismatch]:
    """Find codes that are as prevalent as in training, but lack their doses, results or ranks."""
    columns = model.columns.with_columns(families.get_feature_family())
    found = found.with_columns(families.get_feature_family())
    for family in (families.DOSES, families.TEXT_RESULTS, families.PRINCIPAL_FLAGS):
        if patients < MIN_PATIENTS or family in found["family"]:
            continue
        detailed = columns.filter(family == _FAMILY).group_by("code").agg(pl.col("patients").max())
        total, observed = (
            table.group_by("code").agg(pl.col("patients").max().alias(name))
            for table, name in ((columns, "total"), (found, "observed"))
        )
        counts = detailed.join(total, on="code").join(observed, on="code")
        expected = (counts["patients"] / counts["total"] * counts["observed"]).sum()
        if expected >= MIN_PATIENTS:
            # Only stays may have ranks, and the stays here may all be unbilled.
            is_optional = family == families.PRINCIPAL_FLAGS and expected < 2 * patients
            yield _describe_absence(family, "none", model.relies_on(family) and not is_optional)


def _describe_absence(family: str, amount: str, is_fatal: bool) -> Mismatch:
    return Mismatch(
        f"The model was trained on records with {family}, and these have {amount}, so its risks "
        f"{'would' if is_fatal else 'may'} mislead. Add the {family}, or train a model without "
        "them.",
        is_fatal,
    )


def find_truncation(model: Trained, coverage: Coverage, records: Records) -> Iterator[Mismatch]:
    """Find that the extract, or one of its tables, spans far less time than training's did."""
    training_span = coverage.span_days.get(VISITS)
    if training_span is None or records.info.patients < MIN_PATIENTS:
        return
    first_times = read_first_times(records, records.patients["subject_id"])
    spans = compute_spans(first_times, records, MIN_PATIENTS)
    if (span := spans.get(VISITS)) is None:
        return
    if span < min(_MAX_SPAN_RATIO * training_span, coverage.lookback_days):
        if not (
            _begins_with_training(coverage, span, records)
            or _are_new_patients(first_times, span, records)
        ):
            yield Mismatch(
                f"These records span about {span:,.0f} days, and the training records spanned "
                f"{training_span:,.0f}. The extract seems to be cut, and without their earlier "
                "history, returning patients would get wrong risks. Extract each patient's whole "
                "record. If all these patients are new, give their dates of registration, in the "
                'map as:\n\n[patients]\nobserved_from = "COLUMN"',
                is_fatal=True,
            )
        return
    for family in _DATED:
        was_complete = coverage.span_days.get(family, 0) >= (1 - _MAX_SPAN_RATIO) * training_span
        days = spans.get(family, span)
        if was_complete and days < min(_MAX_SPAN_RATIO * span, coverage.lookback_days):
            yield Mismatch(
                f"The {family} in these records span about {days:,.0f} days, and the visits "
                f"{span:,.0f}; in training they spanned about the same time. That table seems to "
                f"be cut. Extract the earlier {family} too.",
                model.relies_on(family),
            )


def _begins_with_training(coverage: Coverage, span: float, records: Records) -> bool:
    """Return whether the records only end early, and so lack no history that training had."""
    if coverage.start_month is None or records.info.end is None:
        return False
    training_start = datetime.strptime(coverage.start_month, "%Y-%m")
    return abs(records.info.end - timedelta(span) - training_start) <= _MAX_START_GAP


def _are_new_patients(first_times: pl.DataFrame, span: float, records: Records) -> bool:
    """Return whether the records show that a short span is due to newly registered patients."""
    assert records.info.end is not None
    start = records.info.end - timedelta(days=span)
    visits, registered = (first_times.filter(name == _FAMILY) for name in (VISITS, OBSERVED_FROM))
    # An OMOP period is usually derived from the first event, and one date for all is the cut's.
    if not records.info.source.startswith("OMOP") and registered["time"].dt.date().n_unique() > 1:
        is_recent = registered["time"] >= start - timedelta(days=max(span, 30))
        if is_recent.sum() >= 0.9 * visits.height:
            return True
    # Over many months, a cut extract would show some of its patients again.
    if span >= _MIN_FIRST_STAY_DAYS and (visits["visit_count"] > 1).sum() <= 0.05 * visits.height:
        return True
    # After a cut, a patient's visits fall anywhere in the span, so one with several is soon seen.
    # New patients first appear evenly. Where few patients return, the two look alike.
    is_early = pl.col("time") <= start + timedelta(days=_EARLY_FRACTION * span)
    probability = 1 - (1 - _EARLY_FRACTION) ** pl.col("visit_count").cast(pl.Float64)
    observed, expected, variance = visits.select(
        observed=is_early.sum(),
        expected=probability.sum(),
        variance=(probability * (1 - probability)).sum(),
    ).row(0)
    return bool(observed < min(_MAX_EARLY_RATIO * expected, expected - 2 * variance**0.5))
