"""Tables whose columns have types: Parquet files and data frames."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from cohora.errors import CohoraError
from cohora.readers.tables.base import BATCH_ROWS, Table


def is_frame(source: object) -> bool:
    """Whether `source` is a Polars or pandas frame; pandas is not imported to find out."""
    from_pandas = any(
        kind.__name__ == "DataFrame" and kind.__module__.startswith("pandas")
        for kind in type(source).__mro__
    )
    return from_pandas or isinstance(source, pl.DataFrame | pl.LazyFrame)


def plain_types(batch: pl.DataFrame, table: str) -> pl.DataFrame:
    """Text, numbers without NaN, and times in microseconds."""
    return batch.with_columns(
        _as_text(column, table) for column in batch if not _is_plain(column.dtype)
    ).with_columns(
        pl.selectors.float().fill_nan(None),
        pl.selectors.datetime().dt.cast_time_unit("us"),
    )


def _is_plain(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype in (pl.String, pl.Date, pl.Datetime)


def _as_text(column: pl.Series, table: str) -> pl.Series:
    with suppress(pl.exceptions.PolarsError):
        if column.dtype in (pl.List, pl.Array):
            return column.cast(pl.List(pl.String)).list.join(", ")
        if column.dtype != pl.Struct:
            return column.cast(pl.String)
    raise _unusable(table, column.name, column.dtype)


def _unusable(table: str, column: str, dtype: object) -> CohoraError:
    return CohoraError(
        f"{table}, column {column}, holds {str(dtype)[:80]}, which cohora does not read. "
        "Convert it to text, numbers or dates."
    )


class FrameTable(Table):
    def __init__(self, name: str, frame: Any) -> None:
        self.name = name
        if isinstance(frame, pl.DataFrame | pl.LazyFrame):
            try:
                self._frame: Any = frame.lazy().collect()
            except (pl.exceptions.PolarsError, OSError) as error:
                raise CohoraError(f"{name} is a query that fails: {error}") from None
        else:
            self._frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
        self.header = [str(column) for column in self._frame.columns]

    def _batches(self, places: list[int]) -> Iterator[pl.DataFrame]:
        frame = pl.DataFrame([self._column(at) for at in places])
        return (plain_types(batch, self.name) for batch in frame.iter_slices(BATCH_ROWS))

    def _column(self, at: int) -> pl.Series:
        # pandas allows two columns one name, and a sheet's are known only by their place.
        name = self.header[at] if self.header.count(self.header[at]) == 1 else f"#{at + 1}"
        if isinstance(self._frame, pl.DataFrame):
            return self._frame.to_series(at).alias(name)
        column = self._frame.iloc[:, at]
        if hasattr(column, "sparse"):
            column = column.sparse.to_dense()
        if column.dtype.name == "category":
            column = column.astype(object).infer_objects()
        try:
            return pl.Series(name, _format_fixed_offsets(_from_pandas(column)))
        except (pa.ArrowException, UnicodeError):
            raise _unusable(self.name, name, column.dtype) from None


def _from_pandas(column: Any) -> Any:
    """An object column holds lists or decimals, or else a mix in which all have a text form."""
    if column.dtype != object and not column.dtype.name.startswith(("period", "interval")):
        return pa.array(column)
    first = next(iter(column.dropna().head(1)), None)
    typed = isinstance(first, list | tuple | set | np.ndarray | Decimal)
    return pa.array(column if typed else column.astype("string"))


class ParquetTable(Table):
    """One Parquet file, or all those in a folder and below it."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        found = sorted(file for file in path.rglob("*.parquet") if not file.name.startswith("."))
        self._files = found if path.is_dir() else [path]
        if not self._files:
            raise CohoraError(f"{path} is a folder with no Parquet file in it. Name a file.")
        names = (name for file in self._files for name in _open(file).schema_arrow.names)
        self.header = list(dict.fromkeys(names))

    def _batches(self, places: list[int]) -> Iterator[pl.DataFrame]:
        names = [self.header[at] for at in places]
        for file in self._files:
            with _open(file) as parquet:
                held = [name for name in names if name in parquet.schema_arrow.names]
                absent = [pl.lit(None).alias(name) for name in names if name not in held]
                try:
                    for batch in parquet.iter_batches(BATCH_ROWS, columns=held):
                        arrays = [_format_fixed_offsets(array) for array in batch.columns]
                        table = pa.record_batch(arrays, names=batch.schema.names)
                        rows = pl.DataFrame(table).with_columns(absent)
                        yield plain_types(rows[names], str(file))
                except (pa.ArrowException, OSError) as error:
                    raise CohoraError(f"{file} is damaged ({error}). Copy it again.") from None


def _format_fixed_offsets(array: Any) -> Any:
    """Polars knows zones by name only, so times in one such as +05:30 become text."""
    if not (getattr(array.type, "tz", None) or "").startswith(("+", "-")):
        return array
    offset = datetime.strptime(array.type.tz, "%z").utcoffset()
    local = pl.Series(array.cast(pa.timestamp(array.type.unit))) + offset
    return (local.cast(pl.String) + array.type.tz).to_arrow()


def _open(file: Path) -> Any:
    try:
        return pq.ParquetFile(file)
    except PermissionError:
        raise CohoraError(f"{file} cannot be opened. Check that you may read it.") from None
    except (pa.ArrowException, OSError):
        raise CohoraError(f"{file} is damaged, or is not a Parquet file. Copy it again.") from None
