"""The list for chart review: stays without the code, the most like a case first."""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy import sparse

from cohora.cohorts.splits import Mask
from cohora.features.naming import feature_names
from cohora.features.stay_records import StayRecords
from cohora.records import Records
from cohora.studies.rare.bases import propagated
from cohora.studies.rare.fitting import Fitted
from cohora.studies.rare.folds import Experiment
from cohora.studies.rare.inputs import Inputs
from cohora.studies.writing import as_written

_REASONS = 3
_RECORDS_AT_ONCE = 10_000


def code_names(codes: pl.Series, records: Records) -> pl.Series:
    columns = codes.to_frame("code").with_columns(statistic=pl.lit("count"), detail=pl.lit(""))
    return feature_names(columns, records.codes).alias("name")


def review_list(
    experiment: Experiment, folds: list[Fitted], final: Fitted, reviewed: pl.DataFrame | None
) -> pl.DataFrame:
    """Each stay is scored by a model that saw no label of its patient."""
    base, records = final.encoder.base, experiment.setup.records
    names = code_names(experiment.inputs.stays.codes, records)
    parts = []
    for number, fitted in [*enumerate(folds), (-1, final)]:
        if (rows := experiment.fold == number).any():
            if final.calibration is None:  # The list is ranked as the saved model would rank it.
                fitted = replace(fitted, calibration=None)
            scored = experiment.scored(base, fitted, rows)
            stays = scored.filter(model=propagated(base)).with_columns(
                base_risk=scored.filter(model=base)["risk"]
            )
            reasons = _reasons(experiment.inputs.stays, rows, fitted, names)
            parts.append(stays.join(reasons, on="row", how="left"))
    is_case = pl.col("label").fill_null(0) == 1
    found = pl.concat(parts).with_columns(case_elsewhere=is_case.any().over("patient_id"))
    if reviewed is not None:
        found = found.join(reviewed, on=["subject_id", "visit_id"], how="anti")
    found = found.filter(~is_case).sort(-pl.col("risk"), "patient_id", "time", "visit_id")
    listed = as_written(found, records, "risk", "base_risk", "case_elsewhere", "codes")
    return listed.with_columns(rank=pl.int_range(1, pl.len() + 1))


def _reasons(stays: StayRecords, rows: Mask, fitted: Fitted, names: pl.Series) -> pl.DataFrame:
    """`row, codes`: the codes without which each record, taken alone, would score lowest."""
    clinical, asked, parts = stays.is_clinical, np.flatnonzero(rows), []
    for some in np.array_split(asked, len(asked) // _RECORDS_AT_ONCE + 1):
        entries = stays.own[some].tocoo()
        record, code = (axis[clinical[entries.col]] for axis in entries.coords)
        # The records whole, and then once without each of their codes.
        copies = some[np.r_[np.arange(len(some)), record]]
        at = len(some) + np.arange(len(code)), code
        gone = sparse.csr_array((np.ones(len(code), np.float32), at), (len(copies), len(clinical)))
        own = stays.own[copies] - gone
        alone = replace(
            stays,
            patients=np.arange(len(copies)),
            previous=np.full(len(copies), -1),
            own=own,
            summed=own,
            ages=stays.ages[copies],
        )
        risks = fitted.risks(Inputs(alone, None)).propagated
        lift = risks[record] - risks[len(some) :]
        parts.append(pl.DataFrame({"row": some[record], "name": names.gather(code), "lift": lift}))
    raising = pl.concat(parts).filter(pl.col("lift") > 0).sort(-pl.col("lift"), "name")
    return raising.group_by("row").agg(codes=pl.col("name").head(_REASONS).str.join("; "))
