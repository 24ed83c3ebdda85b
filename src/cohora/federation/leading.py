"""The coordinator's part in one study: keep every site busy, drop those that fail, checkpoint."""

import hashlib
import json
import logging
import shutil
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, Field

from cohora import output
from cohora.errors import CohoraError
from cohora.federation.messages import FAILED, SEAL, decode, encode

if TYPE_CHECKING:
    from cohora.studies.multisite.parties import Coordinator
    from cohora.studies.runs import Run

RESULT, FAILURE = "result", "failure.txt"
"""What a job leaves for the researcher: a run folder, or why there is none."""

_SEALS = "seals.json"
_CHECKPOINT_SECONDS = 1.0
_news = logging.getLogger("cohora.news")


class Order(BaseModel):
    """What the researcher asks of the coordinator."""

    settings: dict[str, Any]
    sites: list[str]
    timeout: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    resume: bool = False

    @property
    def key(self) -> str:
        """Names the checkpoint, so that only the same study can resume from it."""
        study = json.dumps([self.settings, self.sites], sort_keys=True)
        return hashlib.sha256(study.encode()).hexdigest()[:16]


def _find_older_checkpoint(order: Order, default: Path) -> Path:
    """Return the directory of `order` beside `default`, as named by a version with fewer settings.

    The settings that were added since must have their defaults in `order`.
    """
    from cohora.studies.multisite import checkpoints
    from cohora.studies.multisite.settings import pathless, travelling

    for path in sorted(default.parent.glob(f"*/{checkpoints.FILE}")):
        with suppress(CohoraError):  # The checkpoint of another study may be damaged.
            settings = _select_keys(order.settings, checkpoints.read(path.parent)["settings"])
            older = order.model_copy(update={"settings": settings})
            is_same = travelling(pathless(settings)) == travelling(pathless(order.settings))
            if is_same and older.key == path.parent.name:
                return path.parent
    return default


def _select_keys(settings: Any, template: Any) -> Any:
    """Return nested `settings` with only the keys that `template` also has."""
    if not (isinstance(settings, dict) and isinstance(template, dict)):
        return settings
    return {
        key: _select_keys(value, template[key])
        for key, value in settings.items()
        if key in template
    }


class Leading:
    def __init__(self, order: Order, checkpoints: Path, send: Callable[[str, str], None]) -> None:
        self.order, self.checkpoint, self._send = order, checkpoints / order.key, send
        self.inbox: SimpleQueue[tuple[str, object]] = SimpleQueue()
        """A site and its reply, from any thread. None stands for a broken connection."""
        self.replies: Counter[str] = Counter()
        self.left_out: dict[str, str] = {}
        self._due: dict[str, float] = {}
        self._seals: dict[str, str] = {}

    def lead(self, present: set[str], stopped: Callable[[], bool]) -> "Run":
        coordinator = self._coordinator()
        for site in sorted({*self.order.sites} - present):
            self._lose(coordinator, site, "was not connected, or refused the job")
        self._save(coordinator)
        while not coordinator.done:
            if stopped():
                self._save(coordinator)
                raise CohoraError("The study was stopped. Continue it with --resume.")
            self._ask(coordinator)
            self._listen(coordinator)
            if coordinator.done or time.monotonic() - self._saved > _CHECKPOINT_SECONDS:
                self._save(coordinator)
        run = coordinator.run
        run.headline += [f"{site} was left out: it {why}." for site, why in self.left_out.items()]
        return run

    def _coordinator(self) -> "Coordinator":
        from cohora.studies.multisite.parties import Coordinator

        if not self.order.resume:
            shutil.rmtree(self.checkpoint, ignore_errors=True)
            return Coordinator(self.order.settings, self.order.sites)
        if not self.checkpoint.exists():
            self.checkpoint = _find_older_checkpoint(self.order, self.checkpoint)
        if not (self.checkpoint / _SEALS).exists():
            raise CohoraError(
                "The coordinator has no checkpoint of a study with these settings and sites. Give "
                "the same options as before, or leave out --resume."
            )
        self._seals = json.loads((self.checkpoint / _SEALS).read_bytes())
        return Coordinator.resume(self.checkpoint)

    def _save(self, coordinator: "Coordinator") -> None:
        # The seals go first, so that no checkpoint holds a reply whose seal is unknown.
        with output.new_file(self.checkpoint / _SEALS, overwrite=True, header=".*") as draft:
            draft.write_text(json.dumps(self._seals), encoding="utf-8")
        coordinator.checkpoint(self.checkpoint)
        self._saved = time.monotonic()

    def _ask(self, coordinator: "Coordinator") -> None:
        for site, request in coordinator.requests().items():
            self._due[site] = time.monotonic() + self.order.timeout
            self._send(site, encode(request))

    def _listen(self, coordinator: "Coordinator") -> None:
        try:
            site, text = self.inbox.get(timeout=0.2)
        except Empty:
            pass
        else:
            # A reply that comes after its site was left out is ignored.
            if self._due.pop(site, None) is not None and (
                fault := self._take(coordinator, site, text)
            ):
                self._lose(coordinator, site, fault)
        if self.inbox.empty():
            for site in [site for site, due in self._due.items() if due < time.monotonic()]:
                self._lose(coordinator, site, f"did not answer in {self.order.timeout:g} s")

    def _take(self, coordinator: "Coordinator", site: str, text: object) -> str | None:
        if text is None:
            return "lost its connection"
        try:
            reply = decode(text)
            if reply["step"] == FAILED:
                return "failed; its own errors.txt says why"
            seal = str(reply.pop(SEAL, ""))[:64]
            coordinator.receive(site, reply)
        except ValueError as error:
            _news.warning("The reply of %s was rejected: %r", site, str(error))
            return "sent a reply that was rejected"
        if self._seals.setdefault(site, seal) != seal:
            raise CohoraError(
                f"The records, split or --min-count of {site} have changed since the study began, "
                "so what was learned no longer fits them. Run it again without --resume."
            )
        self.replies[site] += 1
        return None

    def _lose(self, coordinator: "Coordinator", site: str, why: str) -> None:
        _news.warning("%s is left out: it %s.", site, why)
        self._due.pop(site, None)
        self.left_out[site] = why
        coordinator.lost(site)
