"""The inspection: what a set of records holds, and what is wrong with it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cohora.progress import stage
from cohora.readers.maps import MapLike
from cohora.report import Section
from cohora.studies.runs import Run
from cohora.studies.sections import inspection, records
from cohora.studies.settings import Overrides
from cohora.studies.setup import open_study
from cohora.studies.writing import written_up


def inspect(
    data: Any,
    out: str | Path | None = None,
    *,
    map: MapLike = None,
    seed: int | None = None,
    set: Overrides = None,
    overwrite: bool = False,
) -> Run:
    """Report what the records hold, which tasks they support, and what was wrong with them."""
    given = {"command": "inspect", "data": data, "map": map, "seed": seed}
    return study(given, set, out, overwrite)


def study(
    given: Mapping[str, Any], overrides: Overrides, out: str | Path | None, overwrite: bool
) -> Run:
    opened = open_study(given, overrides, out, overwrite)
    settings, source = opened.study, opened.records
    with stage("Inspecting the records"):
        headline, sections = inspection.findings(source, settings)
    quality = records.quality(source.info, settings.report.min_count)
    sections.append(Section("Input rows and problems", quality))
    return written_up(opened, "What the records hold", sections, headline, {}).saved(out, overwrite)
