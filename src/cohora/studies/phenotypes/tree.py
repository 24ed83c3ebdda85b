"""Growing a tree: a node's children are the codes of its patients' first sparse component."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cohora.errors import CohoraError
from cohora.features.presence import Presence
from cohora.numerics.sparse_pca import Covariance, Problem, with_nonzeros
from cohora.numerics.sparse_pca_resampling import recurrence
from cohora.studies.phenotypes.settings import DEEPEST, MOST_NODES, Settings

Path = tuple[str, ...]
JOINER = ">"


class Branch(NamedTuple):
    code: str
    rank: int
    """Its place among its siblings, the greatest loading first."""
    loading: float
    recurrence: float | None


class Component(NamedTuple):
    branches: list[Branch]
    variance_held: float


Nodes = dict[Path, Branch]
"""Every node but the root, whose path is empty. Each is followed by its descendants."""


class Holders:
    """Which rows hold all of some codes."""

    def __init__(self, presence: Presence) -> None:
        self.presence = presence
        self._columns = presence.matrix.astype(bool).tocsc()
        self._places = {code: place for place, code in enumerate(presence.codes)}
        self._has: dict[str, NDArray[np.bool_]] = {}

    def mask(self, codes: Iterable[str]) -> NDArray[np.bool_]:
        held = np.ones(self.presence.matrix.shape[0], dtype=bool)
        for code in codes:
            if code not in self._has:
                self._has[code] = np.zeros_like(held)
                if (place := self._places.get(code)) is not None:
                    first, stop = self._columns.indptr[place : place + 2]
                    self._has[code][self._columns.indices[first:stop]] = True
            held &= self._has[code]
        return held


@dataclass
class Grower:
    holders: Holders
    settings: Settings
    seed: int
    barred: frozenset[str]
    """Codes that are never a child."""
    _components: dict[frozenset[str], Component] = field(default_factory=dict)

    def grow(self, progress: Callable[[str], None] = lambda detail: None) -> Nodes:
        nodes: Nodes = {}
        leaves: list[Path] = [()]
        for _ in range(self.settings.depth):
            leaves = self._sprout(nodes, leaves, progress)
        return _in_order(nodes)

    def edited(self, nodes: Nodes, edit: str) -> Nodes:
        """The tree after `expand PATH` or `prune PATH`."""
        action, _, text = edit.partition(" ")
        path = find(nodes, text)
        under = [one for one in [(), *nodes] if one[: len(path)] == path]
        if action == "prune":
            if not path or len(under) == len(nodes):
                raise CohoraError(f"Pruning {text!r} would leave no tree. Prune a part of it.")
            return {one: branch for one, branch in nodes.items() if one[: len(path)] != path}
        parents, grown = {one[:-1] for one in nodes}, dict(nodes)
        leaves = [one for one in under if one not in parents and len(one) < DEEPEST]
        if not self._sprout(grown, leaves, lambda detail: None):
            raise CohoraError(
                f"{text or 'The tree'} cannot be expanded: under it, no further code divides "
                f"a leaf and has {self.settings.min_patients} of its patients, within {DEEPEST} "
                "levels. Lower phenotypes.min_patients, or expand a larger node."
            )
        return _in_order(grown)

    def component(self, path: Path) -> Component:
        # The same codes in another order are the same patients.
        if (codes := frozenset(path)) not in self._components:
            self._components[codes] = self._component(codes)
        return self._components[codes]

    def _sprout(
        self, nodes: Nodes, leaves: Sequence[Path], progress: Callable[[str], None]
    ) -> list[Path]:
        new: Nodes = {}
        for leaf in leaves:
            new |= {(*leaf, branch.code): branch for branch in self.component(leaf).branches}
            progress(f"{len(nodes) + len(new):,} nodes")
            if len(nodes) + len(new) > MOST_NODES:
                raise CohoraError(
                    f"The tree would have over {MOST_NODES:,} nodes. Lower the depth or "
                    "phenotypes.branching, raise phenotypes.min_patients, or go on with --within."
                )
        nodes |= new
        return list(new)

    def _component(self, codes: frozenset[str]) -> Component:
        presence, settings = self.holders.presence, self.settings
        rows = presence.matrix[self.holders.mask(codes)]
        counts = np.bincount(rows.indices, minlength=rows.shape[1])
        # A code that everyone here has, as an ancestor's is, divides nobody.
        dividing = np.flatnonzero((counts >= settings.min_patients) & (counts < rows.shape[0]))
        columns = [place for place in dividing if presence.codes[place] not in self.barred]
        if not columns:
            return Component([], 0.0)
        problem = Problem.of(Covariance.of(rows[:, columns]))
        loadings = problem.refitted(with_nonzeros(problem, settings.branching)[1])
        # Rounding lets the code, not the last bits of a sum, order equal loadings.
        strength = np.abs(loadings).round(9)
        chosen = np.argsort(-strength, kind="stable")[: settings.branching]
        chosen = chosen[strength[chosen] > 0]
        loadings *= np.sign(loadings[chosen[0]])
        shares: list[float | None] = [None] * len(chosen)
        if settings.resamples:
            rng = np.random.default_rng([self.seed, zlib.crc32(joined(sorted(codes)).encode())])
            shares = recurrence(problem, chosen, len(chosen), settings.resamples, rng).tolist()
        branches = [
            Branch(presence.codes[columns[place]], rank, float(loadings[place]), shares[rank])
            for rank, place in enumerate(chosen)
        ]
        variance = float(loadings @ problem.covariance.times(loadings))
        return Component(branches, variance / problem.variance)


def joined(path: Iterable[str]) -> str:
    return JOINER.join(path)


def find(nodes: Nodes, text: str) -> Path:
    """The node that `text` means. Its codes may be bare."""
    path: Path = ()
    for part in text.split(JOINER) if text.strip() else ():
        children = [one[-1] for one in nodes if one[:-1] == path]
        asked = part.strip().lower()
        matches = [code for code in children if code == part.strip()] or [
            code for code in children if f"/{code.lower()}".endswith(f"/{asked}")
        ]
        if len(matches) != 1:
            above = joined(path) or "The root"
            choice = f"has the children {', '.join(children)}" if children else "has no children"
            raise CohoraError(f"{text!r} is not one node of the tree. {above} {choice}.")
        path = (*path, matches[0])
    return path


def deepest(paths: Sequence[Path], holders: Holders) -> NDArray[np.intp]:
    """For each row, the place in `paths` of the deepest that it is on, or -1; the first of ties."""
    found = np.full(holders.presence.matrix.shape[0], -1)
    rows: dict[Path, NDArray[np.intp]] = {(): np.arange(len(found))}
    depths = np.zeros(len(found), dtype=np.int8)
    for place, path in enumerate(paths):
        # Each path follows its parent or a sibling's descendants, so only its ancestors are kept.
        above = rows[path[:-1]]
        rows = {one: held for one, held in rows.items() if len(one) < len(path)}
        rows[path] = own = above[holders.mask(path[-1:])[above]]
        deeper = own[depths[own] < len(path)]
        found[deeper], depths[deeper] = place, len(path)
    return found


def _in_order(nodes: Nodes) -> Nodes:
    def ranks(path: Path) -> list[int]:
        return [nodes[path[:depth]].rank for depth in range(1, len(path) + 1)]

    return {path: nodes[path] for path in sorted(nodes, key=ranks)}
