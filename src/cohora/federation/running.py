"""Running a study, from the researcher's kit."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cohora import output
from cohora.checks import checked
from cohora.errors import CohoraError
from cohora.federation.kits import client_name, need_flare, open_kit, site_names
from cohora.federation.leading import FAILURE, RESULT, Order
from cohora.federation.policy import ORDER, write_app
from cohora.federation.starting import interruptible
from cohora.temporary import TemporaryDirectory, remove_abandoned_directories

if TYPE_CHECKING:
    from cohora.studies.runs import Run
    from cohora.studies.settings import Overrides

TIMEOUT = 600.0
WAIT = 60.0


def run(
    kit: str | Path,
    out: str | Path | None = None,
    *,
    task: str | None = None,
    sites: str | Sequence[str] | None = None,
    seed: int | None = None,
    set: "Overrides" = None,
    wait: float | None = None,
    timeout: float | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> "Run":
    """Learn a model for each of `sites` jointly. The result holds aggregates only.

    A site is left out if it has not connected in `wait` seconds, or takes over `timeout` seconds to
    answer a request. With `resume`, the same study goes on from the coordinator's checkpoint.
    """
    from cohora.studies.runs import load

    need_flare()
    card, folder = open_kit(kit), Path(kit).resolve()
    if card.role != "researcher":
        raise CohoraError(f"{kit} is a {card.role}'s kit. A study needs the researcher's.")
    names = card.sites if sites is None else site_names(sites)
    if unknown := [name for name in names if name not in card.sites]:
        raise CohoraError(f"{unknown[0]} has no kit. The sites are: {', '.join(card.sites)}.")
    wait = WAIT if wait is None else wait
    if not wait >= 0:
        raise CohoraError(f"wait is {wait!r}. Give a number of seconds, 0 or more.")
    asked = {"settings": _settings(task, seed, set, names), "sites": names, "resume": resume}
    order = checked(Order, {**asked, "timeout": TIMEOUT if timeout is None else timeout})
    if out is not None:
        output.check_folder(Path(out), overwrite, [kit])

    from cohora.federation.session import Connection

    remove_abandoned_directories(folder)
    with TemporaryDirectory(folder) as scratch, interruptible():
        job = write_job(scratch / "study", order)
        with Connection(folder, card) as connection:
            connection.await_sites(names, wait)
            workspace = connection.carry_out(job, scratch, order.timeout)
        if (workspace / FAILURE).is_file():
            raise CohoraError((workspace / FAILURE).read_text(encoding="utf-8"))
        if not (workspace / RESULT).is_dir():
            raise CohoraError(
                "The study ended without a result; the coordinator's terminal may say why. "
                "Continue it with --resume."
            )
        result = load(workspace / RESULT)
        # The model is read now, while the download is still there.
        return replace(result, _model=result.model, folder=None).saved(out, overwrite)


def write_job(folder: Path, order: Order) -> Path:
    write_app(folder / "coordinator", "coordinator")
    write_app(folder / "site", "site")
    (folder / "coordinator" / ORDER).write_text(order.model_dump_json(), encoding="utf-8")
    places = {"coordinator": ["server"], "site": [client_name(site) for site in order.sites]}
    meta = {"name": "cohora", "deploy_map": places, "min_clients": 2, "resource_spec": {}}
    (folder / "meta.json").write_text(json.dumps(meta), encoding="utf-8")
    return folder


def _settings(
    task: str | None, seed: int | None, overrides: "Overrides", sites: list[str]
) -> dict[str, Any]:
    """Checked here, since a site that finds fault with them may not say why."""
    from cohora.studies.multisite.parties import Coordinator
    from cohora.studies.multisite.settings import travelling
    from cohora.studies.settings import TASKS, settle

    study = settle({"command": "multisite", "task": task, "seed": seed}, overrides)
    if study.task is not None and study.task_name not in TASKS:
        raise CohoraError(f"{study.task!r} is not a task. Choose from {', '.join(TASKS)}.")
    return travelling(
        Coordinator(study.model_dump(mode="json", exclude_defaults=True), sites).study
    )
