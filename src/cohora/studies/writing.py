"""From a study's sections and patient-level tables to its run."""

import re
from collections.abc import Sequence

import polars as pl

import cohora
from cohora import codes
from cohora.cohorts.cohort import Cohort
from cohora.disclosure import DisclosurePolicy
from cohora.disclosure.policy import reveals_small_count
from cohora.records import Info, Records
from cohora.report import Report, Section, Table, render
from cohora.studies.record_text import StoreText
from cohora.studies.runs import Run
from cohora.studies.saved import SavedModel
from cohora.studies.settings import Study
from cohora.studies.setup import Opened

_TIME = {
    "calendar": "calendar dates",
    "shifted": "dates shifted for each patient",
    "order": "order of visits only",
}


def _page(info: Info, study: Study, title: str, sections: Sequence[Section]) -> Report:
    source = "Simulated records" if info.simulated else info.source
    banner = "These data are simulated. No real patient is in them, and no figure is evidence."
    footer = (
        f"cohora {cohora.__version__}, seed {study.seed}. This page holds aggregates only. A count "
        f"of fewer than {study.report.min_count} patients is hidden, and so is any count that "
        "would give one away."
    )
    subtitle = f"{source}; {_TIME[info.time]}"
    return Report(title, subtitle, sections, banner if info.simulated else None, footer)


def written_up(
    opened: Opened,
    title: str,
    sections: Sequence[Section],
    headline: list[str],
    patients: dict[str, pl.DataFrame],
    cohort: Cohort | None = None,
    model: SavedModel | None = None,
    shared_text: Sequence[str] = (),
) -> Run:
    """`shared_text` holds names that enough patients of other records share to be published."""
    info = opened.records.info
    settings = opened.saved_settings(cohort)
    policy = _make_policy(opened, sections, patients.get("predictions"), [settings, shared_text])
    page = render(_page(info, opened.study, title, sections), policy)
    headline = [*["These data are simulated."] * info.simulated, *headline]
    model = model and model.with_input_map(info.map)
    return Run(settings, headline, page.html, page.tables, page.figures, patients, model)


def _make_policy(
    opened: Opened,
    sections: Sequence[Section],
    predictions: pl.DataFrame | None,
    public_text: object,
) -> DisclosurePolicy:
    min_count = opened.study.report.min_count
    hidden_splits = {
        split
        for section in sections
        for block in section.blocks
        if isinstance(block, Table) and block.name == "splits"
        for name in ("rows", "with_outcome", "cases")
        if name in block.frame.columns
        for split in block.frame.filter(pl.col(name).is_null())["split"]
    }
    # The test set's statistics reveal its counts, whether those are small or cover for others.
    suppress_performance = predictions is not None and (
        "test" in hidden_splits or reveals_small_count(predictions.drop_nulls("label"), min_count)
    )
    return DisclosurePolicy(
        min_count,
        StoreText(opened.records, _list_strings(public_text)),
        suppress_performance,
        has_hidden_splits=not hidden_splits.isdisjoint({"train", "validation"}),
    )


def _list_strings(settings: object) -> list[str]:
    if isinstance(settings, dict):
        settings = list(settings.values())
    if isinstance(settings, list | tuple):
        return [text for item in settings for text in _list_strings(item)]
    if not isinstance(settings, str):
        return []
    # A condition is a list of codes, and a report gives each with its official name.
    parts = pl.Series(re.split("[:,]", settings))
    if not (parts := parts.filter(parts.str.starts_with("ICD"))).len():
        return [settings]
    names = codes.names(parts) + " " + parts.str.replace("^[^/]*/", "")
    return [settings, *parts, *names.drop_nulls()]


def as_written(index: pl.DataFrame, source: Records, *more: str) -> pl.DataFrame:
    """Index times for the user's eyes. Records without dates get no made-up ones."""
    time = pl.when(source.info.time != "order").then("time")
    written = index.select("patient_id", "visit_id", time.alias("time"), *more)
    return written.with_columns(pl.selectors.integer().cast(pl.Int64))
