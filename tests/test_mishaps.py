"""A run that is killed, or that fills the disk, leaves earlier output as it was."""

import errno
import os
import signal
import subprocess
import sys

import pytest

import cohora
from cohora import CohoraError

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")

TRAIN = (
    "train records --task readmission --models logistic,lightgbm --set lightgbm.trees=5 --set "
    "evaluation.folds=1 --set evaluation.resamples=20"
)
COMMANDS = {
    "run": TRAIN,
    "store": "import records",
    "risks.csv": "predict run records",
    "records-2": "simulate --patients 200",
}
# No file may grow past this size, which the system enforces as it does a full disk.
FULL = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({0}, {0}))"
# The process signals itself at the first call of a method of Path whose path matches.
KILLED = """
import os, pathlib
real = pathlib.Path.{method}
def last_act(path, *arguments):
    if path.match("{pattern}"):
        os.kill(os.getpid(), {signal})
    return real(path, *arguments)
pathlib.Path.{method} = last_act
"""


def cli(folder, command, out, first=""):
    program = f"{first}\nimport cohora.cli; cohora.cli.main()"
    arguments = [sys.executable, "-B", "-c", program, *command.split(), "--out", out, "--overwrite"]
    return subprocess.run(arguments, cwd=folder, capture_output=True, encoding="utf-8", check=False)


def contents(folder):
    return {
        path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mishaps")
    cohora.simulate(200, folder / "records")
    cohora.simulate(20, folder / "records-2")
    cohora.read(folder / "records", folder / "store")
    assert cli(folder, TRAIN, "run").returncode == 0
    cohora.predict(folder / "run", folder / "records-2", folder / "risks.csv")
    return folder


@pytest.mark.parametrize(
    ("out", "source", "size"),
    [
        ("run", "store", 20_000),
        ("run", "records", 5000),
        ("store", "records", 5000),
        ("risks.csv", "store", 5000),
        ("records-2", "", 5000),
    ],
)
@pytest.mark.slow
def test_a_full_disk(folder, out, source, size):
    before = contents(folder)
    done = cli(folder, COMMANDS[out].replace("records", source), out, FULL.format(size))
    assert (done.returncode, "Traceback" in done.stderr) == (2, False), done.stderr
    assert os.strerror(errno.EFBIG) in done.stderr
    assert contents(folder) == before


def test_a_polite_kill_takes_its_draft_with_it(folder):
    before = contents(folder)
    first = KILLED.format(method="write_bytes", pattern="study.toml", signal=int(signal.SIGTERM))
    assert cli(folder, "inspect store", "run", first).returncode == 128 + signal.SIGTERM
    assert contents(folder) == before


@pytest.mark.parametrize(("method", "pattern"), [("write_bytes", "study.toml"), ("replace", "new")])
@pytest.mark.slow
def test_an_outright_kill_is_cleared_up_by_the_next_write(folder, tmp_path, method, pattern):
    earlier = cohora.load(folder / "run")
    before = contents(earlier.save(tmp_path / "run"))
    first = KILLED.format(method=method, pattern=pattern, signal=9)
    assert cli(folder, "inspect store", tmp_path / "run", first).returncode == -9
    with pytest.raises(CohoraError, match="already exists"):
        earlier.save(tmp_path / "run")
    assert contents(tmp_path / "run") == before
    earlier.save(tmp_path / "run", overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
