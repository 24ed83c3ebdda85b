"""Tables as rows and columns, whatever holds them: text, Excel, Parquet or a data frame."""

import re
from collections.abc import Collection
from pathlib import Path

from cohora.errors import CohoraError
from cohora.readers.tables.base import Table, key
from cohora.readers.tables.delimited import TextTable
from cohora.readers.tables.typed import FrameTable, ParquetTable, is_frame
from cohora.readers.tables.workbook import sheet_names, sheet_table

__all__ = ["FrameTable", "Shelf", "Table", "is_frame", "key", "open_table"]

_SUFFIX = re.compile(r"\.((csv|tsv|tab|txt|psv)(\.(gz|bz2|zst))?|parquet|pq|xls[xmb]?|ods)$", re.I)
_WORKBOOK = re.compile(r"\.(xls[xmb]?|ods)$", re.I)


def open_table(source: object, wanted: Collection[str], name: str = "the data frame") -> Table:
    """The table in a file or a data frame. The `wanted` column names show which row heads it."""
    if isinstance(source, Table):
        return source
    if is_frame(source):
        return FrameTable(name, source)
    if not isinstance(source, str | Path):
        raise CohoraError(f"{name} is a {type(source).__name__}. Give a path or a data frame.")
    path = Path(source)
    if not path.exists():
        raise CohoraError(f"{path} does not exist. Check the path.")
    if path.is_dir() or path.suffix.lower() in (".parquet", ".pq"):
        return ParquetTable(path)
    return (
        sheet_table(path, None, wanted) if _WORKBOOK.search(path.name) else TextTable(path, wanted)
    )


class Shelf:
    """The named tables of a data set: a folder's files, a workbook's sheets, or data frames."""

    def __init__(self, name: str, folder: Path | None = None) -> None:
        self.name, self.folder = name, folder
        self.file: Path | None = None
        """The one file that the user named, if it was not a folder."""
        self._places: dict[str, list[tuple[str, object]]] = {}
        self._opened: set[str] = set()
        self.is_workbook = False

    @classmethod
    def at(cls, path: Path) -> "Shelf":
        if not path.exists():
            raise CohoraError(f"{path} does not exist. Check the path.")
        shelf = cls(str(path), path if path.is_dir() else None)
        shelf.file = None if path.is_dir() else path
        if path.is_dir():
            shelf.add_folder(path)
        elif _WORKBOOK.search(path.name):
            shelf.is_workbook = True
            for sheet in sheet_names(path):
                shelf.add(sheet, (path, sheet))
        else:
            shelf.add(path.name, path)
        return shelf

    def add(self, name: str, place: object) -> None:
        self._places.setdefault(self.stem(name), []).append((name, place))

    def add_folder(self, folder: Path) -> None:
        try:
            paths = sorted(folder.iterdir())
        except OSError as error:
            raise CohoraError(f"{folder} cannot be opened ({error}). Check its rights.") from None
        for path in paths:
            # Hidden files and Excel's lock files are not data.
            if _SUFFIX.search(path.name) and not path.name.startswith((".", "~$")):
                self.add(path.name, path)

    def __contains__(self, name: str) -> bool:
        return self.stem(name) in self._places

    @property
    def names(self) -> list[str]:
        return [places[0][0] for places in self._places.values()]

    @property
    def unopened(self) -> list[str]:
        return [name for name in self.names if self.stem(name) not in self._opened]

    def open(self, name: str, wanted: Collection[str], sheet: str | None = None) -> Table:
        """The named table; with `sheet`, that sheet of the named workbook."""
        if name not in self:
            raise CohoraError(
                f"{self.name} has no table named {name}. It has: {', '.join(self.names) or 'none'}."
            )
        (label, place), *others = self._places[self.stem(name)]
        if others:
            raise CohoraError(
                f"{self.name} has both {label} and {others[0][0]}. Keep only one of them there."
            )
        self._opened.add(self.stem(name))
        if isinstance(place, tuple):
            return sheet_table(place[0], place[1], wanted)
        if sheet is not None and isinstance(place, Path):
            return sheet_table(place, sheet, wanted)
        return open_table(place, wanted, label)

    @staticmethod
    def stem(name: str) -> str:
        """What two names of one table share: `Visits.CSV.gz` and `visits` are the same."""
        return key(_SUFFIX.sub("", name))
