"""A model beside its negative control, and what a report may claim in view of it."""

from dataclasses import dataclass
from typing import Self

import polars as pl

from cohora.evaluation import Evaluation
from cohora.report import Section, Table, Text
from cohora.studies.negative_control import Folds, predict_extent_baseline
from cohora.studies.sections.tested import SUPPRESSED_FIGURES, Estimate, Tested

BASELINE, BASELINE_TITLE = "extent baseline", "Record extent and visit counts"
# The baseline's part of the model's AUROC above 0.5, from which it explains the result: always, and
# for labels without times where the model's advantage may be chance.
_NEARLY_ALL, _MOST = 0.9, 0.75


@dataclass(frozen=True)
class NegativeControl:
    evaluation: Evaluation
    """Of `model` and `BASELINE` on the same rows, with `model` as the reference."""
    model: str
    has_untimed_labels: bool
    is_suppressed: bool = False
    """Whether the test metrics would reveal a small count, so that no sentence may quote them."""

    @classmethod
    def from_tested(cls, tested: Tested, folds: Folds) -> Self:
        """Fit the baseline in `folds` of the cohort's labelled rows, which test all of `tested`."""
        setup = tested.setup
        risks = predict_extent_baseline(setup.records, setup.cohort.labelled, folds)[tested.rows]
        baseline = tested.own.with_columns(model=pl.lit(BASELINE), risk=risks)
        evaluation = tested.evaluated(pl.concat([tested.own, baseline]))
        return cls(evaluation, tested.model, setup.whole_records, tested.test_rate is None)

    @property
    def auroc(self) -> Estimate:
        return Estimate.of(self.evaluation.metrics, BASELINE, "auroc")

    @property
    def is_exceeded(self) -> bool:
        """Whether the paired interval shows that the model ranks better than the baseline."""
        difference = Estimate.of(self.evaluation.differences, BASELINE, "auroc")
        return difference.high is not None and difference.high < 0

    @property
    def is_informative(self) -> bool:
        return self.auroc.low is not None and self.auroc.low > 0.5

    @property
    def explains_result(self) -> bool:
        model_auroc = Estimate.of(self.evaluation.metrics, self.model, "auroc").value or 0.5
        fraction = _MOST if self.has_untimed_labels and not self.is_exceeded else _NEARLY_ALL
        excess = (self.auroc.value or 0.5) - 0.5
        return self.is_informative and excess >= fraction * (model_auroc - 0.5)

    def describe_objection(self) -> str | None:
        """Return the headline's conclusion if the control allows no claim, and else None."""
        figure = self._describe_baseline()
        if self.explains_result and self.has_untimed_labels:
            return (
                f"The record's extent alone explains this result: {figure}. The labels have no "
                "times, so a record that ends with the outcome reveals it. The model should not be "
                "used for decisions. Add a time column to the labels file."
            )
        if self.explains_result:
            amount = "nearly all of this result" if self.is_exceeded else "this result"
            return (
                f"The record's extent alone explains {amount}: {figure}. These data do not show "
                "that the clinical content of the records adds much."
            )
        if not self.is_exceeded:
            return (
                "The model ranks better than chance, but these data do not show that it exceeds "
                f"its negative control: {figure}."
            )
        return None

    def describe_margin(self) -> str:
        """Return the sentence that accompanies a claim."""
        if not self.is_exceeded:
            return (
                "These data do not show that it exceeds its negative control: "
                f"{self._describe_baseline()}."
            )
        sentence = f"The model exceeds its negative control: {self._describe_baseline()}."
        if self.has_untimed_labels and self.is_informative:
            return (
                f"{sentence} The labels have no times, so the extent of a record may reveal its "
                "outcome: only the margin over that baseline is evidence."
            )
        return sentence

    def _describe_baseline(self) -> str:
        figure = "that is suppressed" if self.is_suppressed else f"of {self.auroc.text()}"
        return f"a baseline of record extent and visit counts has an AUROC {figure}"

    def build_section(self, model_title: str, fitted_on: str = "the training patients") -> Section:
        metrics, differences = self.evaluation.metrics, self.evaluation.differences
        rows = {
            model_title: (metrics, self.model),
            BASELINE_TITLE: (metrics, BASELINE),
            "Baseline minus the model": (differences, BASELINE),
        }
        display = pl.DataFrame(
            {
                " ": title,
                "AUROC": Estimate.of(*source, "auroc").text(),
                "AUPRC": Estimate.of(*source, "auprc").text(),
            }
            for title, source in rows.items()
        )
        differences = differences.drop("reference").with_columns(
            model=pl.lit(f"{BASELINE} minus {self.model}")
        )
        table = pl.concat([metrics.filter(model=BASELINE), differences])
        text = (
            "The baseline sees only the extent of each record and its numbers of visits, stays and "
            f"days with events; no code, result or demographic. It was fitted on {fitted_on}. The "
            "finding claims only what exceeds it."
        )
        caption = "On the same test patients, with 95% confidence intervals."
        if self.is_suppressed:
            return Section("Negative control", [Text(f"{text} {SUPPRESSED_FIGURES}")])
        exported = table.filter(pl.col("metric").is_in(["auroc", "auprc"]))
        return Section(
            "Negative control", [Text(text), Table("negative_control", exported, caption, display)]
        )
