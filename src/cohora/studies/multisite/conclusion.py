"""What a multi-site study may claim: only what exceeds its negative controls, within sites."""

from dataclasses import dataclass

import polars as pl

from cohora.evaluation import Evaluation
from cohora.evaluation.within_sites import WITHIN_SITES, evaluate_permuted, evaluate_within_sites
from cohora.report import Section, Text
from cohora.studies.multisite.dealing import TEST
from cohora.studies.negative_control import predict_extent_baseline
from cohora.studies.sections.control import BASELINE, NegativeControl
from cohora.studies.sections.control_margin import compute_margin, is_positive, tabulate_estimates
from cohora.studies.sections.tested import Estimate
from cohora.studies.settings import Study
from cohora.studies.setup import Setup

CONTROL = "permutation control"
ACROSS_SITES = f"{CONTROL}, across sites"
RIVALS = {"alone": "learning alone", "pooled": "pooling all records in one model"}
ESTIMATES = pl.Schema({"model": pl.String, **dict.fromkeys(Estimate._fields, pl.Float64)})

_METHOD = (
    "The permutation control is the joint model's AUROC after the test labels are permuted "
    "within each site, which keeps the sites' outcome rates and removes all other signal. It is "
    "shown with the central 95% of the permutations. The extent baseline is a model of each "
    "record's extent and visit counts alone, fitted on the training patients."
)
_NEGLIGIBLE_GAIN = 0.001


def add_extent_baseline(setup: Setup, rows: pl.DataFrame) -> pl.DataFrame:
    """Add the column `BASELINE`: the extent baseline's risks, for the test rows."""
    test_mask = rows.select(TEST).to_series().to_numpy()
    folds = [(~test_mask, test_mask)] if test_mask.any() else []
    return rows.with_columns(
        pl.Series(BASELINE, predict_extent_baseline(setup.records, rows, folds))
    )


def evaluate_models(test: pl.DataFrame, study: Study) -> Evaluation:
    """Evaluate within sites each model whose risks are a column of `test`."""
    predictions = test.unpivot(
        [name for name in ("joint", *RIVALS, BASELINE) if name in test],
        index=["patient_id", "site", "label"],
        variable_name="model",
        value_name="risk",
    )
    return evaluate_within_sites(
        predictions, reference="joint", resamples=study.evaluation.resamples, seed=study.seed
    )


def list_estimates(evaluation: Evaluation) -> pl.DataFrame:
    """Return `ESTIMATES`: each model's AUROC, and `joint minus` each other model."""
    gains = _negate(evaluation.differences).with_columns(model="joint minus " + pl.col("model"))
    return pl.concat(table.select(ESTIMATES.names()) for table in (evaluation.metrics, gains))


def estimate_control(test: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Return `ESTIMATES` for `CONTROL` and, if `test` has several sites, for `ACROSS_SITES`."""
    joint = test.select("patient_id", "site", "label", model=pl.lit("joint"), risk="joint")
    names = {WITHIN_SITES: CONTROL, "auroc": ACROSS_SITES}
    control = evaluate_permuted(joint, seed=seed).with_columns(
        model=pl.col("metric").replace(names)
    )
    is_relevant = (pl.col("model") == CONTROL) | (test["site"].n_unique() > 1)
    return control.filter(is_relevant).select(ESTIMATES.names())


def _negate(estimates: pl.DataFrame) -> pl.DataFrame:
    return estimates.with_columns(value=-pl.col("value"), low=-pl.col("high"), high=-pl.col("low"))


@dataclass(frozen=True)
class SiteComparison:
    estimates: pl.DataFrame
    """The rows of `list_estimates` and of `estimate_control`."""
    has_untimed_labels: bool
    is_suppressed: bool = False
    """Whether the figures would reveal a small count, so that no sentence may quote them."""

    def get_estimate(self, model: str) -> Estimate:
        return Estimate.of(self.estimates.with_columns(metric=pl.lit("auroc")), model, "auroc")

    def describe(self, outcome: str) -> list[str]:
        """Return the conclusion, and then the figures that it rests on."""
        joint = self.get_estimate("joint")
        if joint.value is None:
            return ["No site's test patients have both outcomes, so no model can be evaluated."]
        rivals = [name for name in RIVALS if name in self.estimates["model"]]
        if not self._exceeds_control("joint"):
            conclusion = (
                f"These data do not show that the joint model tells who would have {outcome} "
                "within a site, beyond its negative control, so no gain is claimed."
            )
            if leaders := [RIVALS[name] for name in rivals if self._compute_sign(name) < 0]:
                conclusion += f" It was worse than {' and than '.join(leaders)}."
        elif self.has_untimed_labels and self._extent_control.explains_result:
            conclusion = f"{self._extent_control.describe_objection()} No gain is claimed."
        else:
            clauses = ", and ".join(map(self._compare_with, rivals))
            conclusion = f"At telling who would have {outcome}, joint learning was {clauses}."
            if objection := self._extent_control.describe_objection():
                conclusion = f"{objection} {conclusion}"
        if self.is_suppressed:
            return [
                conclusion,
                "The figures are suppressed, because they would reveal a small count.",
            ]
        gains = " and ".join(
            f"{self.get_estimate(f'joint minus {name}').text()} over {RIVALS[name]}"
            for name in rivals
        )
        return [
            conclusion,
            f"Within sites, the joint model's AUROC on test patients was {joint.text()}, and the "
            f"{CONTROL}'s {self.get_estimate(CONTROL).text()}. The difference in AUROC was "
            f"{gains}.",
        ]

    def build_section(self) -> Section:
        estimates = {
            "joint learning": self.get_estimate("joint"),
            CONTROL: self.get_estimate(CONTROL),
            "margin": self._compute_margin("joint"),
            BASELINE: self.get_estimate(BASELINE),
            f"margin over the {BASELINE}": self.get_estimate(f"joint minus {BASELINE}"),
        }
        caption = (
            "Within sites. The report claims a gain only if the 95% intervals of the margin and of "
            "the gain lie above zero, and says if the extent baseline explains the result."
        )
        if ACROSS_SITES in self.estimates["model"]:
            estimates[ACROSS_SITES] = self.get_estimate(ACROSS_SITES)
            caption += " The last row is the AUROC that the sites' outcome rates alone would earn."
        table = tabulate_estimates(estimates, caption)
        return Section("Negative control", [Text(_METHOD), table])

    @property
    def _extent_control(self) -> NegativeControl:
        metrics = self.estimates.with_columns(metric=pl.lit("auroc"))
        differences = _negate(metrics.filter(model=f"joint minus {BASELINE}"))
        evaluation = Evaluation(metrics, differences.with_columns(model=pl.lit(BASELINE)))
        return NegativeControl(evaluation, "joint", self.has_untimed_labels, self.is_suppressed)

    def _compute_margin(self, model: str) -> Estimate:
        return compute_margin(self.get_estimate(model), self.get_estimate(CONTROL), chance=0.5)

    def _exceeds_control(self, model: str) -> bool:
        return is_positive(self._compute_margin(model))

    def _compute_sign(self, rival: str) -> int:
        """Return 1 if `joint` is clearly ahead of `rival`, -1 if clearly behind, and else 0."""
        gain = self.get_estimate(f"joint minus {rival}")
        if gain.value is None or gain.allows(0) or abs(gain.value) < _NEGLIGIBLE_GAIN:
            return 0
        sign, leader = (1, "joint") if gain.value > 0 else (-1, rival)
        return sign if self._exceeds_control(leader) else 0

    def _compare_with(self, rival: str) -> str:
        verdicts = {1: "better than", 0: "not clearly different from", -1: "worse than"}
        return f"{verdicts[self._compute_sign(rival)]} {RIVALS[rival]}"
