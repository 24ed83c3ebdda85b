"""The trees as tables that are safe to pass around. The report reads nothing else."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import betaincinv

from cohora.disclosure.counts import Counts
from cohora.disclosure.nested import Codes, NestedCounts
from cohora.report.disclosure import hide_counts
from cohora.studies.phenotypes.grove import Grove
from cohora.studies.phenotypes.outcomes import CASES, SPARED, Outcomes
from cohora.studies.phenotypes.tree import Nodes, Path, joined

_RATES = {
    **dict.fromkeys(["at_risk", "cases"], pl.Int64),
    **dict.fromkeys(["rate", "low", "high"], pl.Float64),
}


class Tables(NamedTuple):
    """In each, the first row is the root's, with an empty path."""

    whole: pl.DataFrame
    groups: dict[str, pl.DataFrame]


class _Reader:
    """Decides, count by count, what a reader may be told. The first asked has first claim."""

    def __init__(self, grove: Grove) -> None:
        self._grove = grove
        self._least = least = grove.population.opened.study.report.min_count
        mask = grove.grower.holders.mask

        @cache
        def members(codes: Codes) -> int:
            return int.from_bytes(np.packbits(mask(codes)).tobytes())

        def with_rest(codes: Codes, counts: Sequence[int]) -> Counts:
            return np.array([*counts, members(codes).bit_count() - sum(counts)])

        def by_group(codes: Codes) -> Counts:
            held = mask(codes)
            counts = [int(np.count_nonzero(held & group.members)) for group in grove.groups]
            # Were nobody left over, the last group's count would follow from the others'.
            return np.array(counts) if all_grouped else with_rest(codes, counts)

        fitted = grove.population.index["fitted"]
        all_grouped = sum(group.members.sum() for group in grove.groups) == fitted.sum()
        self._sizes = NestedCounts(members, lambda codes: with_rest(codes, []), least)
        self._groups = NestedCounts(members, by_group, least)
        self._outcomes = None
        if (outcomes := grove.outcomes) is not None:
            self._outcomes = NestedCounts(
                members, lambda codes: with_rest(codes, outcomes.counts(codes)), least
            )
        # The flow gives all the patients, so the root would give away a small test set.
        self._root_hidden = hide_counts([int((~fitted).sum())], least) == [None]
        self._size = cache(self._sizes.show)

    def patients(self, codes: Codes) -> int | None:
        shown = self._size(codes)
        return None if shown is None or (self._root_hidden and not codes) else shown[0]

    def in_group(self, codes: Codes, group: int) -> int | None:
        by_outcome = self._grove.settings.by == "outcome"
        shown = self._split(self._outcomes if by_outcome else self._groups, codes, [group])
        return None if shown is None else shown[0]

    def outcome(self, codes: Codes, outcomes: Outcomes) -> tuple[float | None, ...]:
        """`at_risk, cases, rate, low, high`, with Clopper and Pearson's 95% interval."""
        cases, spared = outcomes.counts(codes)
        at_risk = cases + spared
        if self._split(self._outcomes, codes, [CASES, SPARED]) is None:
            # Often only a few of a node's patients were not at risk. A rate that is rounded to
            # more than one patient's worth fits any number at risk, and so does not say how few.
            if min(cases, spared) < self._least or not self._split(self._outcomes, codes, [CASES]):
                return None, None, None, None, None
            step = 100 if at_risk >= 120 else 20 if at_risk >= 30 else 10
            return None, None, round(cases / at_risk * step) / step, None, None
        if not at_risk:
            return 0, 0, None, None, None
        low = betaincinv(cases, spared + 1, 0.025) if cases else 0
        high = betaincinv(cases + 1, spared, 0.975) if spared else 1
        return at_risk, cases, *np.round([cases / at_risk, low, high], 4).tolist()

    def _split(self, told: NestedCounts | None, codes: Codes, parts: list[int]) -> list[int] | None:
        if told is None or self._size(codes) is None:
            return None
        shown = told.show(codes, parts)
        return None if self.patients(codes) is None else shown


def tables(grove: Grove, names: Mapping[str, str]) -> Tables:
    outcomes = grove.outcomes
    if outcomes is not None:
        pruned = {path[-1] for nodes in grove.earlier for path in nodes}
        outcomes.read(grove.population.opened.records, {*names, *pruned})
    reader = _Reader(grove)
    sizes: dict[Codes, int | None] = {}
    group_sizes: list[dict[Codes, int | None]] = [{} for _ in grove.groups]
    rates: dict[Codes, tuple[float | None, ...]] = {}
    for whole_nodes, group_nodes in _split_into_stages(grove):
        for codes, _ in _order_requests([whole_nodes]):
            sizes[codes] = reader.patients(codes)
        for codes, group in _order_requests(group_nodes):
            if codes not in group_sizes[group]:
                group_sizes[group][codes] = reader.in_group(codes, group)
        for codes, _ in _order_requests([whole_nodes], with_level_above=False):
            if outcomes is not None and codes not in rates:
                rates[codes] = reader.outcome(codes, outcomes)
    whole = _table(grove.nodes, sizes, names)
    if outcomes is not None:
        rows = [rates[frozenset(path)] for path in [(), *grove.nodes]]
        whole = whole.hstack(pl.DataFrame(rows, _RATES, orient="row"))
    groups = zip(grove.groups, group_sizes, strict=True)
    return Tables(whole, {group.name: _table(group.nodes, own, names) for group, own in groups})


def _split_into_stages(grove: Grove) -> Iterator[tuple[Nodes, list[Nodes]]]:
    """Yield the whole tree's and the groups' nodes level by level, and then each edit's new nodes.

    A shallower tree, or the tree before an edit, has a prefix of these stages. So the later run
    suppresses whatever could be subtracted from the earlier run's counts.
    """
    versions = [*grove.earlier, grove.nodes]
    for depth in range(1, grove.settings.depth + 1):
        whole, *groups = (
            {path: branch for path, branch in nodes.items() if len(path) == depth}
            for nodes in [versions[0], *(group.nodes for group in grove.groups)]
        )
        yield whole, groups
    for before, after in pairwise(versions):
        yield {path: branch for path, branch in after.items() if path not in before}, []


def _order_requests(
    trees: Sequence[Nodes], with_level_above: bool = True
) -> list[tuple[Codes, int]]:
    """Each set of codes to count and its tree's index: the roots, the nodes with the leading
    children first, and then each node's code one level up."""
    claims = [(0, 0, tree, ()) for tree in range(len(trees))] + [
        (len(path), branch.rank, tree, path)
        for tree, nodes in enumerate(trees)
        for path, branch in nodes.items()
    ]
    paths: list[tuple[Path, int]] = [
        (path, tree) for *_, tree, path in sorted(claims, key=lambda claim: claim[:2])
    ]
    if with_level_above:
        paths += [((*path[:-2], path[-1]), tree) for path, tree in paths if len(path) > 1]
    return [(frozenset(path), tree) for path, tree in paths]


def _table(
    nodes: Nodes, sizes: Mapping[Codes, int | None], names: Mapping[str, str]
) -> pl.DataFrame:
    def share(*path: str) -> float | None:
        part, whole = sizes[frozenset(path)], sizes[frozenset(path[:-1])]
        return None if part is None or not whole else round(part / whole, 4)

    rows = [("", "All patients", sizes[frozenset()], None, 0, None, None, None)] + [
        (
            *(joined(path), names[branch.code], sizes[frozenset(path)]),
            *(float(f"{branch.loading:.3g}"), len(path), share(*path)),
            *(share(*path[:-2], path[-1]) if len(path) > 1 else None, branch.recurrence),
        )
        for path, branch in nodes.items()
    ]
    schema = {
        **{"path": pl.String, "name": pl.String, "patients": pl.Int64, "loading": pl.Float64},
        "depth": pl.Int64,
        **dict.fromkeys(["prevalence", "prevalence_above", "recurrence"], pl.Float64),
    }
    return pl.DataFrame(rows, schema, orient="row")
