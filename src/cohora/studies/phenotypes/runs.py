"""A run whose tree can be expanded and pruned."""

from dataclasses import dataclass, fields
from typing import Any, Self

from cohora.errors import CohoraError
from cohora.features.presence import column_names
from cohora.studies.phenotypes import finding
from cohora.studies.phenotypes.grove import Grove
from cohora.studies.phenotypes.model import PhenotypeModel
from cohora.studies.phenotypes.sections import sections
from cohora.studies.phenotypes.tables import tables
from cohora.studies.phenotypes.tree import find, joined
from cohora.studies.runs import Run
from cohora.studies.setup import open_study


@dataclass(repr=False)
class PhenotypeRun(Run):
    """`expand` and `prune` give a new, unsaved run, and leave this one as it is.

    A path reads `ICD9CM/428>ICD9CM/427`, or `428>427`. A loaded run first reads its records again:
    from where its settings say, or from `inputs` (`data`, `map`, `labels`, `split`).
    """

    _grove: Grove | None = None

    @classmethod
    def of(cls, run: Run, grove: Grove | None = None) -> Self:
        return cls(**{one.name: getattr(run, one.name) for one in fields(Run)}, _grove=grove)

    @classmethod
    def written(cls, grove: Grove) -> Self:
        population, records = grove.population, grove.population.opened.records
        model = PhenotypeModel.of(grove.nodes, grove.grower, grove.coding, records)
        others = sorted({path[-1] for group in grove.groups for path in group.nodes})
        found = tables(
            grove, model.names | dict(zip(others, column_names(others, records), strict=True))
        )
        patients = grove.patients.hstack(model.assigned(grove.everyone))
        run = population.run(
            f"Phenotypes of {finding.who(grove)}" if grove.settings.within else "Phenotype tree",
            sections(grove, found),
            finding.sentences(grove, found.whole),
            {"phenotypes": patients},
            model,
        )
        return cls.of(run, grove)

    def expand(self, path: str, data: Any = None, **inputs: Any) -> Self:
        """Grow one more level under the node; if it has children, under each of its leaves."""
        return self._edited("expand", path, {"data": data, **inputs})

    def prune(self, path: str, data: Any = None, **inputs: Any) -> Self:
        """Remove the node, and all that lies under it."""
        return self._edited("prune", path, {"data": data, **inputs})

    def _edited(self, action: str, path: str, inputs: dict[str, Any]) -> Self:
        given = {key: value for key, value in inputs.items() if value is not None}
        if self._grove is None or given:
            self._grove = self._regrown(given)
        full = joined(find(self._grove.nodes, str(path)))
        return self.written(self._grove.edited(f"{action} {full}".strip()))

    def _regrown(self, given: dict[str, Any]) -> Grove:
        before = self.settings["provenance"]
        if lost := [key for key in before.get("in_memory", []) if key not in given]:
            raise CohoraError(
                f"This run had its {lost[0]} in memory. To edit its tree, pass {lost[0]}= as well."
            )
        grove = Grove.of(open_study(self.settings | given, None, None, overwrite=False))
        now = grove.population.opened.saved_settings(grove.population.cohort)["provenance"]
        if any(before[key] != now[key] for key in ("fingerprint", "cohort")):
            raise CohoraError(
                "These are not the records or the split that the tree was grown on. Pass those, or "
                "grow a new tree."
            )
        return grove
