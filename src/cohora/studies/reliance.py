"""How far a model relies on each feature family."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from cohora.features.extraction import Extracted
from cohora.features.families import depends_on_family, get_feature_family
from cohora.features.named import COUNT, VALUE
from cohora.features.scaling import Scaler
from cohora.features.settings import Form
from cohora.models.base import Floats
from cohora.records import Records
from cohora.studies.attribution import named_columns

_SAMPLE_ROWS = 200
# A mean absolute effect in log-odds. It moves a typical risk by about 15% of itself.
_KEY_IMPORTANCE = 0.15


def measure_reliance(
    compute_logits: Callable[[Mapping[Form, Any], int], Floats],
    scalers: Mapping[Form, Scaler],
    training: Extracted,
    seed: int,
) -> dict[str, float]:
    """Return, by family, the 99th percentile of the change in log-odds without its features.

    `compute_logits` takes the scaled inputs of each form and their row count.
    """
    rows = np.sort(np.random.default_rng(seed).permutation(len(training.patients))[:_SAMPLE_ROWS])
    sample = replace(training, forms={form: training.forms[form] for form in scalers})
    sample = sample.rows(rows).compact()

    def score(features: Extracted) -> Floats:
        inputs = {form: scaler.transform(features) for form, scaler in scalers.items()}
        return compute_logits(inputs, len(rows))

    baseline, reliance = score(sample), {}
    tables = (scaler.columns.select(get_feature_family()) for scaler in scalers.values())
    for family in sorted({name for table in tables for name in table["family"].drop_nulls()}):
        is_kept = ~depends_on_family(family)
        forms = {form: features.only(is_kept) for form, features in sample.forms.items()}
        change = score(replace(sample, forms=forms)) - baseline
        reliance[family] = round(float(np.quantile(np.abs(change), 0.99)), 3)
    return reliance


def list_key_tests(
    importance: pl.DataFrame, slope: float, scalers: Mapping[Form, Scaler], records: Records
) -> list[str]:
    """Return the codes of the tests that weigh most in `importance`, from `top_predictors`.

    `slope` is that of the model's calibration.
    """
    names = importance.filter(slope * pl.col("importance") >= _KEY_IMPORTANCE)["name"]
    codes = set[str]()
    for scaler in scalers.values():
        rows = named_columns(scaler, records).filter(pl.col("name").is_in(names.implode()))
        columns = scaler.columns[rows["column"]]
        codes |= set(columns.filter(~pl.col("statistic").is_in([COUNT, VALUE]))["code"])
    return sorted(codes)
