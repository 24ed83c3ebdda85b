"""Wrote these samples, with the code of commit d9c1be1. They are never written again.

Each directory has `raw` records, their `store`, and models with the results that they gave.
"""

import shutil
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import cohora

QUICK = {"features.max_features": 150, "evaluation.folds": 1, "evaluation.resamples": 20}
TREE = {"phenotypes.depth": 2, "phenotypes.resamples": 0, "phenotypes.min_patients": 12}
LABS = {"phenotypes.include": ["diagnoses", "labs"]}
RARE = {"features.max_features": 60, "rare.folds": 3, "rare.shares": []}
LOGISTIC = ("train", {"task": "readmission", "models": "logistic", "set": QUICK})
SUBTYPES = {"features.max_features": 40, "subtypes.hidden": 4, "subtypes.seeds": 2}
STUDIES = {
    "uk": {
        "logistic": LOGISTIC,
        "recalibrated": ("validate", {"recalibrate": True}),
        "phenotypes": ("phenotypes", {"set": TREE | LABS | {"phenotypes.level": "code"}}),
        "sections": ("phenotypes", {"set": TREE | {"phenotypes.level": "section"}}),
        "trajectories": (
            "trajectories",
            {"set": {"trajectories.lab": ["wbc"], "trajectories.units": 4}},
        ),
        "subtypes": ("subtypes", {"k": 2, "set": SUBTYPES}),
        "rare": ("rare", {"condition": "ICD10CM/N17", "set": RARE}),
        "multisite": ("multisite", {"task": "readmission", "set": {"features.max_features": 150}}),
    },
    "mixed": {"logistic": LOGISTIC},
    "meds": {
        "logistic": LOGISTIC,
        "phenotypes": ("phenotypes", {"set": TREE | LABS}),
        "rare": ("rare", {"condition": "DIAGNOSIS//ICD//10CM//N179", "set": RARE}),
    },
}
UK_CODES = ["I10X", "I64X", "E149", "F001A", "B24X", "I500", "E119", "E109", "F059", "F329", "I639"]
US_CODES = ["I10", "I509", "E119", "E109", "F05", "F329", "I639", "J449", "N189", "D649", "E785"]


def draw_tables(variant, patient_count, seed):
    """Return plain tables in which a latent severity drives the codes, labs and readmissions."""
    rng = np.random.default_rng(seed)
    visits, diagnoses, labs = [], [], []
    for patient in range(1, patient_count + 1):
        site, severity = "AB"[patient % 4 == 0], rng.random()
        start = datetime(2015, 1, 1, 8) + timedelta(days=int(rng.integers(300)))
        codes = US_CODES if variant == "meds" else UK_CODES
        if variant == "mixed" and site == "B":
            codes = [code.removesuffix("X") for code in codes]
        rates = np.where(np.arange(len(codes)) < 5, severity**2, 0.4 * (1 - severity) ** 2)
        for number in range(4):
            visit, end = patient * 10 + number, start + timedelta(days=3)
            visits.append((patient, visit, start, end, "emergency", "home", site))
            drawn = [code for code, rate in zip(codes, rates, strict=True) if rng.random() < rate]
            drawn += ["N179"] * (rng.random() < 0.15 * severity)
            diagnoses += [(patient, visit, end, code, "icd10") for code in drawn]
            # Site B spells one unit otherwise, so that a model has both spellings.
            count_unit = "10*3/uL" if site == "B" and variant != "meds" else "K/uL"
            for test, mean, unit in (("wbc", 8, count_unit), ("pulse", 80, "beats per minute")):
                value = round(mean * (0.7 + 0.6 * severity + 0.05 * rng.normal()), 1)
                labs.append((patient, visit, start + timedelta(hours=2), test, value, unit))
            start = end + timedelta(days=10 if rng.random() < 0.7 * severity else 120)
    key = ["patient_id", "visit_id"]
    columns = {
        "visits": (visits, [*key, "admit_time", "discharge_time", "type", "disposition", "site"]),
        "diagnoses": (diagnoses, [*key, "time", "code", "system"]),
        "labs": (labs, [*key, "time", "code", "value", "unit"]),
    }
    return {name: pl.DataFrame(*table, orient="row") for name, table in columns.items()}


def convert_to_meds(tables):
    visits, code = tables["visits"], pl.col("code")
    race = pl.when(pl.col("patient_id") % 3 == 0).then(pl.lit("ASIAN")).otherwise(pl.lit("WHITE"))
    admitted = visits.with_columns(time="admit_time")
    discharged = visits.with_columns(time="discharge_time")
    item = code.replace({"wbc": "51301", "pulse": "50912"})
    unit = pl.col("unit").replace("beats per minute", "UNK")
    events = [
        admitted.with_columns(code=pl.lit("HOSPITAL_ADMISSION//EW EMER.//EMERGENCY ROOM")),
        admitted.with_columns(code="RACE//" + race),
        discharged.with_columns(code=pl.lit("HOSPITAL_DISCHARGE//HOME")),
        discharged.filter(pl.col("visit_id") % 7 == 0).with_columns(
            code=pl.lit("PROCEDURE//ICD//10PCS//0BH17EZ")
        ),
        discharged.filter(pl.col("visit_id") % 9 == 0).with_columns(
            code=pl.lit("DIAGNOSIS//ICD//9CM//4280")
        ),
        tables["diagnoses"].with_columns(code="DIAGNOSIS//ICD//10CM//" + code),
        tables["labs"].with_columns(code=pl.format("LAB//RESULT//{}//{}", item, unit)),
    ]
    value = pl.col("value").cast(pl.Float32)
    return (
        pl.concat(events, how="diagonal")
        .select("time", "code", subject_id="patient_id", numeric_value=value, hadm_id="visit_id")
        .sort("subject_id", "time")
    )


def write_raw(variant, patient_count, seed, directory):
    tables = draw_tables(variant, patient_count, seed)
    if variant == "meds":
        (directory / "data").mkdir(parents=True)
        convert_to_meds(tables).write_parquet(directory / "data" / "0.parquet")
    else:
        directory.mkdir(parents=True)
        for name, table in tables.items():
            table.write_csv(directory / f"{name}.csv", datetime_format="%Y-%m-%d %H:%M")
    return directory


def write_samples(variant, directory, temporary):
    store = cohora.read(write_raw(variant, 12, 1, directory / "raw"), directory / "store")
    training, other = (
        cohora.read(write_raw(variant, 240, seed, temporary / str(seed))) for seed in (2, 3)
    )
    for name, (command, options) in STUDIES[variant].items():
        inputs = [temporary / "logistic", other] if command == "validate" else [training]
        run = getattr(cohora, command)(*inputs, temporary / name, **options)
        run.predict(store, out=directory / f"{name}.csv")
        shutil.copytree(temporary / name / "model", directory / name / "model")


if __name__ == "__main__":
    for variant in STUDIES:
        with TemporaryDirectory() as temporary:
            write_samples(variant, Path(__file__).parent / variant, Path(temporary))
