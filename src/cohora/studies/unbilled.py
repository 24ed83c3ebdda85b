"""Withholds the risks of unbilled stays, for a model that has no billing calibration."""

import warnings

import polars as pl

from cohora.errors import CohoraError, CohoraWarning
from cohora.features.billing import get_billing_status
from cohora.records import Records


def find_unbilled_stays(records: Records, index: pl.DataFrame) -> pl.Series:
    """Return whether the index visit of each row is a finished stay without any diagnosis."""
    status = get_billing_status(records, index)
    return (
        status["billed_from"].is_not_null() & status["is_stay"] & ~status["is_billed"]
    ).fill_null(False)


def exclude_unbilled_stays(records: Records, index: pl.DataFrame, remedy: str) -> pl.DataFrame:
    """Return `index` without its unbilled stays, and warn; raise if no row is left."""
    is_unbilled = find_unbilled_stays(records, index)
    if is_unbilled.all():
        raise CohoraError(
            f"No index stay has a diagnosis yet, and the model's risks need them. {remedy}"
        )
    if is_unbilled.any():
        message = f"Some rows get no risk (the stay is not yet billed: {is_unbilled.sum():,})."
        warnings.warn(f"{message} {remedy}", CohoraWarning, stacklevel=5)
    return index.filter(~is_unbilled)
