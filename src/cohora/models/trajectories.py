"""Features learned from the shapes of irregular series (Lasko, Denny and Levy 2013)."""

import json
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field
from safetensors.numpy import load_file, save_file
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from cohora.errors import CohoraError
from cohora.models.estimator import Count, with_settings
from cohora.models.gaussian_process import OnCurves, PopulationGP
from cohora.models.input_validation import check_feature_names, get_feature_names, set_feature_names
from cohora.models.irregular import LEAST_READINGS, Pairs, as_series, checked_arithmetic
from cohora.numerics import shapes
from cohora.numerics.gaussian_process import Kernel
from cohora.numerics.patches import Grid, patch_length, standardised
from cohora.numerics.reading_scale import Scale
from cohora.numerics.series import Floats, Ints, Series, runs
from cohora.numerics.sparse_autoencoder import Layer, Penalties, train
from cohora.numerics.warp import Warp

LEVELS = ("mean level", "highest level", "lowest level", "spread of levels", "range of levels")
# These bound memory: the readings whose curves are held, and the patches whose activations are.
_READINGS_AT_ONCE, _PATCHES_AT_ONCE = 5000, 2000
# Past this many steps in one series, a float could not tell its grid's points apart.
_MOST_STEPS = 1e12
# Added to the curve's variance, so that no single point outweighs the rest of the error.
_LEAST_VARIANCE = 0.01
_TINY = 1e-6
# A patch with this many times the mean spread has a full shape. Flatter ones are mostly noise.
_MARKED = 2
_MOST_AVERAGED = 100
_NUMBERS = ("patch_", "least_spread_", "restored_", "averaged_")


@with_settings
class TrajectoryFeatures(TransformerMixin, OnCurves):
    """A row of features for each `(times, values)` pair; NaN for fewer than two readings.

    The columns are the first layer's `units`, the second's, and the five `LEVELS`. Fitted: `gp_`,
    `patch_` and `layers_`; `restored_`, the share of its input's variance that each layer keeps;
    and `exciting_` (2, units, steps), the mean and spread of the patches that most excite each
    second-layer unit, from `averaged_` series.
    """

    patch: Annotated[float, Field(gt=0)] | Literal["auto"] = "auto"
    """A patch's length, in the unit of the times."""
    steps: Annotated[int, Field(ge=4, le=200)] = 30
    stride: Annotated[int, Field(ge=1, le=200)] = 5
    """Steps from one patch to the next."""
    units: Annotated[int, Field(ge=1, le=400)] = 100
    decay: Annotated[float, Field(ge=0, le=1)] = 0.003
    activity: Annotated[float, Field(ge=0.001, le=0.5)] = 0.05
    sparsity: Annotated[float, Field(ge=0, le=1000)] = 3.0
    patches: Annotated[int, Field(ge=100, le=500_000)] = 6000
    """About the most that the auto-encoders are trained on."""
    iterations: Annotated[int, Field(ge=1, le=100_000)] = 200
    least_averaged: Count = 11
    """The fewest series behind each curve of `exciting_`, if there are so many."""

    def fit(self, X: Pairs, y: None = None) -> Self:
        self._check_settings()
        if self.stride > self.steps:
            raise CohoraError(
                f"stride is {self.stride}, so patches of {self.steps} steps would skip readings. "
                "Lower it."
            )
        check_feature_names(self, X, reset=True)
        series = as_series(X)
        series = series.take(series.lengths >= LEAST_READINGS)
        self.gp_ = self._new_gp().fit(series)
        rng = np.random.default_rng(self.random_state)
        chosen = series.take(np.sort(rng.permutation(len(series))[: self.patches]))
        chosen = chosen.latest(self.window)
        self.patch_ = patch_length(chosen.packed()) if self.patch == "auto" else float(self.patch)
        if self.patch_ > series.spans.max():
            raise CohoraError(
                f"patch is {self.patch_:g}, which is longer than every series. Lower it."
            )
        owner, curves, variance = self._sample(chosen, rng)
        self.least_spread_ = max(_MARKED * float(curves.std(axis=1).mean()), _TINY)
        inputs = standardised(curves, self.least_spread_)[0]
        # Training magnifies rounding, which would otherwise depend on the number of threads.
        with threadpool_limits(1), checked_arithmetic():
            self._train(inputs, variance, rng)
            self._excite(owner, inputs)
        return self

    def transform(self, X: Pairs) -> Floats:
        check_is_fitted(self)
        check_feature_names(self, X, reset=False)
        series = as_series(X)
        features = np.full((len(series), 2 * self.units + len(LEVELS)), np.nan)
        usable = np.flatnonzero(series.lengths >= LEAST_READINGS)
        for rows, batch in series.take(usable).batches(_READINGS_AT_ONCE):
            features[usable[rows]] = self._features(self.gp_.standardised(batch))
        return features

    @property
    def shapes_(self) -> tuple[list[str], list[str]]:
        """What each unit of each layer responds to, such as "rising ramp"."""
        return shapes.named(self.layers_[0].weights.T), shapes.named(self.exciting_[0])

    def get_feature_names_out(self, input_features: None = None) -> list[str]:
        check_is_fitted(self)
        return [
            f"layer {layer} pattern {number} ({shape})"
            for layer, named in enumerate(self.shapes_, 1)
            for number, shape in enumerate(named, 1)
        ] + list(LEVELS)

    def of_layer(self, features: Floats, layer: int) -> Floats:
        """The columns of `transform` that belong to layer 1 or 2: its units and the `LEVELS`."""
        return features[:, np.r_[(layer - 1) * self.units : layer * self.units, -len(LEVELS) : 0]]

    def save(self, path: str | Path) -> None:
        """Write one safetensors file."""
        check_is_fitted(self)
        notes = {name: getattr(self, name) for name in _NUMBERS}
        notes["settings"] = self._check_settings()
        notes["feature_names"] = get_feature_names(self)
        notes["gp"] = self.gp_.scale_, self.gp_.kernel_, self.gp_.warp_
        arrays = {
            f"{name}{number}": array
            for number, layer in enumerate(self.layers_)
            for name, array in layer._asdict().items()
        }
        written = np.frombuffer(json.dumps(notes).encode(), np.uint8)
        save_file(arrays | {"exciting": self.exciting_, "notes": written}, path)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read what `save` wrote: everything but the GP's `candidates_`."""
        arrays = load_file(path)
        notes = json.loads(arrays["notes"].tobytes())
        loaded = cls(**notes["settings"])
        for name in _NUMBERS:
            setattr(loaded, name, notes[name])
        loaded.exciting_ = arrays["exciting"]
        loaded.layers_ = [Layer(arrays[f"weights{n}"], arrays[f"bias{n}"]) for n in range(2)]
        gp, (scale, kernel, warp) = loaded._new_gp(), notes["gp"]
        gp.scale_, gp.kernel_, gp.warp_ = Scale(*scale), Kernel(*kernel), Warp(*warp)
        loaded.gp_ = gp
        set_feature_names(loaded, notes.get("feature_names"))
        return loaded

    def _new_gp(self) -> PopulationGP:
        return PopulationGP(**{key: getattr(self, key) for key in PopulationGP().get_params()})

    def _features(self, series: Series) -> Floats:
        grid = self._grid(series)
        curve, _ = self.gp_.curve(series, grid.owner, grid.times, variances=False)
        owner = runs(grid.counts)[0]
        strongest, level = np.zeros((2, len(series), self.units)), np.empty(len(owner))
        for start in range(0, len(owner), _PATCHES_AT_ONCE):
            part = slice(start, start + _PATCHES_AT_ONCE)
            patches = curve[grid.starts[part, None] + np.arange(self.steps)]
            active, level[part], spread = standardised(patches, self.least_spread_)
            own, firsts = np.unique(owner[part], return_index=True)
            for layer, best in zip(self.layers_, strongest, strict=True):
                active = layer(active)
                found = np.maximum.reduceat(active * spread[:, None], firsts)
                best[own] = np.maximum(best[own], found)
        levels = Series.of(level, level, grid.counts)
        mean, deviation = levels.moments()
        high, low = (end.reduceat(level, levels.start) for end in (np.maximum, np.minimum))
        return np.column_stack([*strongest, mean, high, low, deviation, high - low])

    def _grid(self, series: Series) -> Grid:
        step = self.patch_ / self.steps
        if series.spans.max() > _MOST_STEPS * step:
            raise CohoraError(
                f"A patch of {self.patch_:g} is too short for a series that spans "
                f"{series.spans.max():g}. Check the times, or set a longer patch."
            )
        return Grid.of(series, step, self.steps, self.stride)

    def _sample(self, series: Series, rng: np.random.Generator) -> tuple[Ints, Floats, Floats]:
        """Random patches: whose each is, and the curve's mean and variance along it."""
        batches = [
            (rows, self.gp_.standardised(b)) for rows, b in series.batches(_READINGS_AT_ONCE)
        ]
        share = self.patches / sum(self._grid(batch).counts.sum() for _, batch in batches)
        found = []
        for rows, batch in batches:
            grid = self._grid(batch)
            starts = grid.starts[rng.random(len(grid.starts)) < share]
            at = (starts[:, None] + np.arange(self.steps)).ravel()
            curve = self.gp_.curve(batch, grid.owner[at], grid.times[at])
            found.append((rows.start + grid.owner[starts], *curve))
        owner, mean, variance = map(np.concatenate, zip(*found, strict=True))
        return owner, mean.reshape(-1, self.steps), variance.reshape(-1, self.steps)

    def _train(self, inputs: Floats, variance: Floats, rng: np.random.Generator) -> None:
        settings = self.units, Penalties(self.decay, self.activity, self.sparsity), self.iterations
        trust = 1 / (variance + _LEAST_VARIANCE)
        first, restored = train(inputs, trust / trust.mean(), *settings, rng, self._gpu())
        # Activations vary little. Left so, the same weight decay would flatten the second layer.
        active = first(inputs)
        gain = np.sqrt(inputs.var(axis=0).sum() / max(active.var(axis=0).sum(), _TINY))
        second, restored_again = train(gain * active, 1.0, *settings, rng, self._gpu())
        self.layers_ = [first, second._replace(weights=gain * second.weights)]
        self.restored_ = [restored, restored_again]

    def _excite(self, owner: Ints, inputs: Floats) -> None:
        """Average the patches that most excite each second-layer unit, one for each series."""
        active = self.layers_[1](self.layers_[0](inputs))
        series = len(np.unique(owner))
        self.averaged_ = min(max(min(series // 10, _MOST_AVERAGED), self.least_averaged), series)
        chosen = []
        for order in np.argsort(-active.T, kind="stable"):
            firsts = np.unique(owner[order], return_index=True)[1]
            chosen.append(inputs[order[np.sort(firsts)[: self.averaged_]]])
        self.exciting_ = np.stack([np.mean(chosen, axis=1), np.std(chosen, axis=1)])
