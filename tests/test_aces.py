"""ACES, run on our store, is an independent check of the readmission cohort."""

import os
import shutil
import subprocess
from collections import defaultdict
from datetime import timedelta
from pathlib import Path

import hospital
import polars as pl
import pytest

import cohora

ROOT = Path(__file__).parents[1]
ACES = shutil.which(
    "aces-cli", path=ROOT / ".venv-aces" / ("Scripts" if os.name == "nt" else "bin")
)
WINDOW = timedelta(days=30)

pytestmark = [
    pytest.mark.aces,
    pytest.mark.skipif(ACES is None, reason="ACES is not installed in .venv-aces"),
]


def round_trip(data, folder):
    """The records, our own run, and the run on ACES's labels: the commands of docs/aces.md."""
    records = hospital.read(data, out=folder / "store")
    settings = {
        "config_path": ROOT / "examples/aces/readmission.yaml",
        "cohort_dir": "labels",
        "cohort_name": "readmission",
        "data.standard": "meds",
        "data.path": "store/data",
    }
    command = [ACES, *(f"{key}='{value}'" for key, value in settings.items())]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    theirs = cohora.cohort(records, labels=folder / "labels/readmission.parquet")
    return records, cohora.cohort(records, task="readmission"), theirs


def by_moment(frame, column):
    return {
        (who, time): value for who, time, value in frame.select("patient_id", "time", column).rows()
    }


def compare(records, our_run, their_run):
    """Check every row of both cohorts, and return them with the rows whose labels differ."""
    ours = by_moment(our_run.patients["cohort"], "label")
    theirs = by_moment(their_run.patients["cohort"], "label")
    assert their_run.patients["excluded"].is_empty()
    assert ours.keys() <= theirs.keys()
    left_out = by_moment(our_run.patients["excluded"], "reason")
    assert {left_out[moment] for moment in theirs.keys() - ours.keys()} <= {
        "Merged with a stay that continues it",
        "Under 30 days of follow-up",
        "Died in hospital",
        "Begins after the patient's death",
    }
    admissions = defaultdict(list)
    found = hospital.events(records, "HOSPITAL_ADMISSION//")
    for who, time, code in found.select("patient_id", "time", "code").rows():
        admissions[who].append((time, code.endswith("elective")))

    def definitions_coincide(who, discharge):
        later = [(time, planned) for time, planned in admissions[who] if time > discharge]
        if not later:
            return True
        time, planned = later[0]
        late_on_day_30 = time > discharge + WINDOW and time.date() == (discharge + WINDOW).date()
        planned_comes_first = planned and len(later) > 1 and later[1][0] <= discharge + WINDOW
        return not late_on_day_30 and not planned_comes_first

    differ = [moment for moment in ours if ours[moment] != theirs[moment]]
    assert not [moment for moment in differ if definitions_coincide(*moment)]
    return ours, theirs, differ


@pytest.mark.parametrize("text_ids", [False, True], ids=["own ids", "text ids"])
def test_simulated_readmissions_agree(tmp_path, text_ids):
    cohora.simulate(patients=400, out=tmp_path / "simulated")
    visits = pl.read_csv(next((tmp_path / "simulated").glob("visits.csv*")), infer_schema=False)
    number = pl.col("patient_id").rank("dense") * 7
    visits = visits.with_columns(patient_id=pl.format("MRN-{}", number) if text_ids else number)
    data = hospital.write(tmp_path / "data", visits=visits.write_csv())
    ours, _, differ = compare(*round_trip(data, tmp_path))
    assert {who for who, _ in ours} <= set(visits["patient_id"].cast(pl.String))
    assert sum(ours.values()) > 30
    assert len(differ) < 0.02 * len(ours)


@pytest.mark.real
def test_the_mimic_demo_agrees(data_dir, tmp_path):
    ours, theirs, differ = compare(*round_trip(data_dir / "mimic-iv-demo", tmp_path))
    assert (len(ours), sum(ours.values())) == (247, 45)
    assert (len(theirs), sum(theirs.values()), len(differ)) == (250, 49, 1)
