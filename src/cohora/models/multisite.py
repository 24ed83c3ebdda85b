"""A linear model for each site, learned jointly."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from cohora.errors import CohoraError, CohoraWarning
from cohora.models.estimator import Count, Estimator, with_settings
from cohora.numerics import scheduler
from cohora.numerics.coordinator_step import Method
from cohora.numerics.losses import LOSSES, Floats
from cohora.numerics.scheduler import Network
from cohora.numerics.search import Search
from cohora.numerics.site_step import Design, Mask, SiteProblem

LossName = Literal["squared", "logistic"]
_Strength = Annotated[float, Field(ge=0, le=1e12)] | Literal["auto"]
# Two classes and a placeholder, such as -1 for unknown.
_MAX_CLASS_COUNT = 3


@with_settings
class MultiSite(Estimator):
    """Minimises ``sum of the sites' losses + weight * penalty(W) + ridge / 2 * |W|²``.

    A site's loss is summed over its rows: half the squared error, or the log loss. Intercepts are
    not penalised. Features are used as they are, so put them on one scale first.

    After `fit`: `sites_`; a row of `coef_` and `intercept_` for each; `shared_coef_` and
    `shared_intercept_`, for any other site; `weight_`, `ridge_` and `objective_`; and `messages_`
    and `seconds_`, the answers that sites sent and the simulated time that they took.
    """

    loss: Literal["auto"] | LossName | dict[Any, LossName] = "auto"
    """One for all, or each site's. `auto` is logistic if all labels are 0 or 1."""
    penalty: Literal["trace", "l21", "graph"] = "trace"
    shared_model: bool = True
    """Penalise each site's departure from the sites' mean, and not its whole model."""
    graph: Sequence[tuple[Any, Any]] = ()
    """The pairs of related sites, for the graph penalty. Without any, all are related."""
    weight: _Strength = "auto"
    ridge: _Strength = "auto"
    folds: Annotated[int, Field(ge=2, le=20)] = 5
    """Each site's folds of cross-validation, for a weight or a ridge that is `auto`."""
    update: Literal["solve", "gradient"] = "solve"
    """A site solves its own small problem, or takes the paper's one gradient step."""
    asynchronous: bool = True
    """AMTL answers each site at once; SMTL waits for all in each round."""
    dynamic_step: bool = False
    """Give more say to the answers of a site whose delays are long."""
    relaxation: Annotated[float, Field(gt=0, le=1.8)] | Literal["auto"] = "auto"
    """The share of each update that is applied at first. It falls if the sites stop converging."""
    lead: Count = 4
    """How many answers a site may send for each of the slowest site's, before it rests."""
    tolerance: Annotated[float, Field(ge=1e-12, le=0.1)] = 1e-5
    rounds: Count = 5000
    """The most that one fit may take."""
    random_state: int = 0

    def method(self) -> Method:
        settings = self._check_settings()
        return Method(**{one.name: settings[one.name] for one in fields(Method)})

    def links(self, sites: Sequence[Any]) -> Floats:
        """`graph` as a matrix."""
        if len(self.graph) and self.penalty != "graph":
            raise CohoraError(f"A graph is given, but penalty is {self.penalty!r}. Make it graph.")
        links = np.full((len(sites), len(sites)), float(not len(self.graph)))
        for pair in self.graph:
            if unknown := [site for site in pair if site not in sites]:
                raise CohoraError(f"The graph names {unknown[0]!r}, which is not one of the sites.")
            one, other = map(sites.index, pair)
            links[one, other] = links[other, one] = 1
        np.fill_diagonal(links, 0)
        return links

    def search(
        self, sites: Sequence[Any], curvatures: dict[int, float], shape: tuple[int, int, int]
    ) -> Search:
        """The coordinator's side of a fit."""
        weight, ridge = (None if one == "auto" else float(one) for one in (self.weight, self.ridge))
        return Search.start(self.method(), self.links(sites), curvatures, shape, weight, ridge)

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sites: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        network: Network | None = None,
    ) -> Self:
        """`groups` names each row's patient, to keep a patient in one fold.

        `network` simulates delays and failures. Without it, all sites answer at the same pace.
        """
        for _ in self.staged_fit(X, y, sites, groups=groups, network=network):
            pass
        return self

    def staged_fit(
        self,
        X: Any,
        y: ArrayLike,
        sites: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        network: Network | None = None,
    ) -> Iterator[Self]:
        """`fit`, pausing whenever answers arrive. `objective()` is then that of the moment."""
        self._check_settings()
        try:
            # As floats, None becomes NaN, which scikit-learn misses in an array of objects.
            y = np.asarray(y, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise CohoraError(f"MultiSite: y must hold numbers: {error}") from None
        X, y = self._checked(X, y)
        names, site = np.unique(_one_each(sites, len(y), "sites"), return_inverse=True)
        patients = np.arange(len(y)) if groups is None else _one_each(groups, len(y), "groups")
        self.sites_, self.messages_, self.seconds_ = names.tolist(), 0, 0.0
        rows = [np.flatnonzero(site == number) for number in range(len(names))]
        self.losses_ = self._losses(y, rows)
        problems = {
            k: self._problems(X[own], y[own], patients[own], self.losses_[k])
            for k, own in enumerate(rows)
            if self.losses_[k] == "squared" or np.ptp(y[own])
        }
        self._check_classes(len(problems))
        measure = SiteProblem.curvature if self.update == "solve" else SiteProblem.lipschitz
        curvatures = {k: measure(whole) for k, (_, whole) in problems.items()}
        search = self.search(self.sites_, curvatures, (self.folds, 1, X.shape[1]))
        self._state = search, {k: whole for k, (_, whole) in problems.items()}
        for now, heard in scheduler.run(
            search,
            range(len(names)),
            lambda k, request: problems[k][request.final].answer(request.ask),
            self._numbered(network or Network()),
        ):
            if not search.fit.sites:
                raise CohoraError("Every site was lost, so there is no model.")
            self.messages_, self.seconds_ = self.messages_ + len(heard), now
            yield self
        self._finish(X, y, site)

    def objective(self) -> float:
        """What is minimised, over the sites that take part."""
        if not hasattr(self, "_state"):
            return self.objective_
        search, problems = self._state
        fit = search.fit
        model = fit.models.mean(axis=0)
        losses = (
            one.loss.value(one.labels, one.scores(model[[k]])).sum()
            for k, one in problems.items()
            if k in fit.sites
        )
        return float(sum(losses)) + fit.coupling.value(model[fit.sites], fit.weight, fit.ridge)

    def decision_function(self, X: Any, sites: ArrayLike | None = None) -> Floats:
        """Each row's score by its own site's model, or the shared one for a site never seen."""
        check_is_fitted(self, "coef_")
        X = self._checked(X, reset=False)
        place = self._places(sites, X.shape[0])
        coef = np.vstack([self.coef_, self.shared_coef_])
        scores = np.append(self.intercept_, self.shared_intercept_)[place]
        for k in np.unique(place):
            scores[place == k] += X[place == k] @ coef[k]
        return scores

    def predict(self, X: Any, sites: ArrayLike | None = None) -> Floats:
        """The outcome under a squared loss; the likelier class under a logistic one."""
        scores = self.decision_function(X, sites)
        return np.where(self._logistic(sites, len(scores)), scores > 0, scores)

    def predict_proba(self, X: Any, sites: ArrayLike | None = None) -> Floats:
        scores = self.decision_function(X, sites)
        if not self._logistic(sites, len(scores)).all():
            raise CohoraError("Only a site with a logistic loss has probabilities. Use predict.")
        return LOSSES["logistic"].mean(np.column_stack([-scores, scores]))

    def _checked(self, *arrays: Any, **options: Any) -> Any:
        try:
            found = validate_data(self, *arrays, accept_sparse="csr", dtype=np.float64, **options)
        except ValueError as error:
            raise CohoraError(f"MultiSite: {error}") from None
        X, *rest = found if isinstance(found, tuple) else (found,)
        X = sparse.csr_array(X) if sparse.issparse(X) else X
        return (X, *rest) if rest else X

    def _losses(self, y: Floats, rows: list[NDArray[np.intp]]) -> list[str]:
        binary = np.isin(y, (0, 1))
        classes = np.unique(y)
        looks_categorical = len(classes) <= _MAX_CLASS_COUNT and not (classes % 1).any()
        if self.loss == "auto" and looks_categorical and not binary.all():
            raise CohoraError(
                f"y holds only the values {classes.astype(int).tolist()}, but class labels must "
                "be 0 or 1. Recode them, or set loss='squared' for a regression."
            )
        loss = self.loss if self.loss != "auto" else "logistic" if binary.all() else "squared"
        losses = loss if isinstance(loss, Mapping) else dict.fromkeys(self.sites_, loss)
        for site, own in zip(self.sites_, rows, strict=True):
            if site not in losses:
                raise CohoraError(f"loss does not name the site {site!r}. Give each site's loss.")
            if losses[site] == "logistic" and not binary[own].all():
                raise CohoraError(f"Site {site!r} has a logistic loss, so needs labels of 0 or 1.")
        return [losses[site] for site in self.sites_]

    def _problems(
        self, X: Any, y: Floats, patients: NDArray[Any], loss: str
    ) -> tuple[SiteProblem, SiteProblem]:
        """The site's folds, and all its rows."""
        _, patient = np.unique(patients, return_inverse=True)
        case = np.bincount(patient, y) > 0 if loss == "logistic" else np.zeros(patient.max() + 1)
        order = np.random.default_rng(self.random_state).permutation(len(case))
        fold = np.argsort(order[np.argsort(case[order], kind="stable")]) % self.folds
        held: Mask = fold[patient] == np.arange(self.folds)[:, None]
        # A fold whose absence would leave no finite intercept is fitted on, and not scored.
        needed = 2 if loss == "logistic" else 1
        held[[len(np.unique(y[~rows])) < needed for rows in held]] = False
        design, every = Design(X), np.ones((1, len(y)), dtype=bool)
        return (
            SiteProblem(design, y, LOSSES[loss], ~held, held),
            SiteProblem(design, y, LOSSES[loss], every, ~every),
        )

    def _check_classes(self, able: int) -> None:
        if not able:
            raise CohoraError("No site has both classes, so there is nothing to learn.")
        if idle := len(self.sites_) - able:
            message = f"{idle} of the sites have only one class. They get the shared model."
            warnings.warn(message, CohoraWarning, stacklevel=4)

    def _numbered(self, network: Network) -> Network:
        """The network with the sites' numbers in place of their names."""
        changed: dict[str, Any] = {}
        for key in ("slowness", "failures"):
            given = getattr(network, key)
            if unknown := [site for site in given if site not in self.sites_]:
                raise CohoraError(f"The network names {unknown[0]!r}, which is not a site.")
            changed[key] = {self.sites_.index(site): value for site, value in given.items()}
        return replace(network, **changed)

    def _finish(self, X: Any, y: Floats, site: NDArray[np.intp]) -> None:
        fit, problems = self._state[0].fit, self._state[1]
        if not fit.converged:
            message = f"MultiSite had not converged after {self.rounds} rounds. Raise rounds."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        self.weight_, self.ridge_, self.objective_ = fit.weight, fit.ridge, self.objective()
        self.coef_, self.shared_coef_ = fit.models[0], fit.models[0, fit.sites].mean(axis=0)
        self.shared_intercept_ = np.nan
        intercepts = {}
        for loss in set(self.losses_):
            rows = (np.array(self.losses_) == loss)[site]
            if loss == "logistic" and not np.ptp(y[rows]):
                raise CohoraError("The logistic sites have only one class between them.")
            every = np.ones((1, rows.sum()), dtype=bool)
            pooled = SiteProblem(Design(X[rows]), y[rows], LOSSES[loss], every, ~every)
            intercepts[loss] = float(pooled.intercepts(self.shared_coef_[None])[0])
        if len(intercepts) == 1:
            (self.shared_intercept_,) = intercepts.values()
        self.intercept_ = np.array([intercepts[loss] for loss in self.losses_])
        for k in fit.sites:
            (self.intercept_[k],) = problems[k].intercepts(self.coef_[[k]])
        del self._state

    def _places(self, sites: ArrayLike | None, rows: int) -> NDArray[np.int64]:
        """Each row's site's number; -1 for the shared model."""
        known = {site: k for k, site in enumerate(self.sites_)}
        given = [None] * rows if sites is None else _one_each(sites, rows, "sites").tolist()
        spellings = {str(site): site for site in known}
        for site in set(given) - known.keys():
            if str(site) in spellings:
                raise CohoraError(
                    f"sites holds {site!r}, but fit was given {spellings[str(site)]!r}. "
                    "Use the same type."
                )
        place = np.array([known.get(site, -1) for site in given])
        if place.min() < 0 and len(set(self.losses_)) > 1:
            raise CohoraError("The sites' losses differ, so a site never seen has no model.")
        return place

    def _logistic(self, sites: ArrayLike | None, rows: int) -> Mask:
        return np.asarray(np.array(self.losses_)[self._places(sites, rows)] == "logistic")


def _one_each(values: ArrayLike, rows: int, name: str) -> NDArray[Any]:
    array = np.asarray(values)
    if array.shape != (rows,):
        raise CohoraError(f"{name} has the shape {array.shape}. Give one for each of {rows} rows.")
    if any(value is None or value != value for value in set(array.tolist())):
        raise CohoraError(f"{name} has missing values. Fill them, or leave those rows out.")
    return array
