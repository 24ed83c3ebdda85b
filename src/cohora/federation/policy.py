"""What a party allows: the one job that it runs, and FLARE's settings that enforce that."""

import json
from pathlib import Path
from typing import Any

from cohora.federation.kits import Role

TASK = "answer"
ORDER = "config/order.json"
"""The study that the researcher asks for: the only part of a job that varies."""

_HOME = "cohora.federation.components"
CLASSES = {"coordinator": f"{_HOME}.StudyController", "site": f"{_HOME}.SiteExecutor"}
APPS: dict[str, tuple[str, dict[str, Any]]] = {
    "coordinator": (
        "config/config_fed_server.json",
        {
            "format_version": 2,
            # How long a site pauses before it asks for work. The default, 2 s, would set the pace.
            "server": {"task_request_interval": 0.05},
            "workflows": [{"id": "study", "path": CLASSES["coordinator"]}],
        },
    ),
    "site": (
        "config/config_fed_client.json",
        {
            "format_version": 2,
            "max_runner_sync_timeout": 300,
            "executors": [{"tasks": [TASK], "executor": {"path": CLASSES["site"]}}],
        },
    ),
}
_SIGNATURES = {".__nvfl_sig.json", ".__nvfl_submitter.crt"}

_FORBIDDEN = ("byoc", "shell_commands", "operate")
_RIGHTS = {
    "coordinator": ("submit_job", "view", "app_command", "abort_job", "download_job"),
    "site": ("submit_job",),
}


def write_app(folder: Path, role: Role) -> None:
    name, config = APPS[role]
    _write(folder / name, config)


def refusal(app: Path, role: Role) -> str | None:
    """Why a party will not run `app`. It runs only what `write_app` writes, byte for byte."""
    name, config = APPS[role]
    expected = {"config", name, *([ORDER] if role == "coordinator" else [])}
    found = {
        path.relative_to(app).as_posix() for path in app.rglob("*") if path.name not in _SIGNATURES
    }
    if found != expected:
        return "the job carries code or files of its own"
    if (app / name).read_bytes() != _as_bytes(config):
        return "the job is not the study of this version of cohora"
    return None


def lock_down(kit: Path, role: Role) -> None:
    """Replace FLARE's defaults, under which a job may ship code and fetch a site's error log."""
    rights = dict.fromkeys(_FORBIDDEN, "none") | dict.fromkeys(_RIGHTS[role], "any")
    resources = _coordinator_resources() if role == "coordinator" else _site_resources()
    resources["components"].append({"id": "announcer", "path": f"{_HOME}.Announcer"})
    resources |= {
        "format_version": 2,
        "class_list_enforcement_mode": "enforce",
        "class_allow_list": [CLASSES[role]],
        "app_validator": {"path": f"{_HOME}.OnlyOurJob", "args": {"role": role}},
    }
    _write(kit / "local/resources.json", resources)
    _write(
        kit / "local/authorization.json", {"format_version": "1.0", "permissions": {"lead": rights}}
    )
    _write(kit / "local/log_config.json", _LOGGING)


def _site_resources() -> dict[str, Any]:
    # A site sends this file's other keys to the coordinator, so its paths must not go here.
    manager = "nvflare.app_common.resource_managers.list_resource_manager.ListResourceManager"
    return {
        "allow_log_streaming": False,
        "client": {"retry_timeout": 30},
        "components": [
            {
                "id": "resource_manager",
                "path": manager,
                "args": {"resources": {}, "expiration_period": 300},
            },
            {"id": "process_launcher", "path": f"{_HOME}.SiteLauncher"},
        ],
    }


def _coordinator_resources() -> dict[str, Any]:
    store = {"path": f"{_HOME}.KitStore"}
    common = "nvflare.app_common"
    return {
        "servers": [
            {
                "admin_storage": "transfer",
                "max_num_clients": 1000,
                "heart_beat_timeout": 120,
                "admin_timeout": 30.0,
            }
        ],
        "snapshot_persistor": {
            "path": f"{common}.state_persistors.storage_state_persistor.StorageStatePersistor",
            "args": {"uri_root": "/snapshots", "storage": store},
        },
        "components": [
            {
                "id": "job_scheduler",
                "path": f"{common}.job_schedulers.job_scheduler.DefaultJobScheduler",
                "args": {"max_jobs": 1, "max_schedule_count": 3, "min_schedule_interval": 2},
            },
            {"id": "job_manager", "path": "nvflare.apis.impl.job_def_manager.SimpleJobDefManager"},
            {"id": "job_store", **store},
            {"id": "process_launcher", "path": f"{_HOME}.CoordinatorLauncher"},
        ],
    }


# FLARE's own lines go to log.txt in the kit; the terminal gets only ours.
_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "brief": {"format": "%(asctime)s %(message)s", "datefmt": "%Y-%m-%d %H:%M:%S"},
        "full": {"format": "%(asctime)s %(name)s %(levelname)s %(message)s"},
    },
    "handlers": {
        "terminal": {"class": "logging.StreamHandler", "formatter": "brief"},
        "file": {
            "class": "logging.handlers.RotatingFileHandler",
            "formatter": "full",
            "filename": "log.txt",
            "maxBytes": 20_000_000,
            "backupCount": 2,
        },
    },
    "loggers": {"cohora.news": {"level": "INFO", "handlers": ["terminal"]}},
    "root": {"level": "WARNING", "handlers": ["file"]},
}


def _as_bytes(config: dict[str, Any]) -> bytes:
    return json.dumps(config, indent=1).encode()


def _write(path: Path, config: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(_as_bytes(config))
