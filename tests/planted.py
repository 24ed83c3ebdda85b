"""Small records in which a test plants what it needs."""

import numpy as np
import polars as pl
from scipy.special import expit

from cohora.models.catalogue import CATALOGUE, DEFAULT_MODELS

QUICK = {"evaluation.resamples": 50, "evaluation.folds": 1, "tuning.trials": 0}
NOISE = ["401.9", "272.4", "530.81", "311", "244.9", "715.90", "278.00", "305.1"]


def select_settings(settings, models):
    """Drop the settings of models that are not among the comma-separated `models`."""
    unused = CATALOGUE.keys() - set(models.split(",") if models else DEFAULT_MODELS)
    return {key: value for key, value in settings.items() if key.partition(".")[0] not in unused}


def clinic(patients=800, seed=0, intercept=-1.5, prefix="p", ill=0.3):
    """Tables and labels. Heart failure and a high creatinine raise the risk, and nothing else."""
    rng = np.random.default_rng(seed)
    ids = np.char.add(prefix, np.arange(patients).astype(str))
    failure, level = rng.random(patients) < ill, rng.normal(size=patients)
    day = np.datetime64("2015-01-01") + rng.integers(1500, size=patients)
    visits = pl.DataFrame(
        {"patient_id": ids, "visit_id": ids, "admit_time": day, "discharge_time": day + 2}
    ).with_columns(site=rng.choice(list("ABC"), patients))
    coded = np.column_stack([failure, rng.random((patients, len(NOISE))) < 0.4]).nonzero()
    diagnoses = pl.DataFrame(
        {"patient_id": ids[coded[0]], "code": np.array(["428.0", *NOISE])[coded[1]], "system": "9"}
    ).with_columns(visit_id="patient_id")
    labs = pl.concat(
        pl.DataFrame({"patient_id": ids, "time": day + 1, "code": code, "value": value.round(2)})
        for code, value in (
            ("creatinine", np.exp(0.3 * level)),
            ("sodium", rng.normal(140, 3, patients)),
            ("glucose", rng.normal(100, 9, patients)),
        )
    )
    people = pl.DataFrame(
        {
            "patient_id": ids,
            "birth_date": day - rng.integers(30 * 365, 85 * 365, patients),
            "sex": rng.choice(["female", "male"], patients),
        }
    )
    label = rng.binomial(1, expit(intercept + 2 * failure + level))
    tables = {"visits": visits, "diagnoses": diagnoses, "labs": labs, "patients": people}
    return tables, pl.DataFrame({"patient_id": ids, "time": day + 3, "label": label})
