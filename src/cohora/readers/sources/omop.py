"""The OMOP Common Data Model, versions 5.3 and 5.4."""

import os
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import polars as pl

from cohora.errors import CohoraError
from cohora.readers.declared import Feed, Part, Source
from cohora.readers.maps import Map
from cohora.readers.sources import omop_vocabulary
from cohora.readers.sources.omop_clinical import SPECS, ClinicalTable, Notes
from cohora.readers.sources.omop_relations import build_relations
from cohora.readers.sources.omop_tables import OmopTable
from cohora.readers.sources.omop_visits import INPATIENT, Visits
from cohora.readers.sources.omop_vocabulary import Vocabulary
from cohora.readers.tables import Shelf
from cohora.readers.terminology import get_codes
from cohora.records import Problem

_TABLES = ("person", "death", "observation_period", "visit_occurrence", *SPECS)
_DISTINCTIVE = ("visit_occurrence", "condition_occurrence", "procedure_occurrence", "drug_exposure")
_WITH_VALUES = ("measurement", "observation")
_NOT_READ = ("visit_detail", "note", "note_nlp", "specimen", "episode")
_HEADINGS = ["person_id", "visit_occurrence_id"]

_SEXES = {8507: "male", 8532: "female"}
_RACES = {
    8527: "white",
    8516: "black or african american",
    8515: "asian",
    8657: "american indian or alaska native",
    8557: "native hawaiian or other pacific islander",
}
_HISPANIC = 38003563


def omop(shelf: Shelf, layout: Map) -> Source | None:
    directories = _list_directories(shelf)
    held = {name for name in _TABLES if name in shelf} | {d.name.lower() for d in directories}
    if held.isdisjoint(_DISTINCTIVE) and not ("person" in held and held & set(_WITH_VALUES)):
        return None
    tables = _open_tables(shelf, _TABLES, _HEADINGS, layout)
    if (person_ids := _read_person_ids(tables.get("person"))) is not None:
        tables |= {n: replace(t, person_ids=person_ids) for n, t in tables.items() if n != "person"}
    vocabulary = Vocabulary(
        _open_tables(
            _find_vocabulary(shelf), omop_vocabulary.TABLES, omop_vocabulary.HEADINGS, layout
        )
    )
    clinical = [ClinicalTable(name, tables[name]) for name in SPECS if name in tables]
    visits, visit_ids = None, pl.Series(dtype=pl.Int64)
    if "visit_occurrence" in tables:
        cdm_source = _open_tables(shelf, ["cdm_source"], ["cdm_source_name"], layout)
        visits = Visits(tables["visit_occurrence"], cdm_source.get("cdm_source"))
        visit_ids = visits.concepts
        visits.inpatient_descendants = _find_inpatient_descendants(
            tables["visit_occurrence"], vocabulary
        )
    ids = pl.concat([visit_ids, *(table.concept_ids for table in clinical)]).drop_nulls().unique()
    with_icd = vocabulary.read_concepts(ids, all_icd="concept_relationship" in vocabulary.tables)
    concepts = with_icd.filter(pl.col("id").is_in(ids.implode()))
    source = Source("OMOP", [])
    problems: list[Problem] = []
    if "person" in tables:
        source.feeds.append(_person(tables["person"]))
    if death := tables.get("death"):
        part = Part("patients", patient_id="person_id", death_time=death.time("death"))
        source.feeds.append(death.feed(part))
    if "observation_period" in tables:
        source.feeds.append(_periods(tables["observation_period"]))
    if visits:
        source.feeds.append(visits.feed(concepts))
        problems, source.refusals = visits.doubts(concepts)
    if clinical:
        _add_clinical_tables(source, clinical, concepts, with_icd, vocabulary)
    if unread := [name for name in _NOT_READ if name in shelf]:
        problem = f"OMOP tables that cohora does not use ({', '.join(unread)})"
        problems.append(Problem(problem=problem, count=len(unread), action="not read"))
    return replace(source, problems=problems)


def _list_directories(shelf: Shelf) -> list[Path]:
    return [] if shelf.folder is None else sorted(p for p in shelf.folder.iterdir() if p.is_dir())


def _open_tables(
    shelf: Shelf, names: Collection[str], headings: list[str], layout: Map
) -> dict[str, OmopTable]:
    """Those of `names` that `shelf` has. An empty file or directory is an absent table."""
    paths = [] if shelf.folder is None else list(shelf.folder.iterdir())
    empty = {Shelf.stem(path.name) for path in paths if path.is_file() and not path.stat().st_size}
    # Spark and its kin write each table as a directory of Parquet files.
    for directory in _list_directories(shelf):
        if directory.name.lower() in names and any(directory.iterdir()):
            shelf.add(directory.name, directory)
    return {
        name: OmopTable(shelf.open(name, headings), layout)
        for name in names
        if name in shelf and Shelf.stem(name) not in empty
    }


def _find_vocabulary(shelf: Shelf) -> Shelf:
    """`shelf` if it has `concept`, and otherwise its one subdirectory that has, if any."""

    def has_concepts(candidate: Shelf) -> bool:
        directories = (directory.name.lower() for directory in _list_directories(candidate))
        return "concept" in candidate or "concept" in directories

    if has_concepts(shelf):
        return shelf
    directories = [d for d in _list_directories(shelf) if d.name.lower() not in _TABLES]
    candidates = [Shelf.at(d) for d in directories if os.access(d, os.R_OK | os.X_OK)]
    candidates = list(filter(has_concepts, candidates))
    if len(candidates) > 1:
        raise CohoraError(
            f"{shelf.name} has a concept table in both {candidates[0].name} and "
            f"{candidates[1].name}. Keep only the vocabulary that the data were built with."
        )
    return candidates[0] if candidates else shelf


def _read_person_ids(person: OmopTable | None) -> pl.Series | None:
    """The distinct ids in `person` as text; None if the table is absent or has no rows."""
    if person is None:
        return None
    ids = person.distinct(id=pl.col("person_id"))["id"].str.strip_suffix(".0").drop_nulls()
    return None if ids.is_empty() else ids.unique()


def _find_inpatient_descendants(visits: OmopTable, vocabulary: Vocabulary) -> list[int]:
    """The visit concepts in use that `concept_ancestor` puts under an inpatient concept."""
    if "concept_ancestor" not in vocabulary.tables:
        return []
    used = visits.concepts(visits.whole("visit_concept_id")).drop_nulls()
    # Most data sets use only well-known concepts, and need no pass over the table.
    unknown = used.filter(~used.is_in([int(code) for code in get_codes("visit_type", "omop")]))
    ancestors = vocabulary.read_ancestors(unknown)
    return ancestors.filter(pl.col("ancestor").is_in(INPATIENT))["id"].unique().sort().to_list()


def _add_clinical_tables(
    source: Source,
    tables: list[ClinicalTable],
    concepts: pl.DataFrame,
    with_icd: pl.DataFrame,
    vocabulary: Vocabulary,
) -> None:
    """`concepts` are those that the rows name; `with_icd` also has the other ICD concepts."""
    codings = [table.assign_codes(concepts) for table in tables]
    relations = build_relations(pl.concat(one.usages for one in codings), with_icd, vocabulary)
    notes: Notes = Counter()
    for table, coding in zip(tables, codings, strict=True):
        source.feeds.append(table.build_feed(coding, relations, concepts))
        notes += table.count_actions(coding, relations, concepts)
    notes[
        "Diagnoses and procedures with a concept and no ICD code",
        "matched by the ICD codes that map to that concept",
    ] = relations.mapped_row_count
    if "concept_ancestor" in vocabulary.tables:
        problem = "Codes with ancestors in concept_ancestor"
        count = relations.table.filter(relation="ancestor")["code"].n_unique()
        notes[problem, "matched by those ancestors, and counted towards them"] = count
        if "concept" in vocabulary.tables:
            problem = "Ancestors that concept does not list"
            notes[problem, "usable as conditions, but not features"] = (
                relations.unlisted_ancestor_count
            )
    else:
        problem = "Concepts in use, in a data set without concept_ancestor"
        count = pl.concat(one.usages["concept"] for one in codings).drop_nulls().n_unique()
        notes[problem, "each matches only itself, not its descendants"] = count
    source.concepts = relations.table
    source.notes = [
        Problem(problem=problem, count=count, action=action)
        for (problem, action), count in notes.items()
        if count
    ]


def _person(table: OmopTable) -> Feed:
    year = table.text("year_of_birth").str.strip_suffix(".0")
    month, day = (
        table.whole(f"{unit}_of_birth").cast(pl.String).str.zfill(2) for unit in ("month", "day")
    )
    born = pl.coalesce(
        year + "-" + month + "-" + day, table.text("birth_datetime"), year + "-" + month, year
    )
    ethnicity = pl.coalesce(
        pl.when(table.whole("ethnicity_concept_id") == _HISPANIC).then(
            pl.lit("hispanic or latino")
        ),
        table.whole("race_concept_id").replace_strict(_RACES, default=None),
        table.text("race_source_value"),
    )
    sex = pl.coalesce(
        table.whole("gender_concept_id").replace_strict(_SEXES, default=None),
        table.text("gender_source_value"),
    )
    return table.feed(
        Part("patients", patient_id="person_id", birth_date=born, sex=sex, ethnicity=ethnicity)
    )


def _periods(table: OmopTable) -> Feed:
    part = Part(
        "patients",
        patient_id="person_id",
        observed_from=table.time("observation_period_start"),
        observed_until=table.time("observation_period_end"),
    )
    return table.feed(part)
