"""Reads any source into the one event table."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from cohora import output
from cohora.errors import CohoraError
from cohora.readers.declared import Source
from cohora.readers.maps import Map, MapLike, load_map
from cohora.readers.sources.eicu import eicu
from cohora.readers.sources.fhir import fhir
from cohora.readers.sources.meds import meds
from cohora.readers.sources.mimic import mimic_iv
from cohora.readers.sources.mimic3 import mimic_iii
from cohora.readers.sources.omop import omop
from cohora.readers.sources.physionet import physionet
from cohora.readers.sources.plain import plain
from cohora.readers.sources.uci import uci
from cohora.readers.tables import Shelf, is_frame
from cohora.readers.tables.addresses import is_address, without_password
from cohora.readers.tables.database import database_shelf
from cohora.records import Records
from cohora.records.store import INFO
from cohora.temporary import TemporaryDirectory

__all__ = ["location", "read"]

_KNOWN_SOURCES = (meds, mimic_iv, mimic_iii, eicu, physionet, omop, fhir, uci)


def read(
    data: Any, out: str | Path | None = None, *, map: MapLike = None, overwrite: bool = False
) -> Records:
    """Read records into a store: at `out`, or else in a temporary folder.

    `data` is a folder or a file of any known source, a store, a pandas or Polars frame, or a
    dictionary of frames or paths under the names of the plain tables.
    """
    layout = load_map(map)
    if out is not None:
        output.check_folder(Path(out), overwrite, [data, map])
    if isinstance(data, str | Path) and not is_address(data) and Path(data, INFO).is_file():
        data = Records(Path(data))
    if isinstance(data, Records):
        return _from_store(data, layout, out, overwrite)
    # Slow to load, and a store has no need of it.
    from cohora.readers.ingest import ingest

    source = _source(_shelf(data, layout), layout)
    source.simulated |= isinstance(data, Mapping) and hasattr(data, "truth")
    if out is not None:
        with output.new_folder(Path(out), overwrite) as draft:
            ingest(source, draft)
            Records(draft).keep_sums()
        return Records(Path(out))
    scratch = TemporaryDirectory()
    try:
        ingest(source, scratch.path)
    except BaseException:
        scratch.cleanup()  # A notebook keeps the traceback, and with it these patients' records.
        raise
    records = Records(scratch.path, keep_alive=scratch)
    if isinstance(data, str | Path) and not isinstance(map, Mapping):
        paths = {"data": data, "map": map}
        records.origin = {name: location(path) for name, path in paths.items() if path}
    return records


def location(source: str | Path) -> str:
    """Where to find `source` again from any folder. A database's password is left out."""
    return without_password(str(source)) if is_address(source) else str(Path(source).resolve())


def _from_store(records: Records, layout: Map, out: str | Path | None, overwrite: bool) -> Records:
    is_applied = (
        layout.model_dump(mode="json", by_alias=True, exclude_unset=True) == records.info.map
    )
    if not is_applied and (layout.names_tables or layout.time or layout.end or layout.terms):
        raise CohoraError(
            f"{records.folder} is a store, so a map's tables, terms, time and end no longer apply. "
            "Import the original data with the map."
        )
    if out is None:
        return records
    with output.new_folder(Path(out), overwrite) as draft:
        records.copy_to(draft)
    return Records(Path(out))


def _shelf(data: Any, layout: Map) -> Shelf:
    if is_address(data):
        return database_shelf(data, layout.omop.schema_name)
    if isinstance(data, str | Path):
        return Shelf.at(Path(data))
    if not isinstance(data, Mapping) and not is_frame(data):
        raise CohoraError(
            f"data is a {type(data).__name__}. Give a path, a data frame, or a dictionary of them."
        )
    shelf = Shelf("The data")
    for name, table in data.items() if isinstance(data, Mapping) else [("the frame", data)]:
        shelf.add(str(name), table)
    return shelf


def _source(shelf: Shelf, layout: Map) -> Source:
    known = (recognise(shelf, layout) for recognise in _KNOWN_SOURCES if not layout.names_tables)
    source = next(filter(None, known), None) or plain(shelf, layout)
    return replace(
        source,
        time=layout.time or source.time,
        end=layout.end,
        map=layout.model_dump(mode="json", by_alias=True, exclude_unset=True),
        conventions=replace(
            layout.conventions, decimal=layout.decimal or source.conventions.decimal
        ),
    )
