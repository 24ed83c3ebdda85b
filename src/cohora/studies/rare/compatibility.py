"""Whether the stays of new records use the codes that the model was trained on."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl
from scipy import sparse

from cohora.features.families import AGES, get_code_family
from cohora.features.named import COUNT, KEY, VALUE
from cohora.features.stay_records import StayRecords
from cohora.models.calibration import to_logits
from cohora.records import Records
from cohora.records import events as ev
from cohora.studies.matching import Mismatch, Trained, completeness, vocabulary
from cohora.studies.matching.diagnostics import MIN_PATIENTS, PREVALENT_FRACTION
from cohora.studies.rare.fitting import Fitted
from cohora.studies.rare.inputs import Inputs

_SAMPLE_PATIENTS = 200


def count_patients(stays: StayRecords) -> dict[str, int]:
    """Return the number of patients with an age, and with each code or one of its descendants."""
    members = stays.family["member"].unique().sort()
    counts = stays.patients_with(stays.summed @ stays.spread(members, stays.family))
    with_age = len(np.unique(stays.patients[~np.isnan(stays.ages)]))
    pairs = [*zip(members, counts.tolist(), strict=True), (ev.AGE, with_age)]
    return {code: count for code, count in pairs if count}


def to_columns(patient_counts: dict[str, int], patient_count: int) -> pl.DataFrame:
    """Return the result of `count_patients` in the layout of `Trained.columns`."""
    counts = pl.DataFrame(
        list(patient_counts.items()), {"code": pl.String, "patients": pl.Int64}, orient="row"
    )
    columns = counts.with_columns(
        window=pl.lit(""),
        statistic=pl.when(code=ev.AGE).then(pl.lit(VALUE)).otherwise(pl.lit(COUNT)),
        detail=pl.lit(""),
        usual=pl.col("patients") >= PREVALENT_FRACTION * patient_count,
    )
    columns = columns.select(*KEY, "patients", "usual")
    return columns.sort("patients", descending=True, maintain_order=True)


def measure_reliance(fitted: Fitted, training: Inputs, seed: int) -> dict[str, float]:
    """Return, by family, the 99th percentile of the change in log-odds without its codes."""
    patients = np.random.default_rng(seed).permutation(np.unique(training.stays.patients))
    stays = training.stays.rows(np.isin(training.stays.patients, patients[:_SAMPLE_PATIENTS]))
    families = stays.codes.to_frame("code").select(get_code_family()).to_series()
    ablations = {AGES: replace(stays, ages=np.full_like(stays.ages, np.nan))}
    for family in families.drop_nulls().unique().sort():
        is_kept = families.ne_missing(family).to_numpy()
        own, summed = (sparse.csr_array(one.multiply(is_kept)) for one in (stays.own, stays.summed))
        ablations[family] = replace(stays, own=own, summed=summed)
    baseline, reliance = to_logits(fitted.risks(Inputs(stays, None)).propagated), {}
    for family, ablated in ablations.items():
        change = to_logits(fitted.risks(Inputs(ablated, None)).propagated) - baseline
        reliance[family] = round(float(np.quantile(np.abs(change), 0.99)), 3)
    return reliance


def find_foreign_vocabulary(
    nodes: pl.Series, stays: StayRecords, records: Records
) -> Iterator[Mismatch]:
    """Find that no diagnosis or procedure of `stays` is one of the graph's `nodes`."""
    clinical = stays.codes.filter(stays.is_clinical)
    if len(clinical) and not stays.family["member"].is_in(nodes.implode()).any():
        yield Mismatch(
            f"The model knows codes like {nodes[-1]}, and none of those here, such as "
            f"{clinical[0]}. Write the codes as in training, or fit a model on these records.",
            is_fatal=max(records.info.patients, len(clinical)) >= MIN_PATIENTS,
        )


def find_family_mismatches(
    trained: Trained, stays: StayRecords, records: Records, index: pl.DataFrame
) -> Iterator[Mismatch]:
    """Find each family of codes that is renamed or absent. `trained` is from `to_columns`."""
    patient_count = len(np.unique(stays.patients))
    observed = to_columns(count_patients(stays), patient_count)
    yield from vocabulary.find_renamed_families(trained, observed, patient_count, records)
    if trained.coverage:
        yield from completeness.find_absent_families(trained, trained.coverage, records, index)


def find_absent_vocabularies(
    prefixes: list[str], stays: StayRecords, records: Records
) -> Iterator[Mismatch]:
    """Find that no code starts with one of `prefixes`, for a model saved without code counts."""
    absent = [
        prefix.rstrip("/")
        for prefix in prefixes
        if prefix not in (ev.AGE, ev.SEX) and not stays.codes.str.starts_with(prefix).any()
    ]
    if absent and records.info.patients >= MIN_PATIENTS:
        yield Mismatch(
            f"Many training records had codes in {', '.join(absent)}, and these have none, so "
            "the risks may mislead. Add them, or fit a model without them."
        )
