from itertools import product

import numpy as np
import pytest
from scipy import stats

from cohora.evaluation.group_tests import benjamini_hochberg, compare_categories, compare_numbers
from cohora.evaluation.survival import kaplan_meier, log_rank, safe_steps

GROUPS = np.repeat([0, 1, 2], [90, 60, 40])


def test_chi_square_and_its_effect_are_scipys():
    table = [[30, 12, 25], [20, 40, 22]]
    found = compare_categories(table)
    assert found.test == "chi-square"
    assert found.p == pytest.approx(stats.chi2_contingency(table).pvalue)
    assert found.effect == pytest.approx(stats.contingency.association(table))


def test_sparse_tables_get_fishers_test():
    assert compare_categories([[1, 7], [40, 30]]).p == stats.fisher_exact([[1, 7], [40, 30]]).pvalue
    table, sizes = np.array([[1, 6, 0], [30, 14, 3]]), np.array([31, 20, 3])
    law = stats.random_table([7, 47], sizes)
    tops = [top for top in product(range(8), range(8), range(4)) if sum(top) == 7]
    chances = np.array([law.pmf([top, sizes - top]) for top in tops])
    found = compare_categories(table)
    assert found.test == "Fisher's exact"
    assert found.p == pytest.approx(chances[chances <= law.pmf(table) * (1 + 1e-9)].sum())
    wide = [[1, 4, 2], [6, 2, 3], [2, 2, 7]]
    drawn = stats.fisher_exact(wide, method=stats.MonteCarloMethod(rng=np.random.default_rng(1)))
    assert compare_categories(wide).p == pytest.approx(drawn.pvalue, abs=0.015)


def test_normal_numbers_get_the_f_test_and_others_kruskal_wallis():
    values = np.random.default_rng(0).normal(0.3 * GROUPS)
    values[::17] = np.nan
    samples = [values[(group == GROUPS) & ~np.isnan(values)] for group in range(3)]
    found = compare_numbers(values, GROUPS)
    assert (found.test, found.p) == ("F", stats.f_oneway(*samples).pvalue)
    means = np.concatenate([np.full(len(sample), sample.mean()) for sample in samples])
    assert found.effect == pytest.approx(np.corrcoef(means, np.concatenate(samples))[0, 1])
    skewed = compare_numbers(np.exp(values), GROUPS)
    assert (skewed.test, skewed.p) == ("Kruskal-Wallis", stats.kruskal(*samples).pvalue)


def test_what_does_not_vary_is_not_tested():
    assert compare_numbers(np.ones(len(GROUPS)), GROUPS) is None
    assert compare_categories([[0, 0], [5, 9]]) is None


def test_benjamini_hochberg_by_hand():
    assert benjamini_hochberg([0.04, 0.01, 0.03, 0.5]) == pytest.approx(
        [0.16 / 3, 0.04, 0.16 / 3, 0.5]
    )


def followed(seed):
    rng = np.random.default_rng(seed)
    death, end = (
        np.ceil(rng.exponential(30 + 15 * GROUPS)),
        np.ceil(rng.uniform(0, 90, len(GROUPS))),
    )
    return np.minimum(death, end), death <= end


def censored(times, happened):
    return stats.CensoredData.right_censored(times, ~happened)


@pytest.mark.parametrize("seed", range(3))
def test_kaplan_meier_is_scipys(seed):
    times, happened = followed(seed)
    at, expected = np.arange(5.0, 70), stats.ecdf(censored(times, happened)).sf
    curve, band = kaplan_meier(times, happened, at), expected.confidence_interval(method="log-log")
    for name, oracle in (("survival", expected), ("low", band.low), ("high", band.high)):
        assert curve[name].to_numpy() == pytest.approx(oracle.evaluate(at))


@pytest.mark.parametrize("seed", range(3))
def test_log_rank_is_scipys_for_two_groups_and_ignores_the_names_of_more(seed):
    times, happened = followed(seed)
    expected = stats.logrank(*(censored(times[s], happened[s]) for s in (GROUPS == 0, GROUPS > 0)))
    found = log_rank(times, happened, np.minimum(GROUPS, 1))
    assert found == pytest.approx((expected.statistic**2, expected.pvalue))
    three = log_rank(times, happened, GROUPS)
    assert three == pytest.approx(log_rank(times, happened, (GROUPS + 1) % 3))
    assert three.statistic >= found.statistic
    assert three.p == pytest.approx(stats.chi2.sf(three.statistic, 2))


@pytest.mark.parametrize("seed", range(5))
def test_a_published_curve_steps_over_no_small_count(seed):
    times, happened = followed(seed)
    steps = safe_steps(times, happened, np.arange(0.0, 100, 2), 11)
    counts = np.bincount(np.searchsorted(steps, times[happened]))[1:]
    assert len(steps) > 3
    assert counts.min() >= 11
    assert np.count_nonzero(times > steps[-1]) >= 11
