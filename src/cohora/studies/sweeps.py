"""Two questions about the input: how many encounters are worth using, and whether all labs are."""

from collections.abc import Mapping

import polars as pl

from cohora import codes
from cohora.errors import CohoraError
from cohora.evaluation import evaluate
from cohora.features.named import feature_code
from cohora.features.sequences import VisitRows
from cohora.features.settings import Form
from cohora.records.events import LABS
from cohora.studies.setup import Setup
from cohora.studies.supply import Change, Supply
from cohora.studies.validation import Validation

ALL_LABS, LISTED_LABS = "all labs", "listed labs"


class Sweeps:
    """Checks its settings at once, and runs after the main comparison, which it never steers."""

    def __init__(self, setup: Setup, validation: Validation, forms: dict[str, Form]) -> None:
        self._study, self._validation, self._forms = setup.study, validation, forms
        self._sequential = {name: form for name, form in forms.items() if form != "matrix"}
        if setup.study.sweep.encounters and not self._sequential:
            raise CohoraError(
                "sweep.encounters needs a model of sequences. Add one to --models, such as lstm."
            )
        labs = setup.records.codes.filter(pl.col("code").str.contains(LABS))
        self._labs = [codes.resolve(text, labs) for text in setup.study.sweep.labs]
        if absent := [code for code in self._labs if code not in labs["code"]]:
            raise CohoraError(f"sweep.labs names {absent[0]}, which is no lab in these records.")

    def run(self, supply: Supply, index: pl.DataFrame) -> dict[str, pl.DataFrame]:
        """For each sweep that was asked for: `model, setting, value, low, high` of test AUROC."""
        found = {}
        if counts := sorted(set(self._study.sweep.encounters)):
            changes = {str(count): _latest(count) for count in counts}
            found["encounters"] = self._sweep(self._sequential, changes, supply, index)
        if self._labs:
            listed = pl.select(feature_code(pl.lit(pl.Series(self._labs)))).to_series().to_list()
            kept = ~pl.col("code").str.contains(LABS) | pl.col("code").is_in(listed)
            changes = {ALL_LABS: lambda form: form, LISTED_LABS: lambda form: form.only(kept)}
            found["labs"] = self._sweep(self._forms, changes, supply, index)
        return found

    def _sweep(
        self,
        models: Mapping[str, Form],
        changes: dict[str, Change],
        supply: Supply,
        index: pl.DataFrame,
    ) -> pl.DataFrame:
        validation = self._validation
        test = index.filter(validation.split.test).select("patient_id", "label")
        predictions = []
        for setting, change in changes.items():
            # A model's own limit on the steps that it reads must not cap the sweep.
            reach = (
                dict.fromkeys(["encounters", "window"], int(setting)) if setting.isdigit() else {}
            )
            for form in dict.fromkeys(models.values()):
                X = supply.scaled(validation.split.fitting, [form], change).inputs[form]
                predictions += [
                    test.with_columns(
                        model=pl.lit(f"{name}:{setting}"),
                        risk=validation.fit(name, X, reach).test_risks,
                    )
                    for name in models
                    if models[name] == form
                ]
        metrics = evaluate(
            pl.concat(predictions),
            reference=predictions[0]["model"][0],
            resamples=self._study.evaluation.resamples,
            seed=self._study.seed,
        ).metrics
        parts = pl.col("model").str.splitn(":", 2).struct.rename_fields(["model", "setting"])
        return metrics.filter(metric="auroc").select(parts.struct.unnest(), "value", "low", "high")


def _latest(count: int) -> Change:
    return lambda form: form.latest(count) if isinstance(form, VisitRows) else form
