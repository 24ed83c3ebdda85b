"""One code in the other revision for each diagnosis, where the mappings offer several or none."""

import re
from collections import Counter, defaultdict
from pathlib import Path

import polars as pl

from code_tables.groups import read_ccs
from code_tables.listed import Listed, gem_rows

_FILLER = {"of", "and", "or", "the", "in", "to", "with", "due", "not", "elsewhere", "classified"}
_CATCH_ALL = re.compile("(unspecified|not elsewhere classified)$")
# Most real use of a heading is its "unspecified" codes, so their votes count this many times.
_UNSPECIFIED_VOTES = 3


def counterparts_table(sources: Path, listed: Listed) -> pl.DataFrame:
    offered: dict[str, dict[str, int]] = defaultdict(dict)
    for code, target, part in gem_rows(sources):
        targets = offered[code]
        if code in listed.names and target in listed.names:
            targets[target] = min(part, targets.get(target, part))
    ccs, _ = read_ccs(sources)
    mapped = {code: _best(code, offered, ccs, listed) for code, found in offered.items() if found}
    flows = Counter((_category(code), _category(target)) for code, target in mapped.items())
    chosen: dict[str, str] = {}
    for code in listed.names:
        votes = [(c, mapped[c]) for c in listed.below[code] if c in mapped]
        if code in mapped:
            chosen[code] = mapped[code]
        elif votes:
            chosen[code] = _for_heading(code, votes, flows, listed)
        elif offered.keys().isdisjoint([code, *listed.below[code]]):
            # Newer than the mappings: split off its parent, or added under it.
            parent = next(iter(listed.above(code)), None)
            if parent in chosen:
                chosen[code] = chosen[parent]
    return pl.DataFrame(list(chosen.items()), schema=["code", "counterpart"], orient="row")


def _best(
    code: str, offered: dict[str, dict[str, int]], ccs: dict[str, str], listed: Listed
) -> str:
    # The first part of a combination is the disease; the others are its manifestations.
    first = min(offered[code].values())
    targets = sorted(target for target, part in offered[code].items() if part == first)
    # AHRQ's clinical categories tell, say, the COPD among J44.9's targets from the asthma.
    targets = [target for target in targets if ccs.get(target) == ccs.get(code)] or targets

    def likeness(target: str) -> tuple[bool, bool, float]:
        ours, theirs = _words(listed.names[code]), _words(listed.names[target])
        catch_alls = all(_CATCH_ALL.search(listed.names[c]) for c in (code, target))
        return code in offered.get(target, {}), catch_alls, len(ours & theirs) / len(ours | theirs)

    category = _category(max(targets, key=likeness))
    targets = [target for target in targets if _category(target) == category]
    # A code that does not say which of its targets is meant is the one that does not say either.
    vaguest = max(_vagueness(target, listed) for target in targets)
    vague = [target for target in targets if _vagueness(target, listed) == vaguest]
    return vague[0] if len(vague) == 1 else _common_ancestor(targets, listed)


def _for_heading(
    heading: str, votes: list[tuple[str, str]], flows: Counter[tuple[str, str]], listed: Listed
) -> str:
    tally: Counter[str] = Counter()
    for code, target in votes:
        tally[_category(target)] += _UNSPECIFIED_VOTES ** _vagueness(code, listed)
    # A tie goes to the category that sends the most codes back.
    category = max(tally, key=lambda c: (tally[c], flows[c, _category(heading)]))
    if heading == _category(heading):
        return category
    return _common_ancestor([t for _, t in votes if _category(t) == category], listed)


def _common_ancestor(codes: list[str], listed: Listed) -> str:
    line = [codes[0], *listed.above(codes[0])]
    return next(above for above in line if all(code.startswith(above) for code in codes))


def _category(code: str) -> str:
    return code.partition(".")[0]


def _vagueness(code: str, listed: Listed) -> int:
    return listed.names[code].lower().count("unspecified")


def _words(name: str) -> set[str]:
    return set(re.findall(r"\w+", name.lower())) - _FILLER
