"""Checks of feature names and class labels that the estimators share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import validate_data

from cohora.errors import CohoraError


def check_feature_names(estimator: BaseEstimator, X: Any, *, reset: bool) -> None:
    """Set `feature_names_in_` from `X` if `reset`; otherwise require the same names and order.

    `X` may be a list with one data frame for each sequence, which must all have the same columns.
    """
    if isinstance(X, Sequence | np.ndarray) and getattr(X, "dtype", object) == np.dtype(object):
        frames = {index: item for index, item in enumerate(X) if hasattr(item, "columns")}
        if frames:
            first_index, X = next(iter(frames.items()))
            expected = list(X.columns)
            for index, frame in frames.items():
                if list(frame.columns) != expected:
                    raise CohoraError(
                        f"X[{index}] has the columns {list(frame.columns)}, but X[{first_index}] "
                        f"has {expected}. Every frame must have the same columns in the same order."
                    )
    try:
        # Without ensure_2d, scikit-learn leaves the number of features to the caller.
        validate_data(estimator, X, reset=reset, skip_check_array=True, ensure_2d=False)
    except ValueError as error:
        raise CohoraError(str(error).strip()) from None


def get_feature_names(estimator: BaseEstimator) -> list[str] | None:
    """`feature_names_in_` as JSON values, or None if `fit` was given no data frame."""
    names = getattr(estimator, "feature_names_in_", None)
    return None if names is None else list(names)


def set_feature_names(estimator: BaseEstimator, names: list[str] | None) -> None:
    """Restore what `get_feature_names` returned."""
    if names is not None:
        estimator.feature_names_in_ = np.asarray(names, dtype=object)


def check_labels(y: ArrayLike, name: str) -> NDArray[Any]:
    """Return `y` as an array of class labels, none of which is missing or continuous."""
    # Converted to a string array, NaN would become the class "nan".
    labels = np.asarray(y, dtype=None if hasattr(y, "dtype") else object)
    if labels.dtype == object:
        is_valid = [
            isinstance(label, str | int | np.integer | np.bool_)
            or (isinstance(label, float | np.floating) and np.isfinite(label))
            for label in labels.ravel()
        ]
        invalid_count = is_valid.count(False)
        labels = np.asarray(labels.tolist())
    else:
        invalid_count = int((~np.isfinite(labels)).sum()) if labels.dtype.kind == "f" else 0
    if invalid_count:
        raise CohoraError(
            f"{name} contains {invalid_count} missing or infinite label(s), such as NaN or None. "
            "Drop those rows."
        )
    if labels.ndim == 1 and type_of_target(labels) == "continuous":
        raise CohoraError(f"Unknown label type: {name} is continuous, but must hold class labels.")
    return labels
