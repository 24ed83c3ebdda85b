from itertools import combinations

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from cohora.disclosure.nested import NestedCounts


def reader(people, parts=1):
    """`people` maps codes, such as "AB", to how many patients of each part have just those."""
    rows = [
        (set(codes), part)
        for codes, counts in people.items()
        for part, count in enumerate(np.atleast_1d(counts))
        for _ in range(count)
    ]

    def members(codes):
        return sum(1 << place for place, (own, _) in enumerate(rows) if codes <= own)

    def counts(codes):
        return np.bincount([part for own, part in rows if codes <= own], minlength=parts)

    told = NestedCounts(members, counts, 11)
    return lambda codes, *which: told.show(frozenset(codes), which or (0,))


def test_a_child_that_is_nearly_its_parent_is_hidden():
    show = reader({"": 100, "A": 5, "AB": 495, "ABC": 0})
    assert [show(""), show("A"), show("AB"), show("BA")] == [[600], [500], None, None]


def test_a_group_that_lies_in_another_only_in_fact_is_hidden():
    show = reader({"": 100, "A": 5, "AB": 50})
    assert [show("A"), show("B")] == [[55], None]


def test_neither_nor_is_hidden_whichever_term_comes_last():
    people = {"": 3, "A": 40, "B": 50, "AB": 60}
    for last in ("", "A", "AB"):
        show = reader(people)
        assert all(show(codes) for codes in ("", "A", "B", "AB") if codes != last)
        assert show(last) is None


def test_exclusive_subgroups_leave_no_small_rest():
    show = reader({"": 3, "F": 50, "M": 70})
    assert [show(""), show("F"), show("M")] == [[123], [50], None]


def test_one_part_gives_away_the_other():
    show = reader({"": [30, 30], "A": [20, 4], "B": [20, 40], "BC": [15, 20]}, parts=2)
    assert [show("", 0), show("A", 0), show("B", 0), show("BC", 1)] == [[85], None, [35], [20]]


@settings(max_examples=40)
@given(st.integers(0, 10_000))
def test_no_difference_or_crossing_of_what_is_shown_is_small(seed):
    rng = np.random.default_rng(seed)
    sets = ["".join(one) for size in range(5) for one in combinations("ABCD", size)]
    people = {codes: int(rng.choice([0, 3, 12, 40], p=[0.2, 0.2, 0.3, 0.3])) for codes in sets}
    show = reader(people)
    shown = {frozenset(one): told[0] for one in rng.permutation(sets) if (told := show(one))}
    assert shown
    for top in shown:
        for bottom in (one for one in shown if one < top):
            assert not 0 < shown[bottom] - shown[top] < 11
            between = [one for one in shown if bottom <= one <= top]
            if len(between) == 2 ** len(top - bottom):
                cell = sum((-1) ** len(one - bottom) * shown[one] for one in between)
                assert not 0 < cell < 11
