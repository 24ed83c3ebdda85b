"""Which OMOP visits are hospital stays, how they began and ended, and whether that is credible."""

from datetime import date

import polars as pl

from cohora.readers.declared import Feed, Part
from cohora.readers.sources.omop_codes import name_of
from cohora.readers.sources.omop_tables import OmopTable
from cohora.readers.terminology import classify_text, get_codes, lookup_code
from cohora.readers.visit_events import resolve_visit_types
from cohora.records import Problem
from cohora.records import events as ev

INPATIENT = [9201, 262]
_STILL_PATIENT = 32220
_SURGICAL_CENTRE = 8883
# A clinic's concept always has a few long visits, which were merely closed late.
_STRAY_SHARE = 0.05


class Visits:
    def __init__(self, table: OmopTable, cdm_source: OmopTable | None = None) -> None:
        self._table = table
        table.table.heading("visit_concept_id")
        self._concept = table.whole("visit_concept_id").fill_null(0)
        self._source = table.whole("visit_source_concept_id")
        self._destination = table.whole("discharged_to_concept_id", "discharge_to_concept_id")
        self._chosen = table.layout.omop.inpatient
        self._release_dates = _read_release_dates(cdm_source)
        self.inpatient_descendants: list[int] = []
        """Descendants of the `INPATIENT` concepts in the source's own `concept_ancestor`."""

    @property
    def concepts(self) -> pl.Series:
        return self._table.concepts(self._concept, self._source, self._destination)

    def feed(self, concepts: pl.DataFrame) -> Feed:
        table = self._table
        source_value = table.text("visit_source_value")
        wording = pl.concat_str(
            source_value, name_of(self._source, concepts), separator=" ", ignore_nulls=True
        )
        origin = table.whole("admitted_from_concept_id", "admitting_source_concept_id")
        priority = pl.coalesce(
            classify_text("priority", wording).replace("inpatient", None),
            pl.when(self._concept == _SURGICAL_CENTRE).then(pl.lit("elective")),
            pl.when(self._is_emergency(self._concept) | self._is_emergency(origin)).then(
                pl.lit("emergency")
            ),
            pl.lit("inpatient"),
        )
        written = table.text("discharged_to_source_value", "discharge_to_source_value")
        disposition = pl.coalesce(
            pl.when(self._is_under_way(written)).then(pl.lit(ev.CONTINUED)),
            lookup_code("disposition", "omop", self._destination),
            classify_text("disposition", name_of(self._destination, concepts)),
        )
        part = Part(
            "visits",
            patient_id="person_id",
            visit_id="visit_occurrence_id",
            admit_time=table.time("visit_start"),
            discharge_time=table.time("visit_end"),
            type=source_value,
            type_code=self._concept,
            type_meaning=self._resolve_type(concepts),
            priority=source_value,
            priority_meaning=priority,
            disposition=pl.coalesce(written, name_of(self._destination, concepts)),
            disposition_code=self._destination,
            disposition_meaning=disposition,
            site=table.id("care_site_id"),
        )
        return table.feed(part)

    def doubts(self, concepts: pl.DataFrame) -> tuple[list[Problem], dict[str, str]]:
        """Problems with the stays, and the tasks that are refused because of them."""
        tally = self._tally(concepts)
        stays = tally.filter(pl.col("type").is_in(ev.STAY_TYPES))
        problems = []
        if stays.height and "elective" not in stays["type"]:
            problem = "Stays in records that mark no admission as planned"
            action = "every readmission counts, planned or not"
            count = int(stays["visits"].sum())
            problems.append(Problem(problem=problem, count=count, action=action))
        missed = (
            tally.filter(~pl.col("type").is_in(ev.STAY_TYPES))
            .group_by("concept")
            .agg(pl.col("visits", "long").sum())
            .filter(pl.col("long") > _STRAY_SHARE * pl.col("visits"))
            .sort("long", "concept", descending=[True, False])
            .with_columns(name=(" " + name_of(pl.col("concept"), concepts)).fill_null(""))
        )
        count = int(missed["long"].sum())
        if not count:
            return problems, {}
        problem = "Visits of two nights or more whose concept is not among the inpatient ones"
        problems.append(Problem(problem=problem, count=count, action="not read as hospital stays"))
        if self._chosen is not None or count <= stays["long"].sum():
            return problems, {}
        listed = "; ".join(
            f"{row['concept']}{row['name']} ({row['long']:,} of its {row['visits']:,} visits)"
            for row in missed.head(20).iter_rows(named=True)
        )
        refusal = (
            f"This task needs hospital stays, and the inpatient visit concepts {INPATIENT} miss "
            f"{count:,} of the {tally['long'].sum():,} visits of two nights or more. Those have "
            f"the concepts {listed}. Keep the ones that are stays at your site in this map, save "
            "it as map.toml, and read the OMOP data with --map map.toml:\n\n"
            f"[omop]\ninpatient = {[*INPATIENT, *missed['concept'].head(20)]}"
        )
        return problems, dict.fromkeys(("readmission", "mortality"), refusal)

    @staticmethod
    def _is_emergency(concept: pl.Expr) -> pl.Expr:
        return lookup_code("visit_type", "omop", concept).is_in(["emergency", "emergency room"])

    def _is_under_way(self, written_disposition: pl.Expr) -> pl.Expr:
        """The CDM asks for an end date even then, and ETLs write the day of the extract."""
        is_marked = self._table.whole("visit_type_concept_id") == _STILL_PATIENT
        end_day = self._table.time("visit_end").str.head(10).str.to_date("%Y-%m-%d", strict=False)
        has_no_disposition = self._destination.is_null() & written_disposition.is_null()
        is_release_day = end_day.is_in(pl.Series(self._release_dates, dtype=pl.Date).implode())
        return is_marked | (has_no_disposition & is_release_day)

    def _resolve_type(self, concepts: pl.DataFrame) -> pl.Expr:
        concept = self._concept
        standard = lookup_code("visit_type", "omop", concept)
        roots = INPATIENT if self._chosen is None else self._chosen
        stay_concepts = list(roots)
        if INPATIENT[0] in roots:
            declared = get_codes("visit_type", "omop")
            stay_concepts += [int(code) for code in declared if declared[code] == "inpatient"]
            stay_concepts += self.inpatient_descendants
        source_value = self._table.text("visit_source_value")
        # Among OMOP's kinds of visit, "emergency" alone is the emergency room.
        by_value = (
            pl.when(source_value.str.to_lowercase() == "emergency")
            .then(pl.lit("emergency room"))
            .otherwise(classify_text("visit_type", source_value))
        )
        by_name = classify_text("visit_type", name_of(concept, concepts))
        is_stay = [*ev.STAY_TYPES, "newborn"]
        if self._chosen is not None:
            by_name = pl.when(~by_name.is_in(is_stay)).then(by_name)
        return pl.coalesce(
            pl.when(concept.is_in(stay_concepts)).then(pl.lit("inpatient")),
            pl.when(~standard.is_in(is_stay)).then(standard),
            pl.when(concept == 0).then(by_value).otherwise(by_name),
            pl.lit("outpatient"),
        )

    def _tally(self, concepts: pl.DataFrame) -> pl.DataFrame:
        """`concept, type, visits`, and how many are `long`: of two nights or more."""
        names = {"concept": pl.Int64, "type": pl.String, "visits": pl.Int64, "long": pl.Int64}
        found = [pl.DataFrame(schema=names)]
        for rows in self._table.scan(**self.feed(concepts).parts[0].fields):
            visits = pl.DataFrame(
                {
                    "concept": rows.column("type_code").values,
                    "type": resolve_visit_types(rows)["type"],
                    "start": rows.time("admit_time", "start"),
                    "end": rows.time("discharge_time", "start"),
                }
            )
            long = ev.day("end") - ev.day("start") >= 2
            found.append(visits.group_by("concept", "type").agg(visits=pl.len(), long=long.sum()))
        return pl.concat(found, how="vertical_relaxed")


def _read_release_dates(cdm_source: OmopTable | None) -> list[date]:
    if cdm_source is None:
        return []
    names = [
        name for name in ("source_release_date", "cdm_release_date") if name in cdm_source.table
    ]
    texts = cdm_source.table.read(names).select(pl.col(names).cast(pl.String).str.head(10))
    days = [texts[name].str.to_date("%Y-%m-%d", strict=False).drop_nulls() for name in names]
    return [day for column in days for day in column]
