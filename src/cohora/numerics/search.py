"""Chooses the ridge and the penalty's weight on sites' validation rows, then makes the final fit.

It walks a grid from strong to weak, one setting at a time, each fit starting from the last.
"""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from cohora.numerics.coordinator_step import Consensus, Method
from cohora.numerics.losses import Floats
from cohora.numerics.site_step import Answer, Ask

RIDGE_STEP = 10**0.5
_WEIGHT_STEP = 2**0.5
_TUNING_TOLERANCE = 3e-4
# A smaller gain in validation loss is noise, and must not hang on the order in which sites answer.
_GAIN = 5e-4


class _Leg(NamedTuple):
    setting: str
    factor: float
    patience: int
    longest: int


_LEGS = (
    _Leg("ridge", 1 / RIDGE_STEP, 1, 14),
    _Leg("weight", 1 / _WEIGHT_STEP, 2, 24),
    _Leg("ridge", 1 / RIDGE_STEP, 1, 10),
    _Leg("ridge", RIDGE_STEP, 1, 4),
    _Leg("weight", 1 / _WEIGHT_STEP, 1, 10),
)


class Trial(NamedTuple):
    weight: float
    ridge: float
    losses: dict[int, float]
    """Each site's validation loss."""

    def beats(self, other: "Trial", margin: float = 0) -> bool:
        """Judged by the sites that took part in both."""
        both = sorted(self.losses.keys() & other.losses.keys())
        return sum(self.losses[k] for k in both) < (1 - margin) * sum(other.losses[k] for k in both)


class Request(NamedTuple):
    final: bool
    ask: Ask


@dataclass
class Search:
    fit: Consensus
    free: list[str]
    """The settings to choose."""
    final_fits: int
    final: bool = False
    trials: list[Trial] = field(default_factory=list)
    best: int = 0
    leg: int = 0
    walked: int = 0
    misses: int = 0
    strongest: float = 0.0

    def __post_init__(self) -> None:
        self._stale: set[int] = set()
        self._waiting: set[int] = set()

    @classmethod
    def start(
        cls,
        method: Method,
        links: Floats,
        curvatures: dict[int, float],
        shape: tuple[int, int, int],
        weight: float | None,
        ridge: float | None,
    ) -> Self:
        """`shape` is (folds, final fits, features), and a setting that is None is chosen.

        `curvatures` has each site's `curvature`, or for the gradient update its `lipschitz`.
        """
        folds, final_fits, features = shape
        free = [name for name, value in (("weight", weight), ("ridge", ridge)) if value is None]
        curvature = float(np.mean(list(curvatures.values()))) or 1.0
        step = 1 / (curvature if method.update == "solve" else max(*curvatures.values(), 1e-12))
        zeros = np.zeros((folds if free else final_fits, len(links), features))
        fit = Consensus(
            method,
            links,
            sorted(curvatures),
            zeros,
            zeros.copy(),
            curvature,
            weight if weight is not None else np.inf if method.shared_model else 0.0,
            ridge if ridge is not None else on_grid(10 * curvature, RIDGE_STEP),
            step,
            max(method.tolerance, _TUNING_TOLERANCE if free else 0),
            method.first_relaxation,
        )
        return cls(fit, free, final_fits, final=not free)

    @property
    def done(self) -> bool:
        return self.final and self.fit.done

    def requests(self) -> dict[int, Request]:
        asks = self.fit.requests(self._stale)
        self._waiting |= asks.keys()
        return {site: Request(self.final, ask) for site, ask in asks.items()}

    def receive(self, site: int, answer: Answer, delay: float) -> None:
        if site not in self._stale and not self.done:
            self.fit.receive(site, answer, delay)
        self.forget(site)
        if self.fit.done and not self.final:
            self._next()

    def forget(self, site: int) -> None:
        self._waiting.discard(site)
        self._stale.discard(site)
        self.fit.forget(site)

    def lost(self, site: int) -> None:
        self.forget(site)
        self.fit.lost(site)

    def join(self, site: int, curvature: float) -> None:
        fit = self.fit
        fit.join(site)
        fit.sweeps = 0
        if fit.method.update == "gradient" and curvature:
            fit.step = min(fit.step, 1 / curvature)

    def state(self) -> dict[str, Any]:
        """JSON values and arrays for `restored`. Answers that are on their way are not in it."""
        state = asdict(self)
        del state["fit"]["method"]
        return state

    @classmethod
    def restored(cls, state: dict[str, Any], method: Method) -> Self:
        def numbered(table: dict[Any, Any]) -> dict[int, Any]:
            return {int(site): value for site, value in table.items()}

        by_site = {key: numbered(state["fit"][key]) for key in ("validation_losses", "delays")}
        trials = [Trial(weight, ridge, numbered(of)) for weight, ridge, of in state["trials"]]
        fields: dict[str, Any] = {
            "fit": Consensus(method, **state["fit"] | by_site),
            "trials": trials,
        }
        return cls(**state | fields)

    def _next(self) -> None:
        fit = self.fit
        trial = Trial(fit.weight, fit.ridge, dict(fit.validation_losses))
        if self.trials:
            before = self.trials[-1 if self.walked > 1 else self.best]
            # Without a shared model, the first weight is the far end of the path from weight 0.
            leapt = before.weight == 0 < trial.weight
            self.misses = 0 if leapt or trial.beats(before, _GAIN) else self.misses + 1
            if trial.beats(self.trials[self.best], _GAIN):
                self.best = len(self.trials)
        self.trials.append(trial)
        if self.leg == 0 and self.trials[self.best] is trial:
            strongest = fit.coupling.strongest(fit.gradients[:, fit.sites], fit.curvature)
            self.strongest = on_grid(strongest, _WEIGHT_STEP) if len(fit.sites) > 1 else 0.0
        changes = self._proposal()
        if changes is None:
            best, self.final = self.trials[self.best], True
            changes = {"weight": best.weight, "ridge": best.ridge}
            changes["tolerance"] = fit.method.tolerance
        changes["relaxation"] = fit.method.first_relaxation
        starts = {
            name: part.mean(axis=0, keepdims=True).repeat(self.final_fits, 0)
            if self.final
            else part
            for name, part in (("anchors", fit.anchors), ("gradients", fit.gradients))
        }
        self.fit = replace(fit, **changes, **starts, sweeps=0, residual=np.inf)  # type: ignore[arg-type]
        self._stale = set(self._waiting)

    def _proposal(self) -> dict[str, float] | None:
        while self.leg < len(_LEGS):
            setting, factor, patience, longest = _LEGS[self.leg]
            last = self.trials[-1 if self.walked else self.best]
            point = {"weight": last.weight, "ridge": last.ridge}
            point[setting] = factor * (
                point[setting] if 0 < point[setting] < np.inf else self.strongest
            )
            tried = any(np.allclose(one[:2], [*point.values()], atol=0) for one in self.trials)
            useful = setting in self.free and point[setting] > 0 and not tried
            if useful and self.misses < patience and self.walked < longest:
                self.walked += 1
                return point
            self.leg, self.walked, self.misses = self.leg + 1, 0, 0
        return None


def on_grid(value: float, step: float) -> float:
    """The nearest power of `step`, so that rounding errors have no say in what is tried."""
    return float(step ** np.round(np.log(value) / np.log(step))) if value > 0 else 0.0
