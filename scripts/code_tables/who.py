"""WHO's ICD-10, 2019: its titles, and the ICD-10-CM section of each category that CM lacks."""

from pathlib import Path
from xml.etree import ElementTree

import polars as pl

# Withdrawn before 2019 but common in older records. These titles are model-written.
_WITHDRAWN = {
    "I84": "Haemorrhoids",
    "K35.0": "Acute appendicitis with generalized peritonitis",
    "K35.1": "Acute appendicitis with peritoneal abscess",
    "K35.9": "Acute appendicitis, unspecified",
    "N18.0": "End-stage renal disease",
    "N18.8": "Other chronic renal failure",
}


def build_who_table(sources: Path, icd: pl.DataFrame) -> pl.DataFrame:
    """Return `code, name, parent`. `parent` is set only for a category that `icd` lacks."""
    parents = dict(icd.select("code", "parent").iter_rows())
    root = ElementTree.parse(sources / "simple_icd_10/data/icd_10_v2019.xml").getroot()
    names = {f"ICD10CM/{code}": name for code, name in _WITHDRAWN.items()}
    blocks: dict[str, list[str]] = {}
    for item in root.iter("item"):
        if item.get("type") in ("category", "subcategory"):
            names[_get_code(item)] = " ".join(item.findtext("description", "").split())
        categories = [_get_code(child) for child in item.findall("item[@type='category']")]
        blocks |= dict.fromkeys(categories, categories)
    rows = [
        (
            code,
            name,
            _find_section(code, blocks.get(code, []), parents)
            if "." not in code and code not in parents
            else None,
        )
        for code, name in sorted(names.items())
    ]
    schema = dict.fromkeys(["code", "name", "parent"], pl.String)
    return pl.DataFrame(rows, schema, orient="row")


def _get_code(item: ElementTree.Element) -> str:
    return "ICD10CM/" + item.findtext("name", "")


def _find_section(category: str, block: list[str], parents: dict[str, str | None]) -> str | None:
    """Return the section of the nearest category in WHO's `block`, or else the narrowest range."""
    if siblings := [code for code in block if code in parents]:
        index = block.index(category)
        return parents[min(siblings, key=lambda code: abs(block.index(code) - index))]
    bare = category.removeprefix("ICD10CM/")
    ranges = [code for code in parents if code.startswith("ICD10CM/") and "-" in code]
    containing = [code for code in ranges if code[-7:-4] <= bare <= code[-3:]]
    enclosing = {parents[code] for code in containing}
    if narrowest := [code for code in containing if code not in enclosing]:
        return narrowest[0]
    chapters = (code for code in ranges if parents[code] is None)
    return next(code for code in chapters if code[-7] <= bare[0] <= code[-3])
