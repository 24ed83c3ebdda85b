"""One Gaussian process for a whole population's readings of one test."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field
from scipy.special import ndtri
from sklearn.utils.validation import check_is_fitted

from cohora.errors import CohoraError
from cohora.models.estimator import Device, Estimator, with_settings
from cohora.models.input_validation import check_feature_names
from cohora.models.irregular import LEAST_READINGS, Pairs, as_series, checked_arithmetic, numbers
from cohora.numerics import gp_fitting
from cohora.numerics.gaussian_process import covariance_matrix, posterior
from cohora.numerics.reading_scale import Scale
from cohora.numerics.series import Floats, Ints, Series, bounds_of, runs
from cohora.numerics.warp import located

if TYPE_CHECKING:
    import torch

    from cohora.numerics.gp_batches import Batches

_Z = float(ndtri(0.975))
# Among this many series or more, each gives the fit one piece, so that no patient outweighs all.
_CROWD = 20
# Each point of a warped band has a factorisation of its own, so it takes only so many readings.
_NEAREST = 64


class Band(NamedTuple):
    """An estimate and its 95% band, in the readings' own unit."""

    estimate: Floats
    low: Floats
    high: Floats


@with_settings
class OnCurves(Estimator):
    """The settings by which readings become curves."""

    kernel: Literal["auto", "rational_quadratic", "squared_exponential"] = "auto"
    warp: Literal["auto"] | bool = "auto"
    scale: Literal["auto", "linear", "log"] = "auto"
    window: Annotated[int, Field(ge=8, le=4000)] = 256
    """Series up to this long are exact. A longer one is taken this many readings at a time."""
    pairs: Annotated[int, Field(ge=100)] = 1_000_000
    """The fit takes a random sample of series, with about this many pairs of readings in all."""
    device: Device = "cpu"
    random_state: Annotated[int, Field(ge=0)] = 0

    def _gpu(self) -> "torch.device | None":
        if self.device == "cpu":
            return None
        from cohora.nn.devices import choose_device

        try:
            device = choose_device(self.device)
        except ValueError as error:
            raise CohoraError(f"{type(self).__name__}: {error}") from None
        return device if device.type == "cuda" else None


class PopulationGP(OnCurves):
    """Smooth curves with honest bands, from `X`: a `(times, values)` pair for each patient.

    Fitted: `scale_`, which standardises readings; `kernel_` and `warp_`, on that scale; and
    `candidates_`, the fits that they were chosen from.
    """

    def fit(self, X: Pairs, y: None = None) -> Self:
        self._check_settings()
        check_feature_names(self, X, reset=True)
        sample = self._sample(as_series(X))
        self.scale_ = Scale.of(sample, None if self.scale == "auto" else self.scale == "log")
        sample = self.scale_.cleaned(sample)
        kinds = [False, True] if self.kernel == "auto" else [self.kernel == "rational_quadratic"]
        warps = [False, True] if self.warp == "auto" else [bool(self.warp)]
        batches = self._batches(sample)
        with checked_arithmetic():
            self.candidates_ = [gp_fitting.fit(sample, k, w, batches) for k in kinds for w in warps]
        # The richest candidate contains the others, so each parameter has to earn its place.
        price = math.log(len(sample.values)) / 2
        best = max(self.candidates_, key=lambda fit: fit.log_likelihood - price * fit.parameters)
        self.kernel_, self.warp_ = best.kernel, best.warp
        return self

    def log_likelihood(self, X: Pairs) -> tuple[float, Floats]:
        """The summed log marginal likelihood of the standardised series, and its gradient.

        That is by the logarithms of `kernel_`'s four fields, then the warp's power and offset.
        """
        series = self.standardised(X).pieces(self.window).packed()
        with checked_arithmetic():
            return gp_fitting.objective(self.kernel_, self.warp_, series, self._batches(series))

    def predict(self, X: Pairs, at: Sequence[ArrayLike], noise: bool = False) -> list[Band]:
        """Each series' curve at its own times in `at`. With `noise`, the band is a reading's."""
        series = self.standardised(X)
        asked = [numbers(times, "Each item of at") for times in at]
        if len(asked) != len(series) or not all(np.isfinite(times).all() for times in asked):
            raise CohoraError(f"at must hold finite times for each of the {len(series)} series.")
        if len(empty := np.flatnonzero(series.lengths == 0)):
            raise CohoraError(f"Series {empty[0]} has no readings. Leave it out.")
        lengths = np.array([len(times) for times in asked])
        owner, times = runs(lengths)[0], np.concatenate(asked)
        order = np.lexsort((times, owner))
        found = np.empty((3, len(times)))
        found[:, order] = self.band(series, owner, times[order], noise)
        return [Band(*part) for part in np.split(found, bounds_of(lengths)[1:-1], axis=1)]

    def draw(self, times: Floats, rng: np.random.Generator, clip: bool = True) -> Floats:
        """A made-up patient's readings at these rising times; with `clip`, in the usual range."""
        warped = np.cumsum(self.warp_(np.diff(times, prepend=times[0])))
        standard = np.linalg.cholesky(covariance_matrix(self.kernel_, warped)) @ rng.normal(
            size=len(times)
        )
        if clip:
            standard = np.clip(standard, self.scale_.low, self.scale_.high)
        return self.scale_.original(standard)

    def standardised(self, X: Pairs) -> Series:
        """The series as `band` and `curve` take them."""
        check_is_fitted(self)
        if not isinstance(X, Series):
            check_feature_names(self, X, reset=False)
        return self.scale_.cleaned(as_series(X).packed())

    def band(self, series: Series, owner: Ints, at: Floats, noise: bool) -> Band:
        mean, variance = self.curve(series, owner, at)
        if (self.warp_.power, self.warp_.offset) != (1, 0):
            # Under a warp, a reading inside a gap would lengthen it, so `curve` is too sure there.
            # The band is the error that the fitted model expects, had that reading been taken.
            anchor, ahead, gaps = located(series, owner, at)
            moved = self.warp_.inserted(ahead, gaps)
            window = min(self.window, _NEAREST)
            other, variance = self._posterior(series, owner, anchor, *moved, window, True)
            variance += (other - mean) ** 2
        reach = _Z * np.sqrt(variance + noise * self.kernel_.noise)
        return Band(*map(self.scale_.original, (mean, mean - reach, mean + reach)))

    def curve(
        self, series: Series, owner: Ints, at: Floats, variances: bool = True
    ) -> tuple[Floats, Floats]:
        """The posterior mean and variance of series `owner` at each time, on the standard scale."""
        anchor, ahead, gaps = located(series, owner, at)
        distance, widening = self.warp_.interpolated(ahead, gaps), np.zeros(len(at))
        return self._posterior(series, owner, anchor, distance, widening, self.window, variances)

    def _posterior(
        self,
        series: Series,
        owner: Ints,
        anchor: Ints,
        distance: Floats,
        widening: Floats,
        window: int,
        variances: bool,
    ) -> tuple[Floats, Floats]:
        first, last = series.start[owner], series.stop[owner]
        # Windows move a quarter of their length at a time, so a point is always near the middle.
        hop = window // 4
        start = first + (anchor - first) // hop * hop - (window - hop) // 2
        start = np.maximum(np.minimum(start, last - window), first)
        readings = self.warp_(series.gaps), series.values, start, np.minimum(start + window, last)
        with checked_arithmetic():
            mean, variance = posterior(
                self.kernel_, *readings, anchor, distance, widening, variances
            )
            if not (np.isfinite(mean).all() and (variance > 0).all()):
                raise FloatingPointError("the posterior is not finite and positive")
        return mean, variance

    def _batches(self, series: Series) -> "Batches | None":
        if (device := self._gpu()) is None:
            return None
        from cohora.numerics.gp_batches import Batches

        return Batches(series, device)

    def _sample(self, series: Series) -> Series:
        series = series.take(series.lengths >= LEAST_READINGS)
        if not len(series):
            raise CohoraError(f"No series has readings at {LEAST_READINGS} or more times.")
        pieces = series.pieces(self.window, -(-_CROWD // len(series)))
        order = np.random.default_rng(self.random_state).permutation(len(pieces))
        before = bounds_of(pieces.lengths[order] * (pieces.lengths[order] - 1) // 2)[:-1]
        sample = pieces.take(np.sort(order[before < self.pairs])).packed()
        if np.ptp(sample.values) == 0:
            raise CohoraError(
                f"Every reading is {sample.values[0]:g}, so there is no course to learn. "
                "Choose a test whose results vary."
            )
        return sample
