"""The features of Nagpal and others: age, sex, ethnicity, and codes summed over the stays."""

import json
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from scipy import sparse

from cohora.errors import CohoraError
from cohora.features.code_vectors import learned_vectors
from cohora.features.stay_records import PERSONAL, StayRecords

Representation = Literal["tree", "codes", "embeddings"]
Reduction = Literal["none", "pca", "nmf"]
Dense = NDArray[np.float32]

_MOST_ROWS = 20_000
_NMF_STEPS = 50
_AGE_UNIT = 20


class Recipe(NamedTuple):
    representation: Representation
    reduction: Reduction
    dimensions: int
    min_patients: int
    max_features: int
    vectors: pl.DataFrame | None
    """The user's embeddings; None to learn them."""


@dataclass(frozen=True)
class StayMatrix:
    """What was fitted: the vocabulary, and any embedding and reduction of it."""

    columns: pl.Series
    tree: bool
    """Whether a code also counts towards each of its ancestors."""
    usual_age: float
    arrays: dict[str, Dense]

    @classmethod
    def fit(cls, training: StayRecords, recipe: Recipe) -> Self:
        everything = training.family["member"].unique().sort()
        ages = training.ages[~np.isnan(training.ages)]
        usual_age = float(np.median(ages)) if len(ages) else 0.0
        fitted = cls(everything, recipe.representation == "tree", usual_age, {})
        patients = training.patients_with(fitted._counts(training, training.summed))
        common = np.argsort(-patients, kind="stable")[: recipe.max_features]
        kept = np.sort(common[patients[common] >= recipe.min_patients])
        fitted = replace(fitted, columns=everything.gather(kept))
        if recipe.vectors is not None:
            fitted = fitted._with_given(recipe.vectors, training)
        elif recipe.representation == "embeddings" and len(kept):
            carried = fitted._counts(training, training.own).multiply(~fitted._personal)
            fitted = fitted._embedding(
                learned_vectors(sparse.csr_array(carried), recipe.dimensions)
            )
        if recipe.reduction != "none":
            sample = fitted.transform(training)[:: -(-len(training.ages) // _MOST_ROWS)]
            fitted.arrays.update(_reduction(sample, recipe))
        return fitted

    def transform(self, stays: StayRecords) -> sparse.csr_array:
        values = self._counts(stays, stays.summed)
        # Some sources repeat a patient's sex at every stay.
        personal = self._personal
        values.data = np.where(personal[values.indices], 1, np.log2(1 + values.data))
        blocks = [values]
        if "vectors" in self.arrays:
            mass = np.sqrt(np.maximum(values @ ~personal, 1))[:, None]
            blocks = [values[:, personal], sparse.csr_array(values @ self.arrays["vectors"] / mass)]
        ages = np.clip(np.nan_to_num(stays.ages, nan=self.usual_age), 0, 110) / _AGE_UNIT
        blocks.append(sparse.csr_array(ages[:, None]))
        X = sparse.hstack(blocks, format="csr", dtype=np.float32)
        if "axes" in self.arrays:
            return sparse.csr_array(X @ self.arrays["axes"] - self.arrays["centre"])
        if "parts" in self.arrays:
            return sparse.csr_array(_amounts(X, self.arrays["parts"]))
        return X

    def save(self, folder: Path) -> None:
        card = {"columns": self.columns.to_list(), "tree": self.tree, "usual_age": self.usual_age}
        (folder / "stays.json").write_text(json.dumps(card), encoding="utf-8")
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        save_file(arrays, folder / "stays.safetensors")

    @classmethod
    def load(cls, folder: Path) -> Self:
        card = json.loads((folder / "stays.json").read_bytes())
        columns = pl.Series(card.pop("columns"), dtype=pl.String)
        return cls(columns, **card, arrays=load_file(folder / "stays.safetensors"))

    @property
    def _personal(self) -> NDArray[np.bool_]:
        return self.columns.str.contains(PERSONAL).to_numpy()

    def _counts(self, stays: StayRecords, values: sparse.csr_array) -> sparse.csr_array:
        pairs = stays.family
        if "vectors" in self.arrays:
            # A code without a vector of its own borrows its nearest ancestor's.
            pairs = pairs.filter(pl.col("member").is_in(self.columns.implode()))
        pairs = pairs if self.tree else pairs.unique("column", keep="first")
        counts = values @ stays.spread(self.columns, pairs)
        # A fixed order of summing keeps a risk the same whoever else is in the records.
        counts.sort_indices()
        return counts

    def _with_given(self, vectors: pl.DataFrame, training: StayRecords) -> Self:
        """Every code that has a vector counts, however few training patients have it."""
        if not training.family["member"].is_in(vectors["code"].implode()).any():
            raise CohoraError(
                f"The embeddings have codes like {vectors['code'][0]}, and the records like "
                f"{training.codes[len(training.codes) // 2]}. None is in both; write them alike."
            )
        personal = self.columns.filter(self._personal).to_frame("code")
        table = vectors.join(personal, on="code", how="full", coalesce=True).sort("code")
        given = table.drop("code").fill_null(0).to_numpy()
        return replace(self, columns=table["code"])._embedding(given)

    def _embedding(self, vectors: Dense) -> Self:
        vectors = vectors * ~self._personal[:, None]
        # One scale for all, so that the ridge penalty means the same for anyone's embeddings.
        size = np.sqrt((vectors**2).sum() / max(vectors.any(axis=1).sum(), 1))
        return replace(self, arrays={"vectors": (vectors / max(size, 1e-12)).astype(np.float32)})


def _reduction(sample: sparse.csr_array, recipe: Recipe) -> dict[str, Dense]:
    from sklearn.decomposition import NMF, PCA
    from sklearn.exceptions import ConvergenceWarning

    if (dimensions := min(recipe.dimensions, min(sample.shape) - 1)) < 1:
        return {}
    if recipe.reduction == "pca":
        pca = PCA(dimensions, svd_solver="arpack", random_state=0).fit(sample)
        return {"axes": pca.components_.T, "centre": pca.components_ @ pca.mean_}
    with warnings.catch_warnings():
        # Any non-negative parts make valid features; later steps barely change them.
        warnings.simplefilter("ignore", ConvergenceWarning)
        parts = NMF(dimensions, max_iter=_NMF_STEPS, random_state=0).fit(sample).components_
    return {"parts": parts / np.maximum(np.linalg.norm(parts, axis=1, keepdims=True), 1e-12)}


def _amounts(X: sparse.csr_array, parts: Dense) -> Dense:
    """How much of each part is in each row. scikit-learn's own stops on a test over all the rows,
    which would let one patient's features depend on the others'."""
    exact = parts.astype(np.float64)
    overlap, target = exact @ exact.T, X @ exact.T
    amounts = target.copy()
    for _ in range(_NMF_STEPS):
        amounts *= target / (amounts @ overlap + 1e-12)
    return np.asarray(amounts.round(6), dtype=np.float32)
