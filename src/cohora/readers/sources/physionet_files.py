"""The thousands of small files of a PhysioNet 2012 set, as one table."""

import re
import tarfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import polars as pl

from cohora.errors import CohoraError
from cohora.readers.cells.column import by_distinct, is_missing
from cohora.readers.tables.base import Table
from cohora.readers.tables.decoding import encoding_of
from cohora.readers.tables.limits import LINE_BYTES, check_unpacked

_HEADER = re.compile(r"^ *time *([,;\t|]) *parameter *\1 *value\W*?$", re.I | re.M)
_RECORD_ID = re.compile(r"\t *recordid *\t *([^\t\n]*)", re.I)
_BATCH_CHARACTERS = 4 << 20


class _Record(NamedTuple):
    file: str
    id: str
    header_line: int
    body: str
    """The lines under the header, with tabs between cells."""


def is_record(file: Path) -> bool:
    with file.open("rb") as stream:
        return bool(_HEADER.search(_decoded(stream.read(1024))))


class RecordFiles(Table):
    """A row for each reading in a folder or a tar archive. `Minutes` and `Value` are numbers."""

    def __init__(self, path: Path, parameters: Collection[str]) -> None:
        """A parameter that is one of `parameters` but for its case is given as spelled there."""
        self.name, self._path = str(path), path
        self._spellings = {name.lower(): name for name in parameters}
        self.header = ["RecordID", "ICUType", "Minutes", "Parameter", "Value"]

    def files_by_id(self) -> Iterator[tuple[str, str]]:
        return ((record.id, record.file) for record in self._records())

    def _batches(self, places: list[int]) -> Iterator[pl.DataFrame]:
        columns = [self.header[at] for at in places]
        held: list[_Record] = []
        size = 0
        for record in self._records():
            held.append(record)
            size += len(record.body)
            if size >= _BATCH_CHARACTERS:
                yield _parsed(held, self._spellings).select(columns)
                held, size = [], 0
        if held:
            yield _parsed(held, self._spellings).select(columns)

    def _records(self) -> Iterator[_Record]:
        try:
            yield from self._in_folder() if self._path.is_dir() else self._in_archive()
        except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
            raise CohoraError(
                f"{self.name} cannot be read ({str(error).splitlines()[0]}). Copy it again."
            ) from None

    def _in_folder(self) -> Iterator[_Record]:
        for file in sorted(self._path.rglob("*")):
            if holds_readings(file.name):
                _check_size(str(file), file.stat().st_size)
                yield _record(str(file), file.read_bytes())

    def _in_archive(self) -> Iterator[_Record]:
        with tarfile.open(self._path) as archive:
            for member in archive:
                check_unpacked(self._path, member.offset_data + member.size)
                wanted = member.isfile() and holds_readings(PurePosixPath(member.name).name)
                if wanted and (stream := archive.extractfile(member)):
                    name = f"{self.name}, {member.name}"
                    _check_size(name, member.size)
                    yield _record(name, stream.read())


def holds_readings(name: str) -> bool:
    name = name.lower()
    return name.endswith((".txt", ".csv")) and not name.startswith(
        (".", "~$", "outcomes", "readme", "license", "sha256")
    )


def _check_size(name: str, size: int) -> None:
    if size > LINE_BYTES:
        raise CohoraError(
            f"{name} is over {LINE_BYTES >> 20} MB, which is past the limit for one stay's "
            "readings. Keep only record files in the set."
        )


def _decoded(data: bytes) -> str:
    plain = data.isascii() and b"\0" not in data
    text = data.decode("ascii" if plain else encoding_of(data), errors="replace")
    return text.lstrip("\ufeff").replace('"', "").replace("\r\n", "\n").replace("\r", "\n")


def _record(file: str, data: bytes) -> _Record:
    text = _decoded(data)
    if not (header := _HEADER.search(text)):
        raise CohoraError(
            f"{file} has no header Time,Parameter,Value. Add it, or keep only record files in "
            "the set."
        )
    # Once the separators are tabs, a comma can only be a decimal mark.
    body = text[header.end() + 1 :].replace(header[1], "\t").replace(",", ".")
    found = _RECORD_ID.search(body)
    if not found or not found[1].strip():
        raise CohoraError(f"{file} has no RecordID. Add a line such as 00:00,RecordID,132539.")
    record_id = re.sub(r"\.0+$", "", found[1].strip())
    return _Record(file, record_id, text.count("\n", 0, header.end()) + 1, body.rstrip())


def _parsed(records: list[_Record], spellings: dict[str, str]) -> pl.DataFrame:
    def spelled(distinct: pl.DataFrame) -> pl.DataFrame:
        text = pl.col("text").str.strip_chars().replace("", None)
        return distinct.select(text.str.to_lowercase().replace_strict(spellings, default=text))

    files = pl.DataFrame(records, orient="row").with_row_index("record")
    cells = pl.col("line").str.splitn("\t", 3).struct
    clock = pl.col("Time").str.split_exact(":", 2).struct
    hours, minutes = (clock[at].cast(pl.UInt16, strict=False).cast(pl.Int64) for at in (0, 1))
    number = pl.col("written").cast(pl.Float64, strict=False)
    rows = (
        files.select("record", RecordID="id", line=pl.col("body").str.split("\n"))
        .explode("line")
        .with_columns(
            Time=cells[0].str.strip_chars(),
            Parameter=cells[1],
            written=cells[2].str.strip_chars().replace("", None),
        )
        .with_columns(
            Minutes=pl.when(minutes < 60).then(hours * 60 + minutes),
            Value=pl.when(number.is_finite()).then(number),
        )
        .with_row_index("row")
    )
    rows = rows.with_columns(Parameter=by_distinct(rows["Parameter"], spelled).to_series())
    _check(rows, files)
    is_unit = (pl.col("Parameter") == "ICUType") & (pl.col("Value") != -1)
    units = rows.filter(is_unit).group_by("record").agg(ICUType=pl.col("Value").first())
    return rows.join(units, on="record", how="left", maintain_order="left")


def _check(rows: pl.DataFrame, files: pl.DataFrame) -> None:
    unread = rows.filter(pl.col("Minutes").is_null() | pl.col("Value").is_null())
    filled = pl.any_horizontal(pl.col("Parameter", "written").is_not_null())
    no_time = pl.col("Minutes").is_null() & (filled | (pl.col("Time") != ""))
    no_number = ~is_missing(pl.col("written")) & pl.col("Parameter").ne_missing("RecordID")
    bad = unread.filter(no_time | no_number)
    if bad.height:
        row = bad.row(0, named=True)
        file = files.row(row["record"], named=True)
        line = row["row"] - rows["record"].search_sorted(row["record"], "left") + 1
        written = row["line"].replace("\t", ",")[:80]
        raise CohoraError(
            f"{file['file']}, line {file['header_line'] + line}: {written!r} is not a time, a "
            "parameter and a number. Write it like 07:35,HR,88, with -1 for a missing value."
        )
