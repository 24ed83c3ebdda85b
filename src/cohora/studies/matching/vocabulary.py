"""Checks that the model recognises the codes and categories of each feature family."""

from collections.abc import Iterator

import polars as pl

from cohora.features import families
from cohora.features.named import COUNT
from cohora.features.naming import feature_names, get_descriptions
from cohora.records import Records
from cohora.records import events as ev
from cohora.records.concepts import CONCEPT
from cohora.studies.matching.diagnostics import MIN_PATIENTS, Mismatch, Trained

_CODE, _FAMILY = pl.col("code"), pl.col("family")
_EXPECTED, _OBSERVED = pl.col("expected"), pl.col("observed")
_FEW_KNOWN = 0.1
# A code that this many patients should have is absent by chance under 1% of the time.
_MIN_EXPECTED = 5
_FATAL_FRACTION, _WARNING_FRACTION = 0.25, 0.05
# Translation between ICD revisions changes many leaf codes and keeps their ancestors.
_HIERARCHICAL = (families.DIAGNOSES, families.PROCEDURES, families.CONCEPTS)
_HIERARCHICAL_FRACTION = 0.5
# What a reader stores for a stay whose type or disposition it was not told.
_FALLBACK_CODES = [ev.ADMISSION + "inpatient", ev.DISCHARGE + ev.OTHER_DISPOSITION]
_NOT_CLINICAL = "|".join(
    [
        f"^(?:{ev.ADMISSION}|{ev.DISCHARGE}|{ev.VISIT_START}|{ev.VISIT_END})",
        f"^(?:{ev.SEX}|{ev.ETHNICITY}|{ev.SITE}|{ev.AGE}$|{CONCEPT})",
        ev.LABS,
        ev.MEDICINES,
    ]
)


def find_foreign_codes(model: Trained, found: pl.DataFrame, patients: int) -> Iterator[Mismatch]:
    """Find that the model knows next to none of the clinical codes, of any family."""
    is_clinical = (pl.col("statistic") == COUNT) & ~_CODE.str.contains(_NOT_CLINICAL)
    trained = model.columns.filter(is_clinical).unique("code", keep="first")
    found = found.filter(is_clinical).group_by("code").agg(pl.col("patients").max())
    known = _CODE.is_in(trained["code"].implode())
    expected = int(trained["patients"].sum()) / model.patients * patients
    seen, unknown = (int(found.filter(side)["patients"].sum()) for side in (known, ~known))
    if expected >= patients and seen < _FEW_KNOWN * min(expected, unknown):
        yield Mismatch(
            "The model knows next to none of the codes in these records, so its risks would "
            "mislead. Write them as the training records did (see --map), or train a model on "
            "these.",
            is_fatal=patients >= MIN_PATIENTS or (seen == 0 and unknown >= 3),
        )


def find_renamed_families(
    model: Trained, found: pl.DataFrame, patients: int, records: Records
) -> Iterator[Mismatch]:
    """Find each family whose known codes have given way to unknown ones.

    Known codes that are only absent may reflect another case mix, and unknown codes that are only
    added are rare or new ones. A renaming shows as both.
    """
    keys = ["family", "code", "detail", "statistic"]
    expected = _count_patients(model.columns).select(
        *keys, expected=pl.col("patients") / model.patients * patients
    )
    observed = _count_patients(found).select(*keys, observed="patients")
    counts = expected.join(observed, on=keys, how="full", coalesce=True)
    # A renamed code loses its doses and results too, and the message should name the cause.
    counts = counts.sort(_FAMILY.is_in([families.DOSES, families.TEXT_RESULTS]), *keys)
    # Each test has a vocabulary of text results of its own.
    test = pl.when(_FAMILY == families.TEXT_RESULTS).then(_CODE).alias("test")
    reported = set[str]()
    for (family, _), table in counts.fill_null(0).group_by(_FAMILY, test, maintain_order=True):
        mismatch = _compare_family(str(family), table, model, patients, records)
        if mismatch and (mismatch.is_fatal or family not in reported):
            reported.add(str(family))
            yield mismatch


def _count_patients(columns: pl.DataFrame) -> pl.DataFrame:
    """Count the patients with each code, text result and dose unit, over all windows."""
    columns = columns.with_columns(families.get_feature_family()).filter(
        (pl.col("statistic") == COUNT) | (_FAMILY == families.DOSES), _FAMILY != families.AGES
    )
    statistic = pl.when(_FAMILY == families.DOSES).then(pl.lit("last")).otherwise("statistic")
    groups = columns.group_by("family", "code", "detail", statistic=statistic)
    return groups.agg(pl.col("patients").max())


def _compare_family(
    family: str, table: pl.DataFrame, model: Trained, patients: int, records: Records
) -> Mismatch | None:
    is_new = (_EXPECTED == 0) | _CODE.is_in(_FALLBACK_CODES)
    table = table.with_columns(unknown=(_OBSERVED - _EXPECTED).clip(0) * is_new)
    expected, observed, unknown = table.select("expected", "observed", "unknown").sum().row(0)
    if not expected or not unknown:
        return None
    recognised, is_hierarchical = observed - unknown, family in _HIERARCHICAL
    # Shorter histories hold fewer codes of every kind.
    scale = min(1, observed / expected)
    vanished = table.filter(_OBSERVED == 0, _EXPECTED * scale >= _MIN_EXPECTED)
    lost = float(vanished["expected"].sum()) / expected
    lost = lost if unknown >= lost * expected * scale / 2 else 0
    is_foreign = recognised < _FEW_KNOWN * min(expected, unknown)
    if patients >= MIN_PATIENTS:
        limit = _HIERARCHICAL_FRACTION if is_hierarchical else _FATAL_FRACTION
        is_certain = lost >= limit or (is_foreign and min(expected, unknown) >= 2 * _MIN_EXPECTED)
        is_diluted = recognised < min(expected / 2, unknown) and unknown >= MIN_PATIENTS
        is_possible = not is_hierarchical and (lost >= _WARNING_FRACTION or is_diluted)
    else:
        is_possible = is_foreign and not is_hierarchical and expected >= 0.9 * patients
        is_certain = is_possible and min(expected, unknown) >= _MIN_EXPECTED
    if not (is_certain or is_possible):
        return None
    known = table.filter(_EXPECTED > _OBSERVED).sort(_OBSERVED - _EXPECTED, maintain_order=True)
    new = table.filter(pl.col("unknown") > 0).sort("unknown", descending=True, maintain_order=True)
    is_fatal = is_certain and model.relies_on(family)
    names = (
        f": it knows {_list_names(known, records)}, and these have {_list_names(new, records)}"
        if known.height
        else ""
    )
    return Mismatch(
        f"The model does not recognise {'the' if is_certain else 'some'} {family} in these "
        f"records{names}. Its risks {'would' if is_fatal else 'may'} mislead. Write them as the "
        "training records did (see --map), or train a model on these.",
        is_fatal,
    )


def _list_names(columns: pl.DataFrame, records: Records) -> str:
    names = feature_names(columns.head(3), get_descriptions(records))
    return ", ".join(f'"{name}"' for name in names)
