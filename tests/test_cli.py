"""The command line, as a user runs it."""

import inspect
import subprocess
import sys

import polars as pl
import pytest
from hospital import VISITS, write

import cohora
from cohora.cli.commands import app


def run(*arguments, cwd=None):
    command = [sys.executable, "-X", "importtime", "-m", "cohora", *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, encoding="utf-8", cwd=cwd, check=False
    )
    lines = done.stderr.splitlines()
    done.imported = {
        line.rpartition("|")[2].strip() for line in lines if line.startswith("import time:")
    }
    done.stderr = "\n".join(line for line in lines if not line.startswith("import time:"))
    return done


def test_help_loads_nothing_heavy():
    done = run("--help")
    assert "predict" in done.stdout
    assert not done.imported & {"torch", "sklearn", "polars", "numpy", "pydantic"}


def test_each_command_has_a_function_with_the_same_options():
    for command in app.registered_commands:
        function = getattr(
            cohora, "read" if command.name == "import" else command.callback.__name__
        )
        assert set(inspect.signature(command.callback).parameters) == set(
            inspect.signature(function).parameters
        )


def test_from_simulated_records_to_risks(tmp_path):
    steps = [
        "simulate --patients 400 --out records",
        "import records --out store",
        "cohort store --task readmission --out runs/cohort",
        "train store --task readmission --models logistic --seed 1 --out runs/one",
        "predict runs/one records --out risks.csv",
    ]
    results = [run(*step.split(), cwd=tmp_path) for step in steps]
    assert [done.returncode for done in results] == [0] * len(steps), [
        done.stderr for done in results
    ]
    assert not any(done.imported & {"torch", "dask", "distributed"} for done in results)
    assert not results[2].imported & {"sklearn", "numba"}
    printed = results[3].stdout
    assert "simulated" in printed
    assert "AUROC" in printed
    assert printed.splitlines()[-1].endswith("report.html")
    assert pl.read_csv(tmp_path / "risks.csv")["risk"].is_between(0, 1).all()
    assert "--overwrite" in run(*steps[-1].split(), cwd=tmp_path).stderr


@pytest.mark.slow
def test_the_demo_says_that_its_data_are_simulated(tmp_path):
    done = run("demo", "--patients", "300", "--models", "logistic", cwd=tmp_path)
    assert "simulated" in done.stdout
    assert "These data are simulated" in (tmp_path / "runs/demo/report.html").read_text(
        encoding="utf-8"
    )
    again = cohora.run(tmp_path / "runs/demo/study.toml")
    assert again.tables["metrics"].equals(cohora.load(tmp_path / "runs/demo").tables["metrics"])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("import bad", "visits.csv, row 2, column discharge_time: 'soon'"),
        ("cohort nowhere --task readmission", "nowhere does not exist"),
        ("train few --task readmission --models logistic", "No rows with a known outcome"),
        ("predict few few", "few is not a saved run"),
        ("run few/visits.csv", "not valid TOML"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_no_output(tmp_path, command, message):
    write(tmp_path / "bad", visits=f"{VISITS}\np,1,2020-01-01,soon,,")
    write(tmp_path / "few", visits=f"{VISITS}\np,1,2020-01-01,2020-01-02,,")
    done = run(*command.split(), "--out", "deep/out", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.count("Error:") == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad", "few"]
