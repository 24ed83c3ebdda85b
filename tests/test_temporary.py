"""Temporary and staging directories after signals, and the permissions of patient-level output."""

import os
import signal
import subprocess
import sys
import tempfile

import polars as pl
import pytest

import cohora
from cohora import output
from cohora.studies.runs import Run
from cohora.temporary import TemporaryDirectory

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and permissions")

# Runs the CLI's entry point around a command that holds both kinds of directory until stdin closes.
HOLDER = """
import sys, pathlib, cohora.cli
from cohora import output
from cohora.temporary import TemporaryDirectory
def hold_directories(prog_name):
    out = pathlib.Path(sys.argv[1])
    with TemporaryDirectory() as temporary, output.new_folder(out, True) as staging:
        (temporary / "records").touch()
        (staging / "records").touch()
        print("ready", flush=True)
        sys.stdin.read()
cohora.cli.app = hold_directories
cohora.cli.main()
"""


@pytest.fixture
def start_holder(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def start_process(out, hangup_handler="SIG_DFL"):
        program = f"import signal; signal.signal(signal.SIGHUP, signal.{hangup_handler})\n{HOLDER}"
        arguments = [sys.executable, "-c", program, tmp_path / out]
        process = subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert process.stdout.readline() == b"ready\n"
        return process

    return start_process


@pytest.mark.parametrize("name", ["SIGHUP", "SIGTERM"])
def test_a_termination_signal_removes_all_temporary_files(tmp_path, start_holder, name):
    with start_holder("out") as process:
        process.send_signal(signal.Signals[name])
        assert process.wait() == 128 + signal.Signals[name]
    assert not list(tmp_path.iterdir())


def test_sighup_stays_ignored_under_nohup(tmp_path, start_holder):
    with start_holder("out", "SIG_IGN") as process:
        process.send_signal(signal.SIGHUP)
    assert (process.returncode, (tmp_path / "out/records").exists()) == (0, True)


def test_the_next_run_removes_only_what_a_dead_process_left(tmp_path, start_holder):
    (tmp_path / "cohora-notes/contents").mkdir(parents=True)
    with start_holder("live") as live:
        live_files = set(tmp_path.rglob("records"))
        with start_holder("missing/parent/dead") as dead:
            dead.kill()
        assert len(list(tmp_path.rglob("records"))) == 4
        output.check_folder(tmp_path / "another", overwrite=False)
        assert set(tmp_path.rglob("records")) == live_files
    assert live.returncode == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cohora-notes", "live"]


def test_a_directory_of_this_process_survives_a_sweep_until_it_is_collected(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    first = TemporaryDirectory()
    TemporaryDirectory().cleanup()
    assert first.path.is_dir()
    del first
    assert not list(tmp_path.iterdir())


class StubModel:
    def save(self, directory):
        directory.mkdir()
        (directory / "weights").touch()


def test_only_aggregates_are_readable_by_other_users(tmp_path):
    frames = {"rows": pl.DataFrame({"value": [1]})}
    previous_umask = os.umask(0o022)
    try:
        run = Run({}, [], "<p>", frames, {"chart": "<svg/>"}, frames, StubModel())
        run.save(tmp_path / "run")
        cohora.read(cohora.simulate(20), tmp_path / "store")
        with output.new_file(tmp_path / "risks.csv", False, "risk") as staged:
            staged.touch()
    finally:
        os.umask(previous_umask)
    readable = [path for path in tmp_path.rglob("*") if path.stat().st_mode & 0o077]
    assert {path.relative_to(tmp_path).as_posix() for path in readable} == {
        *("run", "run/.cohora.json", "run/report.html", "run/study.toml"),
        *("run/tables", "run/tables/rows.csv", "run/figures", "run/figures/chart.svg"),
    }
