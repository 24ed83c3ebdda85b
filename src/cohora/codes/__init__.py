"""ICD-9 and ICD-10 codes: their spelling, system, names, hierarchy and groups, all offline."""

from cohora.codes.grouping import comorbidity_weights, groups
from cohora.codes.hierarchy import ancestors, billable, known, names
from cohora.codes.judging import AmbiguousCodes, judge
from cohora.codes.levels import Level, roll_up
from cohora.codes.resolving import resolve
from cohora.codes.spelling import normalise
from cohora.codes.systems import SYSTEMS, system_named
from cohora.codes.translation import equivalents, translate

__all__ = [
    "SYSTEMS",
    "AmbiguousCodes",
    "Level",
    "ancestors",
    "billable",
    "comorbidity_weights",
    "equivalents",
    "groups",
    "judge",
    "known",
    "names",
    "normalise",
    "resolve",
    "roll_up",
    "system_named",
    "translate",
]
