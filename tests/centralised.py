"""The multi-site optimum, solved with all rows in one place and none of cohora's code."""

import numpy as np
from scipy import sparse
from scipy.special import expit


def planted(sites=5, rows=100, features=50, seed=0):
    """Rows, their true scores and their sites. Sites depart from one model in two directions."""
    rng = np.random.default_rng(seed)
    X, site = rng.normal(size=(sites * rows, features)), np.repeat(np.arange(sites), rows)
    departures = rng.normal(size=(sites, 2)) @ rng.normal(size=(2, features))
    weights = 0.3 * (rng.normal(size=features) + departures)
    return X, (X * weights[site]).sum(axis=1) + rng.normal(size=len(X)), site


class Centralised:
    """Accelerated proximal gradient over all weights and intercepts, with full SVDs."""

    def __init__(self, X, y, site, logistic, weight, ridge, penalty="trace", shared=True, graph=()):
        self.X, self.y, self.site, self.sites = X, y, site, site.max() + 1
        self.logistic = np.broadcast_to(logistic, self.sites)[site]
        self.weight, self.ridge, self.penalty, self.shared = weight, ridge, penalty, shared
        self.graph = graph or [(a, b) for a in range(self.sites) for b in range(a)]

    def objective(self, W, b):
        score = (self.X * W[self.site]).sum(axis=1) + b[self.site]
        log_loss = np.logaddexp(0, score) - self.y * score
        loss = np.where(self.logistic, log_loss, (score - self.y) ** 2 / 2).sum()
        rest = W - self.shared * W.mean(axis=0)
        if self.penalty == "graph":
            size = sum(((W[a] - W[b]) ** 2).sum() for a, b in self.graph) / 2
            size += self.shared * (rest**2).sum() / 2
        elif self.penalty == "trace":
            size = np.linalg.norm(rest, "nuc")
        else:
            size = np.sqrt((rest**2).sum(axis=0)).sum()
        return loss + self.weight * size + self.ridge / 2 * (W**2).sum()

    def solve(self, tolerance=1e-11):
        """The weights (sites, features) and the intercepts."""
        ones = np.column_stack([self.X, np.ones(len(self.X))])
        member = sparse.csr_array(self.site == np.arange(self.sites)[:, None])
        steepest = max(np.linalg.norm(ones[self.site == k], 2) ** 2 for k in range(self.sites))
        steepest += self.ridge + (self.penalty == "graph") * self.weight * (self.sites + 1)
        point = ahead = np.zeros((self.sites, ones.shape[1]))
        since = 0
        for _ in range(100_000):
            score = (ones * ahead[self.site]).sum(axis=1)
            error = np.where(self.logistic, expit(score), score) - self.y
            gradient = member @ (ones * error[:, None])
            gradient[:, :-1] += self._smooth(ahead[:, :-1])
            new = ahead - gradient / steepest
            new[:, :-1] = self._shrunk(new[:, :-1], self.weight / steepest)
            if abs(new - ahead).max() < tolerance:
                return new[:, :-1], new[:, -1]
            since = 0 if np.vdot(ahead - new, new - point) > 0 else since + 1
            point, ahead = new, new + since / (since + 3) * (new - point)
        raise AssertionError("The centralised solver did not converge.")

    def _smooth(self, W):
        gradient = self.ridge * W
        if self.penalty == "graph":
            gradient += self.shared * self.weight * (W - W.mean(axis=0))
            for a, b in self.graph:
                gradient[a] += self.weight * (W[a] - W[b])
                gradient[b] += self.weight * (W[b] - W[a])
        return gradient

    def _shrunk(self, W, by):
        centre = self.shared * W.mean(axis=0)
        if self.penalty == "trace":
            left, values, right = np.linalg.svd(W - centre, full_matrices=False)
            return centre + left * np.maximum(values - by, 0) @ right
        if self.penalty == "l21":
            lengths = np.sqrt(((W - centre) ** 2).sum(axis=0))
            return centre + (W - centre) * np.maximum(1 - by / np.maximum(lengths, 1e-300), 0)
        return W
