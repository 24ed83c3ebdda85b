"""Runs a coordinator and its sites in one process, in simulated time, with delays and failures."""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal, Protocol

import numpy as np

# A Pareto tail with a finite mean and an infinite variance.
_TAIL = 1.5


class Coordinating(Protocol):
    @property
    def done(self) -> bool: ...
    def requests(self) -> Mapping[Any, Any]: ...
    def receive(self, site: Any, reply: Any, delay: float, /) -> None: ...
    def lost(self, site: Any, /) -> None: ...


@dataclass(frozen=True)
class Network:
    """An answer takes ``(delay + jitter * a random number) * slowness[site]`` seconds."""

    delay: float = 1.0
    jitter: float = 0.0
    tail: Literal["uniform", "exponential", "pareto"] = "uniform"
    """The random number is from 0 to 1, or has a mean of 1, or of 2."""
    slowness: Mapping[Any, float] = field(default_factory=dict)
    failures: Mapping[Any, float] = field(default_factory=dict)
    """The time at which each of these sites is lost for good."""
    seed: int = 0

    def delays(self, site: Any, number: int) -> Iterator[float]:
        """Each site has its own stream, so that two methods meet the same delays."""
        rng = np.random.default_rng([self.seed, number])
        draws: dict[str, Callable[[], float]] = {
            "uniform": rng.random,
            "exponential": rng.exponential,
            "pareto": lambda: rng.pareto(_TAIL),
        }
        while True:
            yield (self.delay + self.jitter * draws[self.tail]()) * self.slowness.get(site, 1)


def run(
    coordinator: Coordinating,
    sites: Sequence[Any],
    answer: Callable[[Any, Any], Any],
    network: Network,
) -> Iterator[tuple[float, list[Any]]]:
    """Yield each time at which answers arrive, and whose, until the coordinator is done."""
    delays = {site: network.delays(site, number) for number, site in enumerate(sites)}
    now, order = 0.0, count()
    due: list[tuple[float, int, Any, Any, float]] = []
    while not coordinator.done:
        for site, request in coordinator.requests().items():
            delay = next(delays[site])
            if now + delay >= network.failures.get(site, np.inf):
                request = None
            heapq.heappush(due, (now + delay, next(order), site, request, delay))
        now, heard = due[0][0], []
        while due and due[0][0] == now and not coordinator.done:
            _, _, site, request, delay = heapq.heappop(due)
            if request is None:
                coordinator.lost(site)
            else:
                coordinator.receive(site, answer(site, request), delay)
                heard.append(site)
        yield now, heard
