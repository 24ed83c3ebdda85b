"""Reads new records with the map that a model's training records were read with."""

import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from cohora.errors import CohoraError, CohoraWarning
from cohora.readers import _shelf, advice, read
from cohora.readers.mapping import Section, wanted_names
from cohora.readers.maps import TABLE_MAPS, MapLike, load_map
from cohora.readers.sources.plain import _named
from cohora.readers.tables import Shelf
from cohora.readers.tables.addresses import is_address
from cohora.records import Records
from cohora.records.store import INFO

Entry = dict[str, Any]
"""One section of a map."""

_LOCATION_KEYS = ("file", "sheet")


def read_like_training(
    data: Any, map: MapLike, training_map: Mapping[str, Any] | None
) -> tuple[Records, MapLike]:
    """Read `data` with `map` or, if that is None, with what applies of `training_map`.

    Returns the records and the map that was used, which also applies to labels and index times.
    """
    saved = {key: value for key, value in (training_map or {}).items() if key != "end"}
    if map is not None or not saved:
        return read(data, map=map), map
    if _is_store(data):
        records = read(data)
        if not records.info.map:
            message = (
                "The training records were read with a map, and this store was imported without "
                "one. If its source needs that map too, import it again with --map."
            )
            warnings.warn(message, CohoraWarning, stacklevel=3)
        return records, None
    adapted = adapt_map(saved, data)
    try:
        return read(data, map=adapted), adapted
    except CohoraError as error:
        if not adapted:
            raise
        raise CohoraError(
            f"{error}\n\nThese records were read with the map of the training records. To read "
            "them in another way, give --map; an empty file stands for no map."
        ) from None


def _is_store(data: Any) -> bool:
    is_path = isinstance(data, str | Path) and not is_address(data)
    return isinstance(data, Records) or (is_path and Path(data, INFO).is_file())


def adapt_map(saved: Mapping[str, Any], data: Any) -> dict[str, Any]:
    """Return `saved` with each section pointed at its table in `data`, or left out.

    If no section matches, `data` have another layout, and the top-level keys are left out too.
    """
    layout = load_map(saved)
    if not layout.names_tables:
        return dict(saved)
    matcher = _TableMatcher(_shelf(data, layout), saved)
    adapted: dict[str, Any] = {}
    has_match = False
    for kind, entry in matcher.sections:
        if (matched := matcher.match_section(kind, entry)) is not None:
            has_match = True
        elif (matched := matcher.reduce_section(kind, entry)) is None:
            # The reader names the column that a table of the expected name lacks.
            matched = entry if matcher.list_named_tables(kind, entry) else {}
        if matched:
            adapted.setdefault(kind, []).append(matched)
    options = {key: value for key, value in saved.items() if key not in TABLE_MAPS}
    return options | adapted if has_match else adapted


class _TableMatcher:
    def __init__(self, shelf: Shelf, saved: Mapping[str, Any]) -> None:
        self._shelf = shelf
        self.sections = [(kind, entry) for kind in TABLE_MAPS for entry in saved.get(kind, [])]

    def list_named_tables(self, kind: str, entry: Entry) -> list[str]:
        """Return the tables that the section names and the data have."""
        names = _named(self._shelf, kind, TABLE_MAPS[kind].model_validate(entry))
        return [name for name in names if name in self._shelf]

    def match_section(self, kind: str, entry: Entry) -> Entry | None:
        """Return the section for the table that has its columns, under any file name."""
        named = self.list_named_tables(kind, entry)
        if named and all(self._is_readable(kind, entry, name) for name in named):
            return entry
        shelf, file = self._shelf, entry.get("file")
        others = [section for section in self.sections if section[1].get("file") != file]
        claimed = {shelf.stem(name) for other in others for name in self.list_named_tables(*other)}
        names = [
            name
            for name in shelf.names
            if shelf.stem(name) not in claimed and self._is_readable(kind, entry, name)
        ]
        # Periodic extracts differ in the numbers in their names; otherwise the columns must decide.
        similar = [name for name in names if _strip_digits(name) == _strip_digits(file or kind)]
        is_only_section = sum(other == kind for other, _ in self.sections) == 1
        plain = [name for name in names if shelf.stem(name) == kind and is_only_section]
        distinct = [
            name
            for name in names
            if shelf.stem(name) not in TABLE_MAPS
            and not any(self._is_readable(*other, name) for other in others)
        ]
        if len(candidates := similar or plain or distinct) == 1:
            return entry | {"sheet" if shelf.is_workbook else "file": candidates[0]}
        if candidates := candidates or [n for n in names if shelf.stem(n) not in TABLE_MAPS]:
            raise CohoraError(
                f"The training records' map reads {kind} from {file or kind}, which is not here, "
                f"and {' or '.join(candidates)} may or may not replace it. Give --map, with:\n\n"
                f'[{kind}]\nfile = "{candidates[0]}"'
            )
        return None

    def reduce_section(self, kind: str, entry: Entry) -> Entry | None:
        """Return the keys that still apply to a table in the plain layout, if there is one."""
        if kind not in self._shelf or not self._is_readable(kind, {}, kind):
            return None
        if sum(other == kind for other, _ in self.sections) > 1:
            return {}
        table = self._shelf.open(kind, ["patient_id"])
        return {
            key: value
            for key, value in entry.items()
            if key not in _LOCATION_KEYS
            and not (key in table and isinstance(value, dict) and "value" in value)
            and self._is_readable(kind, {key: value}, kind)
        }

    def _is_readable(self, kind: str, entry: Entry, name: str) -> bool:
        """Return whether the table `name` has every column that the section needs."""
        parsed = TABLE_MAPS[kind].model_validate(entry)
        sheet = parsed.sheet if parsed.file and not self._shelf.is_workbook else None
        try:
            section = Section(kind, self._shelf.open(name, wanted_names(parsed), sheet), parsed)
            advice.check_columns([section])
            section.parts(lambda section, origin: pl.lit(None))
            section.filled_down()
        except CohoraError:
            return False
        return True


def _strip_digits(name: str) -> str:
    return re.sub(r"\d+", "", Shelf.stem(name))
