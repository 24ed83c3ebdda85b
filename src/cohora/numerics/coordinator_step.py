"""What the coordinator computes: it turns sites' gradients into each site's next model.

It keeps a matrix ``V``, and the models are ``prox(V)``. A site's row of ``V`` moves towards
``w - step * g``. With ``g`` the gradient at ``w``, that is the update of AMTL (Baytas, 2019). With
``g`` the gradient at the site's local solution, it is Douglas-Rachford splitting. ``V`` is kept as
its two terms, so that the step can change while answers are on their way.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from cohora.numerics.coupling import Coupling, Norm
from cohora.numerics.losses import Floats
from cohora.numerics.site_step import Answer, Ask

_REMEMBERED_DELAYS, _LEAST_DELAY = 5, 10
_OVERSHOOT = 1.5
# From 2 on, a running average grows without bound.
_MOST_SHARE = 1.8
# When a sweep moves this much more than the calmest so far, the updates are damped.
_SETBACK, _BACK_OFF = 1.5, 0.7
# Inexact local solves also cause setbacks, which must not bring learning to a halt.
_RECOVERY, _MOST_DAMPED = 1.05, 0.2
# The local solve's step adapts for this many sweeps, within this range in units of curvature.
_ADAPTING, _STEPS = 12, np.array([1e-3, 1e3])
# No one step suits both steep and flat directions, so it then cycles through these multiples.
_CYCLE = (1, 1 / 32, 1 / 32, 1 / 5, 1 / 5, 4, 4)
# Only a fixed step is sure to converge, so cycling ends when it leaves this much of the residual.
_FUTILE = 0.9


@dataclass(frozen=True)
class Method:
    penalty: Norm
    shared_model: bool
    update: Literal["solve", "gradient"]
    asynchronous: bool
    dynamic_step: bool
    relaxation: float | Literal["auto"]
    lead: int
    tolerance: float
    rounds: int

    @property
    def first_relaxation(self) -> float:
        if self.relaxation != "auto":
            return self.relaxation
        if self.dynamic_step:
            return 1 / float(np.log(_LEAST_DELAY))
        return _OVERSHOOT if self.update == "solve" else 1.0


@dataclass
class Consensus:
    """One joint fit. A sweep ends when every site has answered something asked within it."""

    method: Method
    links: Floats
    sites: list[int]
    """Those taking part, as rows of `anchors` and `gradients`: (fits, all sites, features)."""
    anchors: Floats
    gradients: Floats
    curvature: float
    weight: float
    ridge: float
    step: float
    tolerance: float
    relaxation: float
    stretch: float = 1.0
    """The multiple of the adapted step that `step` now is."""
    sweeps: int = 0
    residual: float = np.inf
    """The last sweep's moves, relative to the size of the models."""
    validation_losses: dict[int, float] = field(default_factory=dict)
    delays: dict[int, list[float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._asked: dict[int, tuple[int, int, float, Floats]] = {}
        self._heard = 0
        self._moves: dict[int, float] = {}
        self._answers: dict[int, int] = {}
        self._models: Floats | None = None
        self._least, self._cycling = np.inf, self.method.update == "solve"

    @property
    def converged(self) -> bool:
        return self.residual <= self.tolerance

    @property
    def done(self) -> bool:
        return self.converged or self.sweeps >= self.method.rounds

    @property
    def coupling(self) -> Coupling:
        links = self.links[np.ix_(self.sites, self.sites)]
        return Coupling(self.method.penalty, self.method.shared_model, links)

    @property
    def models(self) -> Floats:
        """(fits, all sites, features). A site that takes no part has the mean of the others."""
        if self._models is None:
            points = self.anchors[:, self.sites] - self.step * self.gradients[:, self.sites]
            own = self.coupling.prox(points, self.step, self.weight, self.ridge)
            self._models = own.mean(axis=1, keepdims=True).repeat(self.anchors.shape[1], axis=1)
            self._models[:, self.sites] = own
        return self._models

    def requests(self, busy: Collection[int] = ()) -> dict[int, Ask]:
        lead = self.method.lead if self.method.asynchronous else 1
        asks = {}
        for site in [] if self.done else self.sites:
            resting = site in self._moves and self._answers[site] >= lead
            if site in self._asked or site in busy or resting:
                continue
            weights, target = self.models[:, site].copy(), None
            if self.method.update == "solve":
                target = 2 * weights - self.anchors[:, site] + self.step * self.gradients[:, site]
            self._asked[site] = self.sweeps, self._heard, self.stretch, weights
            asks[site] = Ask(weights, target, self.step)
        return asks

    def receive(self, site: int, answer: Answer, delay: float) -> None:
        sweep, heard, stretch, weights = self._asked.pop(site)
        if stretch != self.stretch:
            # Solved with a far shorter step, it would throw the models off.
            return
        self._heard += 1
        self.delays[site] = [*self.delays.get(site, []), delay][-_REMEMBERED_DELAYS:]
        # Overshooting pays only while the model that the site worked from is fresh.
        freshness = min(1, len(self.sites) / (self._heard - heard))
        share = self.relaxation - max(self.relaxation - 1, 0) * (1 - freshness)
        if self.method.dynamic_step:
            boost = np.log(max(float(np.mean(self.delays[site])), _LEAST_DELAY))
            share = min(share * boost, _MOST_SHARE)
        moved, turned = weights - self.anchors[:, site], answer.gradient - self.gradients[:, site]
        self.anchors[:, site] += share * moved
        self.gradients[:, site] += share * turned
        self.validation_losses[site] = answer.validation_loss
        self._answers[site] = self._answers.get(site, 0) + 1
        if self.method.asynchronous:
            self._models = None
        if sweep == self.sweeps and site not in self._moves:
            self._moves[site] = float(np.square(moved - self.step * turned).sum())
            if len(self._moves) == len(self.sites):
                self._end_sweep()

    def forget(self, site: int) -> None:
        """Stop waiting for an answer, so that the site is asked again."""
        self._asked.pop(site, None)

    def lost(self, site: int) -> None:
        self.sites = [other for other in self.sites if other != site]
        self._restart(site)

    def join(self, site: int) -> None:
        if self.sites:
            self.anchors[:, site], self.gradients[:, site] = self.models[:, site], 0
        self.sites = sorted([*self.sites, site])
        self._restart(site)

    def _restart(self, site: int) -> None:
        """The problem is another, so nothing heard so far says that it is solved."""
        self.forget(site)
        self.validation_losses.pop(site, None)
        self._moves, self._answers, self._models, self.residual = {}, {}, None, np.inf
        self._least = np.inf

    def _end_sweep(self) -> None:
        self._models = None
        if self.stretch == 1:
            before = self.residual
            self._judge()
            self._cycling &= self.sweeps <= _ADAPTING or self.residual < _FUTILE * before
        self.sweeps, self._moves, self._answers = self.sweeps + 1, {}, {}
        cycling = self._cycling and self.sweeps >= _ADAPTING and not self.done
        stretch = _CYCLE[(self.sweeps - _ADAPTING) % len(_CYCLE)] if cycling else 1
        if stretch != self.stretch:
            # With V split at the models, they stay where they are whatever the step.
            sites, models = self.sites, self.models[:, self.sites]
            self.gradients[:, sites] += (models - self.anchors[:, sites]) / self.step
            self.anchors[:, sites] = models
            self.step, self.stretch = self.step / self.stretch * stretch, stretch

    def _judge(self) -> None:
        """Measure the sweep, and adapt the step and the relaxation."""
        anchors, gradients = (
            np.linalg.norm(part[:, self.sites]) for part in (self.anchors, self.gradients)
        )
        # Where the penalty makes every model zero, only the gradients give a scale.
        size = anchors + 0.01 * self.step * gradients
        if self.method.update == "gradient":
            # A short step moves little however far off the optimum is, so judge by the gradients.
            size = min(size, self.step * gradients + 1e-3 * anchors)
        moved = np.sqrt(sum(self._moves[site] for site in self.sites))
        self.residual = float(moved / size) if size else 0.0
        first = self.method.first_relaxation
        if moved > _SETBACK * self._least:
            self.relaxation = max(self.relaxation * _BACK_OFF, first * _MOST_DAMPED)
            self._least = moved
        elif moved < self._least:
            self.relaxation = min(self.relaxation * _RECOVERY, first)
        self._least = min(self._least, moved) if self.sweeps > 2 else np.inf
        if self.method.update == "solve" and self.sweeps < _ADAPTING and anchors and gradients:
            # Splitting is quickest when the two terms of V are of one size.
            wanted = np.clip(anchors / gradients, *_STEPS / self.curvature)
            self.step = float(np.clip(wanted, self.step / 2, self.step * 2))
