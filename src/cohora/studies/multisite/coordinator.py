"""The coordinator's side of a study. It never sees a record, and trusts no reply."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from cohora.errors import CohoraError
from cohora.numerics.losses import Floats
from cohora.numerics.search import Search
from cohora.numerics.site_step import Answer
from cohora.studies.multisite import checkpoints, terms
from cohora.studies.multisite import messages as say
from cohora.studies.multisite.messages import Message
from cohora.studies.multisite.settings import estimator_of, pathless, travelling
from cohora.studies.runs import Run
from cohora.studies.saved import migrate_card

STEPS = (*say.REPLIES, "done")
_MOST_REJECTIONS = 3


class Coordinator:
    """Send each of `requests`, and hand in each reply with `receive`, until `done`.

    A study that cannot go on, as when no site that can learn is left, raises `CohoraError` from
    `requests` or `done`.
    """

    def __init__(self, settings: Mapping[str, Any], sites: list[str]) -> None:
        if not sites or len(set(sites)) < len(sites):
            raise CohoraError("A study needs at least one site, and each needs a name of its own.")
        self.study, self.sites = pathless(settings), sorted(sites)
        self.estimator = estimator_of(self.study)
        self.estimator.links(self.sites)
        self.step = STEPS[0]
        self.replies: dict[str, dict[str, Any]] = {step: {} for step in say.REPLIES}
        self.features: say.Features | None = None
        self.search: Search | None = None
        self.doubts: list[str] = []
        """What a reader of the report should check."""
        self.gone: set[str] = set()
        self.messages = dict.fromkeys(self.sites, 0)
        self._sent = 0
        self._waiting: dict[str, tuple[str, int, tuple[int, ...], float]] = {}
        self._rejections = dict.fromkeys(self.sites, 0)

    @property
    def done(self) -> bool:
        self._advance()
        return self.step == "done"

    @property
    def run(self) -> Run:
        """The aggregates and the shared model."""
        from cohora.studies.multisite.coordinator_report import coordinator_run

        if not self.done:
            raise CohoraError("The study has not finished, so it has no run yet.")
        return coordinator_run(self)

    @property
    def learners(self) -> list[str]:
        """The sites that are taking part, and have enough patients to send vectors."""
        return [site for site, about in self._introductions().items() if about.patients]

    def requests(self) -> dict[str, Message]:
        self._advance()
        bodies: dict[str, Message] = {}
        if self.step == "learn" and self.search is not None:
            for number, (final, ask) in self.search.requests().items():
                body: Message = {
                    "weights": ask.weights,
                    "target": ask.target,
                    "step_size": ask.step,
                }
                bodies[self.sites[number]] = {"step": "learn", "final": final, **body}
        for site in self._present():
            if site not in self._waiting and (step := self._owed(site)):
                bodies[site] = {"step": step, **self._body(step, site)}
        settings = travelling(self.study) if bodies else {}
        for site, body in bodies.items():
            self._sent += 1
            body |= {"number": self._sent, "settings": settings}
            if self.features is not None and body["step"] != "introduce":
                body["features"] = dict(self.features)
            shape = np.shape(body.get("weights", ()))
            self._waiting[site] = body["step"], self._sent, shape, time.monotonic()
        return bodies

    def receive(self, site: str, reply: Message, delay: float | None = None) -> None:
        """Take a reply, or raise `CohoraError` and learn nothing from it.

        A site whose reply is rejected is asked again; after three in a row it is lost.
        """
        what = f"The reply of {site}"
        if site not in self._waiting:
            raise CohoraError(f"{what} is refused: nothing was asked of it.")
        step, number, shape, sent = self._waiting[site]
        if isinstance(reply, dict) and type(echo := reply.get("number")) is int and echo < number:
            raise CohoraError(f"{what} is refused: it answers an earlier request.")
        try:
            part = self._checked(reply, step, number, shape, what)
        except CohoraError:
            self._reject(site)
            raise
        del self._waiting[site]
        self.messages[site], self._rejections[site] = self.messages[site] + 1, 0
        if isinstance(part, say.Update) and self.search is not None:
            delay = time.monotonic() - sent if delay is None else delay
            answer = Answer(part.gradient, part.validation_loss)
            self.search.receive(self.sites.index(site), answer, delay)
        else:
            self.replies[step][site] = part

    def lost(self, site: str) -> None:
        """Go on without a site. If learning is not over, the result is that of the others alone."""
        if site not in self.sites:
            raise CohoraError(f"{site} is not a site of this study.")
        self.gone.add(site)
        self._waiting.pop(site, None)
        number = self.sites.index(site)
        if self.search is not None:
            self.search.forget(number)
            if self.step == "learn" and not self.search.done and number in self.search.fit.sites:
                self.search.lost(number)

    def checkpoint(self, folder: str | Path) -> None:
        """Write the state as one file in `folder`, whole or not at all."""
        replies = {
            step: {site: part.plain() for site, part in parts.items()}
            for step, parts in self.replies.items()
        }
        state = {
            "settings": travelling(self.study),
            "sites": self.sites,
            "step": self.step,
            "replies": replies,
            "features": self.features and self.features.plain(),
            "search": self.search and self.search.state(),
            "messages": self.messages,
            "sent": self._sent,
            "doubts": self.doubts,
        }
        checkpoints.write(state, Path(folder))

    @classmethod
    def resume(cls, folder: str | Path) -> Self:
        """Go on from a checkpoint, with every site: also those that had been lost."""
        state = checkpoints.read(Path(folder))
        if state["features"]:  # The agreed features fix the settings that computed them.
            migrate_card(state["settings"])
        self = cls(state["settings"], state["sites"])
        self.step, self.messages, self._sent = state["step"], state["messages"], state["sent"]
        for step, parts in state["replies"].items():
            self.replies[step] = {site: say.REPLIES[step](**part) for site, part in parts.items()}
        self.doubts = state["doubts"]
        self.features = state["features"] and say.Features(**state["features"])
        if state["search"]:
            self.search = Search.restored(state["search"], self.estimator.method())
            # A site may have been restarted too, and gets its model from the last step.
            self.step, self.replies["calibrate"], self.replies["evaluate"] = "learn", {}, {}
        return self

    def shared(self) -> say.Shared:
        """The mean of the sites' weights, with the mean of the lines that calibrate it at each."""
        lines = sorted(self.replies["calibrate"].items())
        sizes = [self.replies["introduce"][site].patients for site, _ in lines]
        slope = np.average([line.slope for _, line in lines], weights=sizes)
        intercepts = np.average([line.intercepts for _, line in lines], axis=0, weights=sizes)
        return say.Shared(weights=slope * self._mean_weights()[-2:], intercepts=intercepts)

    def _mean_weights(self) -> Floats:
        assert self.search is not None
        return np.asarray(self.search.fit.models[:, self.search.fit.sites].mean(axis=1))

    def _present(self) -> list[str]:
        return [site for site in self.sites if site not in self.gone]

    def _owed(self, site: str) -> str | None:
        """The step that a site has yet to answer, apart from learning."""
        about = self.replies["introduce"].get(site)
        if about is None:
            return "introduce"
        # A site that comes back late prepares while the others learn.
        step = "prepare" if self.step == "learn" else self.step
        due = step == "evaluate" or (step != "done" and about.patients)
        return step if due and site not in self.replies[step] else None

    def _body(self, step: str, site: str) -> Message:
        if step == "calibrate":
            return {"final": True, "weights": self._mean_weights()}
        if step == "evaluate" and self.search is not None:
            fit, number = self.search.fit, self.sites.index(site)
            own = fit.models[:, number].copy() if number in fit.sites else None
            return {"weights": own, "shared": self.shared().plain()}
        return {}

    def _checked(
        self, reply: Any, step: str, number: int, shape: tuple[int, ...], what: str
    ) -> say.Part:
        body = dict(reply) if isinstance(reply, dict) else {}
        echo = body.pop("step", None), body.pop("number", None)
        if tuple(map(type, echo)) != (str, int) or echo != (step, number):
            raise CohoraError(f"{what} is refused: it does not answer the request to {step}.")
        part = say.heard(say.REPLIES[step], body, what)
        if isinstance(part, say.Update):
            say.shaped(part.gradient, shape, what)
        if isinstance(part, say.Recalibration):
            say.shaped(part.intercepts, (2,), what)
        return part

    def _reject(self, site: str) -> None:
        del self._waiting[site]
        self._rejections[site] += 1
        if self.search is not None:
            self.search.forget(self.sites.index(site))
        if self._rejections[site] >= _MOST_REJECTIONS:
            self.lost(site)

    def _advance(self) -> None:
        while self.step != "done":
            if self.step == "learn":
                self._admit()
            if any(map(self._owed, self._present())):
                if self.step != "learn" or self.learners:
                    return
            elif not (self.learners or self.replies["calibrate"]):
                raise CohoraError(
                    "No site is left that can learn. A site needs training patients with the "
                    f"outcome and without it, {self.study.report.min_count} of each or its own "
                    "min_count. Bring back lost sites and resume, or choose a commoner outcome."
                )
            if self.step == "learn" and not (self.search and self.search.done):
                return
            if self.step == "introduce":
                self.study = terms.settled(self.study, self._introductions())
            elif self.step == "describe":
                self._agree()
            elif self.step == "prepare":
                self._start()
            self.step = STEPS[STEPS.index(self.step) + 1]

    def _admit(self) -> None:
        """Let sites that were lost take part again."""
        assert self.search is not None
        terms.check_alike(self.study, self._introductions())
        for site in self.learners:
            number = self.sites.index(site)
            if site in self.replies["prepare"] and number not in self.search.fit.sites:
                self.search.join(number, self.replies["prepare"][site].curvature)

    def _introductions(self) -> dict[str, say.Introduction]:
        about = self.replies["introduce"]
        return {site: about[site] for site in self._present() if site in about}

    def _agree(self) -> None:
        described = [self.replies["describe"][site].features for site in self.learners]
        self.features, self.doubts = terms.features(described, self.study)
        self.replies["describe"] = {}

    def _start(self) -> None:
        assert self.features is not None
        curvatures = {
            self.sites.index(site): self.replies["prepare"][site].curvature
            for site in self.learners
        }
        shape = self.estimator.folds, self.estimator.folds + 2, len(self.features.code)
        self.search = self.estimator.search(self.sites, curvatures, shape)
