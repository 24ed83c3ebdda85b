"""A study's patients and its trees: the whole population's, and one for each group."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cohora.errors import CohoraError
from cohora.features.demographics import age_bands, demographics
from cohora.features.presence import Coding, having, presence
from cohora.progress import stage
from cohora.studies.discovery import Population
from cohora.studies.phenotypes.columns import choose_coding
from cohora.studies.phenotypes.model import first_grower, settings_of
from cohora.studies.phenotypes.negative_control import NegativeControl, run_negative_control
from cohora.studies.phenotypes.outcomes import Outcomes
from cohora.studies.phenotypes.settings import Settings
from cohora.studies.phenotypes.tree import Grower, Holders, Nodes
from cohora.studies.setup import Opened, with_cohort

_SUBJECT = pl.col("subject_id")
_OUTCOME_GROUPS = {1: "with the outcome", 0: "without the outcome"}


class Group(NamedTuple):
    name: str
    members: NDArray[np.bool_]
    """Among the patients that are fitted on."""
    nodes: Nodes


@dataclass(frozen=True)
class Grove:
    population: Population
    coding: Coding
    patients: pl.DataFrame
    """The `patient_id` of all who get a phenotype, fitted on or not."""
    everyone: Holders
    """A row for each of those; the grower's has only the patients fitted on."""
    grower: Grower
    control: NegativeControl
    nodes: Nodes
    groups: list[Group]
    outcomes: Outcomes | None
    earlier: tuple[Nodes, ...] = ()
    """The tree before each edit."""

    @property
    def settings(self) -> Settings:
        return self.grower.settings

    @classmethod
    def of(cls, opened: Opened) -> Self:
        records = opened.records
        settings = settings_of(opened.study, records)
        has_outcome = opened.study.task is not None or opened.inputs["labels"] is not None
        if settings.by == "outcome" and not has_outcome:
            raise CohoraError("--by outcome needs an outcome. Add --task TASK or --labels FILE.")
        setup = with_cohort(opened) if has_outcome else None
        with stage("Reading each patient's codes"):
            population = _sub_cohort(Population.of(setup or opened), settings)
            index, times = population.index, None
            if setup is not None:
                times = _index_times(setup.cohort.labelled, population, settings)
                population = _without_stragglers(population, times, "Outcome is not known")
            grouped = _grouped(population, times, settings)
            if settings.by:
                reason = f"In no {settings.by} group that is large enough"
                population = _without_stragglers(population, grouped, reason)
            population.need(settings.min_patients + 1)
            fitted = population.index.filter("fitted")
            coding = choose_coding(records, fitted, settings)
            everyone = presence(records, index, coding)
        with stage("Growing the tree") as detail:
            is_fitted = index["subject_id"].is_in(fitted["subject_id"].implode())
            own = everyone.rows(is_fitted.to_numpy())
            grower = first_grower(own, records, coding, settings, opened.study.seed)
            holders = grower.holders if is_fitted.all() else Holders(everyone)
            ids, nodes = index.select("patient_id"), grower.grow(detail)
            detail("negative control")
            control = run_negative_control(grower, records, index.filter(is_fitted), coding)
            grove = cls(population, coding, ids, holders, grower, control, nodes, [], None)
            groups = [grove._group(one, detail) for one in grouped.partition_by("group")]
            for edit in settings.edits:
                grove = grove._apply_edit(edit)
        if setup is None or times is None:
            return replace(grove, groups=groups)
        times = times.join(fitted, on="subject_id", how="semi", maintain_order="left")
        return replace(grove, groups=groups, outcomes=Outcomes(setup, coding, times))

    def edited(self, edit: str) -> Self:
        """With one more edit, which its settings record."""
        opened = self.population.opened
        own = opened.study.own(Settings)
        table = own.model_copy(update={"edits": [*own.edits, edit]})
        opened = replace(opened, study=opened.study.model_copy(update={"phenotypes": table}))
        population = replace(self.population, opened=opened)
        return replace(self, population=population)._apply_edit(edit)

    def _apply_edit(self, edit: str) -> Self:
        nodes = self.grower.edited(self.nodes, edit)
        return replace(self, nodes=nodes, earlier=(*self.earlier, self.nodes))

    def _group(self, index: pl.DataFrame, progress: Callable[[str], None]) -> Group:
        subjects = self.population.index.filter("fitted")["subject_id"]
        members = subjects.is_in(index["subject_id"].implode()).to_numpy()
        found = (
            presence(self.population.opened.records, index, self.coding)
            if self.settings.by == "outcome"
            else self.grower.holders.presence.rows(members)
        )
        grower = Grower(Holders(found), self.settings, self.grower.seed, self.grower.barred)
        return Group(index["group"][0], members, grower.grow(progress))


def _sub_cohort(population: Population, settings: Settings) -> Population:
    if settings.within:
        index = population.index
        inside = index.filter(having(population.opened.records, index, settings.within))
        reason = f"Without {' or without '.join(settings.within)}"
        population = population.keeping(inside["subject_id"], reason)
    population.need(settings.min_patients + 1)
    return population


def _index_times(
    labelled: pl.DataFrame, population: Population, settings: Settings
) -> pl.DataFrame:
    """The fitted patients' index times, from when they are in the sub-cohort."""
    times = labelled.join(population.index.filter("fitted"), on="subject_id", how="semi")
    times = times.sort("patient_id", "time", "visit_id").select("subject_id", "time", "label")
    times = times.filter(having(population.opened.records, times, settings.within))
    if times.is_empty():
        raise CohoraError(
            "None of the tree's patients has an index time with a known outcome. Check the task or "
            "the labels with `cohora cohort`, or leave them out."
        )
    # A patient can be in only one of the outcome's two groups.
    return times.filter(_SUBJECT.is_first_distinct()) if settings.by == "outcome" else times


def _grouped(
    population: Population, times: pl.DataFrame | None, settings: Settings
) -> pl.DataFrame:
    """`subject_id, time, group` for the fitted patients of each group that can grow a tree."""
    index = population.index.filter("fitted").select("subject_id", "time")
    if settings.by is None:
        return index.clear().with_columns(group=pl.lit(""))
    if settings.by == "outcome" and times is not None:
        index = times.with_columns(group=pl.col("label").replace_strict(_OUTCOME_GROUPS))
        order = list(_OUTCOME_GROUPS.values())
    else:
        facts = demographics(population.opened.records, index, settings.age_bands)
        index = index.with_columns(group=facts[settings.by]).drop_nulls("group")
        sexes = index["group"].unique().sort().to_list()
        order = age_bands(settings.age_bands) if settings.by == "age" else sexes
    index = index.filter(pl.len().over("group") > settings.min_patients)
    if index["group"].n_unique() < 2:
        raise CohoraError(
            f"--by {settings.by} needs two groups of over {settings.min_patients} patients, and "
            f"these records have {index['group'].n_unique()}. Check that they give each patient's "
            f"{settings.by}, or leave --by out."
        )
    return index.sort(pl.col("group").cast(pl.Enum(order)), maintain_order=True)


def _without_stragglers(population: Population, rest: pl.DataFrame, reason: str) -> Population:
    """Leave out the fitted patients that `rest` lacks, if they are only a few.

    Kept in, each would force the hiding of every figure from which they could be subtracted.
    They still get a phenotype.
    """
    index = population.index
    kept = index.filter(~pl.col("fitted") | _SUBJECT.is_in(rest["subject_id"].implode()))
    few = 0 < index.height - kept.height < population.opened.study.report.min_count
    return population.keeping(kept["subject_id"], reason) if few else population
