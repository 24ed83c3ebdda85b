"""The classes that FLARE builds. Each only adapts something of ours to FLARE's interface."""

import logging
import os
import shlex
import sys
import threading
from functools import partial
from pathlib import Path
from typing import Any

from nvflare.apis.app_validation import AppValidator
from nvflare.apis.controller_spec import ClientTask, Task, TaskCompletionStatus
from nvflare.apis.event_type import EventType
from nvflare.apis.executor import Executor
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.job_launcher_spec import JobReturnCode
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal
from nvflare.app_common.job_launcher.client_process_launcher import ClientProcessJobLauncher
from nvflare.app_common.job_launcher.process_launcher import ProcessHandle, ProcessJobLauncher
from nvflare.app_common.job_launcher.server_process_launcher import ServerProcessJobLauncher
from nvflare.app_common.storages.filesystem_storage import FilesystemStorage

from cohora.errors import CohoraError
from cohora.federation.choices import CHOICES, Choices
from cohora.federation.kits import Role, client_name, open_kit
from cohora.federation.leading import FAILURE, RESULT, Leading, Order
from cohora.federation.policy import ORDER, TASK, refusal

_news = logging.getLogger("cohora.news")
_PATIENCE = 30


class SiteExecutor(Executor):
    """It takes no arguments, so a job has nothing to set."""

    def __init__(self) -> None:
        from cohora.federation.answering import Answering  # Heavy, and only a job needs it.

        super().__init__()
        choices = Choices.model_validate_json(os.environ[CHOICES])
        self._answering = Answering(choices, Path("startup/client.key").read_bytes())

    def execute(
        self, task_name: str, shareable: Shareable, fl_ctx: FLContext, abort_signal: Signal
    ) -> Shareable:
        return Shareable({"text": self._answering.answer(shareable.get("text"))})


class StudyController(Controller):
    def start_controller(self, fl_ctx: FLContext) -> None:
        workspace, job = fl_ctx.get_workspace(), fl_ctx.get_job_id()
        self._folder = Path(workspace.get_run_dir(job))
        order = Order.model_validate_json(Path(workspace.get_app_dir(job), ORDER).read_bytes())
        self._leading = Leading(order, Path("checkpoints"), self._post)
        self._engine.register_app_command("progress", lambda *_: dict(self._leading.replies))

    def control_flow(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        clients = {client.name for client in self._engine.get_clients()}
        present = {site for site in self._leading.order.sites if client_name(site) in clients}
        _news.info("A study began with %s.", ", ".join(sorted(present)))
        try:
            self._leading.lead(present, lambda: abort_signal.triggered).save(self._folder / RESULT)
        except CohoraError as error:
            _news.error("Error: %s", error)
            (self._folder / FAILURE).write_text(str(error), encoding="utf-8")
        else:
            _news.info("The study is finished.")

    def stop_controller(self, fl_ctx: FLContext) -> None:
        """FLARE itself clears the tasks that are left."""

    def process_result_of_unknown_task(self, *details: Any, **more: Any) -> None:
        """A site that was left out may still answer."""

    def _post(self, site: str, text: str) -> None:
        task = Task(
            TASK,
            Shareable({"text": text}),
            result_received_cb=partial(self._received, site),
            task_done_cb=partial(self._ended, site),
        )
        with self._engine.new_context() as fl_ctx:
            self.send(task, fl_ctx, [client_name(site)])

    # These two hold a lock that every site waits for, so they only pass things on.
    def _received(self, site: str, client_task: ClientTask, fl_ctx: FLContext) -> None:
        self._leading.inbox.put((site, client_task.result.get("text", "")))

    def _ended(self, site: str, task: Task, fl_ctx: FLContext) -> None:
        if task.completion_status != TaskCompletionStatus.OK:
            self._leading.inbox.put((site, None))


class OnlyOurJob(AppValidator):
    def __init__(self, role: Role) -> None:
        self.role = role

    def validate(self, app_folder: str) -> tuple[str, dict[str, Any]]:
        if why := refusal(Path(app_folder), self.role):
            _news.warning("A job was refused: %s.", why)
        return why or "", {}


class _Quoting(ProcessJobLauncher):
    """FLARE joins a job's command with spaces and splits it again, which breaks some paths."""

    def get_command(self, job_meta: dict[str, Any], fl_ctx: FLContext) -> str:
        command = str(super().get_command(job_meta, fl_ctx)).removeprefix(sys.executable)
        kit = str(Path.cwd())
        return shlex.quote(sys.executable) + command.replace(kit, shlex.quote(kit))


class CoordinatorLauncher(_Quoting, ServerProcessJobLauncher):
    pass


class SiteLauncher(_Quoting, ClientProcessJobLauncher):
    """FLARE ends a job for everyone when a site reports that its process crashed, so none does."""

    def launch_job(self, job_meta: dict[str, Any], fl_ctx: FLContext) -> ProcessHandle:
        return _Unreported(process_adapter=super().launch_job(job_meta, fl_ctx).adapter)


class _Unreported(ProcessHandle):
    def poll(self) -> Any:
        return JobReturnCode.UNKNOWN if self.adapter.poll() is None else JobReturnCode.SUCCESS


class KitStore(FilesystemStorage):
    """Jobs stay in the kit, wherever that is, and not in the temporary folder that all share."""

    def __init__(self) -> None:
        super().__init__(root_dir=str(Path.cwd()))


class Announcer(FLComponent):
    """Tells the operator when the party is up. FLARE retries a refused connection in silence."""

    def __init__(self) -> None:
        super().__init__()
        self._kit = kit = open_kit(".")
        doubt = (
            f"No coordinator at {kit.address} has accepted this site yet. Check that it is running "
            "and reachable, and that both kits were provisioned together. Still trying."
        )
        self._doubt = threading.Timer(_PATIENCE, _news.warning, [doubt])
        self._doubt.daemon = True

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        kit = self._kit
        if event_type == EventType.BEFORE_CLIENT_REGISTER:
            _news.info("Connecting to the coordinator at %s.", kit.address)
            self._doubt.start()
        elif event_type == EventType.SYSTEM_START:
            self._doubt.cancel()
            party = (
                f"Site {kit.site} is connected to" if kit.site else "The coordinator is ready at"
            )
            _news.info("%s %s. Ctrl-C stops it.", party, kit.address)
