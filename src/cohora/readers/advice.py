"""What to tell a user whose plain tables are not quite in the plain layout."""

import json
import re

import polars as pl

from cohora.errors import CohoraError
from cohora.readers.declared import Feed, Part
from cohora.readers.mapping import Section
from cohora.readers.tables import Table, key
from cohora.readers.tables.base import POSITION
from cohora.records import Problem

_CODED, _DATED = ["patient_id", "code"], ["patient_id", "time", "code"]
_REQUIRED = {
    "patients": ["patient_id"],
    "visits": ["patient_id", "visit_id", "admit_time", "discharge_time"],
    "diagnoses": _CODED,
    "procedures": _CODED,
    "labs": _DATED,
    "medications": _DATED,
    "events": _DATED,
}
_WHEN = "(date|time|dt|dttm|ts|on|at)"
# What hospitals call each field, without case or punctuation. These only ever make suggestions.
_CALLED = {
    "patient_id": "(pat|patient|pt|person|subject|member)(id|no|num|nbr|number|key)?|mrn|id",
    "visit_id": "(visit|enc|encounter|hadm|admission|stay|episode|claim|clm)(id|no|nbr|number)|csn",
    "admit_time": f"(adm|admit|admission|start){_WHEN}+|admitted",
    "discharge_time": f"(disch|discharge|dschrg|end){_WHEN}+|discharged",
    "birth_date": f"dob|born|birth{_WHEN}*|dateofbirth",
    "death_time": f"dod|death{_WHEN}+|dateofdeath",
    "sex": "gender",
    "disposition": "(disch|discharge)?(disposition|dispo|destination)|dischargestatus",
    "type": "(visit|encounter|admission|admit|patient)(type|class)",
    "time": ".*(date|time|dttm|timestamp)",
    "code": "(icd|dx|diagnosis|procedure|lab|test|drug|loinc|item)\\d*(code|name|id)?|.*code",
    "result_time": f"(result|resulted|reported|verified|store){_WHEN}+|issued",
    "value": "(lab|test)?(result|value|val)(value|num)?",
    "unit": "units|uom",
    "system": "icd(version|type)|codesystem|codetype",
}
_SAMPLE_ROWS = 10_000


def looks_like_visits(table: Table) -> bool:
    found = _guesses(["admit_time", "discharge_time"], table.header)
    return "admit_time" in table or len(found) == 2


def check_columns(sections: list[Section]) -> None:
    """Stop if columns are missing, with one map that would supply them all."""
    lacking = [(section, absent) for section in sections if (absent := _absent(section))]
    if not lacking:
        return
    said = " ".join(
        f"{section.table.name} has no column {', '.join(absent)}"
        f"{' (or time)' * (absent[-1] == 'visit_id' and section.kind != 'visits')}. "
        f"Its columns are: {', '.join(section.table.header)[:600]}."
        for section, absent in lacking
    )
    kinds = [section.kind for section, _ in lacking]
    text = "\n\n".join(_to_edit(s, absent, kinds.count(s.kind) > 1) for s, absent in lacking)
    raise CohoraError(
        f"{said} Rename them, or check and complete this map, save it as map.toml and add "
        f"--map map.toml. If you have a map, add the lines to it.\n\n{text}"
    )


def overlooked_columns(section: Section) -> list[Problem]:
    """Optional fields that the table seems to hold under another name."""
    if section.is_wide or section.entry.model_fields_set & set(section.entry.cells()):
        return []
    return [
        Problem(
            problem=f"A column of {section.kind} that may be its {field} ({column})",
            count=1,
            action=f"not read; to read it, name it {field}, or say so in a --map file",
        )
        for field, column in _guesses(_unmapped(section), section.spare_columns()).items()
    ]


def check_ids_are_repeated(section: Section, feed: Feed) -> None:
    """Stop if the patient's id seems to be written on each patient's first row only.

    Filling it down unasked would give a row that has really lost its id to another patient.
    """
    column = section.column_of("patient_id")
    decided = "fill_down" in section.entry.model_fields_set or column in feed.fill_down
    if column is None or section.kind == "patients" or decided:
        return
    columns = [column, *(name for part in feed.parts for name in _root_columns(part))]
    batches = section.table.batches([name for name in columns if name in section.table])
    if (sample := next(batches, None)) is None:
        return
    rows = sample.head(_SAMPLE_ROWS).filter(pl.any_horizontal(pl.exclude(POSITION).is_not_null()))
    ids = rows[column]
    blanks = ids.null_count()
    if blanks < 2 or blanks < 0.1 * len(ids) or ids[0] is None:
        return
    if (ids == ids.shift()).sum() > 0.1 * blanks:
        return
    row = section.table.row_number(rows.filter(ids.is_null())[POSITION][0])
    raise CohoraError(
        f"{section.table.name}, row {row}, column {column}: the id is blank, here and in many "
        "other rows. If a blank means the patient above, save this as map.toml and add --map "
        "map.toml. To leave those rows out instead, write fill_down = [].\n\n"
        + "\n".join([*_heading(section, False), 'fill_down = ["patient_id"]'])
    )


def _root_columns(part: Part) -> list[str]:
    names = (name for expression in part.expressions() for name in expression.meta.root_names())
    return [name for name in names if not name.startswith("#")]


def _absent(section: Section) -> list[str]:
    present = {*section.cells, *["code"] * section.is_wide}
    absent = [name for name in _REQUIRED[section.kind] if name not in present]
    if section.kind in ("diagnoses", "procedures") and not present & {"time", "visit_id"}:
        guessed = _guesses(["visit_id", "time"], section.spare_columns())
        absent.append(next(iter(guessed), "visit_id"))
    return absent


def _unmapped(section: Section) -> list[str]:
    return [name for name in section.entry.cells() if name not in section.cells]


def _guesses(fields: list[str], columns: list[str]) -> dict[str, str]:
    """The fields that exactly one column looks like."""
    found: dict[str, str] = {}
    for field in fields:
        spare = (column for column in columns if column not in found.values())
        alike = [column for column in spare if re.fullmatch(_CALLED.get(field, "$^"), key(column))]
        if len(alike) == 1:
            found[field] = alike[0]
    return found


def _to_edit(section: Section, absent: list[str], several: bool) -> str:
    optional = [name for name in _unmapped(section) if name not in absent]
    if section.is_wide:
        optional = [name for name in optional if name not in ("code", "value")]
    guessed = _guesses([*absent, *optional], section.spare_columns())
    lines = _heading(section, several)
    lines += [f"{name} = {_quoted(guessed.get(name, '?'))}" for name in absent]
    lines += [f"{name} = {_quoted(guessed[name])}" for name in optional if name in guessed]
    if rest := [name for name in optional if name not in guessed]:
        lines.append(f"# Optional: {', '.join(rest)}")
    return "\n".join(lines)


def _heading(section: Section, several: bool) -> list[str]:
    place = {"file": section.entry.file, "sheet": section.entry.sheet}
    title = f"[[{section.kind}]]" if several else f"[{section.kind}]"
    return [title, *(f"{name} = {_quoted(text)}" for name, text in place.items() if text)]


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
