"""Writes the samples of a new format version: `python tests/formats/make.py version-4`.

A version's samples are never written again once it is released.
"""

import shutil
import sys
from pathlib import Path

import cohora

FEW = {"features.max_features": 80}
QUICK = FEW | {"evaluation.folds": 1, "evaluation.resamples": 20}
SMALL = QUICK | {
    "lightgbm.trees": 10,
    "forest.trees": 3,
    **{f"{model}.{size}": 4 for model in ("tlstm", "grud") for size in ("hidden", "embedding")},
}
TREE = {"phenotypes.depth": 2, "phenotypes.resamples": 0}
CURVES = {"trajectories.lab": ["creatinine"], "trajectories.units": 6}
RARE = FEW | {"rare.folds": 3, "rare.shares": []}


def risk(model, task="readmission", **more):
    settings = {key: size for key, size in SMALL.items() if key in QUICK or key.startswith(model)}
    return "train", {"task": task, "models": model, "set": settings, **more}


STUDIES = {
    "logistic": risk("logistic"),
    "lightgbm": risk("lightgbm", "onset:ICD10CM/I50"),
    "tlstm": risk("tlstm"),
    "grud": risk("grud", "mortality"),
    "forest": risk("forest"),
    "learned": risk("logistic", learned="phenotypes,trajectories", set=QUICK | TREE | CURVES),
    "recalibrated": ("validate", {"recalibrate": True}),
    "phenotypes": ("phenotypes", {"set": TREE}),
    "subtypes": ("subtypes", {"k": 3, "set": FEW | {"subtypes.hidden": 4, "subtypes.seeds": 2}}),
    "trajectories": ("trajectories", {"set": CURVES}),
    "rare": ("rare", {"condition": "ICD9CM/584", "set": RARE}),
    "find": ("rare", {"condition": "ICD9CM/584", "find": True, "set": RARE}),
    "multisite": ("multisite", {"task": "readmission", "set": FEW}),
}
# Of the others, only the model is kept.
WHOLE = ("logistic", "phenotypes")

if __name__ == "__main__":
    folder = Path(__file__).parent / sys.argv[1]
    store = cohora.read(cohora.simulate(12, seed=1), folder / "store")
    training, other = (cohora.read(cohora.simulate(400, seed=seed)) for seed in (2, 3))
    for name, (command, options) in STUDIES.items():
        given = [folder / "logistic", other] if command == "validate" else [training]
        run = getattr(cohora, command)(*given, folder / name, **options)
        run.predict(store, out=folder / f"{name}.csv")
        for path in run.folder.iterdir() if name not in WHOLE else ():
            if path.name != "model":
                shutil.rmtree(path) if path.is_dir() else path.unlink()
