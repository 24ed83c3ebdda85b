"""Groups patients by how their illness progresses, and says how far to trust the groups."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cohora.progress import stage
from cohora.readers.maps import MapLike
from cohora.report import Section
from cohora.studies.discovery import Population
from cohora.studies.runs import Run
from cohora.studies.settings import Overrides
from cohora.studies.setup import open_study
from cohora.studies.subtypes import differences, finding, prognosis
from cohora.studies.subtypes.description import Description
from cohora.studies.subtypes.fitting import fit
from cohora.studies.subtypes.outcomes import follow


def subtypes(
    data: Any,
    out: str | Path | None = None,
    *,
    k: int | None = None,
    within: str | Sequence[str] | None = None,
    map: MapLike = None,
    split: Any = None,
    seed: int | None = None,
    set: Overrides = None,
    overwrite: bool = False,
) -> Run:
    """Find subtypes of progression: `k` of them, or as many as are stable and separate.

    If there are none, everyone gets subtype 1. With `k`, the groups are always given, and the
    verdict says whether they are stable. `within` keeps one disease, from its first diagnosis on.
    """
    given = {"data": data, "map": map, "split": split, "seed": seed}
    own = {"k": k, "within": within}
    return study({"command": "subtypes", "subtypes": own, **given}, set, out, overwrite)


def study(
    given: Mapping[str, Any], overrides: Overrides, out: str | Path | None, overwrite: bool
) -> Run:
    fitted = fit(Population.of(open_study(given, overrides, out, overwrite)))
    headline, marks, described = finding.headline(fitted), {}, []
    if fitted.model.clusters.k_ > 1:
        outcomes, lines = prognosis.section(fitted, follow(fitted))
        with stage("Describing the subtypes"):
            description = Description(fitted)
            table = description.differences()
            described = [*differences.sections(description, table), outcomes]
        headline, marks = headline + lines, differences.marks(table)
    sections = [
        Section("The finding", finding.blocks(fitted, marks)),
        finding.describe_control(fitted),
        *described,
        Section("Patients and method", finding.method(fitted)),
        Section("Caveats", finding.caveats(fitted)),
    ]
    patients = {"subtypes": fitted.patients.select("patient_id", "subtype")}
    with stage("Writing the report"):
        run = fitted.population.run(
            "Subtypes of progression", sections, headline, patients, fitted.model
        )
    return run.saved(out, overwrite)
