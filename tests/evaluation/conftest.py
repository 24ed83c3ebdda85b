import numpy as np
import polars as pl
import pytest
from scipy.special import expit


@pytest.fixture(scope="session")
def predictions() -> pl.DataFrame:
    """Three models on 1,200 rows of 400 patients. ``true`` is calibrated; ``tied`` has ties."""
    rng = np.random.default_rng(0)
    patient = rng.integers(400, size=1200)
    logit = rng.normal(-1, 1, 400)[patient] + rng.normal(0, 0.5, 1200)
    rows = pl.DataFrame({"patient_id": patient.astype(str), "label": rng.binomial(1, expit(logit))})
    risks = {
        "true": expit(logit),
        "tied": expit(np.round(logit)),
        "overconfident": expit(3 * rng.normal(logit, 1) + 4),
    }
    return pl.concat(rows.with_columns(model=pl.lit(k), risk=v) for k, v in risks.items())
