"""A real Dask scheduler and two worker processes, on loopback."""

import json
import os
import pickle
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import pytest
from distributed import Client

import cohora
from cohora.spreading import cluster as remote
from cohora.spreading import in_turn, on_cluster

pytestmark = [pytest.mark.server, pytest.mark.filterwarnings("ignore::cohora.CohoraWarning")]

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
STUDY = {
    "task": "readmission",
    "models": "logistic,lightgbm,tlstm,stack",
    "set": {
        "evaluation.folds": 3,
        "evaluation.resamples": 20,
        "tlstm.epochs": 3,
        "lightgbm.trees": 40,
    },
}


class Dask:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        self.start("scheduler", "--port", "0", "--scheduler-file", file := folder / "address.json")
        self.until(lambda: file.exists() and file.read_bytes().endswith(b"}"))
        self.address = json.loads(file.read_bytes())["address"]
        self.client = Client(self.address, set_as_default=False)

    def start(self, *words):
        with (self.folder / f"{len(self.processes)}.log").open("wb") as log:
            command = [sys.executable, "-m", "dask", *words, *LOOPBACK]
            self.processes.append(
                subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder)
            )

    def staffed(self):
        while sum(one.poll() is None for one in self.processes[1:]) < 2:
            self.start("worker", self.address, "--nthreads", "1", "--no-nanny")
        self.until(lambda: len(self.client.nthreads()) == 2)
        return self

    def until(self, condition):
        deadline = time.monotonic() + 200
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    dask = Dask(tmp_path_factory.mktemp("dask"))
    try:
        with dask.client:
            yield dask
    finally:
        for process in dask.processes:
            process.kill()
            process.wait()


@pytest.fixture
def dask(started):
    return started.staffed()


@pytest.fixture(scope="module")
def alone(sharded):
    return cohora.train(sharded, **STUDY)


def assert_same(one, other, tolerance=1e-6):
    assert one.drop("risk").equals(other.drop("risk"))
    assert one["risk"].to_numpy() == pytest.approx(other["risk"], abs=tolerance)


def test_the_results_are_those_of_one_machine(
    dask, sharded, alone, in_parts, tmp_path, tmp_path_factory
):
    in_parts()
    run = cohora.train(sharded, tmp_path / "run", **STUDY, cluster=dask.address)
    assert run.patients["cohort"].equals(alone.patients["cohort"])
    assert_same(run.patients["predictions"], alone.patients["predictions"])
    # The workers see no file under its own name, as with an object store.
    url = f"dir::file://{tmp_path_factory.mktemp('bucket').as_posix()}"
    assert_same(run.predict(sharded, cluster=dask.address, shared=url), alone.predict(sharded))
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    done = dask.client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert min(done.values()) > 5


def test_features_on_disk_reach_the_workers(dask, sharded, in_parts, tmp_path):
    in_parts()
    study = STUDY | {"set": STUDY["set"] | {"features.memory_gb": 1e-4, "evaluation.folds": 1}}
    run = cohora.train(sharded, **study, cluster=dask.address, shared=tmp_path)
    expected = cohora.train(sharded, **study)
    assert_same(run.patients["predictions"], expected.patients["predictions"])


def test_a_worker_that_is_killed_part_way_changes_nothing(dask, sharded, alone, in_parts, tmp_path):
    in_parts()
    pids, killed = dask.client.run(os.getpid), []
    address, pid = next(iter(pids.items()))
    victim = next(one for one in dask.processes if one.pid == pid)

    def count():
        return dask.client.run(
            lambda dask_worker: dask_worker.state.executed_count, workers=[address]
        )[address]

    def kill(before):
        dask.until(lambda: count() > before + 4 and dask.client.processing()[address])
        victim.kill()
        killed.append(victim.wait())

    threading.Thread(target=kill, args=[count()], daemon=True).start()
    run = cohora.train(sharded, **STUDY, cluster=dask.address, shared=tmp_path)
    assert killed
    assert_same(run.patients["predictions"], alone.patients["predictions"])


def test_a_workers_warnings_and_errors_reach_the_user(dask, tmp_path):
    def work(item):
        warnings.warn("It did not converge.", cohora.CohoraWarning, stacklevel=1)
        return item or cohora.read("no such folder")

    with on_cluster(dask.address, tmp_path, None):
        with pytest.warns(cohora.CohoraWarning, match="did not converge"):
            assert list(in_turn(work, [1, 2, 3])) == [1, 2, 3]
        with pytest.raises(cohora.CohoraError, match="no such folder"):
            list(in_turn(work, [0]))


def test_work_that_is_lost_or_changed_in_the_shared_folder_is_refused(dask, tmp_path, monkeypatch):
    with remote.connected(dask.address, str(tmp_path)) as cluster:
        for write, message in (
            (lambda name, _: None, "Give --shared a folder"),
            (lambda name, _: Path(name).write_bytes(pickle.dumps(str)), "was changed"),
        ):
            monkeypatch.setattr(type(cluster._files), "pipe_file", staticmethod(write))
            with pytest.raises(cohora.CohoraError, match=message):
                list(cluster.map(abs, [1]))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": "no address at all://"}, "No Dask scheduler answers"),
        ({"cluster": "unused", "shared": "no such folder"}, "is not a folder"),
        ({"cluster": "unused", "shared": "nonsense://bucket"}, "cannot be used"),
        ({"shared": "."}, "only for a cluster"),
    ],
)
def test_a_bad_option_is_refused(sharded, options, message):
    with pytest.raises(cohora.CohoraError, match=message):
        cohora.cohort(sharded, task="readmission", **options)
