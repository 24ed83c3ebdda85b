"""Charlson and Elixhauser comorbidities in Quan's 2005 coding, from comorbidipy's tables.

pycomorb transcribed the same papers apart from it, and the build stops if the two disagree.
"""

import ast
import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from code_tables.listed import Listed, written

# comorbidipy's keys in its order, which is the papers' and pycomorb's too, with our names.
NAMES = {
    "charlson": {
        "ami": "Myocardial infarction",
        "chf": "Heart failure",
        "pvd": "Peripheral vascular disease",
        "cevd": "Cerebrovascular disease",
        "dementia": "Dementia",
        "copd": "Chronic pulmonary disease",
        "rheumd": "Rheumatic disease",
        "pud": "Peptic ulcer disease",
        "mld": "Mild liver disease",
        "diab": "Uncomplicated diabetes",
        "diabwc": "Complicated diabetes",
        "hp": "Hemiplegia or paraplegia",
        "rend": "Renal disease",
        "canc": "Cancer",
        "msld": "Moderate or severe liver disease",
        "metacanc": "Metastatic cancer",
        "aids": "HIV or AIDS",
    },
    "elixhauser": {
        "chf": "Heart failure",
        "carit": "Cardiac arrhythmia",
        "valv": "Valvular disease",
        "pcd": "Pulmonary circulation disorder",
        "pvd": "Peripheral vascular disease",
        "hypunc": "Uncomplicated hypertension",
        "hypc": "Complicated hypertension",
        "para": "Paralysis",
        "ond": "Other neurological disorder",
        "cpd": "Chronic pulmonary disease",
        "diabunc": "Uncomplicated diabetes",
        "diabc": "Complicated diabetes",
        "hypothy": "Hypothyroidism",
        "rf": "Renal failure",
        "ld": "Liver disease",
        "pud": "Peptic ulcer without bleeding",
        "aids": "HIV or AIDS",
        "lymph": "Lymphoma",
        "metacanc": "Metastatic cancer",
        "solidtum": "Solid tumour",
        "rheumd": "Rheumatic disease",
        "coag": "Coagulopathy",
        "obes": "Obesity",
        "wloss": "Weight loss",
        "fed": "Fluid or electrolyte disorder",
        "blane": "Blood loss anaemia",
        "dane": "Deficiency anaemia",
        "alcohol": "Alcohol abuse",
        "drug": "Drug abuse",
        "psycho": "Psychosis",
        "depre": "Depression",
    },
}
SEVERER = {
    "charlson": {"mld": "msld", "diab": "diabwc", "canc": "metacanc"},
    "elixhauser": {"hypunc": "hypc", "diabunc": "diabc", "solidtum": "metacanc"},
}
WEIGHTS = {"charlson": "charlson", "elixhauser": "van_walraven"}
SYSTEMS = {"icd9": "ICD9CM", "icd10": "ICD10CM"}

Details = tuple[str, str, str | None, int | None, str | None]


def comorbidities(sources: Path, listed: Listed) -> tuple[list[tuple[str, str]], list[Details]]:
    """`prefix, group` rows, and each group's details."""
    folder = sources / "comorbidipy/codemaps"
    tables = dict(_literals(folder / "mapping.py"))
    weights = {key: value for (_, key), value in _literals(folder / "weights.py")}
    members: list[tuple[str, str]] = []
    details: list[Details] = []
    for score, names in NAMES.items():
        groups = {k: f"{score.upper()}/{n.lower().replace(' ', '_')}" for k, n in names.items()}
        prefixes = {
            key: tuple(
                written(system, code)
                for revision, system in SYSTEMS.items()
                for code in tables[f"{score}_{revision}_quan", key]
            )
            for key in names
        }
        _check(sources, score, prefixes, weights[WEIGHTS[score]], listed)
        for key, group in groups.items():
            severer = SEVERER[score].get(key, "")
            found = _with_headings(prefixes[key], prefixes.get(severer, ()), listed)
            members += [(prefix, group) for prefix in found]
            name, weight = f"{names[key]} ({score.title()})", weights[WEIGHTS[score]][key]
            details.append((group, name, score, weight, groups.get(severer)))
    return members, details


def _with_headings(own: tuple[str, ...], severer: tuple[str, ...], listed: Listed) -> set[str]:
    """Add each heading that can only mean this comorbidity."""
    found = set(own)
    for heading in {h for prefix in own for h in listed.above(prefix)}:
        leaves = [code for code in listed.below[heading] if code in listed.billable]
        if leaves and all(code.startswith(own) for code in leaves):
            found.add(heading)
        elif leaves and all(code.startswith(own + severer) for code in leaves):
            # Plain 250 is diabetes at the least. The mark keeps this from its severer codes.
            found.add(f"{heading}$")
    return found


def _literals(path: Path) -> Iterator[tuple[tuple[str, str], Any]]:
    """Each `table[tmpn][key] = literal` of a Python file, without running it."""
    current = ""
    statements = (n for n in ast.walk(ast.parse(path.read_bytes())) if isinstance(n, ast.Assign))
    for statement in sorted(statements, key=lambda statement: statement.lineno):
        match statement.targets[0]:
            case ast.Name(id="tmpn"):
                current = ast.literal_eval(statement.value)
            case ast.Subscript(slice=ast.Constant(value=str(key))):
                yield (current, key), ast.literal_eval(statement.value)


def _check(
    sources: Path,
    score: str,
    prefixes: dict[str, tuple[str, ...]],
    weights: dict[str, int],
    listed: Listed,
) -> None:
    def rows(name: str) -> list[dict[str, str]]:
        path = sources / "pycomorb/common" / f"{score.upper()}_{name}.csv"
        lines = path.read_text(encoding="utf-8").splitlines()
        return [row for row in csv.DictReader(lines) if row["category"] != "Age"][: len(prefixes)]

    for key, row, weighed in zip(prefixes, rows("QUAN"), rows("WEIGHTS"), strict=True):
        theirs = tuple(
            written(system, code)
            for revision, system in SYSTEMS.items()
            for code in row[f"{revision}_codes"].split("|")
        )
        differ = [c for c in listed.billable if c.startswith(prefixes[key]) != c.startswith(theirs)]
        if differ or weights[key] != int(weighed[f"{WEIGHTS[score]}_weights"]):
            raise SystemExit(f"The two sources disagree on {score} {key}: {sorted(differ)}")
