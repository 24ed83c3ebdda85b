"""Diagnoses as features: one revision of the ICD, its hierarchy, groups and comorbidity scores."""

from typing import Literal

import numpy as np
import polars as pl

from cohora import codes
from cohora.cohorts.histories import histories
from cohora.features.named import COUNT, Named, feature_code
from cohora.features.settings import FeatureSettings
from cohora.records import Records
from cohora.records.concepts import CODING, get_concept_features

_REVISIONS: dict[str, Literal["ICD9CM", "ICD10CM"]] = {"icd9": "ICD9CM", "icd10": "ICD10CM"}


def main_revision(records: Records, training: pl.DataFrame) -> Literal["icd9", "icd10", "both"]:
    """The revision of most diagnoses in the histories of the `training` index times."""
    system = pl.col("code").str.extract("^(ICD(?:9|10)CM)/")
    found = set(records.codes.select(system).to_series().drop_nulls())
    nines, tens = ("ICD9CM" in found), ("ICD10CM" in found)
    if nines and tens:
        cuts = histories(records, training, pl.col("code").str.contains("^ICD(?:9|10)CM/"))
        lead = sum(
            2 * int(cut.events["code"].str.starts_with("ICD9").sum()) - cut.events.height
            for cut in cuts
        )
        nines = lead > 0
    return "icd9" if nines else "icd10" if tens else "both"


def families(written: pl.Series, settings: FeatureSettings) -> pl.DataFrame:
    """`code, member`: the features that each distinct code counts towards, itself among them."""
    written = written.filter(~written.str.starts_with(CODING))
    own = written
    if settings.icd in _REVISIONS:
        own = codes.translate(own, _REVISIONS[settings.icd])
    if settings.finest != "code":
        own = codes.roll_up(own, settings.finest, settings.who_hierarchy)
    selves = pl.DataFrame({"code": written, "member": own})
    above = selves.join(
        codes.ancestors(own, settings.who_hierarchy), left_on="member", right_on="code"
    )
    return pl.concat([selves, above.select("code", member="ancestor")])


def get_concept_members(written: pl.Series, concepts: pl.DataFrame) -> pl.DataFrame:
    """`code, member`: the standard concept and ancestors of each feature code in `written`."""
    members = get_concept_features(concepts).with_columns(code=feature_code(pl.col("code")))
    return members.filter(pl.col("code").is_in(written.implode())).unique()


def groups(written: pl.Series, settings: FeatureSettings) -> pl.DataFrame:
    """`code, member`: each distinct code's CCS categories and comorbidities."""
    scheme = pl.col("group").str.extract("^([^/]*)").str.to_lowercase()
    found = codes.groups(written, settings.who_hierarchy).filter(scheme.is_in(settings.groups))
    if "ccsr" in settings.groups:  # It is defined for ICD-10 alone.
        tens = pl.DataFrame({"written": written, "code": codes.translate(written, "ICD10CM")})
        refined = codes.groups(tens["code"]).filter(scheme == "ccsr").join(tens, on="code")
        found = pl.concat([found, refined.select(code="written", group="group")]).unique()
    return found.rename({"group": "member"})


def comorbidity_scores(counts: Named, settings: FeatureSettings) -> pl.DataFrame:
    """The Charlson and Elixhauser scores of each row of `counts`."""
    scores = {}
    for (score,), weights in codes.comorbidity_weights().group_by("score", maintain_order=True):
        if score in settings.groups:
            columns = weights.select(
                window=pl.lit(""), statistic=pl.lit(COUNT), code="group", detail=pl.lit("")
            )
            has = counts.aligned(columns).toarray() > 0
            severer = weights["group"].to_numpy()[:, None] == weights["superseded_by"].to_numpy()
            counted = has & ~(has @ severer)
            scores[f"{score.upper()}_SCORE"] = counted @ weights["weight"].to_numpy().astype(
                np.float32
            )
    return pl.DataFrame(scores)
