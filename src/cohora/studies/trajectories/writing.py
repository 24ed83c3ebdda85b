"""The study's run: its report's sections in order, and its files of patients."""

import numpy as np
import polars as pl

from cohora.report import Section
from cohora.studies.runs import Run
from cohora.studies.sections import records as about_records
from cohora.studies.trajectories import (
    about_curves,
    about_groups,
    about_outcome,
    about_patterns,
    finding,
)
from cohora.studies.trajectories.results import Results, Scores
from cohora.studies.writing import as_written, written_up

_EXAMPLES, _POINTS = 12, 100


def as_run(results: Results) -> Run:
    population, comparison, index = results.population, results.comparison, results.described.index
    opened = population.opened
    scores = Scores(comparison, index.height) if comparison else None
    sections = [
        Section("The finding", finding.blocks(results, scores)),
        *([about_outcome.section(scores)] if scores else []),
        about_curves.section(results),
        about_patterns.section(results),
        about_groups.section(results),
        about_groups.describe_control(results),
        Section("Who was studied", [population.flow()]),
        Section("Caveats", finding.caveats(results, scores)),
        about_records.section(opened, population.cohort),
    ]
    ids = index.select("patient_id")
    part = pl.when("fitted").then(pl.lit("train")).otherwise(pl.lit("test"))
    files = {
        "features": ids.hstack(results.features),
        "groups": ids.hstack(results.landscape.places),
        "feature_times": index.select("patient_id", "time"),
        "curves": _curves(results),
        "excluded": population.cohort.candidates.drop_nulls("reason").select(
            "patient_id", "reason"
        ),
        "splits": index.select("patient_id", split=part),
    }
    cohort = comparison.setup.cohort if comparison else population.cohort
    if comparison is not None:
        files |= {
            "predictions": comparison.predictions,
            "cohort": as_written(cohort.labelled, opened.records, "label", "outcome"),
            "cohort_excluded": as_written(
                cohort.candidates.drop_nulls("reason"), opened.records, "reason"
            ),
        }
    title, headline = f"The course of {results.names}", finding.headline(results, scores)
    return written_up(opened, title, sections, headline, files, cohort, results.model)


def _curves(results: Results) -> pl.DataFrame:
    """A few real patients' curves, at each reading and on a grid; `day` counts from the first."""
    rng, ids, parts = np.random.default_rng(results.seed), results.described.index["patient_id"], []
    for (lab, estimator, _), series in zip(
        results.model.followed, results.described.series, strict=True
    ):
        for row in np.sort(rng.permutation(np.flatnonzero(series.lengths > 1))[:_EXAMPLES]):
            own = series.take(slice(row, row + 1)).packed()
            days = np.union1d(own.times, np.linspace(0, own.times[-1], _POINTS))
            (band,) = estimator.gp_.predict(own, [days])
            readings = np.full(len(days), np.nan)
            readings[np.searchsorted(days, own.times)] = own.values
            columns = {
                "patient_id": ids[int(row)],
                "lab": lab.name,
                "day": days,
                "reading": readings,
            }
            parts.append(pl.DataFrame(columns | band._asdict()))
    return pl.concat(parts).with_columns(pl.col(pl.Float64).fill_nan(None).round_sig_figs(7))
