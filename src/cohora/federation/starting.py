"""Running the coordinator or a site, in the foreground."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from cohora.errors import CohoraError
from cohora.federation.choices import CHOICES, chosen
from cohora.federation.kits import CARD, need_flare, open_kit
from cohora.federation.policy import lock_down

SCRATCH = "scratch"
"""A party's temporary folder, in its kit. At a site it may hold a copy of the records."""


def start(
    kit: str | Path,
    *,
    data: str | Path | None = None,
    out: str | Path | None = None,
    map: str | Path | None = None,
    labels: str | Path | None = None,
    split: str | Path | None = None,
    min_count: int | None = None,
) -> None:
    """Run the party of `kit` until Ctrl-C or SIGTERM. All other options are for a site."""
    need_flare()
    card, folder = open_kit(kit), Path(kit).resolve()
    given = {"data": data, "out": out, "map": map, "labels": labels, "split": split}
    stated = {
        key: value for key, value in {**given, "min_count": min_count}.items() if value is not None
    }
    if card.role == "researcher":
        raise CohoraError(f"{kit} is the researcher's kit. Give it to `cohora federation run`.")
    if card.role == "coordinator" and stated:
        option = next(iter(stated)).replace("_", "-")
        raise CohoraError(f"--{option} is for a site, and {kit} is the coordinator's. Omit it.")
    environment = os.environ | {
        "TMPDIR": str(folder / SCRATCH),
        # Nothing that a job unpacks into the kit can then be imported.
        "PYTHONSAFEPATH": "1",
        # The default has a finished study wait 900 s to hear from a dead site.
        "NVFLARE_CLIENT_OUTCOME_WAIT_TIMEOUT": "10",
    }
    with _alone(folder) as lock, suppress(KeyboardInterrupt), interruptible():
        if card.site is not None:
            environment[CHOICES] = chosen(card.site, stated).model_dump_json()
        # A kit may have travelled by ways that lose permissions, and its maker need not be
        # trusted with the policy.
        folder.chmod(0o700)
        lock_down(folder, card.role)
        _supervise(folder, environment, lock)


@contextmanager
def interruptible() -> Iterator[None]:
    """Raise KeyboardInterrupt on SIGTERM, and on SIGINT even where a shell's `&` has muted it."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    signals = (signal.SIGINT, signal.SIGTERM)
    before = {one: signal.signal(one, signal.default_int_handler) for one in signals}
    try:
        yield
    finally:
        for one, handler in before.items():
            signal.signal(one, handler)


@contextmanager
def _alone(kit: Path) -> Iterator[IO[bytes]]:
    import fcntl  # Like FLARE, it does not exist on Windows.

    with (kit / CARD).open("rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CohoraError(f"The party of {kit} is already running. Stop it first.") from None
        yield lock


def _supervise(kit: Path, environment: dict[str, str], lock: IO[bytes]) -> None:
    shutil.rmtree(kit / SCRATCH, ignore_errors=True)
    (kit / SCRATCH).mkdir()
    party = subprocess.Popen(
        [sys.executable, "-m", "cohora.federation.party"],
        cwd=kit,
        env=environment,
        stdin=subprocess.PIPE,
        pass_fds=[lock.fileno()],
        start_new_session=True,
    )
    # Leaving this block closes the party's input, which ends it and its children, and waits.
    with party, suppress(KeyboardInterrupt):
        # Once Polars is loaded, SIGINT no longer breaks into a blocking wait.
        while party.poll() is None:
            time.sleep(0.2)
        raise CohoraError(f"FLARE stopped by itself. {kit / 'log.txt'} says why.")
