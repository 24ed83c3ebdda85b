"""Choosing a tree's columns from the training records, and checking that new records have them."""

import warnings
from collections.abc import Mapping, Sequence

import polars as pl

from cohora.cohorts.conditions import is_covered
from cohora.errors import CohoraError, CohoraWarning
from cohora.features import abnormal
from cohora.features.diagnoses import main_revision
from cohora.features.named import feature_code
from cohora.features.presence import Coding, Kind, is_kind
from cohora.records import Records
from cohora.records import events as ev
from cohora.studies.phenotypes.settings import Settings

_TOO_MANY_FOR_CHANCE = 20
# A code that so many patients should have is absent by chance less than once in 20,000 times.
_MIN_EXPECTED_PATIENTS = 10
_MAX_ABSENT_FRACTION = 0.25
_CODE = pl.col("code")
_VOCABULARY = _CODE.str.extract("^([^/]*)/").fill_null("plain codes")


def choose_coding(records: Records, training: pl.DataFrame, settings: Settings) -> Coding:
    include = list(dict.fromkeys(settings.include))
    if "diagnoses" in include and not _has(records, "diagnoses") and _has(records, "other"):
        # Such as a table of events whose codes are the hospital's own.
        include[include.index("diagnoses")] = "other"
    if absent := [kind for kind in include if not _has(records, kind)]:
        present = [kind for kind in ("drugs", "labs", "procedures") if _has(records, kind)]
        fix = f"Add --set phenotypes.include={','.join(present)}" if present else "Add their table"
        raise CohoraError(f"These records ({records.info.source}) hold no {absent[0]}. {fix}.")
    systems = set(records.codes.select(_VOCABULARY).to_series())
    if "procedures" in include and {"ICD9Proc", "ICD10PCS"} <= systems:
        raise CohoraError(
            "The procedures are partly in ICD-9 and partly in ICD-10, and cannot be translated, so "
            "the tree would split by coding era. Take procedures out of phenotypes.include."
        )
    icd = main_revision(records, training) if settings.icd == "auto" else settings.icd
    ranges = abnormal.usual_ranges(records, training).rows() if "labs" in include else []
    return Coding(
        include=include,
        level=settings.level,
        revision="ICD9CM" if icd == "icd9" else "ICD10CM" if icd == "icd10" else None,
        age_bands=settings.age_bands,
        ranges=ranges,
        by_domain=True,
    )


def covered_by(within: Sequence[str], records: Records, coding: Coding) -> frozenset[str]:
    """The columns that say no more than that a patient is in the sub-cohort."""
    if not within:
        return frozenset()
    columns = coding.columns(records)
    inside = columns.filter(is_covered(within, records).all().over("column"))
    return frozenset(inside["column"])


def check_match(used: Sequence[str], coding: Coding, records: Records) -> None:
    """Raise if the tree's codes could not be seen in these records, whoever their patients are."""
    tree = pl.DataFrame({"code": used})
    columns = coding.columns(records).select(code="column")
    many = records.info.patients >= _TOO_MANY_FOR_CHANCE
    for kind in coding.include:
        is_of_kind = coding.is_kind(kind, records)
        if (own := tree.filter(is_of_kind)).is_empty():
            continue
        if kind == "demographics":
            for fact in own.select(_VOCABULARY).to_series().unique().sort():
                pattern = f"^(?:{ev.AGE}|{ev.BIRTH})$" if fact == ev.AGE else f"^{fact}/"
                if not records.codes["code"].str.contains(pattern).any():
                    _mismatch(f"The tree uses {fact.lower()}, and these records have none", many)
        elif records.codes.filter(is_of_kind).is_empty():
            words = "codes of the hospital's own" if kind == "other" else kind
            _mismatch(f"The tree was grown on {words}, and these records have none", many)
        elif kind == "labs":
            _check_tests(own["code"].str.replace("//[a-z]+$", ""), coding, records, many)
        else:
            here = columns.filter(is_of_kind)
            known, given = (set(one.select(_VOCABULARY).to_series()) for one in (own, here))
            if not known & given or (many and not set(own["code"]) & set(here["code"])):
                _mismatch(
                    f"The tree's codes are like {own['code'][0]}, and these records have none of "
                    f"them, but codes like {here['code'].min()!s}",
                    refuse=True,
                )


def check_vocabulary(
    prevalence: Mapping[str, float], coding: Coding, records: Records, index: pl.DataFrame
) -> None:
    """Raise if codes that the patients of `index` should have occur nowhere in `records`.

    Such codes were renamed or not extracted, and every path through them would stop too soon.
    """
    patient_count = index["subject_id"].n_unique()
    tree = pl.DataFrame(
        {
            "code": list(prevalence),
            "expected": [rate * patient_count for rate in prevalence.values()],
        },
        {"code": pl.String, "expected": pl.Float64},
    )
    for kind in coding.include:
        if kind == "demographics":
            continue
        of_kind = tree.filter(coding.is_kind(kind, records))
        if of_kind.is_empty():
            continue
        if kind == "labs":
            # A source may append a unit or a range to the test's code.
            of_kind = of_kind.with_columns(_CODE.str.replace("//[a-z]+$", ""))
            recorded = records.codes.select(feature_code(_CODE).str.replace_all(">", "%3E"))
            tests = of_kind["code"]
            present = tests.filter(
                [recorded.to_series().str.starts_with(test).any() for test in tests]
            )
        else:
            present = coding.columns(records)["column"]
        absent = of_kind.filter(~_CODE.is_in(present.implode()))
        # If all the codes of a kind are absent, they count together.
        expected = (
            pl.col("expected").sum() if absent.height == of_kind.height else pl.col("expected")
        )
        absent = absent.filter(expected >= _MIN_EXPECTED_PATIENTS)
        # Another case mix may lack a few diagnoses, but not a routine test.
        limit = 0 if kind == "labs" else _MAX_ABSENT_FRACTION * float(of_kind["expected"].sum())
        if float(absent["expected"].sum()) > limit:
            examples = absent.sort("expected", descending=True, maintain_order=True)["code"].head(3)
            cause = f"These records lack common codes of the tree, such as {', '.join(examples)}"
            _mismatch(cause, refuse=True)


def _check_tests(tests: pl.Series, coding: Coding, records: Records, many: bool) -> None:
    ranged = coding.usual_ranges.filter(pl.col("test").is_in(tests.implode()))
    here = abnormal.units(records).filter(pl.col("test").is_in(ranged["test"].implode()))
    familiar = here.join(ranged, on=["test", "unit"], how="semi")["test"]
    if converted := sorted(set(here["test"]) - set(familiar)):
        _mismatch(f"These records give {converted[0]} in another unit than the tree's", refuse=True)
    if absent := sorted(set(ranged["test"]) - set(here["test"])):
        _mismatch(
            f"The tree uses {absent[0]}, and no patient here has it", many and here.is_empty()
        )


def _has(records: Records, kind: Kind) -> bool:
    return not records.codes.filter(is_kind(kind, records.concepts)).is_empty()


def _mismatch(cause: str, refuse: bool) -> None:
    if refuse:
        raise CohoraError(f"{cause}. Write them as in the training records, or grow a new tree.")
    message = f"{cause}. If that is a gap in the records, the paths stop too soon."
    warnings.warn(message, CohoraWarning, stacklevel=5)
