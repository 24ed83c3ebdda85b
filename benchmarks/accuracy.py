"""Test AUROC on the two real data sets, with the splits that others have published on."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

import cohora
from cohora.models.catalogue import CATALOGUE, DEFAULT_MODELS, title


def _studies(data: Path) -> Iterator[tuple[str, cohora.Records, str, pl.DataFrame]]:
    def split(records: cohora.Records, is_test: pl.Expr) -> pl.DataFrame:
        part = pl.when(is_test).then(pl.lit("test")).otherwise(pl.lit("train"))
        return records.patients.select("patient_id", split=part)

    number = pl.col("patient_id").cast(int)
    uci = cohora.read(data / "uci-diabetes")
    yield "UCI diabetes", uci, "readmission", split(uci, number % 5 == 0)
    icu = cohora.read(data / "physionet-2012")
    set_b = pl.read_csv(data / "physionet-2012/Outcomes-b.txt")["RecordID"]
    yield "PhysioNet 2012", icu, "mortality", split(icu, number.is_in(set_b.implode()))


def _rows(name: str, run: cohora.Run) -> Iterator[dict]:
    metrics = run.tables["metrics"]
    for row in metrics.filter(metric="auroc").to_dicts():
        model = row["model"]
        chosen = " (chosen)" * (model == run.model.card.model and len(run.settings["models"]) > 1)
        auprc = metrics.filter(model=model, metric="auprc")["value"].item()
        note = f"AUPRC {auprc:.3f}"
        yield row | {"work": name, "way": title(model) + chosen, "unit": "AUROC", "note": note}


def _measure(data: Path, lists: list) -> Iterator[dict]:
    for name, records, task, split in _studies(data):
        for models in lists:
            run = cohora.train(records, task=task, split=split, models=models)
            yield from _rows(name, run)


def defaults(data: Path) -> Iterator[dict]:
    return _measure(data, [None])


def other_models(data: Path) -> Iterator[dict]:
    return _measure(data, [name for name in CATALOGUE if name not in DEFAULT_MODELS])
