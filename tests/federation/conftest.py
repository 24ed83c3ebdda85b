"""FLARE probes every interface, so it is only ever started in a namespace with loopback alone."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

# Brings loopback up, and keeps the namespace alive until its input closes.
HOLDER = """
import fcntl, socket, struct, sys
SET_FLAGS, UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SET_FLAGS, struct.pack("16sh22x", b"lo", UP))
print("up", flush=True)
sys.stdin.read()
"""
PATIENCE = 420
THREADS = dict.fromkeys(("OMP_NUM_THREADS", "POLARS_MAX_THREADS", "NUMBA_NUM_THREADS"), "1")


class Command:
    """A process in the namespace. What it prints goes to a file."""

    def __init__(self, words, folder, log):
        self.log = log
        with log.open("wb") as file:
            self.process = psutil.Popen(
                words,
                cwd=folder,
                env=os.environ | THREADS,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )

    @property
    def said(self):
        return self.log.read_text(encoding="utf-8")

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self.process.poll() is None or condition(), self.said
            assert time.monotonic() < deadline, self.said
            time.sleep(0.05)

    def says(self, text):
        self.until(lambda: text in self.said)

    def ends(self, code=0):
        assert self.process.wait(PATIENCE) == code, self.said
        return self.said

    def family(self):
        if self.process.poll() is not None:
            return []
        return [self.process, *self.process.children(recursive=True)]

    def kill(self):
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


class Namespace:
    def __init__(self, folder, enter):
        self.folder, self.enter, self.commands = folder, enter, []

    def python(self, *words):
        log = self.folder / f"terminal-{len(self.commands)}.txt"
        command = Command([*self.enter, sys.executable, *map(str, words)], self.folder, log)
        self.commands.append(command)
        return command

    def cohora(self, line, *more):
        return self.python("-m", "cohora", *line.split(), *more)


@pytest.fixture(scope="module")
def namespace(tmp_path_factory):
    as_user = os.geteuid() != 0
    try:
        holder = subprocess.Popen(
            ["unshare", "-rn" if as_user else "-n", sys.executable, "-c", HOLDER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
    except FileNotFoundError:
        pytest.skip("FLARE is tested in a network namespace, and unshare is not installed")
    with holder:
        if holder.stdout.readline() != b"up\n":
            pytest.skip("FLARE is tested in a network namespace, and this user cannot make one")
        user = ["--user", "--preserve-credentials"] if as_user else []
        # With a space, at which FLARE would split a path.
        folder = tmp_path_factory.mktemp("federation") / "a folder"
        folder.mkdir()
        space = Namespace(folder, ["nsenter", "--target", str(holder.pid), "--net", *user])
        try:
            yield space
        finally:
            for command in space.commands:
                command.kill()
