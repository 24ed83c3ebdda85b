import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from cohora.models import MultiSite
from cohora.numerics import coordinator_step, site_step
from cohora.numerics.losses import LOGISTIC
from cohora.numerics.scheduler import Network


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_large_site_reaches_the_optimum_in_fewer_passes(form, monkeypatch):
    rng = np.random.default_rng(0)
    # Rare codes, each beside a near copy, as a code is beside its ancestor.
    codes = rng.random((3000, 20)) < 0.05
    X = np.hstack([codes, codes | (rng.random(codes.shape) < 0.005)]).astype(float)
    y = (X @ rng.normal(size=40) + rng.logistic(size=3000) > 0).astype(float)
    expected = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X, y).coef_
    every, passes, gradient = np.ones((1, 3000), bool), [], site_step.Design.gradient

    def counted(design, slopes):
        passes[-1] += 1
        return gradient(design, slopes)

    monkeypatch.setattr(site_step.Design, "gradient", counted)
    for large in (np.inf, 0):
        monkeypatch.setattr(site_step, "_LARGE_CELLS", large)
        passes.append(0)
        problem = site_step.SiteProblem(site_step.Design(form(X)), y, LOGISTIC, every, ~every)
        np.testing.assert_allclose(problem.ridge(np.zeros((1, 40)), 1, 1e-7), expected, atol=1e-4)
    assert passes[1] < passes[0] / 2


@pytest.mark.parametrize("network", [Network(), Network(1, 3, "pareto", {0: 4})])
@pytest.mark.slow
def test_a_cycling_step_reaches_the_optimum_in_fewer_rounds(network, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 30)) * np.geomspace(0.05, 10, 30)
    y = X @ (rng.normal(size=30) / X.std(axis=0)) / 3 + rng.logistic(size=8000) > 0
    site = np.arange(8000) % 4
    # Under so great a weight the sites share one model. Wide indicators are free intercepts.
    pooled = LogisticRegression(C=1 / 40, solver="newton-cholesky", tol=1e-10)
    expected = pooled.fit(np.hstack([X, 100 * np.eye(4)[site, 1:]]), y).coef_[0, :30]
    model = MultiSite(weight=1e9, ridge=10).fit(X, y, site, network=network)
    np.testing.assert_allclose(model.shared_coef_, expected, atol=1e-3)
    seconds = model.seconds_
    monkeypatch.setattr(coordinator_step, "_CYCLE", (1,))
    assert seconds < model.fit(X, y, site, network=network).seconds_ / 2
