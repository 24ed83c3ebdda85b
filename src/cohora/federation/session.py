"""The researcher's connection to the coordinator."""

import logging
import time
from contextlib import ExitStack, redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from types import TracebackType
from typing import Self

from nvflare.apis.fl_exception import FLCommunicationError
from nvflare.fuel.flare_api import api_spec as faults
from nvflare.fuel.flare_api.flare_api import new_secure_session

from cohora.errors import CohoraError
from cohora.federation.kits import RESEARCHER, Kit, client_name
from cohora.progress import stage

_CONNECT_SECONDS = 20.0
_BROKEN = (
    FLCommunicationError,
    faults.AuthenticationError,
    faults.InternalError,
    faults.NoConnection,
    faults.SessionClosed,
)


class Connection:
    def __init__(self, folder: Path, kit: Kit) -> None:
        self.folder, self.kit = folder, kit
        self._job: str | None = None
        self._replies: dict[str, int] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            # FLARE prints and logs as it goes, which belongs in the kit and not on the terminal.
            stack.enter_context(redirect_stdout(StringIO()))
            log, handler = (
                logging.getLogger("nvflare"),
                logging.FileHandler(self.folder / "log.txt"),
            )
            log.addHandler(handler)
            stack.callback(handler.close)
            stack.callback(log.removeHandler, handler)
            try:
                self._session = new_secure_session(
                    RESEARCHER, str(self.folder), timeout=_CONNECT_SECONDS
                )
            except _BROKEN:
                raise CohoraError(
                    f"No coordinator at {self.kit.address} accepted this kit. Check that it is "
                    "running and reachable, and that both kits were provisioned together."
                ) from None
            self._undo = stack.pop_all()
        return self

    def __exit__(self, _: object, error: BaseException | None, at: TracebackType | None) -> None:
        with self._undo, suppress(Exception):
            try:
                if self._job is not None and not isinstance(error, _BROKEN):
                    self._session.abort_job(self._job)
            finally:
                self._session.close()
        if isinstance(error, _BROKEN):
            raise CohoraError(
                f"The connection to the coordinator at {self.kit.address} was lost. When it is "
                "back, give the same command with --resume."
            ) from error

    def await_sites(self, sites: list[str], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        with stage("Waiting for the sites") as say:
            while True:
                here = {client.name for client in self._session.get_connected_client_list()}
                absent = [site for site in sites if client_name(site) not in here]
                if not absent or time.monotonic() >= deadline:
                    break
                say(", ".join(absent))
                time.sleep(1)
        if len(sites) - len(absent) < 2:
            raise CohoraError(
                f"A study needs two sites, and these have not connected: {', '.join(absent)}. "
                "Have them started, or raise --wait."
            )

    def carry_out(self, job: Path, downloads: Path, patience: float) -> Path:
        """Submit `job`, follow it to its end, and give the folder of what it left."""
        self._job = job_id = self._session.submit_job(str(job))
        deadline = time.monotonic() + max(patience, 120)
        with stage("Learning across the sites") as say:
            while not (meta := self._session.get_job_meta(job_id))["status"].startswith("FINISHED"):
                if meta["status"] != "SUBMITTED":
                    say(self._progress(job_id))
                elif time.monotonic() < deadline:
                    say("waiting for its turn")
                else:
                    raise CohoraError("The coordinator is busy with another study. Try later.")
                time.sleep(1)
        self._job = None
        if meta["status"] in ("FINISHED:FAILED_TO_RUN", "FINISHED:CAN_NOT_SCHEDULE"):
            details = meta.get("job_deploy_detail") or meta.get("schedule_history", [])[-1:]
            raise CohoraError(
                f"The study could not start ({'; '.join(details)}). It needs two running sites, "
                "and the same version of cohora at every party."
            )
        return Path(self._session.download_job_result(job_id, str(downloads)), "workspace")

    def _progress(self, job: str) -> str:
        # The job's own process cannot answer while it starts or ends.
        with suppress(faults.InternalError, faults.JobNotRunning, faults.NoReply):
            self._replies = self._session.do_app_command(job, "progress", None) or self._replies
        counts = ", ".join(f"{site} {count:,}" for site, count in sorted(self._replies.items()))
        return f"replies from {counts}" if counts else "the sites are reading their records"
