"""DATA samples|train: PyHealth's readmission task on MIMIC-IV, and its LSTM, with no cache."""

import os
import sys
import tempfile
from datetime import timedelta

os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"


def main(data: str, work: str, cache: str) -> None:
    from pyhealth.datasets import MIMIC4EHRDataset, get_dataloader, split_by_patient
    from pyhealth.tasks import ReadmissionPredictionMIMIC4

    # Its task does not use the lab results, so its LSTM is spared reading them.
    tables = ["diagnoses_icd", "procedures_icd", "prescriptions"]
    tables += ["labevents"] * (work == "samples")
    records = MIMIC4EHRDataset(data, tables, cache_dir=cache)
    samples = records.set_task(ReadmissionPredictionMIMIC4(window=timedelta(days=30)))
    if work == "train":
        from pyhealth.models import RNN
        from pyhealth.trainer import Trainer

        parts = split_by_patient(samples, [0.6, 0.2, 0.2], seed=0)
        train, validation, test = (get_dataloader(part, 32) for part in parts)
        trainer = Trainer(RNN(samples, rnn_type="LSTM"), output_path=cache)
        trainer.train(train, validation, monitor="roc_auc")
        print(trainer.evaluate(test))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(*sys.argv[1:], folder)
