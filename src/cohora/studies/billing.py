"""The calibration of risks for index visits that are not yet billed."""

from collections.abc import Callable
from typing import Self

import numpy as np
import polars as pl
from pydantic import BaseModel
from scipy.special import expit

from cohora.cohorts.splits import Mask
from cohora.features.billing import (
    BILLING_DELAY,
    EARLIER_BILLED,
    EARLIER_UNBILLED,
    FIRST_VISIT,
    get_billing_status,
    list_billing_codes,
    map_masked_histories,
)
from cohora.models.base import Floats
from cohora.models.calibration import Calibration, to_logits
from cohora.records import Records
from cohora.records import events as ev

RiskFunction = Callable[[Records, pl.DataFrame], Floats]
"""Returns the risk of each row of an index, which has at least `subject_id, time`."""

_MIN_STRATUM_ROWS, _MAX_STRATUM_ROWS = 30, 600
_MAX_DERIVED_ROWS = 400
_ALWAYS_BILLED_FRACTION = 0.95
# The targets are risks, not 0-or-1 labels, so few rows determine the fit and the prior is weak.
_PRIOR_SD = 10.0
_VISIT_CLASS = pl.when("is_stay").then(pl.lit("stay")).otherwise(pl.lit("other visit"))
_STRATUM = pl.format("{}, {}", _VISIT_CLASS, "history").alias("stratum")


class BillingCalibration(BaseModel):
    """Maps a risk computed without the index visit's billing codes to the expected risk with them.

    A model reads absent codes as absent illness, so its risks are too low before billing. The model
    itself is unchanged, and so are the risks of billed rows.
    """

    requires_diagnosis: bool
    """False if the training visits had billing codes, but no diagnoses."""
    always_billed: list[str]
    """The visit classes that nearly always had billing codes in training. A visit of another class
    may have none for good, and counts as unbilled only near the end of the extract."""
    strata: dict[str, Calibration]
    """By the visit's class and the billing state of the history, which limit what is missing."""
    pooled: Calibration
    """For a stratum with too few training rows."""

    @classmethod
    def fit(
        cls, compute_risks: RiskFunction, records: Records, training: pl.DataFrame, seed: int
    ) -> Self | None:
        """Regress the risks with billing codes on the log-odds without them; no label is used.

        `compute_risks` gives the final model's calibrated risks, and `training` has its training
        rows. The result is None if no index visit has billing codes.
        """
        calibrations = cls.fit_jointly(compute_risks, records, training, seed)
        return calibrations[0] if calibrations else None

    @classmethod
    def fit_jointly(
        cls, compute_risks: RiskFunction, records: Records, training: pl.DataFrame, seed: int
    ) -> list[Self]:
        """Run `fit` for several models; `compute_risks` returns a column for each."""
        if (codes := list_billing_codes(records)).is_empty():
            return []
        requires_diagnosis = bool(codes["is_diagnosis"].any())
        rows = training.hstack(get_billing_status(records, training, requires_diagnosis))
        rows = rows.drop_nulls("billed_from")
        if not rows["is_billed"].any():
            return []
        billed = rows.group_by(visit_class=_VISIT_CLASS).agg(pl.col("is_billed").mean())
        always_billed = billed.filter(pl.col("is_billed") >= _ALWAYS_BILLED_FRACTION)["visit_class"]
        unmasked, masked = _sample_histories(rows, seed)
        risks = _compute_masked_risks(compute_risks, records, pl.concat([unmasked, masked]))
        strata = masked.select(_STRATUM).to_series().to_numpy()
        names = [name for name in np.unique(strata) if (strata == name).sum() >= _MIN_STRATUM_ROWS]

        def fit_model(risks: Floats) -> dict[str, object]:
            targets = risks[masked["position"].to_numpy()]
            logits = to_logits(risks[unmasked.height :])

            def fit_rows(rows: Mask) -> Calibration:
                return Calibration.fit(logits[rows], targets[rows], _PRIOR_SD)

            return {
                "requires_diagnosis": requires_diagnosis,
                "always_billed": sorted(always_billed),
                "strata": {name: fit_rows(strata == name) for name in names},
                "pooled": fit_rows(np.ones(masked.height, dtype=bool)),
            }

        return [cls.model_validate(fit_model(column)) for column in risks.reshape(len(risks), -1).T]

    def find_unbilled(self, records: Records, index: pl.DataFrame) -> pl.DataFrame:
        """Return the unbilled rows of `index`, with `position`, `intercept` and `slope`.

        Those with `needs_masking` have some billing codes, such as procedures without diagnoses.
        """
        status = get_billing_status(records, index, self.requires_diagnosis)
        extract_end = pl.lit(records.info.end, ev.TIME)
        is_recent = extract_end - pl.col("visit_end") <= BILLING_DELAY
        rows = index.hstack(status).with_row_index("position").drop_nulls("billed_from")
        rows = rows.filter(~pl.col("is_billed"), _VISIT_CLASS.is_in(self.always_billed) | is_recent)
        mask_earlier = pl.col("history") == EARLIER_UNBILLED
        strata = [self.strata.get(name, self.pooled) for name in rows.select(_STRATUM).to_series()]
        return rows.with_columns(
            mask_earlier=mask_earlier,
            needs_masking=pl.col("has_codes") | mask_earlier,
            intercept=pl.Series([stratum.intercept for stratum in strata], dtype=pl.Float64),
            slope=pl.Series([stratum.slope for stratum in strata], dtype=pl.Float64),
        )

    def adjust_risks(
        self, risks: Floats, compute_risks: RiskFunction, records: Records, index: pl.DataFrame
    ) -> Floats:
        """Recalibrate `risks`, which `compute_risks` gave for `index`, in its unbilled rows."""
        unbilled, adjusted = self.find_unbilled(records, index), risks.copy()
        if (partly_billed := unbilled.filter("needs_masking")).height:
            masked = _compute_masked_risks(compute_risks, records, partly_billed)
            adjusted[partly_billed["position"].to_numpy()] = masked
        positions, intercept, slope = (
            unbilled[name].to_numpy() for name in ("position", "intercept", "slope")
        )
        adjusted[positions] = expit(intercept + slope * to_logits(adjusted[positions]))
        return adjusted

    def adjust_explanations(
        self,
        explain: Callable[[Records, pl.DataFrame], pl.DataFrame],
        records: Records,
        index: pl.DataFrame,
    ) -> pl.DataFrame:
        """Return the `reason_N, effect_N` of `explain`, on the scale of the adjusted risks."""
        unbilled = self.find_unbilled(records, index)
        table = explain(records, index).with_row_index("position")
        if (partly_billed := unbilled.filter("needs_masking")).height:
            masked = map_masked_histories(explain, records, partly_billed.drop("position"))
            table = table.update(
                masked.with_columns(partly_billed["position"]), on="position", include_nulls=True
            )
        table = table.join(unbilled["position", "slope"], on="position", how="left")
        effects = pl.col("^effect_.*$") * pl.col("slope").fill_null(1)
        return table.sort("position").with_columns(effects.round(3)).drop("position", "slope")


def compute_unbilled_risks(
    compute_risks: RiskFunction, records: Records, index: pl.DataFrame, risks: Floats
) -> Floats | None:
    """Return the risks that the rows of `index` would have had before their visits were billed.

    `compute_risks` includes any billing calibration, and `risks` are its results for the records as
    they are. The result is None if no index visit has billing codes.
    """
    rows = index.hstack(get_billing_status(records, index)).with_row_index("position")
    rows = rows.drop_nulls("billed_from").filter("has_codes").with_columns(mask_earlier=False)
    if rows.is_empty():
        return None
    unbilled = risks.copy()
    unbilled[rows["position"].to_numpy()] = _compute_masked_risks(compute_risks, records, rows)
    return unbilled


def _sample_histories(rows: pl.DataFrame, seed: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return histories with their billing codes and without; `position` pairs them."""
    sample = (
        rows.sample(fraction=1, shuffle=True, seed=seed)
        .filter(pl.int_range(pl.len()).over(_STRATUM) < _MAX_STRATUM_ROWS)
        .with_columns(mask_earlier=False, history_from=pl.lit(None, ev.TIME))
    )
    # Where training has few new patients, index visits without their history stand in for them.
    is_rare = (pl.col("history") == FIRST_VISIT).sum().over("is_stay") < _MIN_STRATUM_ROWS
    in_limit = pl.int_range(pl.len()).over("is_stay") < _MAX_DERIVED_ROWS
    first_visits = sample.filter(is_rare, in_limit).with_columns(
        history=pl.lit(FIRST_VISIT), history_from="visit_start"
    )
    sample = pl.concat([sample, first_visits]).with_row_index("position")
    # An extract may also lack the codes of the earlier visits.
    returning = sample.filter(pl.col("history") == EARLIER_BILLED).filter(in_limit)
    returning = returning.with_columns(mask_earlier=True, history=pl.lit(EARLIER_UNBILLED))
    return sample.with_columns(billed_from=pl.lit(None, ev.TIME)), pl.concat([sample, returning])


def _compute_masked_risks(
    compute_risks: RiskFunction, records: Records, rows: pl.DataFrame
) -> Floats:
    columns = [name for name in ("patient_id", "subject_id", "visit_id", "time") if name in rows]

    def compute_frame(copies: Records, index: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame({"risk": compute_risks(copies, index.select(columns))})

    return map_masked_histories(compute_frame, records, rows)["risk"].to_numpy()
