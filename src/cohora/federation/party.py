"""The process that `start` launches, in a kit's folder: FLARE's own server or client."""

import os
import runpy
import shutil
import sys
import threading
from contextlib import suppress

import psutil  # type: ignore[import-untyped]
from nvflare.private.defs import TrainingTopic
from nvflare.private.fed.client.client_req_processors import ClientRequestProcessors

from cohora.federation.kits import client_name, open_kit
from cohora.federation.starting import SCRATCH

_FOR_JOBS = {
    TrainingTopic.CHECK_RESOURCE,
    TrainingTopic.CANCEL_RESOURCE,
    TrainingTopic.DEPLOY,
    TrainingTopic.START_JOB,
    TrainingTopic.NOTIFY_JOB_STATUS,
    TrainingTopic.ABORT,
}


def main() -> None:
    threading.Thread(target=_end_with_starter, daemon=True).start()
    kit = open_kit(".")
    side, more = ("client", [f"uid={client_name(kit.site)}"]) if kit.site else ("server", [])
    keep_only_job_handlers()
    sys.argv[1:] = ["-m", ".", "-s", f"fed_{side}.json", "--set", "secure_train=true"]
    sys.argv += ["org=cohora", "config_folder=config", *more]
    runpy.run_module(f"nvflare.private.fed.app.{side}.{side}_train", run_name="__main__")


def keep_only_job_handlers() -> None:
    """Take away a site's handlers for shell commands, error logs and the like.

    Its policy forbids them, but FLARE consults that only if the coordinator's request says so.
    """
    handlers = ClientRequestProcessors.request_processors
    handlers[:] = [handler for handler in handlers if {*handler.get_topics()} <= _FOR_JOBS]


def _end_with_starter() -> None:
    """Our input closes when `start` ends, even if it is killed."""
    os.read(0, 1)
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()
    shutil.rmtree(SCRATCH, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()
