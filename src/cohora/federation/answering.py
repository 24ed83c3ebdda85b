"""A site's part in one study: answer each request, log the answer, and keep errors at home."""

import hmac
import itertools
import json
import logging
import os
import traceback
from datetime import UTC, datetime
from pathlib import Path

from cohora.errors import CohoraError
from cohora.federation.choices import Choices
from cohora.federation.messages import FAILED, SEAL, decode, encode
from cohora.studies.multisite.local import Local
from cohora.studies.multisite.parties import Site
from cohora.studies.settings import Study

_news = logging.getLogger("cohora.news")


class _Fingerprinted(Site):
    fingerprint = ""
    """Of the records, the cohort and the split that it answers from."""

    def cohort(self, study: Study) -> Local:
        local = super().cohort(study)
        known = local.setup.saved_settings(local.setup.cohort)["provenance"]
        self.fingerprint = f"{known['fingerprint']} {known['cohort']} {local.min_count}"
        return local


class Answering:
    """Each study gets a new folder, with `sent.jsonl` and then `run/` or `errors.txt`."""

    def __init__(self, choices: Choices, secret: bytes) -> None:
        self.folder, self._secret = _new_folder(choices.out), secret
        self._site = _Fingerprinted(**choices.model_dump(exclude={"out"}))
        _news.info("A study began. All that is sent goes first into %s", self.folder / "sent.jsonl")

    def answer(self, request: object) -> str:
        """The text to send. If it cannot be logged, this raises, and so nothing is sent."""
        try:
            reply = self._reply(request)
        except Exception as error:
            self._keep(error)
            reply = encode({"step": FAILED})
        now = json.dumps(datetime.now(UTC).isoformat(timespec="milliseconds"))
        _append(self.folder / "sent.jsonl", f'{{"time":{now},"message":{reply}}}\n')
        return reply

    def _reply(self, request: object) -> str:
        reply = self._site.answer(decode(request))
        # Saved before the last reply leaves, since the job may end as soon as that arrives.
        if not (out := self.folder / "run").exists() and (run := self._site.run) is not None:
            _news.info("This site's model and report: %s", run.save(out) / "report.html")
        # Keyed, so that nobody else can test a guess at the records against it.
        seal = hmac.digest(self._secret, self._site.fingerprint.encode(), "sha256")
        return encode({**reply, SEAL: seal[:8].hex()})

    def _keep(self, error: Exception) -> None:
        """An error may quote a patient's id or value, so the coordinator never sees it."""
        told = f"{error}\n" if isinstance(error, CohoraError) else traceback.format_exc()
        _news.error("Error: %sThe coordinator is told only that this site failed.", told)
        _append(self.folder / "errors.txt", told)


def _new_folder(out: Path) -> Path:
    out.mkdir(parents=True, exist_ok=True)
    numbers = [path.name.removeprefix("study-") for path in out.glob("study-*")]
    for number in itertools.count(1 + max(map(int, filter(str.isdecimal, numbers)), default=0)):
        try:
            (folder := out / f"study-{number}").mkdir(mode=0o700)
        except FileExistsError:
            continue
        break
    return folder


def _append(path: Path, text: str) -> None:
    with path.open("a", encoding="utf-8", errors="backslashreplace") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
