"""What the sites must have in common before they can learn together."""

import warnings
from collections.abc import Mapping, Sequence

import polars as pl

from cohora.errors import CohoraError, CohoraWarning
from cohora.features import agreement
from cohora.features.named import COUNT
from cohora.studies.multisite.messages import Features, Introduction
from cohora.studies.settings import Study


def check_alike(study: Study, sites: Mapping[str, Introduction]) -> None:
    if len({frozenset(about.codes) for about in sites.values()}) > 1:
        raise CohoraError(
            f"The sites take {study.task} to mean different codes. Write each code in full, as "
            "in ICD10CM/I50."
        )
    kinds = {about.dated: site for site, about in sites.items()}
    if len(kinds) > 1:
        raise CohoraError(
            f"The records of {kinds[True]} have dates, and those of {kinds[False]} give only the "
            "order of visits, so their features differ. Leave one kind out of the study."
        )


def settled(study: Study, sites: Mapping[str, Introduction]) -> Study:
    """The study with each "auto" of its features decided, so that all compute the same ones."""
    check_alike(study, sites)
    votes = {
        icd: sum(about.patients for about in sites.values() if about.icd == icd)
        for icd in ("icd10", "icd9")
    }
    icd = max(votes, key=votes.__getitem__) if any(votes.values()) else "both"
    return study.model_copy(update={"features": study.settled_features(icd)})


def features(described: Sequence[Features], study: Study) -> tuple[Features, list[str]]:
    """The agreed features, and any doubts about them."""
    frames = [one.frame() for one in described]
    doubts, mismatched = [], agreement.far_apart(frames)
    if mismatched.height:
        doubts.append(
            f"The sites' averages of {', '.join(mismatched['code'].head(5))} are so far apart that "
            "their units may differ, so the values are left out of the models. To use them, "
            "convert the values or give their units, and run the study again."
        )
        warnings.warn(doubts[0], CohoraWarning, stacklevel=2)
    is_mismatched = pl.col("code").is_in(mismatched["code"].implode()) & (
        pl.col("statistic") != COUNT
    )
    frames = [frame.filter(~is_mismatched) for frame in frames]
    if (agreed := agreement.agree(frames, study.features.max_features)).is_empty():
        raise CohoraError(
            "The sites have no feature that varies among enough patients, so there is nothing to "
            "learn from. Add diagnoses, results or medicines to the records."
        )
    return Features.of(agreed), doubts
