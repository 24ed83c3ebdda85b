"""The population GP against scikit-learn's, finite differences and planted truth."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from cohora import CohoraError
from cohora.evaluation.held_out import held_out_readings
from cohora.models import PopulationGP
from cohora.models.irregular import as_series
from cohora.numerics.gaussian_process import Kernel
from cohora.numerics.reading_scale import Scale
from cohora.numerics.warp import Warp

RATIONAL, SQUARED = Kernel(1.3, 2.5, 0.7, 0.1), Kernel(0.8, 1.5, math.inf, 0.05)
WARP = Warp(1.0, 0.5, 0.3)


def known(kernel, warp, **options):
    gp = PopulationGP(**options)
    gp.scale_, gp.kernel_, gp.warp_ = Scale(0.0, 0.0, 1.0, -50.0, 50.0), kernel, warp
    return gp


def theirs(kernel):
    shape = (
        kernels.RBF(kernel.length)
        if kernel.alpha == math.inf
        else kernels.RationalQuadratic(kernel.length, kernel.alpha)
    )
    return kernels.ConstantKernel(kernel.variance) * shape + kernels.WhiteKernel(kernel.noise)


def warped(times, warp):
    return np.r_[0, np.cumsum((np.diff(times) / warp.unit) ** warp.power + warp.offset)]


def oracle(kernel, times, values):
    regressor = GaussianProcessRegressor(theirs(kernel), alpha=0, optimizer=None)
    return regressor.fit(times[:, None], values)


def drawn(kernel, warp, patients, seed=0, readings=(2, 30)):
    rng, X = np.random.default_rng(seed), []
    for n in rng.integers(*readings, patients):
        times = np.cumsum(rng.lognormal(0, 1, n))
        factor = np.linalg.cholesky(theirs(kernel)(warped(times, warp)[:, None]))
        X.append((times, factor @ rng.normal(size=n)))
    return X


@pytest.mark.parametrize("kernel", [RATIONAL, SQUARED])
@pytest.mark.parametrize("warp", [Warp(), WARP])
def test_likelihood_and_posterior_are_scikit_learns(kernel, warp):
    X, gp = drawn(kernel, warp, 8, readings=(1, 120)), known(kernel, warp)
    total, gradient = 0, 0
    for times, values in X:
        inner = warped(times, warp)
        fitted = oracle(kernel, inner, values)
        value, slope = fitted.log_marginal_likelihood(fitted.kernel_.theta, eval_gradient=True)
        total, gradient = total + value, gradient + slope

        at = np.linspace(times[0] - 3, times[-1] + 3, 40)
        before, after = np.maximum(times[0] - at, 0), np.maximum(at - times[-1], 0)
        moved = np.interp(at, times, inner) - before**warp.power + after**warp.power
        mean, deviation = fitted.predict(moved[:, None], return_std=True)
        ours = gp.curve(gp.standardised([(times, values)]), np.zeros(40, dtype=int), at)
        np.testing.assert_allclose(ours, [mean, deviation**2 - kernel.noise], atol=1e-9)

    value, slope = gp.log_likelihood(X)
    assert value == pytest.approx(total, abs=1e-8)
    order = [0, 1, 3] if kernel is SQUARED else [0, 2, 1, 3]
    np.testing.assert_allclose(slope[order], gradient, atol=1e-8)


def test_warp_gradient_is_the_finite_difference():
    X = drawn(RATIONAL, WARP, 20)
    for place, name in ((4, "power"), (5, "offset")):
        up, down = (
            known(RATIONAL, WARP._replace(**{name: getattr(WARP, name) + by})).log_likelihood(X)[0]
            for by in (1e-6, -1e-6)
        )
        slope = known(RATIONAL, WARP).log_likelihood(X)[1][place]
        assert slope == pytest.approx((up - down) / 2e-6, rel=1e-5)


def test_warped_band_is_the_error_expected_of_a_reading_taken_there():
    ((times, values),) = drawn(RATIONAL, WARP, 1, readings=(9, 10))
    gp, inner = known(RATIONAL, WARP), warped(times, WARP)
    for hidden in range(9):
        rest = np.delete(np.arange(9), hidden)
        fitted = oracle(RATIONAL, inner[rest], values[rest])
        mean, deviation = fitted.predict(inner[[hidden], None], return_std=True)
        (band,) = gp.predict([(times[rest], values[rest])], [times[[hidden]]], noise=True)
        expected = 1.959964 * np.hypot(deviation, mean - band.estimate)
        np.testing.assert_allclose(band.high - band.estimate, expected, rtol=1e-6)


@pytest.mark.parametrize(("kernel", "warp"), [(RATIONAL, WARP), (SQUARED, Warp())])
def test_planted_process_is_recovered_and_its_band_is_honest(kernel, warp):
    X = [(24 * times, 50 + 4 * values) for times, values in drawn(kernel, warp, 1500)]
    gp = PopulationGP().fit(X)
    found, squared = gp.kernel_, (gp.scale_.spread / 4) ** 2
    stretch = (gp.warp_.unit / 24) ** gp.warp_.power
    assert found.variance * squared == pytest.approx(kernel.variance, rel=0.06)
    assert found.noise * squared == pytest.approx(kernel.noise, rel=0.1)
    assert found.length * stretch == pytest.approx(kernel.length, rel=0.2)
    assert found.alpha == pytest.approx(kernel.alpha, rel=0.2)
    assert gp.warp_.power == pytest.approx(warp.power, abs=0.08)
    assert gp.warp_.offset * stretch == pytest.approx(warp.offset, abs=0.2)
    check = held_out_readings(gp, as_series(X), 0)
    assert 0.935 < check.coverage < 0.97
    assert check.curve < check.straight_line < check.last_value


def test_long_series_is_nearly_exact_in_windows():
    X = drawn(RATIONAL, Warp(), 1, readings=(700, 701))
    at = [np.linspace(X[0][0][0], X[0][0][-1], 300)[::-1]]
    exact, windowed = (known(RATIONAL, Warp(), window=w).predict(X, at) for w in (700, 256))
    np.testing.assert_allclose(windowed, exact, atol=2e-3)
    mean = oracle(RATIONAL, *X[0]).predict(at[0][:, None])
    np.testing.assert_allclose(exact[0].estimate, mean, atol=1e-8)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 6), st.integers(-9, 9)), min_size=1, max_size=12))
def test_order_does_not_matter_and_equal_times_are_averaged(readings):
    times, values = np.array(readings, dtype=float).T
    distinct = np.unique(times)
    means = [values[times == time].mean() for time in distinct]
    X = [(times, values), (times[::-1], values[::-1]), (distinct, means)]
    first, *others = known(RATIONAL, WARP).predict(X, [np.linspace(-1, 7, 9)] * 3)
    np.testing.assert_allclose(others, [first, first], atol=1e-12)
    assert (first.low < first.estimate).all()


def test_one_odd_patient_does_not_move_the_fit():
    X = [(times, 20 + values) for times, values in drawn(SQUARED, Warp(), 300)]
    slipped = [(t, np.where(np.arange(len(v)) == 1, 10 * v, v)) for t, v in X[:5]] + X[5:]
    wild = [(np.arange(3.0), [20, 1e30, -1e30]), ([0, 40 * 365], [20, 21])]
    plain = PopulationGP(warp=False).fit(X)
    spoilt = PopulationGP(warp=False).fit(slipped)
    assert spoilt.kernel_[:2] == pytest.approx(plain.kernel_[:2], rel=0.02)
    assert spoilt.kernel_.noise == pytest.approx(plain.kernel_.noise, rel=0.02)
    (band,) = spoilt.predict(slipped[:1], [slipped[0][0]])
    assert np.abs(band.estimate - X[0][1]).max() < 3
    crowded = PopulationGP(warp=False).fit([*X, (np.arange(5000.0), np.full(5000, 20.0))])
    assert crowded.kernel_.noise == pytest.approx(plain.kernel_.noise, rel=0.25)
    assert PopulationGP(warp=False).fit(X + wild).scale_.spread < 1.1 * plain.scale_.spread


def test_a_real_peak_is_kept():
    gp = PopulationGP().fit([(t, 20 + v) for t, v in drawn(SQUARED, Warp(), 100)])
    lone, sustained = [20, 20, 27, 20], [20, 200, 210, 20]
    assert gp.standardised([(range(4), lone), (range(4), sustained)]).lengths.tolist() == [4, 4]


def test_constant_series_and_skewed_tests():
    rng = np.random.default_rng(0)
    constant = [(np.arange(6.0), np.full(6, level)) for level in rng.normal(9, 2, 40)]
    (band,) = PopulationGP().fit(constant).predict(constant[:1], [[2.5]])
    assert band.estimate[0] == pytest.approx(constant[0][1][0], abs=0.01)
    skewed = [(times, np.exp(values)) for times, values in drawn(SQUARED, Warp(), 100)]
    assert PopulationGP().fit(skewed).scale_.knee > 0


def test_failure_is_never_a_quiet_answer():
    gp = known(Kernel(1.0, 1e9, math.inf, 0.0), Warp())
    X = [(np.arange(5.0), np.arange(5.0))]
    for call in (lambda: gp.log_likelihood(X), lambda: gp.predict(X, [[1.5]])):
        with pytest.raises(CohoraError, match="not positive definite"):
            call()


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([], "no series"),
        ([([1], [2])], "2 or more times"),
        ([([1, 2], [3, 3])], "Every reading is 3"),
        ([([1, 2], [3])], "2 times and 1 values"),
        ([([1, np.nan], [3, 4])], "missing or infinite time"),
        ([(np.array(["2020-01-01"], "datetime64[D]"), [3])], "array of numbers"),
        ([5], "not a .* pair"),
    ],
)
def test_bad_series_are_refused(X, message):
    with pytest.raises(CohoraError, match=message):
        PopulationGP().fit(X)
