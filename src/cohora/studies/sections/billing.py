"""A model's performance with the index visit's billing codes and without them."""

from dataclasses import dataclass
from typing import Self

import polars as pl

from cohora.evaluation import Evaluation
from cohora.models.base import Floats
from cohora.report import Section, Table, Text
from cohora.studies.sections.tested import SUPPRESSED_FIGURES, Estimate, Tested

UNBILLED = "without billing codes"
_TITLE = "With and without billing codes"


@dataclass(frozen=True)
class BillingComparison:
    tested: Tested
    evaluation: Evaluation
    """Of the tested model and of `UNBILLED`, on the same rows."""
    mean_risk_ratio: float
    is_calibrated: bool
    """Whether the model has a billing calibration."""

    @classmethod
    def from_tested(
        cls, tested: Tested, unbilled_risks: Floats | None, is_calibrated: bool = True
    ) -> Self | None:
        """`unbilled_risks` are those of `compute_unbilled_risks`, for the tested rows."""
        if unbilled_risks is None:
            return None
        unbilled = tested.own.with_columns(model=pl.lit(UNBILLED), risk=unbilled_risks)
        ratio = float(unbilled_risks.mean() / tested.own["risk"].to_numpy().mean())
        evaluation = tested.evaluated(pl.concat([tested.own, unbilled]))
        return cls(tested, evaluation, ratio, is_calibrated)

    def summarize(self) -> str:
        auroc = Estimate.of(self.evaluation.metrics, UNBILLED, "auroc")
        return f"Before the index visit is billed, the AUROC is {auroc.text()}."

    def build_section(self) -> Section:
        if self.tested.test_rate is None:
            return Section(_TITLE, [Text(SUPPRESSED_FIGURES)])
        metrics, model = self.evaluation.metrics, self.tested.model
        display = pl.DataFrame(
            {
                "Billing codes of the index visit": title,
                "AUROC": Estimate.of(metrics, name, "auroc").text(),
                "AUPRC": Estimate.of(metrics, name, "auprc").text(),
                "Brier score": Estimate.of(metrics, name, "brier").text(),
                "Calibration slope": Estimate.of(metrics, name, "calibration_slope").text(2),
                "Calibration intercept": Estimate.of(metrics, name, "calibration_intercept").text(
                    2
                ),
            }
            for name, title in ((model, "As recorded"), (UNBILLED, "Not yet assigned"))
        )
        method = (
            "A second calibration corrects for their absence, and predict applies it to each row "
            "that lacks them."
            if self.is_calibrated
            else "This model has no calibration for their absence; a newly trained one has."
        )
        text = (
            "A visit's diagnoses, procedures and DRGs are usually assigned days after it ends. The "
            f"second row is what to expect before then. {method} Without them, the mean risk is "
            f"{self.mean_risk_ratio:.0%} of the mean with them. The other sections use the records "
            "as they are."
        )
        caption = "On the same test patients, with 95% confidence intervals."
        return Section(
            _TITLE,
            [Text(text), Table("billing", metrics, caption, display)],
        )
